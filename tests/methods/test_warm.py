import numpy as np
import pytest

import bigloco
from bigloco.errors import DivergenceError, InputError
from bigloco.kernels.sgd import Side, rating_steps
from bigloco.methods.warm.descent import RATING
from tests.support import as_matrix, assert_close, basis, contents, table_of, unit


def stars(users, items, seed=0):
    rng = np.random.default_rng(seed)
    exact = 3 + rng.normal(0, 0.4, (users, 1)) + rng.normal(0, 0.4, items)
    exact += rng.normal(0, 0.7, (users, 2)) @ rng.normal(0, 0.7, (2, items))
    exact = np.clip(exact, 1, 5)
    return exact, exact * (rng.random((users, items)) < 0.5)


def predictions(model, shape):
    return as_matrix(bigloco.predict(model, table_of(np.ones(shape), "item"))["predictions"])


@pytest.fixture(params=[(70, 30), (30, 70)])
def counts(request, store):
    """Purchases with distinct values, so that no two neighbours tie."""
    purchases = stars(*request.param)[1]
    bigloco.ingest(store, items=purchases)
    return purchases


def test_svd_matches_lapack(counts, store, model):
    fitted = bigloco.fit(store, model, method="svd", rank=5)
    np.testing.assert_allclose(fitted["singular_values"], np.linalg.svd(counts)[1][:5], rtol=1e-4)
    assert_close(predictions(model, counts.shape), counts @ basis(counts, 5) @ basis(counts, 5).T)


def test_als_reaches_the_closed_form_optimum(counts, store, model):
    bigloco.fit(store, model, method="als", rank=3, penalty=8, tolerance=1e-12, max_passes=500)
    u, values, vt = np.linalg.svd(counts, full_matrices=False)
    assert_close(predictions(model, counts.shape), u[:, :3] * (values[:3] - 4) @ vt[:3], 2e-2)


def nearest(rows, count):
    cosines = unit(rows) @ unit(rows).T - 2 * np.eye(len(rows))
    return np.where(cosines >= np.sort(cosines, axis=1)[:, [-count]], cosines, 0)


def test_neighbour_models_match_dense(counts, store, model):
    for method, expected in (
        ("user-knn", nearest(counts, 6) @ counts),
        ("item-knn", counts @ nearest(counts.T, 6)),
    ):
        bigloco.fit(store, model, method=method, neighbours=6)
        assert_close(predictions(model, counts.shape), expected)


def test_neighbours_predict_a_weighted_mean_of_ratings(store, model):
    ratings = stars(40, 20)[1]
    bigloco.ingest(store, ratings=ratings)
    bigloco.fit(store, model, method="user-knn", neighbours=25)
    similar = nearest(ratings, 25)
    assert_close(predictions(model, ratings.shape), similar @ ratings / (similar @ (ratings > 0)))


@pytest.mark.parametrize("biases", [True, False])
def test_an_epoch_follows_the_gradient_of_the_objective(biases):
    rng = np.random.default_rng(0)
    ratings = stars(6, 5)[1]
    penalties = (0.3, 0.7, 1.1, 1.9)
    seen, mean = ratings > 0, 3.0 * biases
    start = rng.normal(0, 0.5, (11, 4)).astype(np.float32)
    start[:, 3] *= biases

    def objective(parameters):
        q, p = parameters[:6], parameters[6:]
        errors = (ratings - mean - q[:, 3:] - p[:, 3] - q[:, :3] @ p[:, :3].T)[seen]
        return errors @ errors + np.dot(
            penalties, [(m**2).sum() for m in (q[:, :3], p[:, :3], q[:, 3], p[:, 3])]
        )

    nudges = 1e-5 * np.eye(start.size).reshape(-1, *start.shape)
    gradient = (
        np.reshape([objective(start + n) - objective(start - n) for n in nudges], start.shape)
        / 2e-5
    )
    gradient[:, 3] *= biases
    records = np.array([(u, i, ratings[u, i]) for u, i in np.argwhere(seen)], RATING)
    moved, rate = start.copy(), 1e-4
    users, items = (
        Side(factors, np.float32(penalty / count), np.float32(bias_penalty / count))
        for factors, count, penalty, bias_penalty in zip(
            (moved[:6], moved[6:]),
            (seen.sum(1), seen.sum(0)),
            penalties[:2],
            penalties[2:],
            strict=True,
        )
    )
    rating_steps(
        records, np.arange(len(records), dtype=np.int32), users, items, 3, mean, rate, rate * biases
    )
    assert_close((start - moved) / rate, gradient, 5e-3)


@pytest.fixture
def rated(store):
    exact, ratings = stars(150, 60)
    bigloco.ingest(store, ratings=ratings)
    return exact, ratings


def test_lfm_tunes_itself_and_recovers_unseen_ratings(rated, store, model):
    exact, ratings = rated
    fitted = bigloco.fit(store, model, method="lfm")
    found = predictions(model, exact.shape)
    assert fitted["validation"]["rmse"] < 0.3 and found.min() >= 1 and found.max() <= 5
    assert np.sqrt(np.mean((found - exact)[ratings == 0] ** 2)) < 0.25


@pytest.mark.parametrize(
    "options, tuned",
    [
        ({}, ["penalty", "epochs"]),
        ({"penalty": 5}, ["epochs"]),
        ({"rank": "2,3", "penalty": 5}, ["rank"]),
        ({"rank": 3, "user_penalty": 1, "item_penalty": 2}, []),
    ],
)
def test_dry_run_names_what_lfm_tunes(rated, store, model, options, tuned):
    assert bigloco.fit(store, method="lfm", dry_run=True, **options)["tunes"] == tuned
    assert bool(bigloco.fit(store, model, method="lfm", **options)["validation"]) == bool(tuned)


