"""`explain`: which of a user's pages and purchases drove an item's score."""

from typing import Any, NamedTuple, NotRequired, TypedDict, Unpack

import numpy as np

from bigloco.configs.keywords import spelled_out
from bigloco.errors import InputError
from bigloco.model.storage import load_model
from bigloco.runtime.executor import Resources
from bigloco.runtime.location import PathLike
from bigloco.runtime.shared import Memo
from bigloco.scoring.scorer import Scorer, source_labels
from bigloco.serving.gathering import gather_users
from bigloco.serving.items import items_to_describe, read_items
from bigloco.serving.job import inputs_of
from bigloco.serving.names import read_names
from bigloco.serving.numbering import id_text, ids_at, places_in
from bigloco.serving.setup import Setup, check_count, open_setup
from bigloco.serving.user_tables import UserTables
from bigloco.serving.users import Links, UserSet
from bigloco.store.ids import Ids, StoredIds
from bigloco.tables.likes import name_sources
from bigloco.tables.outputs import check_place

#: What each of the user's likes and purchases takes as numbers, and as an entry of the result.
_BYTES_PER_LINK, _BYTES_PER_ENTRY = 100, 500


class PageContribution(TypedDict):
    """One like's part of a score."""

    page: str
    source: str
    contribution: float
    name: NotRequired[str]


class PurchaseContribution(TypedDict):
    """One purchase's part of a score."""

    item: str
    contribution: float
    name: NotRequired[str]


class ExplainResult(TypedDict):
    """A score, taken apart. The lists run from the highest contribution to the lowest."""

    user: str
    item: str
    item_name: NotRequired[str]
    score: float
    #: What the score drew on, as in `recommend`.
    source: str
    #: The part that does not depend on what the user likes or has bought.
    baseline: float
    #: Whether the baseline and all contributions sum to the score.
    additive: bool
    pages: list[PageContribution]
    purchases: list[PurchaseContribution]
    #: How many pages and purchases `top` left out, and the sum of their contributions.
    others: int
    others_contribution: float
    #: What the model knows nothing about, cut to `top` of each kind, and how many there are in all.
    unknown_pages: list[str]
    unknown_items: list[str]
    unknown: int


@spelled_out(Resources)
def explain(
    model: PathLike,
    pages: Any = None,
    *,
    user: str | int,
    item: str | int | None = None,
    store: PathLike | None = None,
    friends: Any = None,
    profiles: Any = None,
    items: Any = None,
    ratings: Any = None,
    top: int | None = None,
    page_names: Any = None,
    item_names: Any = None,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> ExplainResult:
    """Split one user's score for one item among the user's pages and purchases.

    For `loco-kernel`, a contribution is how far the score falls when that page's term is left out,
    and they do not sum. Beside the model, each entry of the result takes 500 bytes of `memory`.

    Args:
        model: The model's path.
        pages: Tables of (user, page) that hold the user's likes.
        user: The user's id.
        item: The item's id. By default, the first item of the user's list.
        store: A store that holds the user, in place of `pages`, `friends` and `profiles`.
        friends: A table of (user, friend).
        profiles: A table with a row for each user and a column for each attribute.
        items: A table of (user, item) purchases.
        ratings: A table of (user, item, rating).
        top: List only this many contributions, the largest of either sign. By default, all.
        page_names: Tables of (id, name), one for each source.
        item_names: A table of (id, name).
        skip_bad_rows: A file to set bad rows aside in, rather than stop at the first.
        resources: `memory`, `threads` and `scratch`. A `scheduler` is refused.
    """
    who = id_text([user], "user")
    tables = UserTables(pages, friends, profiles, items, ratings, None if store is None else "all")
    tables.check(store)
    if top is not None:
        check_count("--top", top)
    check_place("--skip-bad-rows", skip_bad_rows, *tables.files, page_names, item_names)
    with open_setup([model], store, None, skip_bad_rows, resources, "explain") as setup:
        facts, name = setup.model.facts, who.to_list()[0]
        if facts.is_warm:
            raise InputError(f"A {facts.method} model reads no pages, so there are none to show.")
        known_items = read_items(setup).ids
        given = None if item is None else items_to_describe(setup, [item], None, known_items)
        users = gather_users(setup, tables, known_items, only=name)
        _check_memory(setup, Ids(who), top)
        row = _row_of(users, Ids(who))
        (batch,) = users.batches(row, row + 1, Memo())
        scorer, rows = Scorer(load_model(setup.model)), inputs_of(batch, None)
        chosen = scorer.top(rows, 1, batch.barred).items[0] if given is None else given
        if not len(chosen) or chosen[0] < 0:
            raise InputError(f"The user {name!r} has bought every item. Name one with --item.")
        parts = scorer.contributions(rows, int(chosen[0]))
        weighted = np.append(scorer.known_pages(), False).take(rows.likes.indices, mode="clip")
        liked = _Terms(rows.likes.indices[weighted], parts.likes[weighted])
        terms = scorer.purchase_terms
        telling = terms.is_known(rows.purchases) if terms else np.zeros(0, bool)
        bought = _Terms(rows.purchases.indices[telling], parts.purchases[telling])
        shown_likes, shown_bought = _largest([liked, bought], top)
        unweighted = np.sort(rows.likes.indices[~weighted])
        unknown_pages, pages_count = _unknown([users.likes] if users.likes else [], row, top)
        unknown_pages += _ids_of(setup.model.input_ids, unweighted[:top]).text.to_list()
        unknown_items, items_count = _unknown(users.wanted, row, top)
        unknown_items += known_items.names(rows.purchases.indices[~telling][:top])
        items_count += int((~telling).sum())
        item_ids = known_items.take(np.append(shown_bought.numbers, chosen[0]))
        result: ExplainResult = {
            "user": name,
            "item": item_ids.text.to_list()[-1],
            "score": parts.score,
            "source": source_labels(facts.method)[parts.drew_on],
            "baseline": parts.baseline,
            "additive": parts.additive,
            "pages": _page_entries(setup, shown_likes, page_names),
            "purchases": [
                {"item": one, "contribution": part}
                for one, part in zip(
                    item_ids.text.to_list(), shown_bought.parts.tolist(), strict=False
                )
            ],
            "others": liked.size + bought.size - shown_likes.size - shown_bought.size,
            "others_contribution": (liked.total - shown_likes.total)
            + (bought.total - shown_bought.total),
            # A popularity model has no use for pages, known or not.
            "unknown_pages": sorted(unknown_pages)[:top] if scorer.model.terms else [],
            "unknown_items": sorted(unknown_items)[:top],
            "unknown": (pages_count + len(unweighted)) * bool(scorer.model.terms) + items_count,
        }
        if item_names is not None:
            distinct = Ids()  # The explained item may be one of the purchases.
            places = distinct.add(item_ids.text)
            names = read_names(setup.reader, item_names, "--item-names", distinct).to_list()
            result["item_name"] = names[places[-1]]
            for purchase, place in zip(result["purchases"], places, strict=False):
                purchase["name"] = names[place]
    return result


class _Terms(NamedTuple):
    """Pages or items by the model's numbers, and their contributions."""

    numbers: np.ndarray
    parts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.numbers)

    @property
    def total(self) -> float:
        return float(np.sort(self.parts).sum())


