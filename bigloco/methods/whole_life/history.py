"""What items' buyers have in common, as a low-rank term and a sparse one.

Both stand for C, the number of users who bought each two items, in which a user with many purchases
counts for less. With n an item's buyers, a purchase of i adds about

    C[i, j] / ((3 + n[i])^0.9 · (3 + n[j])^0.3)

to item j. The low-rank term has that whole ("broad"), and with its strongest directions evened out
as an item-to-item ridge regression does ("sharp"). The sparse term has the few items whose count
is furthest above chance, which is where tastes too small for the low rank show.
"""

from dataclasses import replace

import numpy as np

from bigloco.configs.history import TERMS, parse_weights
from bigloco.kernels.block import Block
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import safe_inverse
from bigloco.linalg.workspace import Workspace
from bigloco.methods.whole_life.directions import leading_directions
from bigloco.methods.whole_life.neighbours import Linking, strongest
from bigloco.model.model import Dense, History, Weighting
from bigloco.training.data import Training

#: For data too small to tune on, where only exact counts can be trusted.
USUAL_WEIGHTS = "1:1,0,0,0,0.3,0.3,0,0,0.3"
NEIGHBOURS = 16
_SMOOTHING, _SOURCE_EXPONENT, _TARGET_EXPONENT = 3, -0.9, -0.3
#: A user counts by their number of purchases to minus this power: in the low rank, and as votes.
_FACTOR_USERS, _NEIGHBOUR_USERS = 0.7, 0.5
#: Keeps the most popular items from taking all the directions.
_BALANCE_EXPONENT = -0.25
#: Up to this many items and purchases, twice the rank costs next to nothing.
_SMALL_ITEMS, _SMALL_PURCHASES = 10_000, 2_000_000


def usual_rank(data: Training) -> int:
    is_small = data.count("items") <= _SMALL_ITEMS and data.count("purchases") <= _SMALL_PURCHASES
    return 128 if is_small else 64


def history_bytes(data: Training, rank: int) -> int:
    """The memory that a scorer holds for a history's factors, and for their packed copy."""
    return 8 * data.count("items") * rank


def with_history(needs: Needs, data: Training, rank: int) -> Needs:
    """A method's needs, plus those of a history of this rank."""
    items, columns = data.count("items"), max(needs.columns, 1)
    return replace(
        needs,
        panel_rows=needs.panel_rows + 2 * items * rank // columns,
        task_rows=max(needs.task_rows, 2 * items),
        held=needs.held + items * (16 * NEIGHBOURS + 64) + 16 * data.count("users"),
        per_thread=max(needs.per_thread, 8 * items),
    )


def fit_history(
    data: Training, space: Workspace, rank: int, weights: str, sources: np.ndarray | None = None
) -> History:
    """With `sources`, a flag for each item, only those get their neighbours."""
    count, bought = data.count("items"), data.purchases
    by_user, by_item = bought.by_user.without_values(), bought.by_column.without_values()
    lengths = space.row_sums(by_user, 0, np.ones(count, np.float32)) * data.warm
    buyers = space.column_sums(by_user, 0, data.warm)
    source, target = (
        (_SMOOTHING + buyers) ** power for power in (_SOURCE_EXPONENT, _TARGET_EXPONENT)
    )
    # A user with one purchase links no two items.
    lengths[lengths < 2] = 0
    factors: Dense = np.zeros((count, 1), np.float32)
    values, neighbours = np.ones(1), Block.empty(count)
    if lengths.any():
        balance = (1 + buyers) ** _BALANCE_EXPONENT * (buyers > 0)
        sides = (_user_weights(lengths, _FACTOR_USERS), balance)
        values, factors = leading_directions(space, by_user, sides, rank, data.options.seed, target)
        users = _user_weights(lengths, _NEIGHBOUR_USERS)
        totals = space.column_sums(by_user, 0, users * lengths)
        shares = totals / totals.sum(dtype=np.float64)
        linking = Linking(by_item, by_user, users, totals, shares, source, target)
        neighbours = strongest(space, linking, NEIGHBOURS, sources)
    middle = values[len(values) // 2]
    table = parse_weights(weights)
    rows = np.array([[0, *row[len(TERMS) :], *row[: len(TERMS)]] for row in table.values()])
    return History(
        Weighting(source_weights(buyers) * (buyers > 0)),
        factors,
        np.array([values, values * middle / (values + middle)], np.float32),
        neighbours,
        np.array(list(table), np.int64),
        rows.reshape(-1, 2, len(TERMS)).astype(np.float32),
    )


def source_weights(buyers: np.ndarray) -> np.ndarray:
    """What an item's factors are multiplied by when it stands for a purchase."""
    return np.asarray((_SMOOTHING + buyers) ** (_SOURCE_EXPONENT - _TARGET_EXPONENT), np.float32)


def _user_weights(lengths: np.ndarray, exponent: float) -> np.ndarray:
    """length^-exponent, scaled so that the average purchase counts as 1."""
    weights: np.ndarray = safe_inverse(lengths) ** np.float32(exponent)
    weights *= lengths.sum(dtype=np.float64) / (weights * lengths).sum(dtype=np.float64)
    return weights
