import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import scipy.stats

import bigloco
from bigloco.errors import InputError
from bigloco.evaluation import splits
from bigloco.kernels.block import Block, offsets_of
from bigloco.methods.registry import method_named
from bigloco.runtime.executor import open_runtime
from bigloco.scoring.metrics import all_metrics
from bigloco.scoring.scorer import Scorer
from bigloco.training.data import Training
from bigloco.training.train import train
from tests.runtime import servers
from tests.support import assert_close, planted, table_of


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_metrics_match_trec_eval(density):
    rng = np.random.default_rng(0)
    truth = rng.random((40, 150)) < rng.random((40, 1)) * density
    truth[:, 0] = True
    items = np.array([rng.permutation(150)[:100] for _ in truth])
    items[:10, 7:] = -1
    ours = all_metrics(
        items, Block(offsets_of(truth.sum(1)), np.nonzero(truth)[1].astype(np.int32))
    )
    relevant = {str(u): {str(i): 1 for i in np.flatnonzero(row)} for u, row in enumerate(truth)}
    ranked = {
        str(u): {str(i): -float(k) for k, i in enumerate(row) if i >= 0}
        for u, row in enumerate(items)
    }
    measures = {"map_cut.100", "ndcg_cut.10,100", "P.1,3,5,10,20", "recall.1,3,5,10,20"}
    theirs = pytrec_eval.RelevanceEvaluator(relevant, measures).evaluate(ranked)
    names = {"map": "map_cut", "ndcg": "ndcg_cut", "precision": "P", "recall": "recall"}
    for name, values in ours.items():
        kind, cutoff = name.split("@")
        assert values == pytest.approx(
            [theirs[str(u)][f"{names[kind]}_{cutoff}"] for u in range(40)]
        )


@pytest.mark.parametrize(
    "method", ["loco", "popularity", "social", "cos-cos", "cbf-knn", "ridge", "cmf", "loco-kernel"]
)
def test_test_users_purchases_cannot_change_the_model(tmp_path, method):
    likes, purchases = planted(200, 50, 24)

    def first_fold(name):
        bigloco.ingest(tmp_path / name, likes, purchases)
        store = bigloco.open_store(tmp_path / name)
        with open_runtime() as runtime:
            fold = next(splits.by_users(Training(store, runtime), 5))
            fitted = train(method_named(method, fold.training), fold.training)
            ranking = Scorer(fitted.model).top(next(fold.held_out.batches(0)).inputs, 100)
            users = np.array(store.ids("users"), int)[fold.held_out.users.read()]
        # These come from random draws among the items' numbers, which differ between the stores.
        settings = {k: v for k, v in fitted.settings.items() if k != "purchase_weights"}
        return users, settings, np.array(store.ids("items"))[ranking.items], ranking.scores

    users, settings, items, scores = first_fold("a")
    purchases = np.pad(purchases, ((0, 0), (0, 2)))
    purchases[users] = np.arange(26) >= 20
    again = first_fold("b")
    assert (again[0] == users).all() and again[1] == settings and (again[2] == items).all()
    assert_close(again[3], scores, 1e-4)


def test_folds_intervals_and_users_without_pages(store):
    likes, purchases = planted(200, 50, 24)
    likes[:30] = 0
    bigloco.ingest(store, likes, purchases)
    result = bigloco.evaluate(store, folds=4, rank=4, penalty=1)
    loco, popularity = (result["methods"][name] for name in ("loco", "popularity"))
    found = loco["metrics"]["map@100"]
    assert [fold["test_users"] for fold in result["folds"]] == [50] * 4
    assert found["mean"] > 1.2 * popularity["metrics"]["map@100"]["mean"]
    assert found["ci95"] == pytest.approx(
        scipy.stats.sem(found["folds"]) * scipy.stats.t.ppf(0.975, 3)
    )
    known, unknown = loco["with_known_pages"], loco["without_known_pages"]
    assert unknown["users"] == 30
    assert found["mean"] == pytest.approx(
        (170 * known["map@100"]["mean"] + 30 * unknown["map@100"]["mean"]) / 200
    )


