"""Friends of friends: each friend adds what the model predicts for them from their own likes.

That prediction is itself fitted to the friend's purchases, and would hand them to anyone who names
that friend. So their purchases are first taken out of it, as if the model had been fitted without
them.
"""

from functools import partial

import numpy as np

from bigloco.errors import InputError
from bigloco.linalg.panel import Panel
from bigloco.linalg.small import whitener
from bigloco.store.store import FRIENDS, Relation, Store
from bigloco.training.axes import Axis
from bigloco.training.basis import Basis, mixed
from bigloco.training.data import Training
from bigloco.training.regression import Solution

#: Items are compared by score with popular ones scaled down by this power of their buyers.
_ITEM_EXPONENT = -0.5
#: A friend's own purchases never have more than this weight in what is predicted for them.
_MOST_LEVERAGE = 0.8
#: An item can be taken out of a prediction if the factors' span holds this share of it.
_WELL_HELD = 0.5
#: With more likes for each user than this, a user's own friends say enough.
_MOST_LIKES = 100


def friends_axis(data: Training) -> Axis:
    is_sparse = data.count("likes") <= _MOST_LIKES * data.count("users")
    weights = (0.15, 0.3, 0.6, 1.0, 1.5) * (is_sparse and FRIENDS in data.store.facts.sources)
    return Axis((0.0, *weights), 0.0, plain=0.0, reach=2, refines=True, caution=1.0)


def bytes_needed(store: Store) -> int:
    return 2 * sum(store.stored_ids(kind).nbytes for kind in ("pages", "users"))


def users_of_pages(store: Store) -> np.ndarray:
    """For each page, the user that it stands for, or -1."""
    if FRIENDS not in store.facts.sources:
        raise InputError("--friends-of-friends needs links between users. Ingest --friends.")
    pages, users = (store.stored_ids(kind).load() for kind in ("pages", "users"))
    friends = np.flatnonzero(pages.spaces == store.facts.sources.index(FRIENDS))
    numbers = np.full(len(pages), -1, np.int32)
    numbers[friends] = users.find(pages.text.take(friends))
    return numbers


def predictions(basis: Basis, solution: Solution, purchases: Relation, weight: float) -> Panel:
    """For each user, the embedding whose scores are predicted for them without their purchases.

    Each is multiplied by `weight`.

    Ridge regression's leave-one-out formula subtracts h · r from the prediction, for a user with
    purchases r and leverage h. An embedding can do so only for items within the span of the
    items' factors. If a user has any other item, the embedding is instead moved the least that
    leaves their purchases with no weight at all.
    """
    space, sums, weights = basis.space, solution.sums, basis.weights
    undamped, _ = solution.undamped().item_side()
    scale = ((1 + sums.buyers) ** _ITEM_EXPONENT).astype(np.float32)
    (gram,) = space.map_tiles(_scaled_gram, undamped.rows, [undamped, space.share(scale)])
    white = whitener(gram, 1e-6).astype(np.float32)
    solver, held = space.panel(*undamped.shape), space.panel(undamped.rows, 1)
    inputs = [undamped, space.share(scale), space.share(sums.moments.totals / sums.users)]
    (mean,) = space.map_tiles(partial(_least_squares, white), undamped.rows, inputs, [solver, held])
    is_outside = (held.read()[:, 0] < _WELL_HELD).astype(np.float32)
    outside = space.row_sums(purchases.by_user, 0, is_outside)
    own = space.multiply(purchases.by_user, solver, weights.buyers)
    centre = sums.moments.gram[-1, :-1] / sums.users
    task = partial(_left_out, solution.mixing, solution.mapping[:-1], centre, mean, white)
    out = space.successor(own, own.columns)
    inputs = [basis.embeddings(), own, space.share(outside), space.share(weight * basis.data.warm)]
    space.map_tiles(task, own.rows, inputs, [out])
    return out


def _scaled_gram(first: int, factors: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    scaled = (factors * scale[:, None]).astype(np.float64)
    return [scaled.T @ scaled]


def _least_squares(
    white: np.ndarray, first: int, factors: np.ndarray, scale: np.ndarray, means: np.ndarray
) -> list[np.ndarray]:
    """For each item: the embedding that best scores it alone, and how much of it that holds."""
    whitened = factors * scale[:, None] @ white
    held = np.square(whitened).sum(axis=1, keepdims=True)
    # Stretched, an embedding that holds most of its item takes out all of it.
    solver = whitened @ white.T * scale[:, None] / np.where(held < _WELL_HELD, 1, held)
    return [solver, held, means @ solver]


def _left_out(
    mixing: np.ndarray, mapping: np.ndarray, centre: np.ndarray, mean: np.ndarray,
    white: np.ndarray, first: int, embeddings: np.ndarray, own: np.ndarray,
    outside: np.ndarray, weights: np.ndarray,
) -> list[np.ndarray]:  # fmt: skip
    mapping = mapping.astype(np.float32)
    # A vector's product with this is the weight that its scores give to the user's purchases.
    pull = embeddings[:, : mapping.shape[1] - 1] @ mapping[:, :-1].T + mapping[:, -1]
    centred = mixed(embeddings - centre.astype(np.float32), mixing)
    leverage = np.clip((centred * pull).sum(axis=1, keepdims=True), 0, _MOST_LEVERAGE)
    predicted = (centred - leverage * (own - mean.astype(np.float32))) / (1 - leverage)
    # Only the part within the span of the items' factors has any effect on scores.
    whitened = pull @ white
    cheapest, pull = whitened @ white.T, whitened / np.square(white).sum(axis=0) @ white.T
    left = np.maximum((predicted * pull).sum(axis=1), 0) * (outside > 0)
    predicted -= cheapest * (left / np.maximum(np.square(whitened).sum(axis=1), 1e-30))[:, None]
    return [predicted * (weights * embeddings.any(axis=1))[:, None]]
