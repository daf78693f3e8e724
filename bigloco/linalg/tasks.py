"""What one task of each of `Workspace`'s operations does."""

from collections.abc import Callable, Sequence

import numpy as np

from bigloco.kernels import products
from bigloco.kernels.block import ONES
from bigloco.kernels.vectors import lanes_of
from bigloco.linalg.panel import Panel, Rows
from bigloco.store.matrix import Matrix

#: Given a tile's first row and that tile of each input, returns a tile for each output and then
#: any arrays that are to be summed over all tiles.
TileFunction = Callable[..., Sequence[np.ndarray]]

_OUTPUT_ROWS = 1 << 16
_HOT_ROWS = 2048


def map_range(
    function: TileFunction,
    inputs: Sequence[Rows],
    outputs: Sequence[Panel],
    tile: int,
    start: int,
    stop: int,
) -> list[np.ndarray]:
    # Vectors are small, and stored in chunks far longer than a tile: read each one once.
    whole = [
        one.read(start, stop) if len(getattr(one, "shape", ())) == 1 else None for one in inputs
    ]
    sums: list[np.ndarray] = []
    for first in range(start, stop, tile):
        last = min(first + tile, stop)
        tiles = [
            one.read(first, last) if ready is None else ready[first - start : last - start]
            for one, ready in zip(inputs, whole, strict=True)
        ]
        results = function(first, *tiles)
        for output, values in zip(outputs, results, strict=False):
            output.write(first, values)
        terms = results[len(outputs) :]
        if first == start:
            sums = [np.array(term, np.float64) for term in terms]
        else:
            for total, term in zip(sums, terms, strict=True):
                total += term
    return sums


def multiply_range(
    matrix: Matrix,
    scales: list[Rows | None],
    panel: Panel,
    out: Panel,
    slab: int,
    start: int,
    stop: int,
) -> None:
    source, (scale, column_scale) = panel.read_slab(slab), scales
    columns = None if column_scale is None else column_scale.read(0, matrix.columns)
    for low in range(start, stop, _OUTPUT_ROWS):
        high = min(low + _OUTPUT_ROWS, stop)
        target = out.blank_slab(slab, low, high)
        weights = ONES if scale is None else scale.read(low, high)
        for first, block in matrix.blocks(low, high):
            rows = slice(first - low, first - low + block.rows)
            if columns is not None:
                values = columns[block.indices]
                block = block._replace(values=values * block.values if matrix.valued else values)
            products.gather(block, weights[rows], source, target[rows], lanes_of(source))
        out.write_slab(slab, low, target)


def sandwich_runs(
    left: Matrix | None,
    scale: Rows,
    right: Matrix,
    panel: Panel,
    runs: Sequence[tuple[Panel, int, int, int]],
) -> None:
    """Each run is an output, one of its slabs, and the rows of the matrices that add to it."""
    for out, slab, start, stop in runs:
        target = out.blank_slab(slab)
        sandwich_slab(left, scale, right, panel.read_slab(slab), target, start, stop)
        out.write_slab(slab, 0, target)


def add_parts(parts: Sequence[Sequence[Panel]], out: Panel, start: int, stop: int) -> None:
    """On some rows, make each slab of `out` the sum of that slab's parts. It may be the first."""
    for slab, some in enumerate(parts):
        total = out.blank_slab(slab, start, stop)
        for part in some:
            if part is not out:
                total += part.read_slab(slab, start, stop)
        out.write_slab(slab, start, total)


def add_stripe(terms: Sequence[np.ndarray], start: int, stop: int) -> None:
    """Add some rows of the other terms to the first."""
    for term in terms[1:]:
        terms[0][start:stop] += term[start:stop]


def sandwich_slab(
    left: Matrix | None,
    scale: Rows,
    right: Matrix,
    source: np.ndarray,
    target: np.ndarray,
    start: int = 0,
    stop: int | None = None,
) -> None:
    """target += leftᵀ · diag(scale) · right · source on some rows; left defaults to right."""
    # The most popular columns come first, and take more additions than float32 can count.
    hot = target[:_HOT_ROWS]
    exact = np.zeros(hot.shape)
    weights = scale.read(start, right.rows if stop is None else stop)
    for first, block in right.blocks(start, stop):
        last = first + block.rows
        other = left.load(first, last) if left else block
        products.gather_scatter(
            other, weights[first - start :], block, source, target, lanes_of(source)
        )
        exact += hot
        hot[:] = 0
    hot[:] = exact


def row_sums(matrix: Matrix, power: int, weights: Rows, start: int, stop: int) -> np.ndarray:
    out = np.empty(stop - start, np.float32)
    columns = weights.read(0, matrix.columns)
    for first, block in matrix.blocks(start, stop):
        products.row_sums(block, power, columns, out[first - start :])
    return out


def column_sums(matrix: Matrix, power: int, weights: Rows, start: int, stop: int) -> np.ndarray:
    out = np.zeros(matrix.columns)
    for first, block in matrix.blocks(start, stop):
        products.column_sums(block, power, weights.read(first, first + block.rows), out)
    return out


def touch(matrix: Matrix, start: int, stop: int) -> None:
    for _ in matrix.blocks(start, stop):
        pass
