"""Gathers a job's users from its store and its tables. No store's ids are ever held whole."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.pairs import Pairs, known_only
from bigloco.ingestion.sorting import stored_entries
from bigloco.kernels.text import Text
from bigloco.model.stored import StoredModel
from bigloco.runtime.progress import log
from bigloco.serving import numbering
from bigloco.serving.choosing import choose_users
from bigloco.serving.output import tables_only
from bigloco.serving.setup import Setup
from bigloco.serving.spilling import spill
from bigloco.serving.users import Links, UserSet
from bigloco.store.arrays import ArrayWriter, write_array
from bigloco.store.ids import Ids, StoredIds
from bigloco.store.matrix import Matrix
from bigloco.store.wanted import wanted_purchases
from bigloco.tables.likes import PairBatch, open_likes, open_purchases
from bigloco.tables.schema import Schema
from bigloco.tables.writer import may_be_guarded, unguarded

_ABOVE_ZERO = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class UserTables:
    """The options that say whom to score, as the user gave them."""

    pages: Any = None
    friends: Any = None
    profiles: Any = None
    items: Any = None
    ratings: Any = None
    #: "cold", "all", or a table or list of a store's users.
    users: Any = None
    exclude: Any = None

    @property
    def has_likes(self) -> bool:
        return any(table is not None for table in (self.pages, self.friends, self.profiles))

    @property
    def has_purchases(self) -> bool:
        return self.items is not None or self.ratings is not None

    @property
    def lists_users(self) -> bool:
        keyword = isinstance(self.users, str) and self.users in ("cold", "all")
        return self.users is not None and not keyword

    @property
    def files(self) -> list[Any]:
        """The options that may name files."""
        listed = tables_only(self.users) if self.lists_users else []
        purchases = [self.items, self.ratings, self.exclude]
        return [self.pages, self.friends, self.profiles, *purchases, *listed]

    def check(self, store: object) -> None:
        if self.has_likes if store is not None else not (self.has_likes or self.has_purchases):
            raise InputError(
                "Give either --pages (or --friends, --profiles or --items) or --store, to say "
                "whom to score. Of those, only --items can go with --store."
            )
        if self.users is not None and store is None:
            raise InputError("--users chooses among a store's users, so it needs --store.")


@dataclass(frozen=True)
class _Values:
    """An `EntryFilter` for the values that reach a line, or with `below` for those that do not.

    Unless they are ratings, values that sum to 0 make no pair at all.
    """

    line: float
    below: bool
    rated: bool

    def __call__(self, rows: np.ndarray, read: Callable[[str], np.ndarray]) -> np.ndarray:
        values = read("data")
        keep: np.ndarray = (values < np.float32(self.line)) == self.below
        return keep if self.rated else keep & (values != 0)


def gather_users(setup: Setup, tables: UserTables, items: Ids, only: str | None = None) -> UserSet:
    """The users to score, with their purchases numbered as `items`.

    With `only`, other users' rows of the tables are skipped. If the allowance is lost, the result
    holds nothing but an estimate of the users' number.
    """
    return _Gatherer(setup, tables, items, only).run()


class _Gatherer:
    def __init__(self, setup: Setup, tables: UserTables, items: Ids, only: str | None) -> None:
        self.setup, self.tables, self.items = setup, tables, items
        self.runtime, self.allowance, self.facts = setup.runtime, setup.allowance, setup.model.facts
        self.only = None if only is None else Ids(Text.of([only]))
        #: The users that tables name, their purchased items and, with `only`, their pages.
        self.users, self.bought, self.liked = Ids(), Ids(), Ids()
        self.pairs: dict[str, Pairs] = defaultdict(
            partial(Pairs, self.runtime, self.allowance.spare, sharing=2)
        )
        self.dropped = 0
        reads_likes = not self.facts.is_warm and (tables.has_likes or setup.store is not None)
        self.pages = self.allowance.load(setup.model.input_ids, 8) if reads_likes else Ids()

    def run(self) -> UserSet:
        store, allowance = self.setup.store, self.allowance
        listed = self._read_list() if self.tables.lists_users else None
        self._read_likes()
        self._read_purchases()
        named = len(self.users)
        self._read_exclusions()
        warm = {
            at: allowance.load(model.input_ids, 40)
            for at, model in enumerate(self.setup.models)
            if model.facts.is_warm
        }
        allowance.hold(4 * (store.facts.pages + store.facts.items) if store else 0)
        if allowance.lost:
            count, size = allowance.size_of(self.users)
            stored = [store.stored_ids("users")] if store and listed is None else []
            return UserSet([], count + sum(map(len, stored)), size / max(count, 1))
        users, places = self._place_users(named if listed is None else listed)
        users = self._with_tables(self._with_store(users), places)
        for at, ids in warm.items():
            users = self._with_warm_model(users, at, ids)
        if store:
            chosen = self.tables.users if listed is None else places[:listed]
            users = choose_users(users, chosen, self.runtime.new_folder())
        return users if "purchases" in self.facts.inputs else replace(users, wanted=[], unwanted=[])

    def _read_list(self) -> int:
        for batch in self.setup.reader.read(self.tables.users, Schema("--users", ("user",))):
            self.allowance.number(self.users, self._unguarded(batch["user"]))
        return len(self.users)

    def _read_likes(self) -> None:
        tables, facts, known = self.tables, self.facts, self.pages
        if not tables.has_likes:
            return
        if facts.is_warm:
            raise InputError(
                f"A {facts.method} model scores the users that it was fitted on and reads no "
                "pages. Pass --store instead."
            )
        likes = open_likes(
            self.setup.reader,
            pages=tables.pages,
            friends=tables.friends,
            profiles=tables.profiles,
            sources=facts.sources,
            readings=facts.readings,
        )
        found, sample = False, list[str]()
        for batch in likes.batches():
            if self.only is None or not found:
                numbers = known.find(batch.things, batch.space)
                # A profile's columns were matched by name, and its answers may all be new.
                found = found or numbers.max(initial=-1) >= 0 or batch.kind == "profiles"
                sample = sample or numbering.examples(Ids(batch.things))
            if self.only is None:
                self.dropped += int((numbers < 0).sum()) * (len(known) > 0)
                self._add("likes", batch, numbers)
            else:
                batch = self._of_the_user(batch)
                self._add("likes", batch, self._number(self.liked, batch))
        if sample and not found and len(known):
            raise numbering.none_known("page", sample, known)
        pairs = self.pairs["likes"]
        if pairs.size and "data" not in pairs.names and "likes" in facts.valued:
            log.warning(
                "The model was fitted on likes with values, but these have none: each counts as 1."
            )

    def _read_purchases(self) -> None:
        tables, facts = self.tables, self.facts
        purchases = open_purchases(
            self.setup.reader,
            items=tables.items,
            ratings=tables.ratings,
            readings=facts.readings,
            rated_items=facts.min_rating is not None,
        )
        for batch in map(self._of_the_user, purchases.batches()):
            self._add(batch.kind, batch, self._number(self.bought, batch))
        if "ratings" in self.pairs and "purchases" in facts.inputs and facts.min_rating is None:
            raise InputError(
                "The model was not fitted on ratings, so it cannot tell which are low. Pass the "
                "items that the users liked as --items."
            )
        if len(self.bought) and len(self.items) and self.items.find(self.bought.text).max() < 0:
            error = numbering.none_known("item", numbering.examples(self.bought), self.items)
            if not (tables.has_likes or self.setup.store or self.only or self.allowance.lost):
                raise error
            log.warning("The model knows none of the purchased items. Check --items-columns.")
        if self.bought and not {"purchases", "user"} & set(facts.inputs):
            log.warning(
                "This model does not read purchases, so they only stay off the lists. Plain "
                "`bigloco fit` gives one that does."
            )

    def _read_exclusions(self) -> None:
        rows = 0
        for batch in self.setup.reader.read(
            self.tables.exclude, Schema("--exclude", ("user", "item"))
        ):
            ids, items = self._unguarded(batch["user"]), unguarded(batch["item"], self.items)
            rows += ids.size
            # Whether a store has a user is not known until its ids go by.
            users = (
                self.allowance.number(self.users, ids) if self.setup.store else self.users.find(ids)
            )
            self.pairs["exclude"].add(known_only({"row": users, "indices": self.items.find(items)}))
        if rows and not self.pairs["exclude"].size and not self.allowance.lost:
            log.warning(_NO_EXCLUSION)

    def _of_the_user(self, batch: PairBatch) -> PairBatch:
        if self.only is None:
            return batch
        mine = np.flatnonzero(self.only.find(batch.owners) == 0)
        return batch._replace(
            owners=batch.owners.take(mine),
            things=batch.things.take(mine),
            values=None if batch.values is None else batch.values[mine],
            times=None if batch.times is None else batch.times[mine],
            unpaired=batch.unpaired.take(np.flatnonzero(self.only.find(batch.unpaired) == 0)),
        )

    def _number(self, ids: Ids, batch: PairBatch) -> np.ndarray:
        return self.allowance.number(ids, batch.things, batch.space)

    def _add(self, name: str, batch: PairBatch, columns: np.ndarray) -> None:
        fields = {"row": self.allowance.number(self.users, batch.owners), "indices": columns}
        self.allowance.number(self.users, batch.unpaired)
        if batch.values is not None:
            fields["data"] = batch.values
        if batch.times is not None and name == "ratings":  # The latest rating stands.
            fields["time"] = batch.times
        self.pairs[name].add(known_only(fields))

    def _unguarded(self, listed: Text) -> Text:
        if self.setup.store is None:
            return unguarded(listed, self.users)
        return unguarded(listed, self._guardable) if ord("'") in listed.data else listed

    @cached_property
    def _guardable(self) -> Ids:
        """The store's few users whose ids our own CSV files would alter, or seem to have."""
        assert self.setup.store
        found = Ids()
        for _, piece in numbering.id_pieces(self.setup.store.stored_ids("users")):
            self.allowance.number(
                found, piece.text.take(np.flatnonzero(may_be_guarded(piece.text)))
            )
        return found

    def _place_users(self, named: int) -> tuple[UserSet, np.ndarray]:
        """All users, and the number among them of each that a table names."""
        store, ids = self.setup.store, self.users
        parts, places = [], np.full(len(ids), -1, np.int32)
        if store:
            parts, places = (
                [store.stored_ids("users")],
                numbering.places_in(store.stored_ids("users"), ids),
            )
        strangers = np.flatnonzero(places < 0)
        if store and self.tables.lists_users and (lost := int((strangers < named).sum())):
            if lost == named and not self.tables.has_purchases:
                raise InputError("None of the users in --users is in the store. Check their ids.")
            log.warning(
                f"{lost:,} listed users are not in the store, so it has no likes of theirs."
            )
        if store and "exclude" in self.pairs and len(strangers) == len(ids) and not named:
            log.warning(_NO_EXCLUSION)
        first = sum(map(len, parts))
        places[strangers] = first + np.arange(len(strangers))
        parts.append((ids.take(strangers) if store else ids).save(self.runtime.new_folder()))
        # Those that only --exclude names come last, and are not scored.
        size = first + int((strangers < named).sum())
        length = sum(part.text.nbytes for part in parts) / max(sum(map(len, parts)), 1)
        return UserSet(parts, size, length, dropped_likes=self.dropped), places

    def _links(self, matrix: Matrix, ids: StoredIds, numbers: np.ndarray) -> Links:
        return Links(matrix, ids, write_array(self.runtime.new_folder(), numbers))

    def _item_links(self, matrix: Matrix, ids: StoredIds) -> Links:
        return self._links(matrix, ids, numbering.translate(ids, self.items))

    def _with_store(self, users: UserSet) -> UserSet:
        store = self.setup.store
        if store and store.has("likes") and len(self.pages):
            numbers = numbering.store_pages(store, self.pages, self.facts.sources)
            likes = self._links(store.relation("likes").by_user, store.stored_ids("pages"), numbers)
            users = replace(users, likes=likes)
        if store and store.has("purchases"):
            bought = store.relation("purchases").by_user.without_values()
            barred = self._item_links(bought, store.stored_ids("items"))
            wanted = wanted_purchases(store, self.facts.min_rating).by_user
            links = replace(barred, matrix=wanted) if wanted.keep else barred
            users = replace(users, wanted=[links], barred=[barred])
        return users

    def _with_tables(self, users: UserSet, places: np.ndarray) -> UserSet:
        pairs, save = {k: v for k, v in self.pairs.items() if v.size}, self.runtime.new_folder
        if "likes" in pairs and self.only is None:
            users = replace(users, likes=Links(spill(pairs["likes"], places, len(self.pages))))
        elif "likes" in pairs:
            ids, spaces = self.liked.save(save()), range(len(self.facts.sources))
            numbers = numbering.translate(ids, self.pages, dict(zip(spaces, spaces, strict=True)))
            likes = self._links(spill(pairs["likes"], places, len(ids)), ids, numbers)
            users = replace(users, likes=likes)
        wanted, unwanted, barred = list(users.wanted), list[Links](), list(users.barred)
        for kind in (kind for kind in ("items", "ratings") if kind in pairs):
            rated = kind == "ratings"
            matrix = spill(pairs[kind], places, len(self.bought), latest_wins=rated)
            links = self._item_links(matrix, self.bought.save(save()))
            if not matrix.valued:
                wanted, barred = [*wanted, links], [*barred, links]
                continue
            line = (
                self.facts.min_rating
                if rated and self.facts.min_rating is not None
                else _ABOVE_ZERO
            )
            good, bad = (
                replace(links, matrix=replace(matrix, keep=_Values(line, below, rated)))
                for below in (False, True)
            )
            wanted, unwanted, barred = [*wanted, good], [*unwanted, bad], [*barred, good, bad]
        if "exclude" in pairs:
            barred.append(Links(spill(pairs["exclude"], places, len(self.items))))
        return replace(users, wanted=wanted, unwanted=unwanted, barred=barred)

    def _with_warm_model(self, users: UserSet, at: int, known: Ids) -> UserSet:
        """Find the users among the model's own, and bar what it saw them buy."""
        model: StoredModel = self.setup.models[at]
        numbers, places = ArrayWriter(self.runtime.new_folder(), np.int32), np.full(len(known), -1)
        for piece in (piece for part in users.ids for _, piece in numbering.id_pieces(part)):
            found = known.find(piece.text)
            places[found[found >= 0]] = numbers.rows + np.flatnonzero(found >= 0)
            numbers.append(found)
        if users.size and places.max(initial=-1) < 0 and model is self.setup.model:
            raise InputError(
                f"The model {model.snapshot.root} knows none of these users. Fit it on their store."
            )
        users = replace(users, known_as={**users.known_as, at: numbers.close()})
        store = self.setup.store
        if store and model.facts.trained_on.token in store.facts.lineage:
            return users  # The store bars them already.
        pairs = Pairs(self.runtime, self.allowance.spare)
        for batch in stored_entries(model.bought):
            rows = np.where(places[batch["row"]] < 0, np.int32(-1), batch["row"])
            pairs.add(known_only({"row": rows, "indices": batch["indices"]}))
        links = self._item_links(spill(pairs, places, len(model.items)), model.items)
        return replace(users, barred=[*users.barred, links])


_NO_EXCLUSION = "No row of --exclude has both a user being scored and an item of the model."
