"""The sums over users that regression needs: EᵀE and RᵀE, for E = [XV, 1]."""

import numpy as np

from bigloco.linalg.columns import columns_after, joined
from bigloco.linalg.panel import Panel
from bigloco.linalg.small import side_by_side
from bigloco.model.model import Moments
from bigloco.store.store import Relation
from bigloco.training.basis import Basis
from bigloco.training.recency import Recency
from bigloco.training.weights import page_sums


def cross_of(basis: Basis, features: Panel, purchases: Relation | None = None) -> Panel:
    """RᵀE, for features with a row for every user."""
    by_item = (purchases or basis.data.purchases).by_column
    return basis.space.multiply(by_item, features, column_scale=basis.weights.buyers)


def totals_of(basis: Basis, purchases: Relation | None = None) -> np.ndarray:
    """Rᵀ1."""
    by_user = (purchases or basis.data.purchases).by_user
    return basis.space.column_sums(by_user, 1, basis.weights.buyers)


def moments_of(basis: Basis, recency: Recency | None = None, known: Panel | None = None) -> Moments:
    """`known` holds the first columns of RᵀE, which are then not worked out again."""
    data, space, weights = basis.data, basis.space, basis.weights
    purchases = recency.purchases if recency else data.purchases
    source = basis.embeddings() if basis.has_embeddings else basis.table
    source = columns_after(space, source, known.columns) if known else source
    if basis.has_embeddings:
        cross = cross_of(basis, source, purchases)
    else:
        scale = space.share(weights.buyers * weights.likers)
        cross = space.sandwich(purchases.by_user, scale, data.likes.by_user, source, "Regressing")
    cross = joined(space, known, cross) if known else cross
    gram = _weighted_gram(basis, recency.users) if recency else basis.gram()
    return Moments(gram, cross, totals_of(basis, purchases))


def _weighted_gram(basis: Basis, users: np.ndarray) -> np.ndarray:
    """Eᵀ · diag(users) · E."""
    space, likes, likers = basis.space, basis.data.likes.by_user, basis.weights.likers
    if basis.has_embeddings:
        inputs = [basis.embeddings(), space.share(users)]
        block, sums = space.map_tiles(_weighted_products, len(users), inputs)
    else:
        image = space.sandwich(
            likes, space.share(users * likers**2), likes, basis.table, "Weighing"
        )
        totals = space.share(page_sums(basis.data, space, 1, users * likers))
        block, sums = space.map_tiles(_products, basis.table.rows, [basis.table, image, totals])
    return side_by_side((block + block.T) / 2, sums[:, None], np.array([[users.sum(dtype=float)]]))


def _products(
    first: int, table: np.ndarray, image: np.ndarray, totals: np.ndarray
) -> list[np.ndarray]:
    return [table.T @ image, totals @ table]


def _weighted_products(first: int, embeddings: np.ndarray, users: np.ndarray) -> list[np.ndarray]:
    return _products(first, embeddings, embeddings * users[:, None], users)
