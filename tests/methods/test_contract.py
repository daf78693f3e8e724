"""What every method must do, on data with a planted answer."""

import shutil

import numpy as np
import pytest

import bigloco
from bigloco.configs.registry import METHODS
from tests.support import assert_close, planted, scores, table_of

WARM = {"svd", "als", "lfm", "pmf", "user-knn", "item-knn"}
pytestmark = pytest.mark.parametrize("method", METHODS)


def ingest(store, method, likes, purchases):
    if method in ("lfm", "pmf"):
        users, items = np.indices(purchases.shape)
        seen = (np.random.default_rng(0).random(purchases.shape) < 0.5) & purchases.any(axis=1)[
            :, None
        ]
        return bigloco.ingest(store, likes, ratings=np.where(users % 4 == items % 4, 5, 1) * seen)
    return bigloco.ingest(store, likes, purchases)


@pytest.fixture
def data(store, method):
    likes, purchases = planted(240, 60, 48)
    purchases[200:] = 0
    ingest(store, method, likes, purchases)
    return likes, purchases


def test_tunes_itself_and_finds_the_planted_topics(data, store, model, method):
    assert bigloco.fit(store, model, method=method)["method"] == method
    assert bigloco.verify(model)["ok"]
    rows = bigloco.recommend(model, store=store, top=1)["recommendations"].to_pydict()
    users, items = np.array(rows["user"], int), np.array(rows["item"], int)
    assert sorted(users) == list(range(0 if method in WARM else 200, 240))
    served = np.array(rows["source"]) == method
    assert served.sum() == (200 if method in WARM else 40)
    assert method == "popularity" or np.mean((users % 4 == items % 4)[served]) > 0.85


def test_is_repeatable_on_any_number_of_threads(data, store, tmp_path, method):
    options = {"method": method, "rank": 4, "penalty": 1, "threads": 1}
    plan = bigloco.fit(store, tmp_path / "a", **options)["plan"]
    bigloco.fit(store, tmp_path / "b", **options | {"threads": 3})
    assert plan["memory_bytes"] <= plan["budget_bytes"]
    first, second = (scores(tmp_path / name, store=store, users="all") for name in "ab")
    assert_close(second, first)


@pytest.mark.parametrize("tiny", [1e-12, 1e-20, 1e-40])
def test_a_few_tiny_values_do_no_harm(store, model, method, tiny):
    likes, purchases = planted(80, 40, 16)
    for matrix in (likes, purchases):
        matrix[3] *= tiny
        matrix[:, 5] *= tiny
    ingest(store, method, likes, purchases)
    bigloco.fit(store, model, method=method, rank=4, penalty=1, rocchio=True)
    found = bigloco.recommend(model, store=store, users="all", top=1)["recommendations"]
    assert len(found) == 80 and np.isfinite(found["score"]).all()


def test_stands_without_its_store(data, store, model, method):
    bigloco.fit(store, model, method=method, rank=4, penalty=1)
    batch = scores(model, store=store, users="all")[3]
    shutil.rmtree(store)
    loaded = bigloco.load_model(model)
    asked = {"user": 3} if method in WARM else {"pages": np.flatnonzero(data[0][3])}
    found = loaded.recommend(**asked, top=48, exclude=np.flatnonzero(np.isnan(batch)))
    assert len(found) == np.isfinite(batch).sum()
    assert_close([one.score for one in found], batch[[int(one.item) for one in found]], 1e-5)
    stranger = loaded.recommend(**({"user": "?"} if method in WARM else {"pages": ["?"]}), top=2)
    assert [one.source for one in stranger] == ["popularity"] * 2


def test_works_on_a_tiny_store(store, model, method):
    bigloco.ingest(
        store, np.eye(2), ratings=table_of(np.eye(2), "item").append_column("rating", [[4, 3]])
    )
    bigloco.fit(store, model, method=method)
    found = bigloco.recommend(model, store=store, users="all")["recommendations"]
    assert len(found) == 2 and np.isfinite(found["score"].to_numpy()).all()
