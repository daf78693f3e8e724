"""Gathers a job's users from its store and its tables. No store's ids are ever held whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.grouping import group_by_user
from bigloco.ingestion.pairs import Pairs, known_only
from bigloco.ingestion.sorting import stored_entries
from bigloco.ingestion.workers import LEAST_MEMORY
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime
from bigloco.runtime.progress import log
from bigloco.serving import numbering
from bigloco.serving.choosing import choose_users
from bigloco.serving.reading import TableRows
from bigloco.serving.setup import Setup
from bigloco.serving.spilling import spill
from bigloco.serving.user_tables import UserTables
from bigloco.serving.users import Links, UserSet
from bigloco.store.arrays import ArrayWriter, write_array
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix
from bigloco.store.store import Store
from bigloco.store.wanted import wanted_purchases
from bigloco.tables.likes import Inputs

_SMALL_TABLES = 8 * budget.MB
#: How many times its file's size the ids of a table with few likes for each user can take.
_GROWTH = 6
_ABOVE_ZERO = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class _Values:
    """An `EntryFilter` for the values that reach a line, or with `below` for those that do not."""

    line: float
    below: bool

    def __call__(self, rows: np.ndarray, read: Callable[[str], np.ndarray]) -> np.ndarray:
        keep: np.ndarray = (read("data") < np.float32(self.line)) == self.below
        return keep


def gather_users(setup: Setup, tables: UserTables, items: Ids, only: str | None = None) -> UserSet:
    """The users to score, with their purchases numbered as `items`.

    With `only`, other users' rows of the tables are skipped. If the allowance is lost, the result
    holds nothing but an estimate of the users' number.
    """
    store, allowance, facts = setup.store, setup.allowance, setup.model.facts
    opened = tables.open(setup.reader, facts)
    stored, grouped = store.stored_ids("users") if store else None, None
    if store is None and only is None and _needs_tasks(opened, setup.runtime):
        if (held := allowance.lend(LEAST_MEMORY)) is not None:
            grouped = group_by_user(setup.runtime, opened, held)
            stored = grouped.users
            budget.release_freed_memory()
        opened = {}
    reads_likes = not facts.is_warm and (tables.has_likes or store is not None)
    pages = allowance.load(setup.model.input_ids, 8) if reads_likes else Ids()

    rows = TableRows(setup, stored, only)
    rows.read_users(tables.users if tables.lists_users else None)
    listed = len(rows.users)
    for kind, inputs in opened.items():
        if kind == "likes":
            rows.read_likes(inputs, pages)
        else:
            rows.read_purchases(kind, inputs)
    named = len(rows.users)
    rows.read_exclusions(tables.exclude, items)
    warm = {
        at: allowance.load(model.input_ids, 40)
        for at, model in enumerate(setup.models)
        if model.facts.is_warm
    }
    allowance.hold(4 * (store.facts.pages + store.facts.items) if store else 0)
    if allowance.lost:
        count, size = allowance.size_of(rows.users)
        others = 0 if stored is None or tables.lists_users else len(stored)
        return UserSet([], count + others, size / max(count, 1))

    users, places = _placed(setup, stored, rows, named)
    strangers = places >= (0 if stored is None else len(stored))
    _check_listed(int(strangers[:listed].sum()), listed, tables)
    if rows.exclusions and (not rows.pairs["exclude"].size or (strangers.all() and not named)):
        log.warning("No row of --exclude has both a user being scored and an item of the model.")
    needed = {"page"} if tables.has_likes else {"item"}
    # One user's ids may all be new, and so may the answers of profiles, whose columns are matched.
    lenient = store or only is not None or tables.profiles is not None
    linker = _Linker(setup, pages, items, set() if lenient else needed)
    users = linker.with_store(users, store) if store else users
    for kind, matrix in grouped.matrices.items() if grouped else ():
        if grouped and matrix:
            users = linker.with_table(users, kind, matrix, grouped.columns[kind])
    for kind in [kind for kind, pairs in rows.pairs.items() if pairs.size]:
        width = len(pages if kind == "likes" else items)
        users = linker.with_table(users, kind, *rows.spill(kind, places, width))
    for at, ids in warm.items():
        users = linker.with_warm_model(users, at, ids)
    if stored is not None:
        whom = places[:listed] if tables.lists_users else tables.users or "all"
        users = choose_users(users, whom, setup.runtime.new_folder())
    return users if "purchases" in facts.inputs else replace(users, wanted=[], unwanted=[])


def _needs_tasks(opened: dict[str, Inputs], runtime: Runtime) -> bool:
    """Whether to group the tables with tasks, so that no process holds all their ids.

    That takes half as much work again as reading them here, and puts the users in the order of
    their hashes. So it is for a cluster, or for tables whose ids might not fit.
    """
    size = sum(piece.size for inputs in opened.values() for piece in inputs.pieces)
    if runtime.cluster:
        return size > _SMALL_TABLES
    return size > max(_SMALL_TABLES, (runtime.memory - budget.OVERHEAD) / _GROWTH)


def _placed(
    setup: Setup, stored: StoredIds | None, rows: TableRows, named: int
) -> tuple[UserSet, np.ndarray]:
    """All users, and the number among them of each that a table names."""
    ids, parts, places = rows.users, [], np.full(len(rows.users), -1, np.int32)
    if stored is not None:
        parts, places = [stored], numbering.places_in(stored, ids)
    strangers, first = np.flatnonzero(places < 0), sum(map(len, parts))
    places[strangers] = first + np.arange(len(strangers))
    parts.append((ids.take(strangers) if parts else ids).save(setup.runtime.new_folder()))
    # Those that only --exclude names come last, and are not scored.
    size = first + int((strangers < named).sum())
    length = sum(part.text.nbytes for part in parts) / max(sum(map(len, parts)), 1)
    return UserSet(parts, size, length, dropped_likes=rows.dropped_likes), places


def _check_listed(strangers: int, listed: int, tables: UserTables) -> None:
    if strangers and strangers == listed and not tables.has_purchases:
        raise InputError("None of the users in --users is in the store. Check their ids.")
    if strangers:
        log.warning(
            f"{strangers:,} listed users are not in the store, so it has no likes of theirs."
        )


@dataclass(frozen=True)
class _Linker:
    """Adds matrices to a set of users, each with the job's numbers for its columns."""

    setup: Setup
    pages: Ids
    items: Ids
    #: Which of "page" and "item" the model must know some id of, or the table is surely wrong.
    needed: set[str]

    def with_store(self, users: UserSet, store: Store) -> UserSet:
        facts = self.setup.model.facts
        if store.has("likes") and len(self.pages):
            numbers = numbering.store_pages(store, self.pages, facts.sources)
            numbering.check_same_ranges(store, facts)
            likes = self._links(store.relation("likes").by_user, store.stored_ids("pages"), numbers)
            users = replace(users, likes=likes)
        if store.has("purchases"):
            bought, ids = store.relation("purchases").by_user, store.stored_ids("items")
            barred = self._links(bought.without_values(), ids, numbering.translate(ids, self.items))
            wanted = wanted_purchases(store, facts.min_rating).by_user
            links = replace(barred, matrix=wanted) if wanted.keep else barred
            users = replace(users, wanted=[links], barred=[barred])
        return users

    def with_table(
        self, users: UserSet, kind: str, matrix: Matrix, ids: StoredIds | None
    ) -> UserSet:
        """Without `ids`, the matrix has the job's numbers already."""
        facts = self.setup.model.facts
        if kind == "exclude":
            return replace(users, barred=[*users.barred, Links(matrix)])
        if kind != "likes":
            assert ids is not None
            return self._with_purchases(users, matrix, ids, rated=kind == "ratings")
        if not matrix.valued and "likes" in facts.valued:
            log.warning(
                "The model was fitted on likes with values, but these have none: each counts as 1."
            )
        if not len(self.pages):  # A popularity model has no use for likes.
            return users
        if ids is None:
            return replace(users, likes=Links(matrix))
        numbers = numbering.translate(ids, self.pages, {n: n for n in range(len(facts.sources))})
        if "page" in self.needed and numbers.max() < 0:
            raise numbering.none_known("page", numbering.examples(ids), self.pages)
        return replace(users, likes=self._links(matrix, ids, numbers))

    def _with_purchases(
        self, users: UserSet, matrix: Matrix, ids: StoredIds, rated: bool
    ) -> UserSet:
        facts, numbers = self.setup.model.facts, numbering.translate(ids, self.items)
        if numbers.max(initial=-1) < 0:
            if "item" in self.needed and not users.barred:
                raise numbering.none_known("item", numbering.examples(ids), self.items)
            log.warning("The model knows none of the purchased items. Check --items-columns.")
        if not {"purchases", "user"} & set(facts.inputs):
            log.warning(
                "This model does not read purchases, so they only stay off the lists. Plain "
                "`bigloco fit` gives one that does."
            )
        every = self._links(matrix.without_values(), ids, numbers)
        users = replace(users, barred=[*users.barred, every])
        if not matrix.valued:
            return replace(users, wanted=[*users.wanted, every])
        line = facts.min_rating if rated and facts.min_rating is not None else _ABOVE_ZERO
        good, bad = (
            replace(every, matrix=replace(matrix, keep=_Values(line, below)))
            for below in (False, True)
        )
        return replace(users, wanted=[*users.wanted, good], unwanted=[*users.unwanted, bad])

    def with_warm_model(self, users: UserSet, at: int, known: Ids) -> UserSet:
        """Find the users among the model's own, and bar what it saw them buy."""
        model, store, runtime = self.setup.models[at], self.setup.store, self.setup.runtime
        numbers, places = ArrayWriter(runtime.new_folder(), np.int32), np.full(len(known), -1)
        for piece in (piece for part in users.ids for _, piece in numbering.id_pieces(part)):
            found = known.find(piece.text)
            places[found[found >= 0]] = numbers.rows + np.flatnonzero(found >= 0)
            numbers.append(found)
        if users.size and places.max(initial=-1) < 0 and model is self.setup.model:
            raise InputError(
                f"The model {model.snapshot.root} knows none of these users. Fit it on their store."
            )
        users = replace(users, known_as={**users.known_as, at: numbers.close()})
        if store and model.facts.trained_on.token in store.facts.lineage:
            return users  # The store bars them already.
        pairs = Pairs(runtime, self.setup.allowance.spare)
        for batch in stored_entries(model.bought):
            rows = np.where(places[batch["row"]] < 0, np.int32(-1), batch["row"])
            pairs.add(known_only({"row": rows, "indices": batch["indices"]}))
        bought = spill(pairs, places, len(model.items))
        links = self._links(bought, model.items, numbering.translate(model.items, self.items))
        return replace(users, barred=[*users.barred, links])

    def _links(self, matrix: Matrix, ids: StoredIds, numbers: np.ndarray) -> Links:
        return Links(matrix, ids, write_array(self.setup.runtime.new_folder(), numbers))
