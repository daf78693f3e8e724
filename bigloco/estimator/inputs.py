"""What the estimator takes: matrices of any kind, data frames with the same layout, and stores."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from bigloco.errors import InputError
from bigloco.kernels.block import Block
from bigloco.store.store import Store, open_store
from bigloco.tables.matrices import is_matrix, matrix_blocks
from bigloco.tables.schema import usual_role

#: A table of pairs has a user, a page or item, and perhaps a value and a time.
_WIDEST_PAIRS = 4


class NotNumbersError(InputError, TypeError):
    """A matrix of other things than numbers, for which scikit-learn expects a `TypeError`."""


def is_store(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def as_store(store: Any) -> Store:
    return store if isinstance(store, Store) else open_store(store)


@dataclass(frozen=True)
class Wide:
    """A matrix with a row for each user."""

    matrix: Any
    #: What to call it in a message.
    label: str
    #: From a data frame: its columns' names if they are text, and for pandas its rows' labels.
    names: list[str] | None = None
    index: Any = None

    @staticmethod
    def of(data: Any, label: str) -> "Wide":
        if hasattr(data, "collect_schema") and hasattr(data, "collect"):
            data = data.collect()
        names = getattr(data, "column_names", None) or list(getattr(data, "columns", ()))
        index = data.index if hasattr(data, "iloc") else None
        if not names or not all(isinstance(name, str) for name in names):
            names = None
        elif "user" in map(usual_role, names if len(names) <= _WIDEST_PAIRS else names[:1]):
            raise InputError(
                f"{label} has a column of users, but the estimator takes a row for each user and "
                "a column for each page or item. Move the users to the index or, for a table of "
                "pairs, pass it to bigloco.ingest and give the estimator that store."
            )
        matrix = _as_matrix(data, label)
        if matrix.ndim != 2:
            raise InputError(
                f"{label} must be a matrix or a store, but has the shape {matrix.shape}. Reshape "
                "your data to have a row for each user."
            )
        return Wide(matrix, label, names, index)

    def check_rows(self, other: "Wide") -> None:
        """Rows are matched by position, so the same labels in another order are a mistake."""
        if self.matrix.shape[0] != other.matrix.shape[0]:
            raise InputError(
                f"{self.label} needs a row for each of {other.label}'s "
                f"{other.matrix.shape[0]:,} users, but has {self.matrix.shape[0]:,}."
            )
        mine, theirs = self.index, other.index
        labelled = mine is not None and theirs is not None
        if labelled and not mine.equals(theirs) and mine.isin(theirs).all():
            raise InputError(
                f"{self.label} has {other.label}'s users in another order. Pass "
                f"{self.label}.loc[{other.label}.index]."
            )

    def block(self, columns: int, names: list[str] | None) -> Block:
        """All its rows, with the columns of `fit`: matched by name if both have names."""
        if self.matrix.shape[1] != columns:
            raise InputError(
                f"{self.label} has {self.matrix.shape[1]} features, but LoCo is expecting "
                f"{columns} features as input: the {columns:,} columns that it was fitted on."
            )
        order = np.arange(columns)
        if names and self.names and names != self.names:
            places = {name: place for place, name in enumerate(names)}
            if missing := sorted(places.keys() - set(self.names)):
                raise InputError(f"{self.label} lacks the column {missing[0]!r}, which fit had.")
            if len(places) < columns:
                raise InputError(f"Some columns share a name, so {self.label} needs fit's order.")
            order = np.array([places[name] for name in self.names])
        parts = [
            (block.data, block.row + top, order[block.col + left])
            for top, left, block in matrix_blocks(self.matrix)
        ]
        values, rows, moved = map(np.concatenate, zip(*parts, strict=True))
        whole = scipy.sparse.csr_array((values, (rows, moved)), self.matrix.shape, dtype=np.float32)
        _check_finite(whole.data, self.label)
        whole.eliminate_zeros()
        return Block(whole.indptr.astype(np.int64), whole.indices.astype(np.int32), whole.data)


def _as_matrix(data: Any, label: str) -> Any:
    is_sparse_frame = hasattr(data, "iloc") and hasattr(data, "sparse") and data.ndim == 2
    if is_sparse_frame and all(kind.fill_value == 0 for kind in data.dtypes):
        data = data.sparse.to_coo()
    matrix = data if is_matrix(data) else np.asarray(data)
    if matrix.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {label} must hold real numbers.")
    if matrix.dtype.kind not in "biuf":
        try:
            matrix = matrix.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise NotNumbersError(
                f"{label} must be a matrix of numbers, or a store: {error}."
            ) from None
    if isinstance(matrix, np.ndarray) and matrix.size:
        _check_finite(np.array([matrix.min(), matrix.max()]), label)
    return matrix


def _check_finite(values: np.ndarray, label: str) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{label} holds NaN or infinity. Write 0 where a user has nothing.")
