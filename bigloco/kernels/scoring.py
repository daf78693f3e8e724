"""From a user's pages to scores, and from scores to an exact top N."""

from typing import NamedTuple

import numpy as np

from bigloco.kernels.block import Block
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import value_at
from bigloco.kernels.vectors import prefetch

_STRIDE = 64


@inlined
def _add_row(total: np.ndarray, scale: float, table: np.ndarray, row: int) -> None:
    for column in range(np.uint64(len(total))):
        total[column] += scale * table[np.uint64(row), column]


@kernel
def embed(
    likes: Block, pages: np.ndarray, weights: np.ndarray, likers: Block, by_liker: np.ndarray,
    total: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out = likes · V. A page beyond `pages` gets its row of V from its likers' rows.

    `total` is a float64 row to sum in, which makes the order of a user's likes immaterial.
    """
    indptr, indices, values = likes
    width = pages.shape[1]
    for user in range(len(indptr) - 1):
        total[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            soon = min(indices[min(entry + 4, len(indices) - 1)], len(pages)) * width
            for column in range(0, min(width, 128), 16):
                prefetch(pages, soon + column)
            page, value = indices[entry], np.float64(values[entry])
            if page < len(pages):
                _add_row(total, value, pages, page)
                continue
            rare = page - len(pages)
            for link in range(likers.indptr[rare], likers.indptr[rare + 1]):
                scale = value * weights[page] * value_at(likers.values, link)
                _add_row(total, scale, by_liker, likers.indices[link])
        for column in range(len(total)):
            out[user, column] = total[column]


@kernel
def add_votes(
    likes: Block, links: Block, voter_weights: np.ndarray, ballots: Block,
    hot_rows: np.ndarray, hot: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out += likes · links · diag(voter_weights) · ballots; `hot` has some pages' rows ready."""
    for user in range(len(likes.indptr) - 1):
        scores = out[user]
        for entry in range(likes.indptr[user], likes.indptr[user + 1]):
            page, value = likes.indices[entry], value_at(likes.values, entry)
            if len(hot) and hot_rows[page] >= 0:
                _add_row(scores, value, hot, hot_rows[page])
                continue
            for link in range(links.indptr[page], links.indptr[page + 1]):
                prefetch(ballots.indptr, links.indices[min(link + 16, len(links.indices) - 1)])
                prefetch(
                    ballots.indices,
                    ballots.indptr[links.indices[min(link + 8, len(links.indices) - 1)]],
                )
                voter = links.indices[link]
                weight = value * value_at(links.values, link) * voter_weights[voter]
                if weight != 0:
                    for vote in range(ballots.indptr[voter], ballots.indptr[voter + 1]):
                        scores[np.uint32(ballots.indices[vote])] += weight * value_at(
                            ballots.values, vote
                        )


@kernel
def scatter_rows(block: Block, rows: np.ndarray, out: np.ndarray) -> None:
    """out += blockᵀ · rows."""
    for row in range(len(block.indptr) - 1):
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            _add_row(out[block.indices[entry]], value_at(block.values, entry), rows, row)


class Shelf(NamedTuple):
    """Items in the order in which they are scanned."""

    factors: np.ndarray
    bias: np.ndarray
    items: np.ndarray
    #: Between equal scores, the lower key wins.
    keys: np.ndarray


class Heaps(NamedTuple):
    """Each user's best scores and their keys, with the worst of them first."""

    scores: np.ndarray
    keys: np.ndarray


@inlined
def offer(scores: np.ndarray, keys: np.ndarray, size: int, score: float, key: int) -> None:
    """Put an entry in the place of a heap's worst."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and beats(
            scores[child], keys[child], scores[child + 1], keys[child + 1]
        ):
            child += 1
        if not beats(score, key, scores[child], keys[child]):
            break
        scores[at], keys[at] = scores[child], keys[child]
        at = child
    scores[at], keys[at] = score, key


@inlined
def beats(score: float, key: int, other_score: float, other_key: int) -> bool:
    return (score > other_score) | ((score == other_score) & (key < other_key))


@inlined
def holds(block: Block, row: int, column: int) -> bool:
    """Whether a row, whose columns are in order, has this one."""
    low, high = block.indptr[row], block.indptr[row + 1]
    while low < high:
        middle = (low + high) // 2
        if block.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low < block.indptr[row + 1] and block.indices[low] == column


@inlined
def dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    total = np.float32(0)
    for column in range(np.uint64(size)):
        total += left[column] * right[column]
    return total


@kernel
def collect(
    tile: np.ndarray, users: np.ndarray, first: int, embeddings: np.ndarray, slack: np.ndarray,
    shelf: Shelf, excluded: Block, heaps: Heaps,
) -> None:  # fmt: skip
    """Offer a tile of scores, for these users and the items from `first` on, to their heaps.

    BLAS rounds differently as a tile's shape changes. So where there are factors, the tile only
    nominates items, within `slack`, and each is scored again in one fixed way.
    """
    rank, size, bias = shelf.factors.shape[1], heaps.scores.shape[1], shelf.bias[first:]
    for row in range(len(users)):
        user, rough = users[row], tile[row]
        scores, keys = heaps.scores[user], heaps.keys[user]
        floor = scores[0] - slack[user]
        for start in range(0, len(rough), _STRIDE):
            stop = min(start + _STRIDE, len(rough))
            nominees = np.int32(0)
            for at in range(np.uint64(start), np.uint64(stop)):
                nominees = np.int32(nominees | np.int32(rough[at] + bias[at] >= floor))
            for at in range(start, stop if nominees else start):
                score, place = rough[at] + bias[at], first + at
                if score < floor:
                    continue
                if rank:
                    score = dot(embeddings[user], shelf.factors[place], rank) + bias[at]
                if beats(score, shelf.keys[place], scores[0], keys[0]) and not holds(
                    excluded, user, shelf.items[place]
                ):
                    offer(scores, keys, size, score, shelf.keys[place])
                    floor = scores[0] - slack[user]


@kernel
def sort_heaps(heaps: Heaps) -> None:
    """Put each heap in order, best first."""
    for user in range(len(heaps.scores)):
        scores, keys = heaps.scores[user], heaps.keys[user]
        for last in range(len(scores) - 1, 0, -1):
            score, key = scores[last], keys[last]
            scores[last], keys[last] = scores[0], keys[0]
            offer(scores, keys, last, score, key)


def empty_heaps(users: int, size: int) -> Heaps:
    """Heaps whose places all hold the key -1, which any real entry displaces."""
    return Heaps(np.full((users, size), -np.inf, np.float32), np.full((users, size), -1, np.int32))


@kernel
def nearest_rows(
    block: Block, first: int, transposed: Block, inverse_norms: np.ndarray,
    sums: np.ndarray, touched: np.ndarray, heaps: Heaps,
) -> None:  # fmt: skip
    """For each row, the other rows with the highest positive cosine. `sums` is all NaN, and stays so."""
    for row in range(len(block.indptr) - 1):
        count = 0
        for entry in range(block.indptr[row], block.indptr[row + 1]):
            column, value = block.indices[entry], value_at(block.values, entry)
            for link in range(
                np.uint64(transposed.indptr[column]), np.uint64(transposed.indptr[column + 1])
            ):
                other = np.uint32(transposed.indices[link])
                fresh = sums[other] != sums[other]
                touched[count] = other
                count += fresh
                sums[other] = (np.float32(0) if fresh else sums[other]) + value * value_at(
                    transposed.values, link
                )
        scores, keys = heaps.scores[row], heaps.keys[row]
        for neighbour in touched[:count]:
            cosine = sums[neighbour] * inverse_norms[neighbour] * inverse_norms[first + row]
            sums[neighbour] = np.nan
            if (
                cosine > 0
                and neighbour != first + row
                and beats(cosine, neighbour, scores[0], keys[0])
            ):
                offer(scores, keys, len(scores), cosine, neighbour)
