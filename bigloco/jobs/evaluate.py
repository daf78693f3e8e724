"""`evaluate`: how good each method's recommendations are on the user's own data."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from bigloco.errors import BudgetError, InputError
from bigloco.evaluation import splits
from bigloco.evaluation.judging import MAP, Mean, Results, judge, summarise
from bigloco.evaluation.splits import Fold
from bigloco.options import SPLITS, FitOptions
from bigloco.runtime import budget, progress
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.training.data import Training
from bigloco.training.method import RANKS, Method, Settings, method_named, warn_of_unused
from bigloco.training.train import train
from bigloco.training.tuning import Request, precision_of


def evaluate(
    store: PathLike,
    method: str | Sequence[str] = (),
    *,
    folds: int = 10,
    split: str = "users",
    before: Any = None,
    run_folds: int | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Fit and test each method on each fold, tuning within the fold's training data.

    `options` are those of `FitOptions` and `Resources`. `run_folds` stops after that many folds.
    The result's "methods" maps each name to its metrics, times and chosen settings.
    """
    chosen = FitOptions.take_from(options)
    if split not in SPLITS or folds < 1 or (run_folds or 1) < 1:
        raise InputError(f"--split must be one of {', '.join(SPLITS)}, and --folds at least 1.")
    if before is not None and split != "time":
        raise InputError("--before needs --split time.")
    target = None if report is None else locate(report)
    if target and not target.name.lower().endswith((".html", ".htm")):
        raise InputError(f"The report is a web page, so end its name in .html, not {target.name}.")
    with (
        pinned(store, "store") as snapshot,
        open_runtime(reads=[snapshot.folder], writes=target, **options) as runtime,
    ):
        data = Training(Store(snapshot), runtime, chosen)
        methods = _methods([method] if isinstance(method, str) else method, data, split)
        made = (
            splits.by_time(data, folds, before)
            if split == "time"
            else (splits.by_users if split == "users" else splits.by_pairs)(data, folds)
        )
        runs: dict[str, list[tuple[Results, dict[str, Any]]]] = {one.name: [] for one in methods}
        described, curve = [], None
        with progress.stage("Evaluating", min(folds, run_folds or folds) * len(methods)) as advance:
            for fold in islice(made, run_folds):
                described.append(
                    {
                        "training_users": int(fold.training.warm.sum()),
                        "test_users": len(fold.users),
                        "before": fold.before,
                    }
                )
                for one in methods:
                    runs[one.name].append(_run(one, fold))
                    progress.log.info(
                        f"Fold {len(described)}, {one.name}: mAP@100 "
                        f"{runs[one.name][-1][0].metrics[MAP].value:.4f}"
                    )
                    budget.release_freed_memory()
                    advance(1)
                if target and len(described) == 1:
                    first = {name: done[0][1]["settings"] for name, done in runs.items()}
                    with suppress(InputError, BudgetError):  # The report can do without it.
                        curve = _rank_curve(fold, first)
    result: dict[str, Any] = {
        "store": snapshot.root.url,
        "split": split,
        "folds": described,
        "methods": {},
    }
    for name, done in runs.items():
        times = {
            key: float(np.mean([run[key] for _, run in done]))
            for key in ("fit_seconds", "tuning_seconds")
        }
        settings = [run["settings"] for _, run in done]
        result["methods"][name] = (
            summarise([results for results, _ in done]) | times | {"settings": settings}
        )
    if target:
        from bigloco.evaluation.report import render

        result |= {"rank_curve": curve, "report": target.url}
        with target.publish() as file:
            file.write(render(result, snapshot.facts).encode())
    return result


def _methods(names: Sequence[str], data: Training, split: str) -> list[type[Method]]:
    usual = "loco" if split != "ratings" else "lfm" if data.store.has("ratings") else "als"
    methods = [method_named(name, data) for name in dict.fromkeys(names or ("popularity", usual))]
    for method in methods:
        if "user" in method.inputs and split != "ratings":
            raise InputError(
                f"{method.name} needs a user's earlier purchases, and --split {split} tests users "
                "who have none. Use --split ratings."
            )
    warn_of_unused(methods, data)
    return methods


def _run(method: type[Method], fold: Fold) -> tuple[Results, dict[str, Any]]:
    fitted = train(method, fold.training, scored=True)
    times = {"fit_seconds": fitted.fit_seconds, "tuning_seconds": fitted.tuning_seconds}
    return judge(fitted.model, fold), {**times, "settings": fitted.settings}


def _rank_curve(fold: Fold, chosen: dict[str, Settings]) -> dict[str, Any]:
    """Test accuracy at each rank of one SVD, for display only: it feeds no choice."""
    data = fold.training
    usual = "loco" if fold.cold and data.store.has("likes") else "svd"
    method = method_named(usual, data)
    request = Request.of(method, data)
    settings = {k: v for k, v in chosen.get(usual, request.start).items() if k != "friend_weight"}
    ceiling = min(
        max(request.ceilings(method, data)[0], chosen.get(usual, {}).get("rank", 0)),
        method.highest_rank(data),
    )
    fitted, sample = method(data, ceiling, scored=True), next(fold.samples())
    ranks = [*(rank for rank in RANKS if rank < ceiling), ceiling]
    scores = [
        Mean()
        .add(precision_of(fitted.lists(sample, {**settings, "rank": rank}), sample))
        .interval()
        for rank in ranks
    ]
    values = fitted.model({**settings, "rank": ceiling}).report.singular_values
    return {
        "method": usual,
        "users": len(sample.users),
        "ranks": ranks,
        MAP: scores,
        "singular_values": values,
    }
