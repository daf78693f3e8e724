"""How plain `fit` climbs in rank, and how it then makes its model small."""

import numpy as np
import pytest

import bigloco
from bigloco.configs.registry import Options
from bigloco.methods.cold.loco import Loco
from bigloco.runtime.executor import open_runtime
from bigloco.training.data import Training
from bigloco.training.holdout import hold_out
from bigloco.training.request import Request
from bigloco.training.shortlist import Shortlist
from bigloco.training.trials import precision_of
from tests.support import assert_close, basis, planted, scores


def many_tastes(users, tastes, pages_each, likes=6, noise=0.0, seed=0):
    """Tables in which each user has one taste, with its own pages and its own three items."""
    rng = np.random.default_rng(seed)
    taste, user = rng.integers(0, tastes, users), np.repeat(np.arange(users), likes)
    liked = np.where(rng.random(len(user)) < noise, rng.integers(0, tastes, len(user)), taste[user])
    return (
        {"user": user, "page": liked + tastes * rng.integers(0, pages_each, len(user))},
        {"user": np.arange(users), "item": taste + tastes * rng.integers(0, 3, users)},
    )


def recall(model, likes, bought):
    rows = bigloco.recommend(model, likes, top=3)["recommendations"].to_pydict()
    found = set(zip(map(int, rows["user"]), map(int, rows["item"]), strict=True))
    return np.mean([pair in found for pair in zip(bought["user"], bought["item"], strict=True)])


@pytest.mark.parametrize("users, pages", [(900, 500), (500, 900)])
def test_an_extension_keeps_what_was_found_and_adds_the_next_directions(store, users, pages):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(size, 150)))[0] for size in (users, pages))
    likes, bought = left * np.linspace(9, 1, 150) @ right.T, planted(users, 4, 10)[1]
    bigloco.ingest(store, likes, bought)
    with open_runtime() as runtime:
        data = Training(bigloco.open_store(store), runtime, Options({"weighting": "none"}))
        low = Loco(data, 96, scored=True)
        high = low.extended(200)
        moments, e = high.sums(0).moments, high.basis.embeddings().read()
        assert np.array_equal(high.basis.table.read()[:, :96], low.basis.table.read())
        np.testing.assert_allclose(high.basis.values, np.linspace(9, 1, 150), rtol=5e-3)
        assert_close(moments.gram[:-1, :-1], e.T @ e)
        assert_close(moments.cross.read(), data.store.to_scipy("purchases").T @ e)
        assert not high.promises_more()


def test_dimensions_are_reduced_rank_regression(shop, model):
    fitted = bigloco.fit(shop.store, model, rank=1000, penalty=0, dimensions=3, weighting="none")
    left, values, right = np.linalg.svd(shop.likes, full_matrices=False)
    weighted = left.T @ shop.purchases * (1 + shop.purchases.sum(axis=0)) ** -0.25
    kept = basis(weighted.T, 3)
    expected = shop.new_likes @ (right.T / values) @ kept @ kept.T @ left.T @ shop.purchases
    assert len(fitted["singular_values"]) == 3
    assert_close(scores(model, shop.new_likes), expected, 1e-2)


def test_a_shortlist_is_exact_where_it_was_drawn_up(store):
    likes, bought = planted(500, 60, 600, topics=12)
    likes[:10] = np.eye(60)[59]
    bigloco.ingest(store, likes, bought)
    with open_runtime() as runtime:
        training, sample = hold_out(Training(bigloco.open_store(store), runtime), cold=True)
        fitted = Loco(training, 40, scored=True)
        first = Request.of(fitted).start | {"rank": 40}
        second = first | {"rank": 30, "dimensions": 8, "damping": 0.4, "penalty": 10}
        shortlist = Shortlist(fitted.trials(sample), first, 5000)
        shortlist.widen(second)
        for settings in (first, second):
            exact = precision_of(fitted.lists(sample, settings), sample)
            assert_close(shortlist(settings), exact[shortlist.users])


@pytest.mark.parametrize("tastes, pages_each", [(20, 100), (250, 10), (250, 400)])
def test_the_climb_ends_where_the_tastes_do(store, model, monkeypatch, tastes, pages_each):
    monkeypatch.setattr("bigloco.training.holdout._SMALL_LIKES", 1000)
    monkeypatch.setattr("bigloco.training.stage._FEW_SCORES", 0)
    likes = 6 if pages_each < 400 else 40
    bigloco.ingest(store, *many_tastes(21_000, tastes, pages_each, likes))
    fitted = bigloco.fit(store, model, purchase_rank=0)
    highest = max(trial["rank"] for trial in fitted["validation"]["trials"])
    assert highest == (96 if tastes == 20 else 448) and fitted["users"] == 21_000
    assert recall(model, *many_tastes(500, tastes, pages_each, likes, seed=1)) > 0.97


def test_the_svd_goes_on_while_it_is_still_finding_weak_tastes(store, tmp_path):
    shape = {"tastes": 30, "pages_each": 300, "likes": 12, "noise": 0.8}
    bigloco.ingest(store, *many_tastes(50_000, **shape))
    usual, settled = (
        recall(
            bigloco.fit(store, tmp_path / str(tolerance), rank=30, penalty=1, tolerance=tolerance)[
                "model"
            ],
            *many_tastes(3000, **shape, seed=1),
        )
        for tolerance in (None, 1e-4)
    )
    assert usual > 0.9 * settled > 0.15


def test_threads_are_given_up_before_rank_and_a_limit_is_told(store, model, caplog):
    bigloco.ingest(store, *many_tastes(3000, 200, 4))
    options = {"intercept": 1, "penalty": 1, "purchase_rank": 0}
    ranks = [
        bigloco.fit(store, model, memory="500MB", threads=n, **options)["rank"] for n in (1, 8)
    ]
    assert ranks[0] == ranks[1] >= 200 and "Memory limited" not in caplog.text
    limited = bigloco.fit(store, model, memory="330MB", **options)
    assert limited["rank"] < 200 < limited["validation"]["rank_beyond_memory"]
    assert "Memory limited the model" in caplog.text
