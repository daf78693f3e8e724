import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigloco
from bigloco.errors import BudgetError, InputError
from tests.support import (
    Shop,
    assert_close,
    basis,
    contents,
    planted,
    pooled_ridge,
    ridge,
    scores,
    weighted,
)

EXACT = {"penalty": 1, "weighting": "none"}


@pytest.mark.parametrize("weighting", ["none", "paper", "balanced"])
def test_full_rank_is_ridge_regression(shop, model, weighting):
    bigloco.fit(shop.store, model, rank=1000, penalty=1, weighting=weighting)
    likes, purchases, new = weighted(shop.likes, shop.purchases, shop.new_likes, weighting)
    assert_close(scores(model, shop.new_likes), new @ ridge(likes, purchases, 1))


def test_low_rank_is_equation_18(shop, model):
    bigloco.fit(shop.store, model, rank=4, penalty=3)
    likes, purchases, new = weighted(shop.likes, shop.purchases, shop.new_likes, "balanced")
    v = basis(likes, 4)
    assert_close(scores(model, shop.new_likes), new @ v @ ridge(likes @ v, purchases, 3))


def test_intercept_taper_and_damping(shop, model):
    bigloco.fit(shop.store, model, rank=1000, **EXACT, intercept=0.5, taper=1, damping=0.2)
    _, values, vt = np.linalg.svd(shop.likes, full_matrices=False)
    features = np.c_[shop.likes @ vt.T, np.ones(len(shop.likes))]
    penalty = np.diag(np.append((values[49] / values) ** 2, 0))
    z = np.linalg.solve(features.T @ features + penalty, features.T @ shop.purchases)
    expected = (shop.new_likes @ vt.T @ z[:-1] + 0.5 * z[-1]) * (1 + shop.purchases.sum(0)) ** -0.2
    assert_close(scores(model, shop.new_likes), expected)


@pytest.mark.parametrize("intercept", [0, 0.5])
@pytest.mark.parametrize("weighting", ["none", "balanced"])
def test_pooling_shrinks_weak_directions(shop, model, weighting, intercept):
    options = {"rank": 1000, "penalty": 2, "weighting": weighting, "intercept": intercept}
    bigloco.fit(shop.store, model, pooling=3, **options)
    likes, purchases, new = weighted(shop.likes, shop.purchases, shop.new_likes, weighting)
    weights, bias = pooled_ridge(likes, purchases, 2, 3, intercept > 0)
    assert_close(scores(model, shop.new_likes), new @ weights + intercept * bias)


def test_pooling_when_everyone_buys_everything(store, model):
    bigloco.ingest(store, likes := planted(30, 12, 1)[0], np.ones((30, 3)))
    bigloco.fit(store, model, rank=4, penalty=1, intercept=True, pooling=2, weighting="none")
    assert_close(scores(model, likes), np.ones((30, 3)))


@given(
    st.integers(1, 25),
    st.integers(1, 25),
    st.integers(0, 999),
    st.sampled_from(["none", "balanced"]),
)
def test_any_small_valued_matrix_with_cold_users(tmp_path_factory, users, pages, seed, weighting):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("any")
    likes = rng.integers(1, 5, (users, pages)) * (rng.random((users, pages)) < 0.4)
    purchases = rng.integers(1, 3, (users, 3)) * (rng.random((users, 3)) < 0.4)
    likes[0, 0], purchases[0] = 2, 2
    bigloco.ingest(folder / "data.zarr", likes, purchases)
    bigloco.fit(folder / "data.zarr", rank=50, penalty=0.5, weighting=weighting)
    warm, new = purchases.any(axis=1), np.ones((1, pages))
    x, r, weighted_new = weighted(likes[warm], purchases[warm], new, weighting)
    assert_close(scores(folder / "data.model.zarr", new), weighted_new @ ridge(x, r, 0.5))


SPECTRA = {
    "steep": 100 * 0.7 ** np.arange(200),
    "flat": np.linspace(10, 9, 200),
    "deficient": np.append(np.linspace(10, 1, 7), np.zeros(193)),
}


@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
@pytest.mark.parametrize("name", SPECTRA)
def test_singular_values_match_lapack(store, name, shape):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(size, 200)))[0] for size in shape)
    likes = (left * SPECTRA[name] @ right.T).astype(np.float32)
    bigloco.ingest(store, likes, np.ones((shape[0], 1)))
    found = bigloco.fit(store, rank=20, **EXACT)["singular_values"]
    expected = np.linalg.svd(likes.astype(float), compute_uv=False)[
        : 7 if name == "deficient" else 20
    ]
    np.testing.assert_allclose(found, expected, rtol=2e-3)


