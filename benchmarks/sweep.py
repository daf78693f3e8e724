"""Every command and method, small and ten times larger, through the command line and Python."""

import shutil

from benchmarks.bench import Bench
from benchmarks.suites import split_off_newcomers
from bigloco.configs.registry import METHODS

_SIZES = {"small": 0.1, "large": 1}
_PEERS = {
    "loco": ("sklearn", 32),
    "svd": ("sklearn_svd", 32),
    "item-knn": ("implicit_fit", "knn", 50),
}
_SETTINGS = {"rank": 32, "penalty": 1}


def _both(bench: Bench, job: str, name: str, before=lambda: None, **options) -> None:
    before()
    bench.ours(job, name, once=True, **options)
    before()
    bench.api(job, name, **options)


def awkward(bench: Bench) -> None:
    """Ingest, fit and recommend on shapes that nothing was tuned to."""
    for shape in ("plain", "uniform", "hoarder", "hub", "valued", "catalogue"):
        for label, size in _SIZES.items():
            tables = bench.tables(shape, size)
            store = bench.path(f"{shape}.zarr", size)
            model = bench.path("sweep.zarr")
            _both(
                bench, f"ingest {shape}, {label}", "ingest", store=store, overwrite=True, **tables
            )
            bench.peer(f"ingest {shape}, {label}", "polars", tables["pages"])
            _both(bench, f"fit {shape}, {label}", "fit", store=store, model=model, **_SETTINGS)
            likes = {
                name: value for name, value in bench.tables(shape, 0.1).items() if name != "items"
            }
            _both(
                bench,
                f"recommend {shape}, {label}",
                "recommend",
                model=model,
                out=bench.path("recs.parquet"),
                **likes,
            )


def methods(bench: Bench) -> None:
    """Each method's fit at rank 32, and its scoring of the small input's users."""
    for label, size in _SIZES.items():
        rated, model = bench.path("rated.zarr", size), bench.path("sweep.zarr")
        bench.untimed(
            "ingest", store=rated, ratings=bench.ratings(int(2e6 * size))[0], overwrite=True
        )
        for method in METHODS:
            store = (
                rated
                if method in ("lfm", "pmf")
                else bench.store("few-items" if method == "ridge" else "plain", size)
            )
            _both(
                bench,
                f"fit {method}, {label}",
                "fit",
                store=store,
                model=model,
                method=method,
                **_SETTINGS,
            )
            if method in _PEERS:
                bench.peer(f"fit {method}, {label}", _PEERS[method][0], store, *_PEERS[method][1:])
            whom = {
                "users": bench.ratings(200_000)[0]
                if store == rated
                else bench.tables("plain", 0.1)["items"]
            }
            _both(
                bench,
                f"recommend {method}, {label}",
                "recommend",
                model=model,
                store=store,
                out=bench.path("recs.parquet"),
                **whom,
            )


def commands(bench: Bench) -> None:
    """The remaining commands."""
    for label, size in _SIZES.items():
        store = bench.store("plain", size)
        tables = bench.tables("plain", size)
        growing = bench.path("growing.zarr")
        cold, warm = (
            bench.untimed("fit", store=store, model=bench.path(f"{m}.zarr"), method=m, **_SETTINGS)[
                "model"
            ]
            for m in ("loco", "als")
        )
        _both(bench, f"evaluate, {label}", "evaluate", store=store, run_folds=1, **_SETTINGS)
        _both(bench, f"explain, {label}", "explain", model=cold, pages=tables["pages"], user="0")
        vectors, scores = bench.path("vectors"), bench.path("scores.csv")
        _both(bench, f"export, {label}", "export", model=cold, pages=tables["pages"], out=vectors)
        _both(bench, f"predict, {label}", "predict", model=warm, pairs=tables["items"], out=scores)
        for name in ("info", "verify"):
            _both(bench, f"{name}, {label}", name, path=store)

        old, new = split_off_newcomers(bench, "plain", size)
        bench.untimed("ingest", store=growing, overwrite=True, **old)
        stale = bench.untimed("fit", store=growing, **_SETTINGS)["model"]
        model = bench.path("sweep.zarr")
        _both(bench, f"append, {label}", "ingest", store=growing, append=True, **new)

        def restore(stale=stale, model=model) -> None:
            shutil.rmtree(model, ignore_errors=True)
            shutil.copytree(stale, model)

        _both(bench, f"update, {label}", "update", restore, model=model, store=growing)
