import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sparse
from distributed import Client
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sklearn.utils.estimator_checks import check_estimator

import bigloco
from tests.support import assert_close, planted, ridge

KINDS = {
    "scipy": scipy.sparse.csc_matrix,
    "sparse": sparse.GCXS.from_numpy,
    "dask of sparse": lambda a: da.from_array(a, (70, 60)).map_blocks(sparse.COO.from_numpy),
    "pandas": lambda a: pd.DataFrame(a).add_prefix("c"),
    "sparse pandas": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    "lazy polars": lambda a: pl.DataFrame(a).lazy(),
    "arrow": lambda a: pa.table({f"c{n}": column for n, column in enumerate(a.T)}),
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


def test_frames_are_matched_by_their_labels(tall):
    likes, purchases = (pd.DataFrame(m).add_prefix("c") for m in (tall.likes, tall.purchases))
    fitted = bigloco.LoCo(4, 1).fit(likes, purchases)
    assert list(fitted.feature_names_in_) == list(likes) and fitted.item_names_[3] == "c3"
    assert_close(fitted.predict(likes.iloc[:, ::-1]), fitted.predict(tall.likes), 1e-6)
    assert fitted.score(likes, purchases.iloc[:, ::-1]) == fitted.score(likes, purchases)
    for call, why in (
        (lambda: fitted.predict(likes.rename(columns={"c7": "x"})), "lacks the column 'c7'"),
        (lambda: fitted.score(likes, purchases[::-1]), "another order"),
        (lambda: fitted.fit(likes, purchases[::-1]), "another order"),
        (lambda: fitted.fit(pd.DataFrame({"user_id": [1], "page": [2]}), [[1]]), "bigloco.ingest"),
    ):
        with pytest.raises(bigloco.InputError, match=why):
            call()


@pytest.mark.parametrize("method", ["loco", "cbf-knn", "social"])
def test_settings_give_the_same_model_and_predict_agrees_with_recommend(tall, method):
    tuned = bigloco.LoCo(method=method).fit(tall.likes, tall.purchases)
    again = bigloco.LoCo(method=method, **tuned.settings_).fit(tall.likes, tall.purchases)
    likes, known = tall.likes[:40].copy(), tall.purchases[:40].copy()
    likes[:10], known[5:20] = 0, 0
    for items in (None, known):
        scores = tuned.predict(likes, items=items)
        assert_close(again.predict(likes, items=items), scores)
        assert_close(scores[5:10], np.tile(tall.purchases.mean(0), (5, 1)), 1e-6)
        columns, best = tuned.recommend(likes, 5, items=items)
        scores[known * (items is not None) > 0] = -np.inf
        assert_close(best, -np.sort(-scores)[:, :5], 1e-5)
        assert_close(best, np.take_along_axis(scores, columns, 1), 1e-5)


def test_known_purchases_leave_the_lists_and_the_truth(tall):
    fitted = bigloco.LoCo(4, 1).fit(tall.likes, tall.purchases)
    known = tall.purchases * (np.arange(40) < 8)
    known[0], known[1, 9] = 1, -1
    columns, scores = fitted.recommend(tall.likes, 40, items=known)
    assert (columns[0] == -1).all() and np.isnan(scores[0]).all() and 9 not in columns[1]
    left = np.pad(tall.purchases * (known == 0), ((0, 0), (0, 1)))
    found, some = np.take_along_axis(left, columns, 1), left.any(1)
    precision = (found * found.cumsum(1) / np.arange(1, 41)).sum(1)[some] / left.sum(1)[some]
    assert fitted.score(tall.likes, tall.purchases, items=known) == pytest.approx(precision.mean())


def test_clones_and_pickles_with_a_client(tall):
    with Client(
        processes=False, n_workers=1, dashboard_address=None, set_as_default=False
    ) as client:
        estimator = clone(bigloco.LoCo(4, 1, scheduler=client, taper=0.5))
        assert estimator.scheduler is client and estimator.taper == 0.5
        scores = estimator.fit(tall.likes, tall.purchases).predict(tall.new_likes)
        copy = pickle.loads(pickle.dumps(estimator))
        assert copy.scheduler == client.scheduler.address
    assert (copy.predict(tall.new_likes) == scores).all()


@pytest.mark.filterwarnings("ignore:Estimator LoCo does not inherit")
def test_passes_the_checks_of_scikit_learn():
    labels = "It fits on a vector of class labels, but y is a matrix of users × items."
    reasons = {
        "check_transformer_data_not_an_array": labels,
        "check_transformer_general": labels,
        "check_transformer_preserve_dtypes": labels,
    }
    results = check_estimator(bigloco.LoCo(2, 1), expected_failed_checks=reasons, on_skip=None)
    assert {one["check_name"] for one in results if one["status"] == "xfail"} == set(reasons)
