"""From a user's pages to scores."""

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import value_at
from bigloco.kernels.ranking import dot
from bigloco.kernels.vectors import prefetch


@inlined
def _add_row(total: np.ndarray, scale: float, table: np.ndarray, row: int) -> None:
    for column in range(np.uint64(len(total))):
        total[column] += scale * table[np.uint64(row), column]


@inlined
def prefetch_table_row(table: np.ndarray, row: int) -> None:
    """Fetch the start of a row. Past that, the processor sees by itself what is coming."""
    for column in range(0, min(table.shape[1], 256), 16):
        prefetch(table, row * table.shape[1] + column)


@inlined
def _prefetch_page(
    likes: Block, entry: int, pages: np.ndarray, weights: np.ndarray, likers: Block,
    by_liker: np.ndarray,
) -> None:  # fmt: skip
    """Fetch what later entries will need. For a rare page, that takes three steps."""
    last, first_rare = len(likes.indices) - 1, len(pages)
    page = likes.indices[min(entry + 4, last)]
    if page < first_rare:
        prefetch_table_row(pages, page)
    if len(likers.indices):
        link = min(likers.indptr[max(page - first_rare, 0)], len(likers.indices) - 1)
        prefetch_table_row(by_liker, likers.indices[link])
        page = likes.indices[min(entry + 16, last)]
        prefetch(weights, page)
        prefetch(likers.indptr, max(page - first_rare, 0))
        page = likes.indices[min(entry + 10, last)]
        prefetch(likers.indices, likers.indptr[max(page - first_rare, 0)])


@kernel
def embed(
    likes: Block, pages: np.ndarray, weights: np.ndarray, likers: Block, by_liker: np.ndarray,
    total: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out = likes · V. A page beyond `pages` gets its row of V from its likers' rows.

    `total` is a float64 row to sum in, which makes the order of a user's likes immaterial.
    """
    indptr, indices, values = likes
    for user in range(len(indptr) - 1):
        total[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            _prefetch_page(likes, entry, pages, weights, likers, by_liker)
            page, value = indices[entry], np.float64(values[entry])
            if page < len(pages):
                _add_row(total, value, pages, page)
                continue
            rare = page - len(pages)
            for link in range(likers.indptr[rare], likers.indptr[rare + 1]):
                if link + 1 < likers.indptr[rare + 1]:
                    prefetch_table_row(by_liker, likers.indices[link + 1])
                scale = value * weights[page] * value_at(likers.values, link)
                _add_row(total, scale, by_liker, likers.indices[link])
        for column in range(len(total)):
            out[user, column] = total[column]


@kernel
def pair_products(
    vectors: np.ndarray, table: np.ndarray, items: np.ndarray, out: np.ndarray
) -> None:
    """out[user, n] = vectors[user] · table[items[user, n]]."""
    for user in range(len(items)):
        for at in range(items.shape[1]):
            out[user, at] = dot(vectors[user], table[items[user, at]], vectors.shape[1])


@kernel
def scatter_rows(block: Block, rows: np.ndarray, out: np.ndarray) -> None:
    """out += blockᵀ · rows."""
    for row in range(len(block.indptr) - 1):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            _add_row(out[block.indices[entry]], value_at(block.values, entry), rows, row)
