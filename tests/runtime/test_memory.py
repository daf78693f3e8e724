"""The budget against the measured peak, on data that would exceed it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


def test_too_many_ids_are_refused_with_a_budget_that_does(tmp_path, store):
    likes, pages = tmp_path / "likes.parquet", np.arange(3_000_000)
    pq.write_table(pa.table({"user": pages // 10, "page": pages}), likes)
    job = ("ingest", "--store", store, "--pages", likes, "--json", "--memory")
    enough = re.search(r"--memory (\d+)MB", run(*job, "420MB", ok=False).stderr)[1]
    assert not store.exists() and 650 < int(enough) < 800
    assert measure(command(*job, f"{enough}MB")).peak_bytes <= int(enough) * 10**6
