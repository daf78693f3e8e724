"""Kernels do not check bounds, so every index is checked here before it enters one."""

import numpy as np

from bigloco.kernels.block import Block


def check_numbers(numbers: np.ndarray, count: int | None, what: str) -> None:
    """Each must be from 0 to `count` - 1; with no `count`, it must not be negative."""
    if len(numbers) and (numbers.min() < 0 or (count is not None and numbers.max() >= count)):
        allowed = "at least 0" if count is None else f"from 0 to {count - 1}"
        raise IndexError(
            f"The numbers of {what} must be {allowed}, "
            f"but they run from {numbers.min()} to {numbers.max()}."
        )


def check_block(block: Block, rows: int, columns: int | None, what: str) -> None:
    """The block must be well formed, with this many rows and at most this many columns."""
    indptr, indices, values = block
    if block.rows != rows:
        raise IndexError(f"Expected {rows} rows of {what}, but found {block.rows}.")
    if (
        indptr[0] != 0
        or indptr[-1] != len(indices)
        or len(values) not in (0, len(indices))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        raise IndexError(f"The offsets of {what} do not match their entries.")
    check_numbers(indices, columns, what)


def check_ordered(block: Block, what: str) -> None:
    """Rows that are searched by bisection must have their columns in ascending order."""
    falls = np.flatnonzero(block.indices[1:] < block.indices[:-1]) + 1
    if (block.indptr[np.searchsorted(block.indptr, falls)] != falls).any():
        raise IndexError(f"Each row of {what} must be in ascending order.")
