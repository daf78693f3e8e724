"""Workspace's operations against dense numpy, wherever panels are kept and however work is cut."""

import threading
from functools import partial

import numpy as np
import pytest
import scipy.sparse

from bigloco.errors import ClusterError
from bigloco.kernels.block import Block
from bigloco.linalg.plan import Plan
from bigloco.linalg.workspace import Workspace
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.timing import Timeline
from bigloco.store.matrix import write_block
from tests.runtime import servers
from tests.support import assert_close


def workspace(runtime, in_memory=True, row_ranges=8):
    return Workspace(runtime, Plan(in_memory, 32, 16, 1, row_ranges, 0, False, 0, 0, 0, 1, ""))


def panel_of(space, values):
    return space.transform(space.share(values), len(values), np.eye(values.shape[1]))


def stored(runtime, dense):
    rows = scipy.sparse.csr_array(dense.astype(np.float32))
    block = Block(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data)
    return write_block(runtime.new_folder(), block, dense.shape[1])


def gram(first, tile):
    return [tile.T @ tile]


@pytest.mark.parametrize("columns", [5, 70, 160])
@pytest.mark.parametrize("place, threads", [("memory", 7), ("scratch", 4), ("workers", 1)])
def test_operations_match_numpy(request, tmp_path, monkeypatch, place, threads, columns):
    monkeypatch.setattr("bigloco.linalg.workspace._LEAST_WORK", 1)
    monkeypatch.setattr("bigloco.store.matrix.BLOCK_SIZE", 900)
    rng = np.random.default_rng(columns)
    left, right = (rng.random((200, n)) * (rng.random((200, n)) < 0.3) for n in (37, 50))
    values, scale = rng.standard_normal((50, columns)), rng.random(200)
    scheduler = request.getfixturevalue("client") if place == "workers" else None
    with open_runtime(scratch=tmp_path, threads=threads, scheduler=scheduler) as runtime:
        space = workspace(runtime, place != "scratch")
        a, b, panel = stored(runtime, left), stored(runtime, right), panel_of(space, values)
        product = scale[:, None] * right @ values
        assert_close(space.multiply(b, panel, scale).read(), product)
        assert_close(space.multiply(b, panel, scale, rows=90).read(), product[:90])
        image = space.sandwich(a, space.share(scale), b, panel, "Pass")
        assert_close(image.read(), left.T @ product)
        assert_close(space.map_tiles(gram, 50, [panel])[0], values.T @ values)
        assert_close(space.row_sums(b, 2, values[:, 0]), right**2 @ values[:, 0])
        assert_close(space.column_sums(b, 1, scale), scale @ right)
        assert bool(list(tmp_path.rglob("0.0"))) == (place == "scratch")


def total(panel):
    return float(panel.read().sum())


def test_a_task_that_wants_too_much_reads_files(client, tmp_path):
    with open_runtime(scratch=tmp_path, scheduler=client) as runtime:
        panel = panel_of(workspace(runtime), np.ones((100, 40)))
        assert runtime.run([partial(total, panel)]) == [4000] and not list(tmp_path.rglob("0.0"))
        runtime.cluster.memory = 1000
        assert runtime.run([partial(total, panel)]) == [4000] and list(tmp_path.rglob("0.0"))


def noise(first, tile):
    return [np.random.default_rng().standard_normal(tile.shape)]


def test_lost_panels_are_made_again_and_must_come_out_the_same(tmp_path):
    values = np.random.default_rng(0).standard_normal((100, 40))
    with (
        servers.cluster() as (client, children),
        open_runtime(scratch=tmp_path, scheduler=client) as runtime,
    ):
        space = workspace(runtime)
        panel = panel_of(space, values)
        for _ in range(3):
            panel = space.transform(panel, 100, 2 * np.eye(40))
        space.map_tiles(noise, 100, [panel], [random := space.panel(100, 40)])
        space.map_tiles(gram, 100, [random])
        children[0].kill()
        servers.wait_until(lambda: len(client.nthreads()) == 1)
        assert_close(panel.read(), 8 * values)
        with pytest.raises(ClusterError, match="came out differently"):
            random.read()


def test_a_job_keeps_its_threads_and_a_task_may_run_tasks(tmp_path):
    with open_runtime(scratch=tmp_path, threads=2) as runtime:
        used = {one for _ in range(9) for one in runtime.run([threading.current_thread] * 4)}
        assert len(used) <= 2
        assert runtime.run([partial(runtime.run, [int, float])] * 3) == [[0, 0.0]] * 3


def test_serial_share_and_projection_by_hand(monkeypatch):
    clock = iter([1, 5, 5, 7, 8, 11, 12])
    monkeypatch.setattr(
        "bigloco.runtime.timing.time", type("", (), {"perf_counter": clock.__next__})
    )
    timeline = Timeline(0)
    for label, most, seconds in (("Pass 1", 32, [4, 4]), ("Pass 2", 0, [2, 1, 1]), ("One", 0, [3])):
        with timeline.step(label, most) as times:
            times += seconds
    found = timeline.summary(2)
    assert (found["serial_seconds"], found["serial_share"]) == (6, 6 / 18)
    assert found["projected_seconds"] == {"16": 6 + 8 / 16 + 2, "64": 6 + 8 / 32 + 2}
    assert [(one["label"], one["longest_task_seconds"]) for one in found["steps"]] == [
        ("Pass", 6),
        ("One", 3),
    ]
