"""A model loaded whole, to answer for one user or item at a time."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigloco.errors import InputError
from bigloco.ingestion.pairs import inverse
from bigloco.kernels.block import Block
from bigloco.model import storage
from bigloco.model.model import Inputs
from bigloco.model.stored import StoredModel, pinned_model
from bigloco.runtime.location import PathLike
from bigloco.scoring.audiences import BestUsers
from bigloco.scoring.groups import Groups
from bigloco.scoring.scorer import Scorer, source_labels
from bigloco.scoring.similarity import SimilarItems, nearest_pages
from bigloco.scoring.variety import score_spread, variety_scale
from bigloco.serving.arguments import (
    Id,
    Valued,
    find_valued,
    one_row,
    profile_likes,
    source_number,
)
from bigloco.serving.items import read_groups
from bigloco.serving.numbering import examples, id_text
from bigloco.serving.setup import check_count, open_setup
from bigloco.store.ids import Ids


class Recommendation(NamedTuple):
    """An item on a user's list."""

    item: str
    score: float
    #: What the list drew on: the method's name, "purchases", both, or else "popularity".
    source: str


class Match(NamedTuple):
    """A similar item, or a user in an audience."""

    id: str
    score: float


class SimilarPage(NamedTuple):
    """A page near another, with the name of its source."""

    page: str
    score: float
    source: str


