"""The store does not depend on how the work was shared out."""

import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import BudgetError
from tests.runtime import clouds, servers
from tests.support import contents


@pytest.fixture
def nights(tmp_path):
    """The options of a first ingest and of an append, whose tables are folders of files."""
    rng, found = np.random.default_rng(0), []
    for night, rows in enumerate((300, 60)):
        options = {"append": night > 0, "forget": ["3", "4"] if night else None}
        for thing in ("page", "item"):
            (folder := tmp_path / f"{thing}s-{night}").mkdir()
            for part in range(3):
                table = {
                    "user": rng.integers(0, 100 + 20 * night, rows),
                    thing: rng.zipf(1.3, rows),
                    "n": rng.integers(-1, 4, rows),
                }
                pq.write_table(pa.table(table), folder / f"{part}.parquet")
            options[f"{thing}s"] = bigloco.Source(folder, columns="value=n")
        found.append(options)
    return found


def ingested(store, nights, **resources):
    for options in nights:
        bigloco.ingest(store, **options, **resources)
    return contents(store / bigloco.open_store(store).snapshot.generation)


def test_threads_tasks_and_scratch_change_no_byte(tmp_path, nights, monkeypatch):
    monkeypatch.setattr("bigloco.store.arrays.CHUNK_BYTES", 1024)
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 64)
    expected = ingested(tmp_path / "a", nights, threads=1)
    monkeypatch.setattr("bigloco.ingestion.workers.FEWEST_ROWS", 4)
    monkeypatch.setattr("bigloco.ingestion.runs._LEAST_TASK_BYTES", 1)
    assert ingested(tmp_path / "b", nights, threads=3) == expected
    monkeypatch.setattr("bigloco.ingestion.workers._TASK_SHARE", 1)
    assert ingested(tmp_path / "c", nights, threads=2) == expected


def test_a_cluster_that_loses_busy_workers_writes_the_same_store(tmp_path, nights, monkeypatch):
    def die_while_writing(where):
        def audit(event, args):
            if event == "open" and where in str(args[0]) and args[2] & (os.O_WRONLY | os.O_RDWR):
                os.kill(os.getpid(), 9)

        sys.addaudithook(audit)

    expected = ingested(tmp_path / "here", nights)
    monkeypatch.setattr("bigloco.ingestion.workers.FEWEST_ROWS", 4)
    monkeypatch.setattr("bigloco.ingestion.runs._LEAST_TASK_BYTES", 1)
    # Small chunks would need patching in every worker, so here all chunks are shared by tasks.
    with servers.cluster(3) as (client, children):
        for worker, where in zip(client.nthreads(), ("bigloco-scratch", "/g-"), strict=False):
            client.run(die_while_writing, where, workers=[worker])
        assert ingested(tmp_path / "there", nights, scheduler=client) == expected
        assert sorted(child.poll() or 0 for child in children) == [-9, -9, 0]


def test_scratch_in_a_bucket_gives_the_same_store(tmp_path, nights, monkeypatch):
    expected = ingested(tmp_path / "a", nights[:1])
    monkeypatch.setattr("bigloco.ingestion.runs._LEAST_TASK_BYTES", 1)
    monkeypatch.setattr("bigloco.ingestion.workers._TASK_SHARE", 1)
    with clouds.s3():
        assert ingested(tmp_path / "b", nights[:1], scratch="s3://shop/scratch") == expected


def test_the_budget_that_a_refusal_names_is_enough(store, monkeypatch):
    monkeypatch.setattr("bigloco.ingestion.building.pair_bytes", lambda *_, **__: 10**6)
    likes = {"user": [str(n) for n in range(300)], "page": ["hub"] * 300}
    with pytest.raises(BudgetError, match="most frequent id") as refusal:
        bigloco.ingest(store, likes, memory="450MB")
    advised = str(refusal.value).split("--memory ")[1].split()[0]
    assert bigloco.ingest(store, likes, memory=advised)["likes"] == 300
