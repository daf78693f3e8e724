"""One user's score for one item, taken apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.model.model import Weighting
from bigloco.scoring.terms import STEP_VALUES, Embedder, VoteCounter, dense


class Contributions(NamedTuple):
    score: float
    #: The part that comes from no single like or purchase.
    baseline: float
    #: One for each entry of the user's row of likes, and of purchases; 0 for an unknown one.
    likes: np.ndarray
    purchases: np.ndarray
    #: Whether the baseline and the parts sum to the score. If not, a part is how far the score
    #: falls when that like's term is left out.
    additive: bool
    #: A place in `source_labels`.
    drew_on: int


def parts_of_likes(
    row: Block, item: int, embedder: Embedder | None, counter: VoteCounter | None
) -> np.ndarray:
    """What each of one user's likes adds to an item's score."""
    parts = np.zeros(len(row.indices))
    if embedder and embedder.factors.input == "likes":
        factors = embedder.factors
        whole = embedder(factors.weighting.apply(row))
        width = max(whole.shape[1], factors.head.apply(whole).shape[1])
        vector = None if factors.items is None else dense(factors.items, item, item + 1)[0]
        for places, singles in _apart(row, factors.weighting, width):
            terms = factors.head.parts(whole, embedder(singles))
            parts[places] += terms[:, item] if vector is None else terms @ vector
    if counter and counter.votes.input == "likes":
        for places, singles in _apart(row, counter.votes.weighting, 16):
            parts[places] += counter(singles, np.array([item]))[:, 0]
    return parts


def _apart(row: Block, weighting: Weighting, width: int) -> Iterator[tuple[np.ndarray, Block]]:
    """The places of a row's weighted entries, and each as a row of its own, a few at a time."""
    weighted = weighting.apply(row)
    places = np.flatnonzero(weighting.of_entries(row))
    singles = weighted._replace(indptr=np.arange(len(places) + 1))
    step = max(STEP_VALUES // max(width, 1), 1)
    for at in range(0, len(places), step):
        yield places[at : at + step], singles.slice(at, at + step)