def _check_memory(setup: Setup, user: Ids, top: int | None) -> None:
    links, store, pages = setup.allowance.ids_seen, setup.store, setup.model.input_ids
    if store and (row := int(places_in(store.stored_ids("users"), user)[0])) >= 0:
        for name in filter(store.has, ("likes", "purchases")):
            links += int(np.ptp(store.relation(name).by_user.indptr.read(row, row + 2)))
    entry = _BYTES_PER_ENTRY + 3 * pages.text.nbytes / max(len(pages), 1)
    listed = links if top is None else min(links, 3 * top)
    job = "Explaining this user" if top else "Explaining this user without --top"
    setup.allowance.settle(setup.scoring_bytes(), _BYTES_PER_LINK * links + entry * listed, job)


def _row_of(users: UserSet, user: Ids) -> int:
    first = 0
    for part in users.ids:
        if (place := int(places_in(part, user)[0])) >= 0:
            return first + place
        first += len(part)
    raise InputError(
        f"The user {user.text.to_list()[0]!r} has no row in the likes, purchases or store that "
        "were given."
    )


def _largest(kinds: list[_Terms], top: int | None) -> list[_Terms]:
    """The `top` terms of largest size among all kinds, and each kind's from high to low."""
    sizes = np.abs(np.concatenate([terms.parts for terms in kinds]))
    kept = np.zeros(len(sizes), bool)
    kept[np.argsort(-sizes, kind="stable")[:top]] = True
    shown = []
    for terms, mask in zip(
        kinds, np.split(kept, np.cumsum([one.size for one in kinds])), strict=False
    ):
        order = np.flatnonzero(mask)[np.argsort(-terms.parts[mask], kind="stable")]
        shown.append(_Terms(terms.numbers[order], terms.parts[order]))
    return shown


def _unknown(links: list[Links], row: int, top: int | None) -> tuple[list[str], int]:
    """Up to `top` of the ids in the user's rows that the model lacks, and the number of all."""
    found, count = [], 0
    for one in links:
        assert one.ids is not None and one.numbers is not None
        block = one.load(row, row + 1)
        columns = np.sort(block.indices[one.numbers.read()[block.indices] < 0])
        found += _ids_of(one.ids, columns[:top]).text.to_list()
        count += len(columns)
    return found, count


def _ids_of(ids: StoredIds, numbers: np.ndarray) -> Ids:
    """The ids with these numbers, in any order."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return ids_at([ids], distinct).take(places) if len(numbers) else Ids()


def _page_entries(setup: Setup, terms: _Terms, tables: Any) -> list[PageContribution]:
    ids, sources = _ids_of(setup.model.input_ids, terms.numbers), setup.model.facts.sources
    entries: list[PageContribution] = [
        {"page": page, "source": sources[space], "contribution": part}
        for page, space, part in zip(
            ids.text.to_list(), ids.spaces, terms.parts.tolist(), strict=True
        )
    ]
    for table, space in name_sources(tables, sources) if tables is not None else ():
        names = read_names(setup.reader, table, "--page-names", ids, space).to_list()
        for entry, name in zip(entries, names, strict=True):
            entry["name"] = name or entry.get("name", "")
    return entries