def test_time_split_sees_nothing_from_the_future(tmp_path):
    likes, purchases = planted(200, 50, 24)
    bought = table_of(purchases, "item")
    bought = bought.append_column("time", [1000 + bought["user"].to_numpy()])

    def result(name, late_likes):
        tables = [
            table.append_column("time", [np.full(len(table), time)])
            for table, time in ((table_of(likes, "page"), 1), (late_likes, 5000))
        ]
        bigloco.ingest(
            tmp_path / name, [bigloco.Source(table, "pages") for table in tables], bought
        )
        return bigloco.evaluate(
            tmp_path / name, "loco", split="time", before=1150, rank=4, penalty=1
        )

    honest = result("a", table_of(likes[:1], "page"))
    leaky = result("b", table_of(purchases, "page"))
    assert honest["folds"] == [
        {"training_users": 150, "test_users": 50, "before": "1970-01-01T00:19:10Z"}
    ]
    assert leaky["methods"]["loco"]["metrics"]["map@100"]["mean"] == pytest.approx(
        honest["methods"]["loco"]["metrics"]["map@100"]["mean"], abs=1e-3
    )
    periods = bigloco.evaluate(tmp_path / "a", "popularity", split="time", folds=4)["folds"]
    assert [fold["test_users"] for fold in periods] == [25] * 4


def test_time_split_sees_no_later_value(store):
    users = np.arange(200)
    bought = np.random.default_rng(0).integers(0, 10, 200)
    likes = {
        "user": np.r_[np.repeat(users, 10), users],
        "page": np.r_[np.tile(np.arange(10), 200), bought],
        "plays": [1] * 2000 + [5] * 200,
        "time": [1] * 2000 + [5000] * 200,
    }
    bigloco.ingest(
        store,
        bigloco.Source(likes, columns="value=plays"),
        {"user": users, "item": bought, "time": 1000 + users},
    )
    result = bigloco.evaluate(store, "loco", split="time", before=1100, rank=10, penalty=1)
    assert result["methods"]["loco"]["metrics"]["map@100"]["mean"] < 0.4


def test_report_on_a_few_ratings(store, tmp_path):
    table = table_of(planted(30, 10, 12)[1], "item")
    bigloco.ingest(store, ratings=table.append_column("rating", [np.arange(len(table)) % 5]))
    bigloco.evaluate(store, split="ratings", folds=2, report=tmp_path / "report.html")
    assert "RMSE" in (tmp_path / "report.html").read_text()


def test_ratings_split_cannot_learn_noise(store):
    ratings = np.random.default_rng(0).integers(1, 6, (120, 40))
    bigloco.ingest(store, ratings=ratings)
    result = bigloco.evaluate(
        store, ["lfm", "item-knn"], split="ratings", folds=3, rank=20, penalty=0.01
    )
    for method in result["methods"].values():
        assert ratings.std() < method["metrics"]["rmse"]["mean"] > method["metrics"]["mae"]["mean"]


def test_impossible_requests(tall):
    for options, why in (
        ({"split": "time"}, "time for every purchase"),
        ({"method": "als"}, "--split ratings"),
        ({"folds": 999}, "too few"),
        ({"folds": 2.5}, "whole number"),
        ({"run_folds": 0}, "whole number"),
        ({"split": "items"}, "--item-features"),
        ({"variety": 2}, "from 0 to 1"),
        ({"item_names": {"id": [1], "name": ["a"]}}, "Add --report"),
    ):
        with pytest.raises(InputError, match=why):
            bigloco.evaluate(tall.store, **options)


