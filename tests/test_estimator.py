import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import bigloco
from tests.support import assert_close, planted, ridge

KINDS = {
    "scipy": scipy.sparse.csc_matrix,
    "sparse": sparse.GCXS.from_numpy,
    "dask of sparse": lambda a: da.from_array(a, (70, 60)).map_blocks(sparse.COO.from_numpy),
    "dask of scipy": lambda a: da.from_array(a, (70, -1)).map_blocks(scipy.sparse.csr_matrix),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_matrix_gives_ridge(tall, kind):
    convert = KINDS[kind]
    likes, new = (np.pad(m, ((0, 0), (1, 1))) for m in (tall.likes, tall.new_likes))
    purchases = np.pad(tall.purchases, ((0, 0), (1, 1)))
    estimator = bigloco.LoCo(rank=1000, penalty=1, weighting="none").fit(
        convert(likes), convert(purchases)
    )
    expected = new @ ridge(likes, purchases, 1)
    assert_close(estimator.predict(convert(new)), expected)
    assert (estimator.recommend(convert(new), 1)[0][:, 0] == expected.argmax(1)).all()


def test_works_in_scikit_learn(tall):
    likes = scipy.sparse.csr_array(tall.likes)
    purchases = scipy.sparse.csr_array(tall.purchases)
    pipeline = make_pipeline(Binarizer(), clone(bigloco.LoCo(penalty=1)))
    search = GridSearchCV(pipeline, {"loco__rank": [1, 4]}, cv=2, error_score="raise").fit(
        likes, purchases
    )
    assert search.best_params_ == {"loco__rank": 4}
    assert pickle.loads(pickle.dumps(search)).transform(likes).shape == (400, 4)


def test_takes_a_store_and_its_dask_arrays(tall):
    store = bigloco.open_store(tall.store)
    lazy = store.to_dask("likes")
    assert (
        isinstance(lazy.blocks[0, 0].compute(), sparse.COO)
        and lazy.sum().compute() == tall.likes.sum()
    )
    direct = bigloco.LoCo(4, 1).fit(tall.store)
    assert_close(
        bigloco.LoCo(4, 1).fit(lazy, store.to_dask("purchases")).predict(lazy),
        direct.predict(store),
    )
    assert direct.score(store) > 0.6


def test_another_store_is_matched_by_id(tall, store):
    likes, purchases = planted(60, 170, 44, seed=5)
    bigloco.ingest(store, likes, purchases)
    fitted = bigloco.LoCo(4, 1).fit(tall.store)
    first = bigloco.open_store(tall.store)
    users = np.array(bigloco.open_store(store).ids("users"), int)
    pages, items = (np.array(first.ids(kind), int) for kind in ("pages", "items"))
    assert_close(fitted.predict(store), fitted.predict(likes[users][:, pages]), 1e-6)
    found = np.take_along_axis(purchases[users], items[fitted.recommend(store, 100)[0]], 1)
    precision = (found * found.cumsum(1) / np.arange(1, 41)).sum(1) / purchases[users].sum(1)
    assert fitted.score(store) == pytest.approx(precision.mean())


def test_misuse_is_named(tall):
    fitted = bigloco.LoCo(4, 1).fit(tall.likes, tall.purchases)
    with pytest.raises(ValueError, match="no ids"):
        fitted.predict(tall.store)
    with pytest.raises(ValueError, match="a store alone"):
        fitted.score(tall.store, tall.purchases)
    with pytest.raises(ValueError, match="a row for each"):
        fitted.score(tall.likes, tall.purchases[:9])
    with pytest.raises(ValueError, match="not fitted"):
        bigloco.LoCo().predict(tall.likes)
    with pytest.raises(ValueError, match="150 features"):
        fitted.predict(tall.likes[:, 1:])
