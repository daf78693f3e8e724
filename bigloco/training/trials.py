"""Lists for held-out users. Each function is a job for `Runtime.on_one_machine`, so on a cluster
the model's tables are read by a worker and only the lists come back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigloco.kernels.block import Block
from bigloco.linalg.panel import Rows
from bigloco.model.model import Dense, Factors, Inputs, Model, Weighting
from bigloco.runtime.executor import Runtime
from bigloco.scoring.catalogue import Catalogue
from bigloco.scoring.metrics import DEPTH
from bigloco.scoring.scorer import Embedder, Scorer, dense

_STEP_ROWS = 4096


def _on_all_threads(
    task: Callable[[np.ndarray], np.ndarray], users: int, runtime: Runtime
) -> np.ndarray:
    shares = np.array_split(np.arange(users), min(runtime.threads, users))
    return np.vstack(runtime.run([partial(task, some) for some in shares]))


def model_lists(model: Model, rows: Inputs, seen: Block, runtime: Runtime) -> np.ndarray:
    top = Scorer(model).top
    return _on_all_threads(
        lambda some: top(rows.take(some), DEPTH, seen.take(some)).items, rows.rows, runtime
    )


def embed(
    factors: Factors, page_weights: Rows, pages: int, weighted: Block, runtime: Runtime
) -> np.ndarray:
    """The pages' weights come apart from `factors`, since they are too many to send."""
    embedder = Embedder(replace(factors, weighting=Weighting(page_weights.read(0, pages))))
    return _on_all_threads(lambda some: embedder(weighted.take(some)), weighted.rows, runtime)


@dataclass(frozen=True)
class ItemSide:
    """Items' factors as diag(damping) · [the first columns of cross, totals] · diag(scale)."""

    cross: Dense
    totals: np.ndarray
    damping: np.ndarray
    scale: np.ndarray
    bias: np.ndarray | None
    popularity: np.ndarray
    order: np.ndarray

    def catalogue(self) -> Catalogue:
        factors = np.empty((len(self.totals), len(self.scale)), np.float32)
        for start in range(0, len(factors), _STEP_ROWS):
            rows = slice(start, min(start + _STEP_ROWS, len(factors)))
            factors[rows, :-1] = dense(self.cross, rows.start, rows.stop)[:, : len(self.scale) - 1]
            factors[rows, -1] = self.totals[rows]
            factors[rows] *= self.damping[rows, None] * self.scale
        return Catalogue(self.order, self.popularity > 0, factors, self.bias)


def vector_lists(
    catalogue: Callable[[], Catalogue], users: Rows, count: int, runtime: Runtime
) -> np.ndarray:
    search, vectors = catalogue().search, users.read(0, count)
    return _on_all_threads(
        lambda some: search(vectors[some], DEPTH, Block.empty(len(some)))[0], len(vectors), runtime
    )