def test_likes_without_a_time_do_not_leak_into_the_time_split(store, tmp_path):
    """Each user became a fan of their items after buying them, and a snapshot has no times."""
    rng, users = np.random.default_rng(0), np.arange(300)
    items = rng.integers(0, 20, 300)
    early = {"user": users, "page": [f"p{n}" for n in rng.integers(0, 5, 300)], "time": [1] * 300}
    fans = {"user": users, "page": [f"fan-of-{item}" for item in items]}
    bigloco.ingest(
        store,
        [bigloco.Source(early, "likes"), bigloco.Source({"user": users, "page": users % 2}, "age")],
        {"user": users, "item": items, "time": 1000 + users},
    )
    options = {"split": "time", "folds": 1, "rank": 30, "penalty": 1}
    honest = bigloco.evaluate(store, "loco", **options)
    bigloco.ingest(store, bigloco.Source(fans, "likes"), append=True)
    result = bigloco.evaluate(store, "loco", **options, report=tmp_path / "report.html")
    found, expected = (one["methods"]["loco"] for one in (result, honest))
    assert found["lift"]["score"] == pytest.approx(expected["lift"]["score"], abs=0.01)
    assert found["by_likes"]["2-4"]["users"] == 150  # The timed like, and the age.
    assert (result["sources_without_times"], result["likes_without_times"]) == (["age"], 300)
    page = (tmp_path / "report.html").read_text()
    assert "&#39;age&#39; have no times" in page and "300 likes have no time" in page


@pytest.mark.parametrize("split", ["users", "time", "history", "ratings"])
def test_the_truth_holds_only_wanted_purchases(store, tmp_path, split):
    likes, purchases = planted(60, 20, 12)
    users, items = np.nonzero(np.ones((60, 12)))
    stars = np.where(purchases[users, items], 5, 1)
    bigloco.ingest(
        store, likes, ratings={"user": users, "item": items, "rating": stars, "time": 1000 + users}
    )
    out = tmp_path / "users.parquet"
    bigloco.evaluate(store, "popularity", split=split, folds=2, per_user=out)
    rows = pd.read_parquet(out).query("known == 0" if split == "history" else "fold > 0")
    found = rows.groupby("user")["true_items"].sum()
    assert len(found) >= 29 and (found == purchases.sum(1)[found.index.astype(int)]).all()


def test_rmse_counts_the_low_ratings_too(store):
    ratings = np.random.default_rng(0).choice([1, 5], (120, 30))
    bigloco.ingest(store, ratings=ratings)
    result = bigloco.evaluate(store, "lfm", split="ratings", folds=2, rank=2, penalty=1e4)
    assert result["methods"]["lfm"]["metrics"]["rmse"]["mean"] == pytest.approx(2, abs=0.1)
    with pytest.raises(InputError, match="No purchase is a wanted one"):
        bigloco.evaluate(store, split="ratings", min_rating=6)


def test_batches_threads_and_workers_do_not_change_the_result(tall, tmp_path, monkeypatch):
    options = {"split": "history", "folds": 2, "run_folds": 1, "rank": 4, "penalty": 1}
    options |= {"method": ["loco", "item-knn"], "max_passes": 20}
    expected = bigloco.evaluate(tall.store, threads=1, per_user=tmp_path / "a.parquet", **options)
    monkeypatch.setattr("bigloco.evaluation.held_out._BATCH_ENTRIES", 600)
    monkeypatch.setattr("bigloco.evaluation.held_out._BATCH_USERS", 40)
    # Only the workers, which are other processes, can still judge a list.
    monkeypatch.setattr("bigloco.evaluation.judging.all_metrics", None)
    with servers.cluster() as (client, _):
        found = bigloco.evaluate(
            tall.store, scheduler=client, per_user=tmp_path / "b.parquet", **options
        )
    for name, method in expected["methods"].items():
        for key in ("score", "low", "high"):
            assert found["methods"][name]["lift"][key] == pytest.approx(
                method["lift"][key], abs=2e-3
            )
    a, b = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in "ab")
    assert a.iloc[:, :6].equals(b.iloc[:, :6]) and a["map@100"].corr(b["map@100"]) > 0.999
