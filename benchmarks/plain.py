"""Plain `fit`, as users type it, beside the first release and LightFM."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.bench import Bench
from benchmarks.measure import measure

JUDGED_USERS = 10_000


def newcomers(bench: Bench, shape: str, users: int, thing: str) -> Path:
    """The likes or purchases of users whom no fit has seen."""
    path = bench.path(f"{shape}-{users}-new-{thing}.parquet")
    if not path.exists():
        others = (
            shapes.SHAPES[shape].scaled(bench.scale).with_users(max(int(users * bench.scale), 50))
        )
        shapes.write_parquet(shapes.pairs(others, thing, seed=1), path)
    return path


def mean_average_precision(lists: pd.DataFrame, truth: Path) -> float:
    bought = pq.read_table(truth).to_pandas()
    found = lists.astype({"user": int, "item": int}).merge(bought).sort_values(["user", "rank"])
    precision = (found.groupby("user").cumcount() + 1) / found["rank"]
    relevant = bought.groupby("user").size().clip(upper=100)
    return float((precision.groupby(found["user"]).sum() / relevant).fillna(0).mean())


def plain(bench: Bench) -> None:
    """A seed for each repeat. With --released, that checkout takes turns with this one."""
    versions = {"bigloco": None} | ({"0.1.0": bench.released} if bench.released else {})
    for checkout in versions.values():  # Compiles the kernels that only tuning on large data uses.
        options = {"store": bench.store("9M", 0.25, checkout), "model": bench.path("warm-up.zarr")}
        measure(bench.command("fit", options), checkout)
    for shape in bench.shapes or ("9M", "wide", "tall"):
        likes, truth = (newcomers(bench, shape, JUDGED_USERS, one) for one in ("page", "item"))
        crowd = newcomers(bench, shape, 30_000 if shape == "wide" else 300_000, "page")
        out, best = bench.path("recs.parquet"), {}
        for seed in range(bench.repeats):
            for who, checkout in versions.items():
                store = bench.store(shape, checkout=checkout)
                model = bench.path(f"plain-{who}-{seed}.zarr")
                run = measure(
                    bench.command("fit", {"store": store, "model": model, "seed": seed}), checkout
                )
                row = bench.record(f"{shape}, seed {seed}", who, run.seconds, run.peak_bytes)
                options = {"model": model, "pages": likes, "top": 100, "out": out}
                measure(bench.command("recommend", options), checkout)
                score = mean_average_precision(pq.read_table(out).to_pandas(), truth)
                size = run.result.get("dimensions") or run.result["rank"]
                bench.note(row, f"mAP@100 {score:.4f}; rank {run.result['rank']}, {size} kept")
                best[who] = max(best.get(who, (0, model)), (score, model))
        for who, (_, model) in best.items():
            options = {"model": model, "pages": crowd, "out": out}
            run = measure(bench.command("recommend", options), versions[who])
            bench.record(f"{shape}, top 10 for new users", who, run.seconds, run.peak_bytes)
        if shape == "9M" and (
            theirs := bench.peer("9M, seed 0", "lightfm", bench.store(shape), likes, out)
        ):
            score = mean_average_precision(pq.read_table(out).to_pandas(), truth)
            bench.note(theirs, f"mAP@100 {score:.4f}; untuned, 64 factors, 12 epochs")
