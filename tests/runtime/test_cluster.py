import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Status

import bigloco
from bigloco.configs.registry import METHODS
from bigloco.errors import BudgetError, ClusterError
from bigloco.linalg.panel import Panel
from bigloco.runtime.cluster import running_workers
from bigloco.runtime.executor import open_runtime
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


@pytest.mark.parametrize("method, shape", [("loco", "wide"), ("ridge", "tall")])
def test_tuning_reads_no_table_of_pages_in_the_client(
    request, client, model, monkeypatch, method, shape
):
    shop = request.getfixturevalue(shape)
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
            if event == "os.rename" and "part-" in str(args[0]) and next(count) == skip:
                os.kill(os.getpid(), 9)

        sys.addaudithook(audit)

    def die_holding_panels(dask_worker):
        from bigloco.linalg import tasks

        passes, sandwich = [], tasks.sandwich_slab

        def counted(*arguments):
            passes.append(None)
            if len(passes) == 3 and any("piece" in str(key) for key in dask_worker.data):
                os.kill(os.getpid(), 9)
            sandwich(*arguments)

        tasks.sandwich_slab = counted

    with servers.cluster() as (client, children):
        harm = [die_holding_panels] if job == "fit" else [die_in_the_middle_of_a_write, 1]
        client.run(*harm, workers=[min(client.nthreads())])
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


def test_scheduler_without_bigloco(tall, model, tmp_path):
    (tmp_path / "bigloco.py").write_text("raise ImportError")
    with (
        servers.scheduler(cwd=tmp_path) as address,
        pytest.raises(ClusterError, match="The scheduler has no bigloco"),
    ):
        bigloco.fit(tall.store, model, scheduler=address)


def test_worker_memory_limit_is_honoured(client, tmp_path):
    with (
        open_runtime(scratch=tmp_path, scheduler=client) as runtime,
        pytest.raises(BudgetError, match="--memory-limit"),
    ):
        runtime.narrowed(2 * 10**9, 0, "A job")


@pytest.fixture
def in_process():
    """A cluster that starts with no workers, whose workers are threads of this process."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        LocalCluster(0, processes=False, protocol="tcp", threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield local, client


def test_an_adaptive_cluster_is_waited_for(in_process, tmp_path, monkeypatch):
    monkeypatch.setattr("bigloco.runtime.connecting._SETTLE_SECONDS", 0)
    in_process[0].adapt(minimum=0, maximum=1, interval="50ms")
    with open_runtime(scratch=tmp_path, scheduler=in_process[1]) as runtime:
        assert runtime.run([int, float]) == [0, 0]


@pytest.mark.parametrize("fate", ["paused", "dead"])
def test_a_job_gives_up_when_no_worker_can_run(in_process, tmp_path, impatient, monkeypatch, fate):
    monkeypatch.setattr("bigloco.runtime.cluster._WATCH_SECONDS", 0.1)
    local, client = in_process
    local.scale(1)
    client.wait_for_workers(1)
    with open_runtime(scratch=tmp_path, scheduler=client) as runtime:
        if fate == "paused":
            client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))
        else:
            local.scale(0)
        servers.wait_until(lambda: not running_workers(client))
        with pytest.raises(ClusterError, match="dead or paused for 1 s"):
            runtime.run([int])


KILLED_CLIENT = """
import os, sys
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.shared import Memo
with open_runtime(scratch=sys.argv[2], scheduler=sys.argv[1]) as runtime:
    memo = Memo()
    fill = lambda: memo.get("block", lambda: bytes(10)) and None
    runtime.run([fill] * 4)
    print(flush=True)
    input()
"""


def test_a_killed_client_s_caches_leave_the_workers(client, tmp_path):
    def cached():
        from bigloco.runtime import workers

        return sum(len(memos) for _, memos in workers._jobs.values())

    command = [sys.executable, "-c", KILLED_CLIENT, client.scheduler.address, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        held = client.run(cached)
        child.kill()
    assert any(held.values())
    servers.wait_until(lambda: not any(client.run(cached).values()))


def test_path_that_workers_cannot_see(client, model):
    """Each process has a /proc/self of its own, which stands in for a disk that is not shared."""
    from bigloco.runtime.connecting import connect
    from bigloco.runtime.location import Location, locate

    with pytest.raises(ClusterError, match="cannot see"):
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
