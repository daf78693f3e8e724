"""The benchmarks. Each function is one suite, and its docstring says what it shows."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.bench import Bench
from benchmarks.measure import measure

THREE = ("wide", "tall", "square")
FIXED = {"rank": 100, "penalty": 1}


def fit(bench: Bench) -> None:
    """Rank 100 on the three shapes, beside scikit-learn, MKL and dask."""
    for shape in bench.shapes or THREE:
        store, rank = bench.store(shape), min(100, int(bench.scale * 1e4))
        ours = bench.ours(shape, "fit", store=store, rank=rank, penalty=1, weighting="none")
        energy = sum(np.square(ours["singular_values"]))
        size = bench.untimed("info", path=ours["model"])["bytes"]
        bench.note(ours, f"{ours['passes']} passes; model {size / 1e6:.0f} MB")
        balanced = bench.ours(f"{shape}, balanced", "fit", store=store, rank=rank, penalty=1)
        bench.note(balanced, f"{balanced['passes']} passes")
        for name in ("sklearn", "mkl", "dask"):
            if theirs := bench.peer(shape, name, store, rank):
                bench.note(theirs, f"our energy is {energy / theirs['energy']:.4f} of theirs")


def memory(bench: Bench) -> None:
    """Fits within a budget, beside the same fits without one."""
    for shape, rank, budget in (
        ("wide", 100, "1GB"),
        ("square", 100, "1GB"),
        ("wide", 1000, "2GB"),
    ):
        for limit in ({}, {"memory": budget}):
            job = f"{shape}, rank {rank}, {limit.get('memory', 'no budget')}"
            bench.ours(
                job, "fit", once=rank > 100, store=bench.store(shape), rank=rank, penalty=1, **limit
            )


def ingest(bench: Bench) -> None:
    """The wide shape's likes as shuffled CSV with text ids, beside pandas and polars."""
    text = bench.path("wide.csv")
    if not text.exists():
        shapes.write_shuffled_csv(bench.tables("wide")["pages"], text)
    options = {"store": bench.path("text.zarr"), "pages": text, "overwrite": True}
    for job, budget in (("wide CSV", "2GB"), ("wide CSV, 1GB", "1GB")):
        bench.ours(job, "ingest", memory=budget, **options)
    for name in ("pandas", "polars"):
        bench.peer("wide CSV", name, text)


