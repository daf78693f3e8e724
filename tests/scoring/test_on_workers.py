"""The commands that use a model give the same rows on a cluster."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.errors import InputError
from tests.runtime import servers
from tests.support import table_of


def test_a_cluster_gives_the_rows_of_one_machine(tall, model, tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.serving.gathering._SMALL_TABLES", 0)
    monkeypatch.setattr("bigloco.jobs.audience._USERS_AT_ONCE", 100)
    bigloco.fit(tall.store, model, rank=4)
    rng = np.random.default_rng(0)
    values = tall.purchases[:30] * rng.choice([-1, 1, 2], (30, 40))
    files = {
        "pages": table_of(np.c_[tall.new_likes, np.ones(24)], "page"),
        "items": table_of(values, "item").append_column("quantity", [values[values != 0]]),
        "exclude": table_of(rng.random((40, 40)) < 0.2, "item"),
    }
    for name, table in files.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    options = {name: tmp_path / f"{name}.parquet" for name in files}
    options["items"] = bigloco.Source(options["items"], columns="value=quantity")
    options |= {"groups": {"item": range(40), "group": np.arange(40) % 4}, "most_per_group": 2}
    calls = {
        "recommendations": lambda **on: bigloco.recommend(model, **options, variety=0.3, **on),
        "audiences": lambda **on: bigloco.audience(model, tall.store, [3, 4], top=9, **on),
        "similar": lambda **on: bigloco.similar(model, **on),
    }
    with servers.cluster(1) as (client, _):
        for key, call in calls.items():
            here, there = call(), call(scheduler=client)
            order = [(name, "ascending") for name in here[key].column_names[:2]]
            mine, theirs = (one[key].sort_by(order) for one in (here, there))
            assert len(mine) and mine.drop(["score"]).equals(theirs.drop(["score"]))
            np.testing.assert_allclose(mine["score"], theirs["score"], rtol=1e-4)
            if key == "recommendations":
                assert here["unknown_pages"] == there["unknown_pages"] == 24
                assert "Sorting likes" in str(there["timing"]["steps"])
        pq.write_table(table_of(np.eye(1, 999, 998), "page"), options["pages"])
        with pytest.raises(InputError, match="knows none.*998"):
            bigloco.recommend(model, options["pages"], scheduler=client)
