import inspect
from datetime import timedelta

import numpy as np
import pytest

import bigloco
from bigloco.configs.keywords import MethodOptions
from bigloco.configs.option import flag_of
from bigloco.configs.registry import OPTIONS, Options
from tests.support import assert_close, run, run_json, scores


def test_every_option_is_a_documented_keyword():
    assert set(MethodOptions.__annotations__) == set(OPTIONS)
    assert {*OPTIONS, "memory"} <= set(inspect.signature(bigloco.fit).parameters)
    assert all(f"\n{name}: " in bigloco.fit.__doc__ for name in OPTIONS)


@pytest.mark.parametrize(
    "name, value",
    [
        ("intercept", np.nan), ("intercept", 2), ("intercept", "yes"), ("friend_votes", "false"),
        ("biases", [0]), ("rank", True), ("seed", 1e400), ("taper", (1, 2)), ("half_life", "-3d"),
        ("half_life", "soon"), ("half_life", np.inf), ("weighting", 1), ("source_weights", 2),
    ],
)  # fmt: skip
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(bigloco.InputError, match=f"{flag_of(name)} must be"):
        Options.split({name: value})


@pytest.mark.parametrize("written", ["2w", "14d", "336h", 14, "14", timedelta(weeks=2)])
def test_spans_of_time(written):
    assert Options.split({"half_life": written})[0].given == {"half_life": pytest.approx(14)}


def test_what_tuning_chose_can_be_typed_back(tall, tmp_path):
    tuned = bigloco.fit(tall.store, tmp_path / "a", intercept=0.75)
    flags = [part for name, value in tuned["settings"].items() for part in (flag_of(name), value)]
    again = run_json("fit", "--store", tall.store, "--model", tmp_path / "b", *flags)
    assert again["validation"] is None and again["settings"] == tuned["settings"]
    assert_close(*(scores(one["model"], store=tall.store, users="all") for one in (tuned, again)))


def test_intercept_is_also_a_switch(tall, model):
    fit = ("fit", "--store", tall.store, "--model", model, "--rank", 2, "--penalty", 1)
    found = [run_json(*fit, flag)["intercept"] for flag in ("--intercept", "--no-intercept")]
    assert found == [1, 0]


def test_another_method_does_not_replace_the_default_model_unasked(tall, store):
    bigloco.ingest(store, tall.likes, tall.purchases)
    path = bigloco.fit(store, rank=2, penalty=1)["model"]
    refusal = run("fit", "--store", store, "--method", "als", ok=False).stderr
    assert f"--model {path}" in refusal and bigloco.info(path)["method"] == "loco"
    assert bigloco.fit(store, path, method="als", rank=2, penalty=1)["method"] == "als"