@pytest.mark.parametrize("users, pages", [(400, 150), (160, 500)])
def test_blocks_threads_and_scratch_change_nothing(tmp_path, monkeypatch, users, pages):
    plain = Shop.build(tmp_path / "plain", users, pages, 40)
    expected = scores(
        bigloco.fit(plain.store, rank=20, penalty=1, threads=1)["model"], plain.new_likes
    )
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 500)
    monkeypatch.setattr("bigloco.store.arrays.CHUNK_BYTES", 1024)
    cut = Shop.build(tmp_path / "cut", users, pages, 40)
    assert len(bigloco.open_store(cut.store).relation("likes").by_user.spans()) > 5
    plan = bigloco.fit(cut.store, rank=20, penalty=1, threads=3, dry_run=True)["plan"]
    for options in (
        {"threads": 3},
        {"threads": 3, "memory": plan["memory_bytes"] - plan["cache_bytes"] - 500_000},
    ):
        fitted = bigloco.fit(cut.store, rank=20, penalty=1, **options)
        assert fitted["plan"]["panels_in_memory"] == ("memory" not in options)
        assert_close(scores(fitted["model"], cut.new_likes), expected)


def test_same_seed_gives_same_bytes(shop, tmp_path):
    def arrays(name, seed):
        bigloco.fit(shop.store, tmp_path / name, rank=10, penalty=1, seed=seed)
        return contents(next((tmp_path / name).glob("g-*")))

    assert arrays("a", 1) == arrays("b", 1) != arrays("c", 2)


def test_rank_is_lowered_with_a_message(store, caplog):
    likes, purchases = planted(6, 30, 5)
    bigloco.ingest(store, np.tile(likes, (5, 1)), np.tile(purchases, (5, 1)))
    assert bigloco.fit(store, rank=25, penalty=1)["rank"] == np.linalg.matrix_rank(likes)
    assert "lowered from 25" in caplog.text


def test_one_user_store_fits_by_itself(store):
    bigloco.ingest(store, {"user": ["a"], "page": ["p"]}, {"user": ["a"], "item": ["i"]})
    loaded = bigloco.load_model(bigloco.fit(store)["model"])
    assert [one.item for one in loaded.recommend(["p"])] == ["i"]


def test_wide_model_has_no_row_for_a_rare_page(wide, model):
    bigloco.fit(wide.store, model, rank=10, penalty=1)
    assert (
        len(bigloco.load_model(model).scorer.model.factors.pages) <= (wide.likes.sum(0) > 32).sum()
    )


@pytest.mark.parametrize("method", ["loco", "ridge", "als"])
def test_job_too_large_names_a_budget_that_works(tall, model, method):
    with pytest.raises(BudgetError, match="--memory") as refusal:
        bigloco.fit(tall.store, model, method=method, rank=10, penalty=1, memory="100MB")
    assert not list(model.parent.iterdir())
    enough = str(refusal.value).split("--memory ")[1].split()[0]
    assert (
        bigloco.fit(tall.store, model, method=method, rank=10, penalty=1, memory=enough)["penalty"]
        == 1
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"rank": 0},
        {"rank": 2.5},
        {"penalty": -1},
        {"penalty": "nan"},
        {"weighting": "x"},
        {"method": "x"},
        {"threads": 0},
        {"memory": "lots"},
    ],
)
def test_bad_options_are_named(tall, model, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        bigloco.fit(tall.store, model, **bad)


@pytest.mark.parametrize("weighting", ["balanced", "none"])
def test_likes_that_are_all_next_to_nothing_are_refused(tall, store, weighting):
    bigloco.ingest(store, tall.likes * 1e-20, tall.purchases)
    with pytest.raises(InputError, match="Scale them up"):
        bigloco.fit(store, rank=4, penalty=1, weighting=weighting)


@pytest.mark.parametrize(
    ("method", "option", "most"),
    [("loco", "taper", 4), ("loco", "damping", 2), ("cbf-knn", "whitening", 2),
     ("loco-kernel", "gamma", 1000)],
)  # fmt: skip
def test_exponents_stop_short_of_overflow(tall, model, method, option, most):
    bigloco.fit(tall.store, model, method=method, rank=150, penalty=1, **{option: most})
    assert np.isfinite(scores(model, tall.new_likes)).all()
    with pytest.raises(InputError, match=f"from 0 to {most}"):
        bigloco.fit(tall.store, model, method=method, **{option: most + 1})
