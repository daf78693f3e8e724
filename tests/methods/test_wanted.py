"""Refunds, dislikes and low ratings are no purchases for a method that ranks."""

import numpy as np
import pytest

import bigloco
from bigloco.configs.registry import methods_taking
from tests.support import assert_close, planted, scores, table_of

FIXED = {"rank": 4, "penalty": 1}


def same_scores(first, second, **whom):
    found, expected = (scores(model, **whom) for model in (first, second))
    both = np.isfinite(found[:, : expected.shape[1]]) & np.isfinite(expected)
    assert both.mean() > 0.4
    assert_close(found[:, : expected.shape[1]][both], expected[both], 2e-2)


@pytest.mark.parametrize("method", sorted(set(methods_taking("min_rating")) - {"bpr-linmap"}))
def test_low_ratings_count_as_if_they_were_absent(tmp_path, method):
    likes, bought = planted(80, 30, 16)
    rng = np.random.default_rng(0)
    high = bought * rng.integers(3, 6, bought.shape)
    low = (1 - bought) * (rng.random(bought.shape) < 0.2) * rng.integers(1, 3, bought.shape)
    models = []
    for name, ratings in (("all", high + low), ("high", high)):
        bigloco.ingest(tmp_path / name, likes, ratings=ratings)
        options = {"tolerance": 1e-9, "max_passes": 100} if method in ("als", "cmf") else {}
        models.append(bigloco.fit(tmp_path / name, method=method, **FIXED, **options)["model"])
    same_scores(*models, store=tmp_path / "high", users="all")


def test_the_line_can_be_set_and_high_ratings_all_stay(tmp_path, store, model):
    likes, bought = planted(80, 30, 16)
    ratings = bought * np.random.default_rng(0).integers(4, 6, bought.shape)
    bigloco.ingest(store, likes, ratings=ratings)
    for line, kept in ((None, ratings > 0), (5, ratings == 5)):
        fitted = bigloco.fit(store, model, method="popularity", min_rating=line)
        assert fitted["users"] == kept.any(axis=1).sum()
        assert_close(scores(model, likes)[0], kept.sum(axis=0) / kept.any(axis=1).sum())


@pytest.mark.parametrize("top, line", [(5, 2.5), (10, 5), (100, 50), (1, 0.5)])
def test_the_usual_line_is_the_middle_of_the_scale(store, model, top, line):
    ratings = {"user": list("abc"), "item": list("xyz"), "rating": [top, top / 5, top * 0.6]}
    bigloco.ingest(store, ratings=ratings)
    fitted = bigloco.fit(store, model, method="popularity")
    assert (fitted["min_rating"], fitted["users"]) == (line, 2)


def test_refunds_and_dislikes_train_nothing(tmp_path):
    likes, bought = planted(80, 30, 16)
    disliked = np.c_[bought - (1 - bought) * (np.arange(16) == 3), -np.ones(80)]
    for name, purchases in (("signed", disliked), ("plain", bought)):
        bigloco.ingest(tmp_path / name, likes, purchases)
    models = [bigloco.fit(tmp_path / name, **FIXED)["model"] for name in ("signed", "plain")]
    assert_close(*(scores(one, likes) for one in models))


@pytest.mark.parametrize("method", ["user-knn", "item-knn"])
def test_neighbours_still_predict_from_every_rating(tmp_path, store, method):
    ratings = np.random.default_rng(0).integers(1, 6, (30, 12))
    bigloco.ingest(store, ratings=ratings)
    predicted = [
        bigloco.predict(
            bigloco.fit(store, tmp_path / str(line), method=method, min_rating=line)["model"],
            table_of(ratings, "item"),
        )["predictions"]["score"].to_numpy()
        for line in (None, 1)
    ]
    assert_close(*predicted)
    assert abs(predicted[0].mean() - ratings.mean()) < 0.2


def test_a_copy_of_the_purchases_is_refused_as_pages(store):
    likes, bought = planted(80, 30, 16)
    pages = [table_of(likes, "page"), table_of(bought, "page")]
    bigloco.ingest(store, pages, table_of(bought, "item"))
    with pytest.raises(bigloco.InputError, match="'pages2' are the purchases over again"):
        bigloco.fit(store)
