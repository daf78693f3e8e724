"""A scikit-learn-style estimator. It follows that library's protocol without importing it."""

import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse

from bigloco.errors import BiglocoError, InputError
from bigloco.ingestion.pairs import inverse
from bigloco.jobs.fit import fit
from bigloco.jobs.ingest import ingest
from bigloco.kernels.block import Block
from bigloco.model.model import Inputs
from bigloco.scoring.metrics import DEPTH, average_precision, hits
from bigloco.serving.recommender import load_model
from bigloco.serving.users import renumbered, store_pages, translate
from bigloco.store.ids import Ids
from bigloco.store.store import Store, open_store
from bigloco.tables.matrices import is_matrix, matrix_blocks


class NotFittedError(BiglocoError, ValueError, AttributeError):
    """The estimator was used before `fit`."""


@dataclass(eq=False)
class LoCo:
    """Predicts purchases (users × items) from likes (users × pages).

    Matrices may be numpy, scipy.sparse, pydata sparse, or dask arrays of those. A store may stand
    in for them; then columns are in the order of its `ids`, and any later store is matched by id.
    Parameters are those of `bigloco.fit`.

    After `fit`, `model_` is a `Recommender` in memory, and `facts_` is what `fit` returned.
    """

    rank: int | None = None
    penalty: float | None = None
    weighting: str = "balanced"
    intercept: float | None = None
    method: str = "loco"
    seed: int = 0
    memory: int | str | None = None
    threads: int | None = None
    scheduler: Any = None
    scratch: Any = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(set(params) - set(self.get_params())):
            raise InputError(f"LoCo has no parameter {unknown[0]!r}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        targets = TargetTags(required=True, multi_output=True, single_output=False)
        return Tags(None, targets, TransformerTags(), input_tags=InputTags(sparse=True))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Each call starts afresh. Matrices pass through a temporary store, a block at a time."""
        from_matrices = is_matrix(X)
        if from_matrices != (y is not None) or (
            from_matrices and np.shape(X)[:1] != np.shape(y)[:1]
        ):
            raise InputError(
                "Pass a store alone, or matrices of likes and purchases with the same rows."
            )
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            store = Path(folder, "data.zarr") if from_matrices else _as_store(X)
            if from_matrices:
                ingest(store, X, y, memory=self.memory, threads=self.threads)
            self.facts_ = fit(store, Path(folder, "model.zarr"), **self.get_params())
            model = load_model(Path(folder, "model.zarr"))
        if model.facts.is_warm:
            raise InputError(
                f"The estimator predicts from likes, which {self.method} does not read."
            )
        self.n_features_in_ = X.shape[1] if from_matrices else model.facts.pages
        self.n_items_ = y.shape[1] if from_matrices else model.facts.items
        self._pages = inverse(_columns(model.inputs, from_matrices), self.n_features_in_)
        self._has_ids = not from_matrices
        self._items, self.model_ = _columns(model.items, from_matrices), model
        return self

    def _rows(self, X: Any) -> Inputs:
        if not hasattr(self, "model_"):
            raise NotFittedError("This LoCo is not fitted yet. Call fit first.")
        if is_matrix(X):
            return Inputs.of(likes=renumbered(_as_block(X, self.n_features_in_), self._pages))
        store, model = _as_store(X), self.model_
        if not self._has_ids:
            raise InputError(
                "This LoCo was fitted on matrices, so it has no ids to match with a store's. "
                "Pass a matrix with the same columns."
            )
        pages = store_pages(store, model.inputs, model.facts.sources)
        return Inputs.of(likes=renumbered(store.relation("likes").by_user.load(), pages))

    def transform(self, X: Any) -> np.ndarray:
        """Users × rank: their embeddings."""
        rows = self._rows(X)
        if self.model_.scorer.item_factors is None:
            raise InputError(f"{self.method} has no embeddings.")
        return self.model_.scorer.features(rows)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X, y).transform(X)

    def predict(self, X: Any) -> np.ndarray:
        """Users × items: every score, in 4 bytes each. For many items, use `recommend`."""
        rows, scorer = self._rows(X), self.model_.scorer
        scores, model = np.zeros((rows.rows, self.n_items_), np.float32), scorer.model
        bias = model.bias if model.factors or model.votes else model.popularity
        scores[:, self._items] = scorer.scores(rows) + (0 if bias is None else bias)
        return scores

    def recommend(self, X: Any, top: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Users × top: the best items' columns, and their scores."""
        rows = self._rows(X)
        ranking = self.model_.scorer.top(rows, top)
        return self._items[ranking.items], ranking.scores

    def score(self, X: Any, y: Any = None) -> float:
        """mAP@100 over the users who have a purchase."""
        if is_matrix(X) != (y is not None):
            raise InputError("Pass a store alone, or matrices of likes and purchases.")
        items = self.recommend(X, DEPTH)[0]
        if y is None:
            store = _as_store(X)
            bought = store.relation("purchases").by_user.load()
            truth = renumbered(bought, translate(store.stored_ids("items"), self.model_.items))
        else:
            truth = bought = _as_block(y, self.n_items_)
        buyers = np.flatnonzero(bought.counts)
        if truth.rows != len(items) or not len(buyers):
            raise InputError(f"y needs a row for each of X's {len(items):,} users, and a purchase.")
        found = hits(items[buyers], truth.take(buyers))
        return float(average_precision(found, bought.counts[buyers]).mean())


def _as_store(store: Any) -> Store:
    if not isinstance(store, Store | str | Path):
        raise InputError(f"Expected a matrix or a store, not a {type(store).__name__}.")
    return store if isinstance(store, Store) else open_store(store)


def _columns(ids: Ids, from_matrices: bool) -> np.ndarray:
    """The caller's column for each of the model's pages or items."""
    return ids.text.to_arrow().cast("int64").to_numpy() if from_matrices else np.arange(len(ids))


def _as_block(matrix: Any, columns: int) -> Block:
    parts = [
        (block.data, block.row + top, block.col + left)
        for top, left, block in matrix_blocks(matrix)
    ]
    if matrix.shape[1] != columns:
        raise InputError(f"Expected {columns:,} columns, as in fit, but found {matrix.shape[1]:,}.")
    values, rows, places = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(values).all():
        raise InputError("The matrix holds NaN or infinity.")
    whole = scipy.sparse.csr_array((values, (rows, places)), matrix.shape, dtype=np.float32)
    whole.eliminate_zeros()
    return Block(whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data)
