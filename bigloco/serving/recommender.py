"""A model loaded whole, to answer for one user at a time."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.block import ONES, Block
from bigloco.kernels.text import Text
from bigloco.model import storage
from bigloco.model.model import Inputs
from bigloco.model.stored import StoredModel, pinned_model
from bigloco.runtime.budget import PER_THREAD
from bigloco.runtime.executor import Runtime
from bigloco.runtime.location import PathLike
from bigloco.scoring.scorer import Scorer, scorer_bytes, source_labels

#: Page ids, or a map from page ids to their values.
Likes = Iterable[str | int] | Mapping[Any, float]


class Recommendation(NamedTuple):
    item: str
    score: float
    #: The method's name, or "popularity" if the model knew nothing about the user.
    source: str


class Recommender:
    """A model in memory. It never changes, needs no files, and is safe to share between threads."""

    def __init__(self, stored: StoredModel, bought: Block | None = None) -> None:
        #: What `bigloco info` shows.
        self.facts = stored.facts
        self.scorer = Scorer(storage.load_model(stored))
        self.inputs = stored.input_ids.load()
        self.items = stored.items.load()
        self._bought = bought
        self.inputs.index()
        self.items.index()

    def recommend(
        self,
        pages: Likes = (),
        top: int = 10,
        *,
        exclude: Iterable[str | int] = (),
        user: str | int | None = None,
        **sources: Likes,
    ) -> list[Recommendation]:
        """The best items for someone who likes `pages`, or for a warm model's `user`.

        `pages` belong to the model's first source; pass others by name, as in `friends=[...]`.
        Unknown ids are ignored. What a warm model saw its user buy is left out.
        """
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        if (self.facts.is_warm) != (user is not None):
            wants = "a user: pass user=ID" if user is None else "pages, not for a user id"
            raise InputError(f"A {self.facts.method} model recommends for {wants}.")
        names = self.facts.sources
        if unknown := sorted(set(sources) - set(names)):
            raise InputError(f"The model has no source {unknown[0]!r}. It has {', '.join(names)}.")
        given = [
            (0, pages if user is None else [user]),
            *((names.index(k), v) for k, v in sources.items()),
        ]
        numbers, values = [], []
        for space, likes in given:
            ids = _as_text(likes)
            numbers.append(self.inputs.find(ids, space))
            values.append(list(likes.values()) if isinstance(likes, Mapping) else np.ones(ids.size))
        row = _one_row(np.concatenate(numbers), np.concatenate(values).astype(np.float32))
        if not np.isfinite(row.values).all():
            raise InputError("The values of likes must be finite numbers.")
        barred = self.items.find(_as_text(exclude))
        if self._bought:
            barred = np.concatenate([barred, self._bought.take(row.indices).indices])
        ranking = self.scorer.top(Inputs.of(**{self.facts.inputs[0]: row}), top, _one_row(barred))
        items = ranking.items[0][ranking.items[0] >= 0]
        source = source_labels(self.facts.method)[ranking.drew_on[0]]
        scored = zip(self.items.names(items), ranking.scores[0].tolist(), strict=False)
        return [Recommendation(item, score, source) for item, score in scored]


def _as_text(ids: Iterable[Any]) -> Text:
    if isinstance(ids, str):
        raise InputError(f"Pass a list of ids, such as [{ids!r}], rather than one string.")
    return Text.of(map(str, ids))


def _one_row(columns: np.ndarray, values: np.ndarray | None = None) -> Block:
    distinct, first = np.unique(columns, return_index=True)
    known = distinct >= 0
    return Block(
        np.array([0, known.sum()]),
        distinct[known],
        ONES if values is None else values[first[known]],
    )


def load_model(path: PathLike) -> Recommender:
    """Load a model into memory."""
    with pinned_model(path) as stored:
        return Recommender(stored, stored.bought.load() if stored.facts.is_warm else None)


def load_within(stored: StoredModel, runtime: Runtime) -> Recommender:
    """Load a model for a job, or refuse if it leaves no room to work in."""
    held = scorer_bytes(stored) + stored.input_ids.nbytes
    runtime.narrowed(held, PER_THREAD, "Holding this model")
    return Recommender(stored)
