"""The budget against the measured peak, on data that would exceed it."""

import re

import pytest

from benchmarks.measure import measure
from benchmarks.shapes import SHAPES, pairs, write_parquet
from tests.support import command, run, run_json


@pytest.mark.parametrize("shape", ["square", "wide"])
def test_peak_stays_within_the_budget(tmp_path, store, model, shape):
    likes, items = tmp_path / "page.parquet", tmp_path / "item.parquet"
    for path in (likes, items):
        write_parquet(pairs(SHAPES[shape].scaled(0.2), path.stem), path)
    rank = ("--rank", 100 if shape == "square" else 500, "--penalty", 1, "--max-passes", 3)
    jobs = [
        (560, "ingest", "--store", store, "--pages", likes, "--items", items),
        (520, "fit", "--store", store, "--model", model, *rank),
        (650, "recommend", "--model", model, "--pages", likes, "--out", tmp_path / "out.parquet"),
    ]
    for megabytes, *arguments in jobs:
        assert (
            measure(command(*arguments, "--memory", f"{megabytes}MB", "--json")).peak_bytes
            <= megabytes * 10**6
        )
    assert not run_json(*jobs[1][1:], "--memory", "520MB", "--dry-run")["plan"]["panels_in_memory"]


def test_the_budget_that_a_refusal_names_will_do(tall, model):
    job = ("fit", "--store", tall.store, "--model", model, "--rank", 8, "--penalty", 1)
    enough = re.search(r"--memory (\d+)MB", run(*job, "--memory", "100MB", ok=False).stderr)[1]
    peak = measure(command(*job, "--json", "--memory", f"{enough}MB")).peak_bytes
    assert peak <= int(enough) * 10**6
