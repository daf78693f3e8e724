"""Each cold-start method against a dense version of its equation."""

import numpy as np
import pytest

import bigloco
from bigloco.errors import DivergenceError, InputError
from tests.support import assert_close, basis, planted, ridge, scores, table_of, unit, weighted


@pytest.fixture(params=["none", "balanced"])
def check(request, shop, model):
    def compare(reference, **options):
        bigloco.fit(shop.store, model, weighting=request.param, **options)
        expected = reference(*weighted(shop.likes, shop.purchases, shop.new_likes, request.param))
        assert_close(scores(model, shop.new_likes), expected)

    return compare


def test_popularity(check, shop):
    check(lambda x, r, new: np.tile(shop.purchases.mean(0), (len(new), 1)), method="popularity")


def test_social(check):
    check(lambda x, r, new: new @ x.T @ r, method="social")
    check(lambda x, r, new: new @ x.T @ (r / r.sum(0)), method="social", rocchio=True)


def test_cos_cos(check):
    check(lambda x, r, new: unit(new) @ unit(x).T @ unit(r.T).T, method="cos-cos")


def test_cbf_knn(check):
    check(
        lambda x, r, new: unit(new @ basis(x, 4)) @ unit(x @ basis(x, 4)).T @ r,
        method="cbf-knn",
        rank=4,
    )


def test_cbf_knn_fully_whitened_compares_left_singular_vectors(check):
    def reference(x, r, new):
        left, values, right = np.linalg.svd(x, full_matrices=False)
        return unit(new @ right[:4].T / values[:4]) @ unit(left[:, :4]).T @ r

    check(reference, method="cbf-knn", rank=4, whitening=1)


def test_ridge(check):
    check(lambda x, r, new: new @ ridge(x, r, 2), method="ridge", penalty=2)


@pytest.mark.parametrize("value, penalty", [(1000, 1), (1, 0), (1e6, 0)])
def test_ridge_refuses_what_float32_cannot_solve(store, model, value, penalty):
    likes, purchases = planted(60, 200, 12)
    likes[30:] = likes[:30]
    bigloco.ingest(store, likes * value, purchases)
    with pytest.raises(DivergenceError, match="too small"):
        bigloco.fit(store, model, method="ridge", penalty=penalty, weighting="none")


def test_kernel_with_every_user_a_landmark_is_kernel_ridge(check):
    def reference(x, r, new):
        train, test = x @ basis(x, 4), new @ basis(x, 4)

        def kernel(rows):
            return rows @ train.T / 2 + np.exp(2.5 * (unit(rows) @ unit(train).T - 1)) / 3

        return kernel(test) @ np.linalg.solve(kernel(train) + np.eye(len(x)), r)

    check(reference, method="loco-kernel", rank=4, penalty=2)


def test_cmf_descends_to_what_dense_alternation_reaches(shop, model):
    options = {"rank": 4, "penalty": 6, "page_weight": 0.5, "tolerance": 1e-9, "max_passes": 400}
    objective = bigloco.fit(shop.store, model, method="cmf", weighting="none", **options)[
        "objective"
    ]
    x, r, ridged = shop.likes, shop.purchases, 3 * np.eye(4)
    u = np.random.default_rng(0).normal(size=(len(x), 4))
    for _ in range(400):
        v = r.T @ u @ np.linalg.inv(u.T @ u + ridged)
        z = 0.5 * x.T @ u @ np.linalg.inv(0.5 * u.T @ u + ridged)
        fold_in = np.linalg.inv(v.T @ v + 0.5 * z.T @ z + ridged)
        u = (r @ v + 0.5 * x @ z) @ fold_in
    errors = ((r - u @ v.T) ** 2).sum() + 0.5 * ((x - u @ z.T) ** 2).sum()
    assert (np.diff(objective) < 1e-6 * objective[0]).all()
    assert objective[-1] == pytest.approx(
        errors + 3 * sum((m**2).sum() for m in (u, v, z)), rel=1e-4
    )
    assert_close(scores(model, shop.new_likes), 0.5 * shop.new_likes @ z @ fold_in @ v.T, 1e-2)


def test_bpr_lowers_its_objective_and_maps_by_equation_8(tall, tmp_path):
    from bigloco.configs.registry import Options
    from bigloco.methods.cold.bpr_linmap import BprLinMap
    from bigloco.runtime.executor import open_runtime
    from bigloco.training.data import Training

    store, losses = bigloco.open_store(tall.store), []
    users, items = (np.argsort(np.array(store.ids(kind), int)) for kind in ("users", "items"))
    bought = tall.purchases > 0
    for epochs in (1, 30):
        with open_runtime() as runtime:
            method = BprLinMap(
                Training(store, runtime, Options({"weighting": "none", "epochs": epochs})), 4
            )
            u, v = (
                panel.read()[order]
                for panel, order in zip(method.factors, (users, items), strict=True)
            )
        predicted = u[:, :-1] @ v[:, :-1].T + v[:, -1]
        margins = (predicted[:, :, None] - predicted[:, None, :])[
            bought[:, :, None] & ~bought[:, None, :]
        ]
        losses.append(np.logaddexp(0, -margins).mean())
    assert losses[1] < 0.6 * losses[0]
    model = bigloco.fit(
        tall.store,
        tmp_path / "m",
        method="bpr-linmap",
        rank=4,
        penalty=2,
        weighting="none",
        epochs=30,
    )["model"]
    project = basis(tall.likes, 4)
    mapped = tall.new_likes @ project @ ridge(tall.likes @ project, u[:, :-1], 2)
    assert_close(scores(model, tall.new_likes), mapped @ v[:, :-1].T + v[:, -1])


def test_bpr_divergence_is_an_error(tall, model):
    with pytest.raises(DivergenceError):
        bigloco.fit(tall.store, model, method="bpr-linmap", rank=4, penalty=1, learning_rate=500)


def test_friend_votes_add_friends_purchases(store, model):
    friends, purchases = planted(60, 60, 20)
    friends[:, 7] = 0  # Nobody lists user 7 yet, but a newcomer may.
    bigloco.ingest(store, friends=table_of(friends, "friend"), items=purchases)
    new = np.eye(60)[[7, 8]] + np.eye(60)[[1, 2]]
    options = {"rank": 4, "penalty": 1, "weighting": "none"}
    bigloco.fit(store, model, **options)
    plain = scores(model, friends=new)
    bigloco.fit(store, model, **options, friend_votes=True, friend_weight=0.25)
    assert_close(scores(model, friends=new), plain + 0.25 * new @ purchases)


def test_friend_votes_need_friends(tall, model):
    with pytest.raises(InputError, match="--friends"):
        bigloco.fit(tall.store, model, friend_votes=True)
