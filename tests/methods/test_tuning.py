import numpy as np
import pyarrow as pa
import pytest

import bigloco
from benchmarks.shapes import Shape, Side, pairs
from bigloco.methods.registry import method_named
from bigloco.model.model import Inputs
from bigloco.runtime.executor import open_runtime
from bigloco.training.data import Training
from bigloco.training.holdout import hold_out
from bigloco.training.request import Request
from bigloco.training.trials import ModelTrials
from tests.support import assert_close, scores


def test_plain_fit_refits_its_choice_on_all_users(tall, tmp_path):
    tuned = bigloco.fit(tall.store, tmp_path / "a")
    assert tuned["validation"]["map"] > 1.3 * tuned["validation"]["popularity_map"]
    assert tuned["users"] == 400
    again = bigloco.fit(tall.store, tmp_path / "b", **tuned["settings"])
    assert again["validation"] is None
    assert_close(*(scores(one["model"], tall.new_likes) for one in (tuned, again)))


@pytest.mark.parametrize("users, pages", [(25_000, 2000), (22_000, 60_000)])
def test_large_refit_goes_on_from_the_tuned_basis(store, tmp_path, users, pages):
    shape = Shape(users, Side(pages, 1_100_000, 0.7), Side(60_000, 150_000, 0.5))
    bigloco.ingest(store, *(pa.concat_tables(pairs(shape, thing)) for thing in ("page", "item")))
    tuned = bigloco.fit(store, tmp_path / "a", rank=200, penalty="1,3")
    cold = bigloco.fit(store, tmp_path / "b", **tuned["settings"])
    assert tuned["converged"] and tuned["passes"] < cold["passes"] - 2
    assert tuned["users"] == users and not list(tmp_path.glob(".*"))
    assert cold["captured_energy"] * 0.995 < tuned["captured_energy"]

    opened, loaded = bigloco.open_store(store), bigloco.load_model(tuned["model"])
    embeddings = loaded.scorer.features(Inputs.of(likes=opened.relation("likes").by_user.load()))
    assert_close(embeddings.T @ embeddings, np.diag(np.square(tuned["singular_values"])))


def test_lists_are_searched_whole_with_one_svd(tall, model, caplog):
    caplog.set_level("INFO", "bigloco")
    fitted = bigloco.fit(tall.store, model, rank="2,4,8", penalty=[0.1, 10])
    trials = fitted["validation"]["trials"]
    best = max(trials, key=lambda trial: trial["map"])
    assert len(trials) == 6 and (fitted["rank"], fitted["penalty"]) == (
        best["rank"],
        best["penalty"],
    )
    assert caplog.messages.count("SVD pass 1") == 2  # One to tune, and one to refit.


def test_a_given_setting_is_kept(tall, model):
    assert bigloco.fit(tall.store, model, rank=7)["rank"] == 7
    fitted = bigloco.fit(tall.store, model, penalty=0.25, intercept=False)
    assert [fitted[name] for name in ("penalty", "intercept", "taper", "pooling")] == [
        0.25,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize("method", ["loco", "loco-kernel", "cbf-knn", "bpr-linmap"])
def test_quick_trials_rank_as_the_model_would(shop, method):
    with open_runtime() as runtime:
        data = Training(bigloco.open_store(shop.store), runtime)
        kind = method_named(method, data)
        training, sample = hold_out(data, cold=True)
        fitted = kind(training, 20)
        settings = Request.of(fitted).start | {"rank": 10, "damping": 0.1}
        assert (
            np.mean(
                fitted.lists(sample, settings)
                == ModelTrials(fitted.model, sample, runtime).lists(settings)
            )
            > 0.99
        )


def test_friend_weight_is_tuned(store, model):
    """Couples buy alike, which no low rank can see."""
    couples = np.eye(400)[np.arange(400) ^ 1]
    bigloco.ingest(store, friends=couples, items=np.eye(200)[np.arange(400) // 2])
    fitted = bigloco.fit(store, model, rank=5, penalty=1, friend_votes=True)
    assert fitted["friend_weight"] > 0 and fitted["validation"]["map"] > 0.6
