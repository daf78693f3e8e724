import numpy as np
import pytest

import bigloco
from tests.support import (
    assert_close,
    basis,
    contents,
    planted,
    pooled_ridge,
    scores,
    table_of,
    unit,
)


@pytest.mark.parametrize("users, pages", [(600, 80), (300, 400)])
@pytest.mark.parametrize("pooling", [0, 2])
def test_incremental_update_is_equation_18_on_the_old_basis(store, model, users, pages, pooling):
    likes, purchases = planted(users, pages, 30)
    old_likes, old_purchases = likes.copy(), purchases.copy()
    old_likes[-4:] = old_purchases[-4:] = 0  # New users.
    old_likes[0, 8:] = old_purchases[1, 4:] = 0  # More likes, and more purchases.
    old_purchases[2] = 0  # A cold user who turns warm.
    purchases = np.c_[purchases, np.arange(users) == 3]  # A new item.
    bigloco.ingest(store, old_likes, old_purchases)
    bigloco.fit(store, model, rank=4, penalty=2, intercept=True, pooling=pooling)
    for some in (slice(0, users - 2), slice(0, users)):
        bigloco.ingest(store, likes[some], purchases[some], append=True)
    assert bigloco.update(model, store)["action"] == "incremental"

    trained = old_likes[old_purchases.any(axis=1)]
    weights = (1 + trained.sum(0)) ** -0.35 * trained.any(axis=0)
    features = unit(likes * weights) @ basis(unit(trained * weights), 4)
    z, bias = pooled_ridge(features, unit(purchases), 2, pooling, intercept=True)
    assert_close(scores(model, likes), features @ z + bias)

    before = contents(model)
    assert bigloco.update(model, store)["action"] == "none"
    assert contents(model) == before and bigloco.verify(model)["ok"]


@pytest.fixture
def fitted(store, model):
    likes, purchases = planted(300, 60, 20)
    bigloco.ingest(store, likes, purchases)
    bigloco.fit(store, model, rank=4, penalty=1)
    return likes, purchases


def test_drift_refreshes_the_basis(fitted, store, model):
    newcomers = np.ones((12, 1))
    strange = np.c_[np.zeros((12, 60)), np.ones((12, 10))]
    bigloco.ingest(
        store, table_of(strange, "page", 300), table_of(newcomers, "item", 300), append=True
    )
    result = bigloco.update(model, store)
    assert result["action"] == "refit" and result["drift"] > 0.01 and result["growth"] < 0.1
    assert bigloco.load_model(model).recommend([65])[0].source == "loco"


def test_forgotten_users_leave_the_model(fitted, store, model, tmp_path):
    likes, purchases = fitted
    secret = {"user": ["secret-user"], "page": ["secret-page"], "item": ["secret-item"]}
    bigloco.ingest(store, secret, secret, append=True)
    bigloco.update(model, store, refresh=True)
    assert any(b"secret" in content for content in contents(model).values())
    assert bigloco.ingest(store, forget={"user": ["secret-user", "0"]})["forgotten_users"] == 2
    assert bigloco.update(model, store)["action"] == "refit"
    assert not any(b"secret" in content for content in contents(tmp_path).values())
    bigloco.ingest(tmp_path / "clean.zarr", likes[1:], purchases[1:])
    clean = bigloco.fit(tmp_path / "clean.zarr", rank=4, penalty=1)["model"]
    assert_close(scores(model, likes), scores(clean, likes))


def test_other_methods_and_changed_values_refit(fitted, store, model):
    bigloco.ingest(store, fitted[0][:1] * 3, append=True)
    assert "changed values" in bigloco.update(model, store)["reason"]
    bigloco.fit(store, model, method="social", rocchio=True)
    bigloco.ingest(store, items={"user": ["new"], "item": ["0"]}, append=True)
    result = bigloco.update(model, store)
    assert (result["action"], result["method"], result["options"]) == (
        "refit",
        "social",
        {"rocchio": True},
    )


def test_settings_are_chosen_afresh_once_the_data_has_outgrown_them(store, model):
    likes, purchases = planted(900, 150, 60, topics=30)
    bigloco.ingest(store, likes[:12], purchases[:12])
    assert bigloco.fit(store, model, taper=1)["rank"] <= 12
    bigloco.ingest(store, likes[:800], purchases[:800], append=True)
    grown = bigloco.update(model, store)
    assert grown["retuned"] and grown["rank"] >= 20 and grown["taper"] == 1
    bigloco.ingest(store, likes, purchases, append=True)
    later = bigloco.update(model, store)
    assert (later["action"], later["retuned"]) == ("refit", False)
    assert later["settings"] == grown["settings"]


def test_a_low_rating_of_an_old_purchase_takes_it_out_of_the_sums(store, model, tmp_path):
    likes, purchases = planted(300, 8, 20)
    bigloco.ingest(
        store, likes, purchases, ratings={"user": [0, 0], "item": [0, 19], "rating": [5, 1]}
    )
    options = {"rank": 8, "penalty": 1, "weighting": "paper"}
    bigloco.fit(store, model, **options)
    bigloco.ingest(store, ratings={"user": [1, 2], "item": [1, 7], "rating": [1, 2]}, append=True)
    assert bigloco.update(model, store)["action"] == "incremental"
    fresh = bigloco.fit(store, tmp_path / "fresh", **options)["model"]
    assert_close(scores(model, likes), scores(fresh, likes), 1e-4)
