"""Lifts and their intervals against scipy, and against how often they hold the truth."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import bigloco
from bigloco.evaluation.statistics import UserSums, lift
from tests.support import planted

FIXED = {"rank": 4, "penalty": 1}


def sums_of(users, values, count):
    sums = UserSums.zeros(count)
    sums.add(users, values)
    return sums


def test_the_lift_is_a_paired_test_of_the_table_of_users(tall, tmp_path):
    out = tmp_path / "users.csv"
    result = bigloco.evaluate(tall.store, "loco", folds=3, run_folds=2, per_user=out, **FIXED)
    table = pd.read_csv(out)
    scores = table.pivot(index="user", columns="method", values="map@100")
    paired = scipy.stats.ttest_rel(scores["loco"], scores["popularity"]).confidence_interval()
    found = result["methods"]["loco"]["lift"]
    assert found["users"] == len(scores) == 267 and list(result["methods"]) == ["loco"]
    mean, half = found["difference"]["mean"], found["difference"]["ci95"]
    assert (mean - half, mean + half) == pytest.approx(tuple(paired))
    assert found["mean"] == pytest.approx(scores["loco"].mean() / scores["popularity"].mean() - 1)
    for end in ("low", "high"):  # At either end, the scaled baseline is only just different.
        scaled = (1 + found[end]) * scores["popularity"]
        assert scipy.stats.ttest_rel(scores["loco"], scaled).pvalue == pytest.approx(0.05)
    assert result["verdict"].startswith("loco beats popularity") and result["best"] == "loco"
    by_fold = table.query("method == 'loco'").groupby("fold")["ndcg@10"].mean()
    assert result["methods"]["loco"]["metrics"]["ndcg@10"]["folds"] == pytest.approx(list(by_fold))
    assert (table["likes"] == tall.likes.sum(1)[table["user"]]).all()


@pytest.mark.parametrize("slots", [1000, 50])
def test_intervals_hold_the_truth_when_users_are_tested_many_times(slots):
    rng, held = np.random.default_rng(0), 0
    users = np.repeat(np.arange(200), 1 + np.arange(200) % 6)
    for _ in range(400):
        theirs = rng.exponential(1, 200)[users]
        ours = theirs * rng.exponential(1.3, 200)[users]
        found = lift(sums_of(users, ours, slots), sums_of(users, theirs, slots), "", "", 200)
        held += found["low"] <= 0.3 <= found["high"]
    assert 0.91 < held / 400 < 0.98


def test_no_interval_is_made_up():
    one, users = sums_of(np.array([0]), np.array([0.5]), 9), np.arange(9)
    assert lift(one, one, "", "", 1)["difference"]["ci95"] is None
    found = lift(sums_of(users, users / 9 + 1, 9), sums_of(users, users * 0.0, 9), "", "", 9)
    assert (found["mean"], found["low"], found["outcome"]) == (None, None, "better")


def test_likes_that_tell_nothing_give_no_win(store):
    likes, purchases = planted(300, 40, 20)
    bigloco.ingest(store, np.random.default_rng(0).permutation(likes), purchases)
    result = bigloco.evaluate(store, ["social", "loco"], folds=2, **FIXED)
    assert result["verdict"].startswith("Even the best") and "beats" not in result["verdict"]
    assert "nothing to compare" in bigloco.evaluate(store, "popularity", folds=2)["verdict"]
