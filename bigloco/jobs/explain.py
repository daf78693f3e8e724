"""`explain`: which of a user's pages drove an item's score."""

from typing import Any, Unpack

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.pairs import page_sources
from bigloco.kernels.block import Block
from bigloco.kernels.text import Text
from bigloco.model.model import Inputs, Weighting
from bigloco.model.stored import StoredModel, pinned_model
from bigloco.runtime.executor import Resources, open_runtime
from bigloco.runtime.location import PathLike
from bigloco.scoring.scorer import STEP_VALUES, Scorer
from bigloco.serving.names import read_names
from bigloco.serving.recommender import Recommender, load_within
from bigloco.serving.users import page_batches
from bigloco.store.ids import Ids
from bigloco.tables.reader import Reader, open_reader


def explain(
    model: PathLike,
    pages: Any = None,
    *,
    user: str | int,
    item: str | int | None = None,
    friends: Any = None,
    page_names: Any = None,
    item_names: Any = None,
    skip_bad_rows: PathLike | None = None,
    **resources: Unpack[Resources],
) -> dict[str, Any]:
    """Split the score of `item`, by default the user's top item, among the user's pages.

    Where "additive" is true, the contributions and the baseline sum to the score. For
    `loco-kernel`, a contribution is how far the score falls when that page's term is left out.
    """
    if pages is None and friends is None:
        raise InputError("Give --pages (or --friends), a table that holds the user's likes.")
    resources["scheduler"] = None
    with (
        pinned_model(model) as stored,
        open_runtime(**resources) as runtime,
        open_reader(skip_bad_rows) as reader,
    ):
        if stored.facts.is_warm:
            raise InputError(
                f"A {stored.facts.method} model reads no pages, so there are none to show."
            )
        loaded = load_within(stored, runtime)
        row, unknown = _likes_of(str(user), loaded, stored, reader, pages, friends)
        scorer, sources = loaded.scorer, stored.facts.sources
        known = scorer.known_pages()[row.indices]
        unknown += loaded.inputs.names(row.indices[~known])
        row = row.keep(known)
        number = (
            scorer.top(Inputs.of(likes=row), 1).items[0, 0]
            if item is None
            else loaded.items.find(Text.of([str(item)]))[0]
        )
        if number < 0:
            raise InputError(f"The model has no item {item!r}.")
        chosen = loaded.items.take(np.array([number]))
        liked = loaded.inputs.take(row.indices)
        score, baseline, parts = _split_score(scorer, row, number)

        result: dict[str, Any] = {"user": str(user), "item": chosen.text.to_list()[0]}
        if item_names is not None:
            result["item_name"] = read_names(reader, item_names, "--item-names", chosen).to_list()[
                0
            ]
        listed = [
            {"page": page, "source": sources[space], "contribution": part}
            for page, space, part in zip(
                liked.text.to_list(), liked.spaces, parts.tolist(), strict=True
            )
        ]
        _add_names(listed, liked, reader, page_names, sources)
    head = scorer.model.factors.head.kind if scorer.model.factors else "linear"
    return result | {
        "score": score,
        "source": stored.facts.method if len(parts) else "popularity",
        "baseline": baseline,
        "additive": head != "rbf",
        "pages": sorted(listed, key=lambda entry: -entry["contribution"]),
        # A popularity model has no use for pages, known or not.
        "unknown_pages": sorted(set(unknown)) if scorer.model.terms else [],
    }


def _likes_of(
    user: str, loaded: Recommender, model: StoredModel, reader: Reader, pages: Any, friends: Any
) -> tuple[Block, list[str]]:
    wanted, seen = Ids(Text.of([user])), False
    values: dict[int, list[float]] = {}
    unknown: list[str] = []
    for batch, ids, numbers in page_batches(reader, model, loaded.inputs, pages, friends):
        mine = np.flatnonzero(wanted.find(batch["user"]) == 0)
        seen = seen or bool(len(mine))
        unknown += ids.take(mine[numbers[mine] < 0]).to_list()
        for row in mine[numbers[mine] >= 0]:
            values.setdefault(numbers[row], []).extend(batch.get("value", [])[row : row + 1])
    if not seen:
        raise InputError(f"The user {user!r} has no row in the likes that were given.")
    totals = np.array([sum(some or [1]) for some in values.values()], np.float32)
    return Block(np.array([0, len(values)]), np.array(list(values), np.int32), totals), unknown


def _add_names(
    listed: list[dict[str, Any]], liked: Ids, reader: Reader, tables: Any, sources: list[str]
) -> None:
    for table, _, space in (
        page_sources(tables, None, list(sources), may_add=False) if tables is not None else ()
    ):
        names = read_names(reader, table, "--page-names", liked, space).to_list()
        for entry, name in zip(listed, names, strict=True):
            entry["name"] = name or entry.get("name", "")


def _split_score(scorer: Scorer, row: Block, item: int) -> tuple[float, float, np.ndarray]:
    """The score, the part of it that every user gets, and each page's part."""
    model, parts = scorer.model, np.zeros(len(row.indices))
    if not len(parts):
        return float(model.popularity[item]), float(model.popularity[item]), parts

    def apart(weighting: Weighting) -> list[tuple[np.ndarray, Block]]:
        """The row's weighted entries, each as a row of its own, a few at a time."""
        weighted = weighting.apply(row)
        places = np.flatnonzero(np.isin(row.indices, weighted.indices))
        singles = weighted._replace(indptr=np.arange(len(places) + 1))
        step = max(STEP_VALUES // max(len(model.order), 4096), 1)
        return [
            (places[at : at + step], singles.slice(at, at + step))
            for at in range(0, len(places), step)
        ]

    if scorer.embedder:
        factors, table = scorer.embedder.factors, scorer.item_factors
        whole = scorer.embedder(factors.weighting.apply(row))
        for places, singles in apart(factors.weighting):
            terms = scorer.embedder(singles)
            if factors.head.kind == "rbf":
                terms = factors.head.apply(whole) - factors.head.apply(whole - terms)
            elif factors.head.kind == "unit":
                terms /= max(np.linalg.norm(whole), 1e-6)
            parts[places] += terms[:, item] if table is None else terms @ table[item]
    if scorer.vote_counter:
        for places, singles in apart(scorer.vote_counter.votes.weighting):
            parts[places] += scorer.vote_counter(singles)[:, item]
    baseline = 0.0 if model.bias is None else float(model.bias[item])
    return float(scorer.scores(Inputs.of(likes=row))[0, item]) + baseline, baseline, parts