class Recommender:
    """A model in memory. It never changes, needs no files, and is safe to share between threads."""

    def __init__(self, stored: StoredModel, groups: Block | None = None) -> None:
        #: What `bigloco info` shows.
        self.facts = stored.facts
        self.scorer = scorer = Scorer(storage.load_model(stored))
        #: The ids of its pages or, for a warm model, of its users.
        self.inputs = stored.input_ids.load()
        self.items = stored.items.load()
        self.inputs.index()
        self.items.index()
        self._bought = stored.bought.load() if self.facts.is_warm else None
        self._groups = groups and Groups(groups, scorer.model.order, scorer.eligible)
        self._spread = score_spread(scorer.model)
        self._tie_ranks = inverse(scorer.model.order, len(self.items))

    def __repr__(self) -> str:
        return f"<Recommender: {self.facts.method}, {self.facts.items:,} items>"

    def recommend(
        self,
        pages: Valued | Mapping[str, Valued] = (),
        top: int = 10,
        *,
        items: Valued = (),
        ratings: Mapping[Any, float] | None = None,
        profiles: Mapping[str, Any] | None = None,
        allow: Iterable[Id] | None = None,
        exclude: Iterable[Id] = (),
        most_per_group: int | None = None,
        variety: float = 0.0,
        user: Id | None = None,
        **sources: Valued,
    ) -> list[Recommendation]:
        """The best items for one user. Unknown ids are ignored.

        Args:
            pages: The user's likes in the model's first source of pages, as ids or as a dict of
                ids and values. Or a dict of such likes, by the names of their sources.
            top: The length of the list.
            items: The user's purchases, as ids or as a dict of ids and values. They inform the
                list and are never in it; one with a value below 0 is only kept off it.
            ratings: The same as a dict of ids and ratings. A low one is only kept off the list.
            profiles: The user's profile, as a dict of columns and cells.
            allow: The only items to recommend. Takes time in proportion to their number.
            exclude: Items never to recommend.
            most_per_group: The most items of one group, for a model loaded with `groups`.
            variety: From 0 to 1: how far to favour the less popular items. Above 0, every
                item is scored.
            user: For a warm model, the user's id. What it saw them buy is left out.
            sources: Likes in other sources by name, as in `friends=[...]`.
        """
        check_count("top", top)
        if most_per_group is not None:
            check_count("most_per_group", most_per_group)
            if self._groups is None:
                raise InputError("most_per_group needs groups: load_model(path, groups=TABLE).")
        scale = variety_scale(self._spread, variety)
        rows, bought = self._user(pages, items, ratings, profiles, user, **sources)
        barred = one_row(np.append(bought, find_valued(self.items, exclude, "item")[0]))
        top = int(min(top, len(self.items)))
        most = int(min(most_per_group or top, top))
        if allow is not None or scale is not None:
            groups = self._groups if most_per_group else None
            found, scores = self._best_among(rows, allow, barred, scale, top, groups, most)
            drew_on = self.scorer.drew_on(rows)
        elif self._groups and most_per_group:
            found, scores, drew_on = self._groups.top(self.scorer, rows, top, barred, most)
        else:
            found, scores, drew_on = self.scorer.top(rows, top, barred)
        source = source_labels(self.facts.method)[drew_on[0]]
        return [Recommendation(*one, source) for one in _matches(self.items, found[0], scores[0])]

    def similar(self, item: Id, top: int = 10) -> list[Match]:
        """The `top` nearest other items, by the cosine of their vectors.

        The first call makes two more copies of the items' vectors, and keeps them.
        """
        check_count("top", top)
        found, cosines = self._similar.nearest(_number_of(self.items, item, "item"), top)
        return _matches(self.items, found[0], cosines[0])

    def similar_pages(
        self, page: Id, top: int = 10, source: str | None = None
    ) -> list[SimilarPage]:
        """The `top` nearest other pages of any source, by the cosine of their vectors.

        `page` belongs to the first source of pages, or to `source`. Each call reads every page.
        """
        check_count("top", top)
        if self.facts.is_warm or not self.scorer.embedder:
            raise InputError(f"A {self.facts.method} model has no vectors for pages.")
        number = _number_of(self.inputs, page, "page", source_number(self.facts, source))
        found, cosines = nearest_pages(self.scorer.embedder, int(number[0]), top)
        matches = zip(_matches(self.inputs, found, cosines), self.inputs.spaces[found], strict=True)
        return [SimilarPage(*match, self.facts.sources[space]) for match, space in matches]

    def audience(
        self, item: Id, users: Mapping[Any, Mapping[str, Any]], top: int = 1000
    ) -> list[Match]:
        """The best `top` of some users for an item, leaving out those who bought it.

        `users` maps each id to what `recommend` would be told of that user, as in
        `{"ann": {"pages": ["jazz"], "items": ["a book"]}}`. For a store, use `bigloco.audience`.
        """
        check_count("top", top)
        number = _number_of(self.items, item, "item")
        if not isinstance(users, Mapping) or not all(
            isinstance(one, Mapping) for one in users.values()
        ):
            raise InputError('Give users as a dict such as {"ann": {"pages": ["jazz"]}}.')
        is_warm, best = self.facts.is_warm, BestUsers(number, min(top, len(users)))
        told = [self._user(**{"user": name if is_warm else None, **users[name]}) for name in users]
        if told:
            rows = Inputs(*map(Block.stack, zip(*(rows for rows, _ in told), strict=True)))
            barred = Block.stack([one_row(bought) for _, bought in told])
            best.add(self.scorer, rows, np.arange(len(told)), barred)
        found, scores = best.ranked()
        return _matches(Ids(id_text(users, "user")), found[0], scores[0])

    @cached_property
    def _similar(self) -> SimilarItems:
        if self.scorer.item_factors is None:
            raise InputError(f"A {self.facts.method} model has no vectors for items.")
        return SimilarItems(self.scorer)

    def _user(
        self,
        pages: Any = (),
        items: Valued = (),
        ratings: Mapping[Any, float] | None = None,
        profiles: Mapping[str, Any] | None = None,
        user: Id | None = None,
        **sources: Valued,
    ) -> tuple[Inputs, np.ndarray]:
        """What the model reads, and the items that the user has bought, refunded or rated."""
        facts = self.facts
        if facts.is_warm != (user is not None):
            wants = "a user: pass user=ID" if user is None else "pages, not for a user id"
            raise InputError(f"A {facts.method} model recommends for {wants}.")
        purchases, bought = self._purchases(items, ratings)
        if self._bought is None:
            likes = self._likes(pages, profiles, sources)
            return Inputs.of(likes=likes, purchases=purchases), bought
        if sources or profiles or len(id_text(pages, "page").data):
            raise InputError(f"A {facts.method} model reads no pages. Pass only user=ID.")
        row = one_row(find_valued(self.inputs, [user], "user")[0])  # type: ignore[list-item]
        return Inputs.of(user=row), np.append(bought, self._bought.take(row.indices).indices)

    def _likes(
        self, pages: Any, profiles: Mapping[str, Any] | None, sources: dict[str, Valued]
    ) -> Block:
        given: list[tuple[str | None, Valued]] = list(sources.items())
        if isinstance(pages, Mapping) and any(
            np.iterable(one) and not isinstance(one, str) for one in pages.values()
        ):
            given += pages.items()
        elif not (isinstance(pages, tuple | list) and not pages):
            given.append((None, pages))
        if profiles is not None:
            given += profile_likes(self.facts, profiles)
        found = [
            find_valued(self.inputs, likes, "page", source_number(self.facts, name))
            for name, likes in given
        ]
        nothing = (np.empty(0, np.int32), np.empty(0, np.float32))
        return one_row(*map(np.concatenate, zip(nothing, *found, strict=True)))

    def _purchases(
        self, items: Valued, ratings: Mapping[Any, float] | None
    ) -> tuple[Block, np.ndarray]:
        """The wanted purchases, and all of them."""
        numbers, values = find_valued(self.items, items, "item")
        wanted, bought = numbers[values > 0], numbers[values != 0]
        if ratings is not None:
            line = self.facts.min_rating
            if not isinstance(ratings, Mapping) or line is None:
                raise InputError(
                    "ratings takes a dict of items and ratings, for a model fitted on ratings. "
                    "Pass other purchases as items=[...]."
                )
            rated, stars = find_valued(self.items, ratings, "rated item")
            unwanted = np.append(numbers[values < 0], rated[stars < np.float32(line)])
            wanted, bought = (
                np.setdiff1d(np.append(wanted, rated), unwanted),
                np.append(bought, rated),
            )
        return one_row(wanted), bought

    def _best_among(
        self,
        rows: Inputs,
        allow: Iterable[Id] | None,
        barred: Block,
        scale: np.ndarray | None,
        top: int,
        groups: Groups | None,
        most: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """One user's list from the scores of all the items that may be on it."""
        if allow is None:
            items, scores = np.arange(len(self.items)), self.scorer.whole_scores(rows)
        else:
            items = np.unique(find_valued(self.items, allow, "item")[0])
            scores = self.scorer.whole_scores(rows, items)
        if scale is not None:
            scores *= scale[items]
        eligible = self.scorer.eligible[items] & ~np.isin(items, barred.indices)
        order = self.scorer.model.order if allow is None else np.argsort(self._tie_ranks[items])
        of_items = groups.of_items.take(items) if groups else Block.empty(len(items))
        places, best = Groups(of_items, order, eligible).select(scores, top, most)
        return np.append(items, -1)[places], best


def _number_of(known: Ids, one: Id, what: str, space: int = 0) -> np.ndarray:
    number = find_valued(known, [one], what, space)[0]
    if not len(number):
        raise InputError(f"The model has no {what} {one!r}. Its ids include {examples(known)}.")
    return number


def _matches(ids: Ids, found: np.ndarray, scores: np.ndarray) -> list[Match]:
    return list(map(Match, ids.names(found[found >= 0]), scores.tolist()))


def load_model(path: PathLike, *, groups: Any = None) -> Recommender:
    """Load a model into memory, where it takes about its size on disk plus its item vectors.

    Args:
        path: The model's path.
        groups: A table of (item, group), for `recommend(most_per_group=...)`.
    """
    if groups is None:
        with pinned_model(path) as stored:
            return Recommender(stored)
    with open_setup([path], None, None, None, {}) as setup:
        return Recommender(
            setup.model, read_groups(setup, groups, setup.model.items.load())[0].load()
        )
