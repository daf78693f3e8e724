"""The nearest items to an item and the nearest pages to a page, by the cosine of their vectors."""

from dataclasses import replace

import numpy as np

from bigloco.kernels.block import Block
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.scorer import Scorer
from bigloco.scoring.terms import STEP_VALUES, Embedder, dense, one_hot

#: The length of the part of an item's vector that comes from what else its buyers bought, beside 1
#: for the part that comes from their likes. It is the noisier one for items with few buyers.
_PURCHASES_WEIGHT = 0.5


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row at length 1, or all zero if it has no direction."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-30)
    unit: np.ndarray = vectors * scale.astype(np.float32)[:, None]
    return unit


class SimilarItems:
    """Holds two more copies of the items' vectors. Threads may share it."""

    def __init__(self, scorer: Scorer) -> None:
        """Only the scorer's eligible items are ever found. It must have item factors."""
        model, vectors = scorer.model, scorer.item_factors
        assert vectors is not None
        if model.report.penalties and model.bias is not None:
            vectors = vectors[:, :-1]  # All ones, to carry each user's own bias.
        order, eligible = model.order, scorer.eligible
        if model.history is None:
            self._unit = unit_rows(vectors)
        else:
            sides = vectors, dense(model.history.factors)
            self._unit = np.empty((len(order), sum(side.shape[1] for side in sides)), np.float32)
            step = max(STEP_VALUES // self._unit.shape[1], 1)
            for some in (slice(at, at + step) for at in range(0, len(order), step)):
                liked, bought = (unit_rows(side[some]) for side in sides)
                self._unit[some] = unit_rows(np.hstack([liked, _PURCHASES_WEIGHT * bought]))
        self._has_vector = np.count_nonzero(self._unit, axis=1) > 0
        self._catalogue = Catalogue(order, eligible & self._has_vector, self._unit, None)

    def nearest(self, items: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
        """For each item, the nearest others, padded with -1, and their cosines.

        An item whose vector is zero has none.
        """
        found, cosines = self._catalogue.search(self._unit[items], top, one_hot(items))
        found[~self._has_vector[items]] = -1
        return found, np.clip(cosines, -1, 1)


def page_vectors(embedder: Embedder, pages: np.ndarray) -> np.ndarray:
    """The weighted vector of each of these pages, or of a warm model's users."""
    weighting = replace(embedder.factors.weighting, unit_rows=False)
    return embedder(weighting.apply(one_hot(pages)))


def nearest_pages(embedder: Embedder, page: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """The pages nearest to one, and their cosines. Goes through every page, a few at a time."""
    wanted = unit_rows(page_vectors(embedder, np.array([page])))[0]
    known = np.flatnonzero(embedder.factors.weighting.pages if wanted.any() else [])
    cosines = np.full(len(embedder.factors.weighting.pages), np.nan, np.float32)
    step = max(STEP_VALUES // max(len(wanted), 1), 1)
    for at in range(0, len(known), step):
        unit = unit_rows(page_vectors(embedder, pages := known[at : at + step]))
        cosines[pages] = np.where(unit.any(axis=1), unit @ wanted, np.nan)
    cosines[page] = np.nan
    catalogue = Catalogue(np.arange(len(cosines)), ~np.isnan(cosines), None, None)
    found, scores = catalogue.select(cosines[None], top, Block.empty(1))
    return found[0], np.clip(scores[0], -1, 1)
