"""What more threads and more workers would bring: what is measured here, and what is projected."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
from distributed import Client, LocalCluster

from benchmarks.bench import Bench
from benchmarks.measure import measure

_FIXED = {"rank": 100, "penalty": 1}
#: Rank 100 iterates on four slabs, each of 32 float32 columns.
_SLABS, _SLAB_ROW_BYTES = 4, 128
#: The projected job, and each worker's network in bytes a second.
_LIKES, _SHORT_SIDE, _WORKERS, _NETWORK = 10**10, 10**7, 64, 1.25e9


def threads(bench: Bench) -> None:
    """The serial share of each command on tall, and a projection for 16 and 64 threads."""
    store, model = bench.path("tall-threads.zarr"), bench.path("tall-threads.model.zarr")
    out = bench.path("tall-threads.parquet")
    for name, options in (
        ("ingest", {"store": store, "overwrite": True, **bench.tables("tall")}),
        ("fit", {"store": store, "model": model}),
        ("recommend", {"model": model, "store": store, "out": out}),
    ):
        run = bench.ours(name, name, once=True, **options)
        timing = run["timing"]
        projected = timing["projected_seconds"]
        worst = max(timing["steps"], key=lambda step: step["longest_task_seconds"])
        bench.note(
            run,
            f"{timing['serial_share']:.1%} serial ({timing['serial_seconds']:.1f} s, after "
            f"{run['row']['seconds'] - timing['seconds']:.1f} s to start); longest tasks: "
            f"{worst['label']}, {worst['longest_task_seconds']:.1f} s; projected "
            f"{projected['16']:.1f} s on 16 threads and {projected['64']:.1f} s on 64",
        )


@contextmanager
def _cluster(count: int) -> Iterator[Client]:
    environment = dict(os.environ)
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(count, threads_per_worker=1, memory_limit="4GB", **private) as local,
        Client(local, set_as_default=False) as client,
    ):
        os.environ.clear()  # A nanny leaves its thread limits behind.
        os.environ.update(environment)
        yield client


def workers(bench: Bench) -> None:
    """Ingest and a fixed fit of tall, on one and on two one-thread workers."""
    jobs = {
        "ingest": {"store": bench.path("tall-workers.zarr"), "overwrite": True},
        "fit": {"store": bench.store("tall"), "model": bench.path("workers.model.zarr"), **_FIXED},
    }
    jobs["ingest"] |= bench.tables("tall")
    runs = {(name, count): [] for name in jobs for count in (1, 2)}
    # The sizes take turns, so that a change in the machine's speed meets both.
    for count in (1, 2) * bench.repeats:
        with _cluster(count) as client:
            address = client.scheduler.address
            bench.untimed("demo", scheduler=address)  # Workers import and load kernels.
            for name, options in jobs.items():
                command = bench.command(name, {**options, "scheduler": address})
                runs[name, count].append(measure(command))
    for name in jobs:
        one = bench.median(f"{name}, 1 worker", runs[name, 1])
        two = bench.median(f"{name}, 2 workers", runs[name, 2])
        bench.note(two, f"{one['row']['seconds'] / two['row']['seconds']:.2f}× one worker")


def _counters(dask_worker) -> tuple[float, ...]:
    process = psutil.Process()
    files = process.io_counters()
    sent = dask_worker.transfer_outgoing_bytes_total
    return sent, files.read_chars, files.write_chars, process.cpu_times().user


def _one_pass(bench: Bench, client: Client, store) -> np.ndarray:
    """What all workers send, read, write and compute in a pass: the difference of two fits."""
    options = {"store": store, "model": bench.path("workers.model.zarr"), **_FIXED}
    options |= {"scheduler": client.scheduler.address, "tolerance": 1e-12}
    marks = []
    for passes in (2, 3, 7):  # The first only warms the workers.
        bench.untimed("fit", max_passes=passes, **options)
        marks.append(np.sum(list(client.run(_counters).values()), axis=0))
    return np.diff(marks, 2, axis=0)[0] / 4


def _modelled_bytes(short_side: int, count: int) -> float:
    """Each task fetches the part of a slab that it lacks, and sends as much of its result back."""
    return 2 * max(count, _SLABS) * short_side * _SLAB_ROW_BYTES * (1 - 1 / count)


def traffic(bench: Bench) -> None:
    """The bytes that a pass over tall moves among 2, 4 and 8 workers, and a projection."""
    store = bench.store("tall")
    facts = bench.untimed("info", path=store)
    short_side, passes = min(facts["users"], facts["pages"]), {}
    for count in (2, 4, 8):
        with _cluster(count) as client:
            sent, read, written, _ = passes[count] = _one_pass(bench, client, store)
        bench.note(
            bench.record(f"a pass, {count} workers", "bigloco", None),
            f"{sent / 1e6:.0f} MB between workers ({_modelled_bytes(short_side, count) / 1e6:.0f} "
            f"MB by the formula); {max(read, 0) / 1e6:.0f} MB read from storage and "
            f"{max(written, 0) / 1e6:.0f} MB written",
        )
    excess = passes[8][0] / _modelled_bytes(short_side, 8)
    each = excess * _modelled_bytes(_SHORT_SIDE, _WORKERS) / _WORKERS
    moving, computing = each / _NETWORK, passes[2][3] / facts["likes"] * _LIKES / _WORKERS
    bench.note(
        bench.record(f"a pass, projected for {_WORKERS} workers", "bigloco", moving + computing),
        f"{_LIKES:,} likes and {_SHORT_SIDE:,} pages: each worker sends {each / 1e9:.1f} GB "
        f"({moving:.1f} s at 10 Gbit/s) and computes for {computing:.1f} s, so "
        f"{'the network' if moving > computing else 'the sparse product'} is the limit",
    )