def scoring(bench: Bench) -> None:
    """300,000 users × 50,000 items beside implicit; two million users; one user."""
    store = bench.store("tall")
    tall = shapes.SHAPES["tall"].scaled(bench.scale)
    out = bench.path("recs.parquet")
    new = bench.path("new.parquet")
    users = max(tall.users * 3 // 20, 50)
    shapes.write_parquet(shapes.pairs(tall.with_users(users), "page", seed=1), new)
    model = bench.untimed("fit", store=store, **FIXED)["model"]
    for name, path, tops in (
        ("", model, (10, 100)),
        (", flat norms", _with_flat_norms(model, bench.path("flat.zarr")), (10,)),
    ):
        bench.untimed("export", model=path, pages=new, out=bench.path("vectors"))
        for top in tops:
            bench.ours(
                f"top {top}{name}",
                "recommend",
                once=bool(name) or top > 10,
                model=path,
                pages=new,
                top=top,
                out=out,
            )
            bench.peer(f"top {top}{name}", "implicit_top", bench.path("vectors"), top)
    bench.ours(
        "all of tall, 1GB",
        "recommend",
        once=True,
        model=model,
        pages=bench.tables("tall")["pages"],
        out=out,
        memory="1GB",
    )
    for shape in ("tall", "wide"):
        path = (
            model
            if shape == "tall"
            else bench.untimed("fit", store=bench.store(shape), **FIXED)["model"]
        )
        timed = bench.api(f"one user, {shape}", "one_user", model=path, store=bench.store(shape))
        bench.note(
            timed,
            f"median {timed['seconds'] * 1e3:.2f} ms, 99th percentile {timed['p99'] * 1e3:.2f} ms",
        )


def _with_flat_norms(model: str, copy: Path) -> Path:
    """The same model with random item factors of one length, so that no item can be skipped."""
    from bigloco.runtime.location import locate
    from bigloco.store.transaction import transaction

    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(model, copy)
    with transaction(locate(copy), "model") as writing:
        old = writing.previous
        factors = np.random.default_rng(0).standard_normal(
            old.array("factors/items").shape, np.float32
        )
        writing.write("factors/items", factors / np.linalg.norm(factors, axis=1, keepdims=True))
        writing.carry_over([name for name in old.arrays() if name != "factors/items"])
        writing.commit(old.facts)
    return copy


def split_off_newcomers(bench: Bench, shape: str, size: float = 1) -> tuple[dict, dict]:
    """A shape's tables as 99% of its users, and the other 1%."""
    parts = ({}, {})
    for option in ("pages", "items"):
        table = pq.read_table(bench.tables(shape, size)[option])
        late = table["user"].to_numpy() % 101 == 0
        for part, name, mask in zip(parts, ("old", "new"), (~late, late), strict=True):
            part[option] = bench.path(f"{name}-{option}.parquet", size)
            pq.write_table(table.filter(mask), part[option])
    return parts


def update(bench: Bench) -> None:
    """After 1% more users on tall: `update` beside `fit`."""
    old, new = split_off_newcomers(bench, "tall")
    store = bench.path("growing.zarr")
    bench.untimed("ingest", store=store, overwrite=True, **old)
    model = bench.untimed("fit", store=store, **FIXED)["model"]
    bench.ours("append", "ingest", once=True, store=store, append=True, **new)
    if bench.released:
        theirs = {"store": bench.path("growing-released.zarr")}
        measure(bench.command("ingest", theirs | old | {"overwrite": True}), bench.released)
        run = measure(bench.command("ingest", theirs | new | {"append": True}), bench.released)
        bench.record("append", "0.1.0", run.seconds, run.peak_bytes)
    updated = bench.ours("update", "update", once=True, model=model, store=store)
    bench.note(updated, updated["action"])
    bench.ours("fit", "fit", store=store, **FIXED)


def tuning(bench: Bench) -> None:
    """On wide: the paper's grid of 6 ranks × 7 penalties, one fit at rank 1000, and Cos-Cos."""
    store = bench.store("wide")
    grid = bench.ours(
        "grid, then refit",
        "fit",
        once=True,
        store=store,
        rank="5,10,50,100,500,1000",
        penalty="0.001,0.01,0.1,1,10,100,1000",
    )
    bench.note(grid, f"the grid took {grid['tuning_seconds']:.1f} s, and chose rank {grid['rank']}")
    bench.ours("rank 1000", "fit", once=True, store=store, rank=1000, penalty=1)
    bench.ours("cos-cos", "fit", once=True, store=store, method="cos-cos")
    bench.ours(
        "cos-cos, scoring 1/24 of the users",
        "evaluate",
        once=True,
        store=store,
        method="cos-cos",
        folds=24,
        run_folds=1,
    )


def ratings(bench: Bench) -> None:
    """Ten million ratings, 100 factors and 20 epochs, beside Surprise's SVD."""
    train, test = bench.ratings(10_000_000)
    store = bench.path("ratings.zarr")
    out = bench.path("predicted.parquet")
    bench.untimed("ingest", store=store, ratings=train, overwrite=True)
    for job, penalty in (("lfm", {"penalty": 10}), ("lfm, tuning its penalty", {})):
        ours = bench.ours(
            job,
            "fit",
            once=True,
            store=store,
            method="lfm",
            rank=100,
            epochs=20,
            memory="1GB",
            **penalty,
        )
        bench.untimed("predict", model=ours["model"], pairs=test, out=out)
        errors = pq.read_table(out)["score"].to_numpy() - pq.read_table(test)["rating"].to_numpy()
        bench.note(ours, f"RMSE {np.sqrt(np.mean(errors**2)):.4f}")
    if theirs := bench.peer("lfm", "surprise", train, test, 100, 20):
        bench.note(theirs, f"RMSE {theirs['rmse']:.4f}")


def kernel(bench: Bench) -> None:
    """The SVD's kernel beside memory bandwidth, compile time, and start-up."""
    for shape in THREE:
        timed = bench.api(f"64 columns of a pass, {shape}", "kernel", store=bench.store(shape))
        bench.note(
            timed,
            f"{timed['kernel'] / 1e9:.0f} GB/s; adding two arrays reaches "
            f"{timed['memory'] / 1e9:.0f} GB/s",
        )
    with tempfile.TemporaryDirectory() as cache:
        for job, command in (
            ("demo, first run", "demo"),
            ("demo, compiled", "demo"),
            ("--help", "--help"),
        ):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "bigloco", command],
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            bench.record(job, "bigloco", time.perf_counter() - start)


def billion(bench: Bench) -> None:
    """From a tenth of a billion likes to all of them, within 4GB. Needs 35 GB of disk."""
    for size in (0.1, 0.3, 1):
        store = bench.path("billion.zarr", size)
        stored = bench.ours(
            f"ingest × {size}",
            "ingest",
            once=True,
            store=store,
            overwrite=True,
            memory="4GB",
            **bench.tables("billion", size),
        )
        fitted = bench.ours(
            f"fit × {size}", "fit", once=True, store=store, rank=64, penalty=1, memory="4GB"
        )
        each = 1e9 / stored["likes"]
        bench.note(
            stored, f"{stored['likes']:,} likes, {stored['row']['seconds'] * each:.0f} ns each"
        )
        place = "memory" if fitted["plan"]["panels_in_memory"] else "scratch"
        bench.note(
            fitted,
            f"{fitted['row']['seconds'] * each:.0f} ns a like; {fitted['passes']} passes; "
            f"panels in {place}",
        )