@pytest.mark.parametrize("biases", [True, False])
def test_pmf_is_lfm_under_the_mapping(rated, store, tmp_path, biases):
    common = {"rank": 3, "epochs": 60, "biases": biases}
    values = {"user": 2, "item": 4, "user_bias": 1, "item_bias": 6}
    lfm = bigloco.fit(
        store,
        tmp_path / "l",
        method="lfm",
        **common,
        **{f"{k}_penalty": v / 2 for k, v in values.items()},
    )
    pmf = bigloco.fit(
        store,
        tmp_path / "p",
        method="pmf",
        noise_variance=0.5,
        **common,
        **{f"{k}_precision": v for k, v in values.items()},
    )
    np.testing.assert_array_equal(*(predictions(one["model"], (150, 60)) for one in (lfm, pmf)))

    loaded, ratings = bigloco.load_model(pmf["model"]), rated[1]
    q = loaded.scorer.model.factors.pages
    p = loaded.scorer.item_factors
    bias = loaded.scorer.model.bias
    ratings = ratings[
        np.ix_(*(np.array(ids.text.to_list(), int) for ids in (loaded.inputs, loaded.items)))
    ]
    errors = (ratings - q @ p.T - (bias if biases else 0))[ratings > 0]
    priors = 2 * (q[:, :3] ** 2).sum() + 4 * (p[:, :3] ** 2).sum()
    priors += (q[:, 3] ** 2).sum() + 6 * ((bias - pmf["mean_rating"]) ** 2).sum() if biases else 0
    assert pmf["log_posterior"] == pytest.approx(
        -(errors @ errors) / (2 * 0.5) - priors / 2, rel=1e-4
    )


def test_threads_and_memory_do_not_change_sgd(store, tmp_path):
    bigloco.ingest(store, ratings=stars(1500, 300)[1])
    options = {"method": "lfm", "rank": 4, "penalty": 5, "epochs": 2}
    plan = bigloco.fit(store, dry_run=True, threads=1, **options)["plan"]
    tight = plan["memory_bytes"] - plan["cache_bytes"] // 2
    assert not bigloco.fit(store, tmp_path / "a", threads=1, memory=tight, **options)["plan"][
        "data_kept"
    ]
    bigloco.fit(store, tmp_path / "b", threads=4, **options)
    assert contents(next(tmp_path.glob("a/g-*"))) == contents(next(tmp_path.glob("b/g-*")))


def test_divergence_is_an_error(rated, store, model):
    with pytest.raises(DivergenceError, match="--learning-rate"):
        bigloco.fit(store, model, method="lfm", learning_rate=5)
    assert not model.exists()


def test_unknown_ids_fall_back_on_biases(rated, store, model):
    mean = bigloco.fit(store, model, method="lfm", rank=3, penalty=1)["mean_rating"]
    asked = {"user": ["0", "?", "0", "?"], "item": ["0", "0", "?", "?"]}
    rows = bigloco.predict(model, asked)["predictions"].to_pydict()
    loaded = bigloco.load_model(model)
    user, item = (ids.text.to_list().index("0") for ids in (loaded.inputs, loaded.items))
    assert rows["source"] == ["lfm", "unknown-user", "unknown-item", "unknown-both"]
    expected = [
        loaded.scorer.model.bias[item],
        mean + loaded.scorer.model.factors.pages[user, -1],
        mean,
    ]
    assert rows["score"][1:] == pytest.approx(expected)


def test_methods_say_what_the_store_lacks(tall, rated, store, model):
    with pytest.raises(InputError, match="--ratings"):
        bigloco.fit(tall.store, model, method="lfm")
    with pytest.raises(InputError, match="--pages"):
        bigloco.fit(store, model)


def test_purchases_without_ratings_are_told_apart(store, model, caplog):
    bigloco.ingest(store, items={"user": [0], "item": ["unrated"]}, ratings=stars(70, 30)[1])
    bigloco.fit(store, model, method="lfm", rank=2, penalty=1)
    found = bigloco.predict(model, {"user": [0, 0], "item": ["unrated", "1"]})["predictions"]
    assert found["source"].to_pylist() == ["unknown-item", "lfm"] and "no rating" not in caplog.text
    bigloco.fit(store, model, method="item-knn")
    assert "ratings are not used by item-knn" in caplog.text


def test_lfm_tuning_leaves_the_plateau_where_only_biases_remain(store, model):
    rng = np.random.default_rng(0)
    exact = 3 + rng.normal(0, 0.6, (300, 6)) @ rng.normal(0, 0.6, (6, 100))
    seen = rng.random(exact.shape) < 0.2
    bigloco.ingest(store, ratings=exact * seen)
    bigloco.fit(store, model, method="lfm")
    errors = (predictions(model, exact.shape) - exact)[~seen]
    assert errors.std() < 0.6 * exact.std()


def test_lfm_without_biases_learns_from_few_ratings(store, model):
    exact, seen = stars(40, 24)
    bigloco.ingest(store, ratings=seen)
    bigloco.fit(store, model, method="lfm", rank=4, penalty=1, biases=False)
    assert np.sqrt(np.mean((predictions(model, exact.shape) - exact) ** 2)) < exact.std()
