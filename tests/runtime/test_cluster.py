import os
import shutil
import subprocess

import pyarrow.parquet as pq
import pytest

import bigloco
from bigloco.configs.registry import METHODS
from bigloco.errors import BudgetError, ClusterError
from bigloco.linalg.panel import Panel
from tests.runtime import servers
from tests.support import Shop, as_matrix, assert_close, planted, run, scores


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_scores_of_one_machine(client, store, tmp_path, method, monkeypatch):
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 1000)
    likes, purchases = planted(150, 200 if len(method) % 2 else 60, 20)
    bigloco.ingest(store, likes, ratings=purchases * (4 + likes[:, :20]))
    options = {"method": method, "rank": 4, "penalty": 1, "max_passes": 8}
    whom = {"store": store, "users": "all"}
    local = bigloco.fit(store, tmp_path / "local", **options)["model"]
    remote = bigloco.fit(store, tmp_path / "remote", **options, scheduler=client)["model"]
    assert_close(scores(remote, **whom, scheduler=client), scores(local, **whom))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("method", ["loco", "ridge"])
def test_tuning_reads_no_table_of_pages_in_the_client(client, shop, model, monkeypatch, method):
    local = bigloco.fit(shop.store, model, method=method, max_passes=20)["validation"]
    widest, read_slab = [], Panel.read_slab
    monkeypatch.setattr(
        Panel, "read_slab", lambda self, *at: widest.append(self.columns) or read_slab(self, *at)
    )
    remote = bigloco.fit(shop.store, model, method=method, max_passes=20, scheduler=client)
    assert remote["validation"]["map"] == pytest.approx(local["map"], abs=2e-3)
    assert max(widest, default=1) == 1  # The items' biases.


def test_tuning_and_evaluation_from_the_command_line(client, tall, tmp_path):
    shutil.copytree(tall.store, tmp_path / "data.zarr")
    address = ("--scheduler", client.scheduler.address)
    assert "Validation mAP" in run("fit", "--store", "data.zarr", *address, cwd=tmp_path).stdout
    options = {"folds": 2, "rank": 4, "penalty": 1}
    found = [
        bigloco.evaluate(tall.store, "loco", scheduler=one, **options)["methods"]["loco"]
        for one in (None, client)
    ]
    assert found[0]["metrics"]["map@100"]["mean"] == pytest.approx(
        found[1]["metrics"]["map@100"]["mean"], abs=1e-3
    )


@pytest.mark.parametrize("job", ["fit", "recommend"])
def test_a_busy_worker_may_die(tmp_path, monkeypatch, job):
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 2000)
    monkeypatch.setattr("bigloco.serving.job._MOST_USERS_PER_TASK", 10)
    shop = Shop.build(tmp_path, 400, 150, 40)
    expected = scores(bigloco.fit(shop.store, rank=8, penalty=1)["model"], shop.likes)

    def die_in_the_middle_of_a_write(skip):
        import itertools
        import sys

        count = itertools.count()

        def audit(event, args):
            if (
                event == "open"
                and "w" in str(args[1])
                and ("resume" in str(args[0]) or "part-" in str(args[0]))
                and next(count) == skip
            ):
                os.kill(os.getpid(), 9)

        sys.addaudithook(audit)

    with servers.cluster() as (client, children):
        client.run(die_in_the_middle_of_a_write, 1, workers=list(client.nthreads())[:1])
        if job == "fit":
            found = scores(
                bigloco.fit(shop.store, rank=8, penalty=1, scheduler=client)["model"], shop.likes
            )
        else:
            bigloco.recommend(
                tmp_path / "data.model.zarr",
                shop.likes,
                top=40,
                out=tmp_path / "recs",
                scheduler=client,
            )
            table = pq.read_table(tmp_path / "recs")
            assert len(table) == 400 * 40
            found = as_matrix(table)
        assert {child.poll() for child in children} == {None, -9}
    assert_close(found, expected)


def test_missing_scheduler_and_missing_workers(tall, model, impatient):
    with pytest.raises(ClusterError, match="Cannot reach"):
        bigloco.fit(tall.store, model, scheduler=f"tcp://127.0.0.1:{servers.free_port()}")
    with servers.scheduler() as address, pytest.raises(ClusterError, match="no workers"):
        bigloco.fit(tall.store, model, scheduler=address)


def test_worker_with_another_version(tall, model, tmp_path):
    (tmp_path / "bigloco.py").write_text('__version__ = "0.0.0"')
    with (
        servers.scheduler() as address,
        servers.worker(address, cwd=tmp_path),
        pytest.raises(ClusterError, match=r"has bigloco 0\.0\.0"),
    ):
        bigloco.fit(tall.store, model, scheduler=address)


def test_worker_memory_limit_is_honoured(tall, model):
    with (
        servers.scheduler() as address,
        servers.worker(address, "400MB"),
        pytest.raises(BudgetError, match="--memory-limit"),
    ):
        bigloco.fit(tall.store, model, scheduler=address)


def test_path_that_workers_cannot_see(tall, model):
    """Each process has a /proc/self of its own, which stands in for a disk that is not shared."""
    from bigloco.runtime.connecting import connect
    from bigloco.runtime.location import Location, locate

    with servers.cluster(1) as (client, _), pytest.raises(ClusterError, match="cannot see"):
        private = Location(f"/proc/self/task/{os.getpid()}")
        with connect(client, [private], locate(model.parent), None):
            pass


def test_tls_comes_from_dask_configuration(tall, model, tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=test",
            "-keyout",
            key,
            "-out",
            cert,
        ],
        check=True,
        capture_output=True,
    )
    settings = {"CA_FILE": cert} | {
        f"{role}__{name}": path
        for role in ("SCHEDULER", "WORKER", "CLIENT")
        for name, path in (("KEY", key), ("CERT", cert))
    }
    environment = os.environ | {
        f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in settings.items()
    }
    with (
        servers.scheduler("tls", env=environment) as address,
        servers.worker(address, env=environment),
    ):
        run(
            "fit",
            "--store",
            tall.store,
            "--model",
            model,
            "--rank",
            2,
            "--penalty",
            1,
            "--scheduler",
            address,
            env=environment,
        )
    assert bigloco.info(model)["rank"] == 2
