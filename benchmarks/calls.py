"""Times of Python calls, each in a process of its own. Prints one JSON object."""

import json
import sys
import threading
import time

import numpy as np

import bigloco


def one_user(model: str, store: str) -> dict:
    loaded, data = bigloco.load_model(model), bigloco.open_store(store)
    ids, likes = data.stored_ids("pages").load(), data.relation("likes").by_user
    rows = likes.load(0, min(likes.rows, 1000))
    times = []
    for user in range(rows.rows):
        pages = ids.names(rows.slice(user, user + 1).indices)
        start = time.perf_counter()
        loaded.recommend(pages)
        times.append(time.perf_counter() - start)
    return {"seconds": float(np.median(times)), "p99": float(np.quantile(times, 0.99))}


def _on_two_threads(work) -> float:
    threads = [threading.Thread(target=work, args=(n,)) for n in range(2)]
    start = time.perf_counter()
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    return time.perf_counter() - start


def kernel(store: str) -> dict:
    """Bytes a second through the SVD's kernel, and through the sum of two large arrays."""
    from bigloco.kernels.block import ONES
    from bigloco.kernels.products import gather_scatter
    from bigloco.kernels.vectors import aligned_zeros, lanes_of

    likes = bigloco.open_store(store).relation("likes")
    matrix = min(likes.by_user, likes.by_column, key=lambda one: one.columns)
    blocks = [block for _, block in matrix.blocks()]
    slabs = [[aligned_zeros(matrix.columns, 32) for _ in range(2)] for _ in range(2)]
    streams = np.ones((2, 2, min(matrix.entries, 50_000_000)), np.float32)

    def one_pass(n: int) -> None:
        for block in blocks:
            gather_scatter(block, ONES, block, *slabs[n], lanes_of(slabs[n][0]))

    for source, _ in slabs:
        source += 1
    seconds = min(_on_two_threads(one_pass) for _ in range(3))
    adding = min(
        _on_two_threads(lambda n: np.add(*streams[n], out=streams[n, 0])) for _ in range(3)
    )
    # Both read two values and write one.
    return {
        "seconds": seconds,
        "kernel": 2 * matrix.entries * 3 * 128 / seconds,
        "memory": 1.5 * streams.nbytes / adding,
    }


def api(name: str, options: dict) -> dict:
    function = getattr(bigloco, name)
    if columns := options.pop("pages_columns", None):
        options["pages"] = bigloco.Source(options["pages"], columns=columns)
    start = time.perf_counter()
    function(**options)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    name, options = sys.argv[1], json.loads(sys.argv[2])
    special = {"one_user": one_user, "kernel": kernel}
    print(json.dumps(special[name](**options) if name in special else api(name, options)))
