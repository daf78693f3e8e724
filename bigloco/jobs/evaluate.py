"""`evaluate`: how good each method's recommendations are on the user's own data."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, Unpack

from bigloco.configs.keywords import spelled_out
from bigloco.configs.registry import METHODS, Options
from bigloco.configs.splits import CONTENT_PROFILE, SPLITS
from bigloco.errors import BudgetError, InputError
from bigloco.evaluation import examples as example_users
from bigloco.evaluation import splits, tables
from bigloco.evaluation.by_time import Untimed, by_time
from bigloco.evaluation.comparison import (
    Comparison,
    baseline_of,
    check_memory,
    methods_for,
    traced_method,
    usual_methods,
)
from bigloco.evaluation.curves import rank_curve
from bigloco.evaluation.judging import Judge
from bigloco.evaluation.lists import Lists, fair_metric, named_tables, read_lists
from bigloco.evaluation.notes import notes_on_history, notes_on_lists, notes_on_times
from bigloco.evaluation.results import Evaluation, FoldResult, RankCurve
from bigloco.evaluation.splits import Fold
from bigloco.evaluation.summary import Record, Run, spelled, verdict
from bigloco.jobs.fit import FitKeywords
from bigloco.runtime import progress
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import Location, PathLike, locate
from bigloco.scoring.variety import check_variety
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.tables.outputs import check_place
from bigloco.tables.reader import open_reader
from bigloco.tables.writer import check_format, open_writer
from bigloco.training.data import Training

_MOST_EXAMPLES = 100


@spelled_out(FitKeywords)
def evaluate(
    store: PathLike,
    method: str | Sequence[str] = (),
    *,
    folds: int = 10,
    split: str = "users",
    before: Any = None,
    run_folds: int | None = None,
    variety: float = 0.0,
    lists: Any = None,
    report: PathLike | None = None,
    examples: int = 4,
    item_names: Any = None,
    page_names: Any = None,
    per_user: PathLike | None = None,
    write_split: PathLike | None = None,
    raw_ids: bool = False,
    skip_bad_rows: PathLike | None = None,
    **options: Unpack[FitKeywords],
) -> Evaluation:
    """Fit and test each method on each fold, tuning within the fold's training data.

    It needs the memory of the largest method's fit. With `lists`, the user ids must fit too.

    method: One name or several. By default, the baseline and the split's usual method.
    folds: Into how many parts the data is cut. One fold tests a tenth of it.
    split: What is held out: "users", "time", "history", "ratings" or "items".
    before: With the split by time, the end of training for a single fold.
    run_folds: Stop after this many folds.
    variety: As in `recommend`, for every method but the baseline.
    lists: Other tools' lists to judge, as {name: table}. A table has the columns user and item,
        and may have rank or score, fold and known.
    report: An .html file to write.
    examples: How many test users the report shows, with their likes and lists.
    item_names, page_names: Tables of (id, name) for those examples.
    per_user: A .csv, .tsv, .parquet or .jsonl file for each user's results.
    write_split: A new folder for each fold's training data and test users, for another tool.
    raw_ids: In CSV and TSV, do not guard ids that a spreadsheet would run.
    skip_bad_rows: Save the bad rows of input tables to this file, and go on.
    memory, threads, scheduler, scratch: See `Resources`.
    """
    chosen, resources = Options.split(options)
    _check_numbers(split, before, folds, run_folds, examples)
    check_variety(variety)
    named = named_tables(lists)
    if taken := [name for name in named if name in (*METHODS, CONTENT_PROFILE)]:
        raise InputError(f"--lists {taken[0]} has the name of a method. Give it another.")
    if report is None and (item_names is not None or page_names is not None):
        raise InputError(
            "--item-names and --page-names are for the report's examples. Add --report."
        )
    outputs = {"report": report, "per_user": per_user, "write_split": write_split}
    targets = _targets(outputs, skip_bad_rows, [*named.values(), item_names, page_names])
    with ExitStack() as stack:
        snapshot = stack.enter_context(pinned(store, "store"))
        # On a cluster the scratch must be shared, as the store is and the outputs need not be.
        beside = None if resources.get("scheduler") else next(iter(targets.values()), None)
        runtime = stack.enter_context(
            open_runtime(reads=[snapshot.folder], writes=beside, **resources)
        )
        reader = stack.enter_context(open_reader(skip_bad_rows))
        data = Training(Store(snapshot), runtime, chosen)
        given = [method] if isinstance(method, str) else list(method or ())
        names = list(dict.fromkeys(given or usual_methods(data, split)))
        methods = methods_for(names, data, split)
        if not data.warm.any():
            raise InputError(
                "No purchase is a wanted one, so the lists would have nothing to find: all are "
                "refunds, dislikes or low ratings. Check their values, or lower --min-rating."
            )
        check_memory(methods, data)
        theirs = read_lists(named, data.store, reader, runtime, split == "history")
        _check_folds_are_named(theirs, split, min(folds, run_folds or folds))
        untimed = Untimed.of(data) if split == "time" else Untimed([])
        traced = traced_method(methods, split) if "report" in targets else None
        comparison = Comparison(data, methods, theirs, variety, traced)
        judge = Judge(
            data.count("users"),
            data.count("items"),
            fair_metric(theirs, data.count("items")),
            rows=runtime.new_folder() if "per_user" in targets else None,
        )
        if "per_user" in targets:
            schema = tables.per_user_schema(split == "history")
            writer = stack.enter_context(open_writer(targets["per_user"], schema, raw_ids))
        records = {name: Record(name) for name in (*names, *theirs, baseline_of(split))}
        total = min(folds, run_folds or folds) * len(records)
        advance = stack.enter_context(progress.stage("Evaluating", total))

        def run_fold(fold: Fold, number: int, judge: Judge) -> Iterator[tuple[str, Run]]:
            for name, run in comparison.runs(fold, number, judge):
                records[name].add(run)
                if judge.rows:
                    for table in tables.per_user_tables(data.store, name, number, run.tallies):
                        writer.write(table)
                score = run.metrics[judge.metric].value
                progress.log.info(f"Fold {number}, {name}: {spelled(judge.metric)} {score:.4f}")
                advance(1)
                yield name, run

        described: list[FoldResult] = []
        curve: RankCurve | None = None
        for number, fold in enumerate(
            islice(_folds(data, split, folds, before, untimed), run_folds), 1
        ):
            described.append(fold.described())
            if "write_split" in targets:
                tables.write_fold(fold, targets["write_split"] / f"fold-{number}")
            if number > 1 or "report" not in targets:
                dict(run_fold(fold, number, judge))
                continue
            batch = example_users.choose(fold.held_out, examples, chosen.seed)
            runs = dict(
                run_fold(fold, number, replace(judge, examples=tuple(batch.users.tolist())))
            )
            tallies = {name: run.tallies for name, run in runs.items()}
            shown = example_users.describe(
                batch, tallies, data.store, reader, item_names, page_names
            )
            if split != "items":
                with suppress(InputError, BudgetError):  # The report can do without it.
                    curve = rank_curve(fold, {name: run.settings for name, run in runs.items()})

        baseline = records[baseline_of(split)]
        best, words = verdict(list(records.values()), baseline, judge.metric)
        found = {name: record.result(baseline, judge.metric) for name, record in records.items()}
        result: Evaluation = {
            "store": snapshot.root.url,
            "split": split,
            "verdict": words,
            "best": best,
            "metric": judge.metric,
            "notes": [
                *notes_on_times(untimed),
                *notes_on_history(found),
                *notes_on_lists(theirs, found, judge.metric),
            ],
            "folds": described,
            "methods": {name: found[name] for name in (*names, *theirs)},
            "baseline": {"name": baseline.name, **found[baseline.name]},
            "inputs": reader.summaries,
        }
        if split == "time":
            result["sources_without_times"] = untimed.sources
            result["likes_without_times"] = untimed.left_out
        if "per_user" in targets:
            result["per_user"] = targets["per_user"].url
        if "write_split" in targets:
            result["write_split"] = targets["write_split"].url
        if "report" in targets:
            from bigloco.evaluation.report import render

            result["report"], result["rank_curve"] = targets["report"].url, curve
            result["variety_curve"] = comparison.variety_curve
            with targets["report"].publish() as file:
                file.write(render(result, data.store.facts, shown).encode())
    return result


def _check_numbers(
    split: str, before: Any, folds: int, run_folds: int | None, examples: int
) -> None:
    if split not in SPLITS:
        raise InputError(f"--split must be one of {', '.join(SPLITS)}, not {split!r}.")
    if before is not None and split != "time":
        raise InputError("--before needs --split time.")
    for flag, value, low, high in (
        ("--folds", folds, 1, 10**6),
        ("--run-folds", 1 if run_folds is None else run_folds, 1, 10**6),
        ("--examples", examples, 0, _MOST_EXAMPLES),
    ):
        if not isinstance(value, Integral) or not low <= value <= high:
            raise InputError(
                f"{flag} must be a whole number from {low} to {high:,}, not {value!r}."
            )


def _targets(
    outputs: dict[str, PathLike | None], bad_rows: PathLike | None, inputs: list[Any]
) -> dict[str, Location]:
    """The outputs that were asked for, once it is sure that writing them would lose nothing."""
    every = {**outputs, "skip_bad_rows": bad_rows}
    for name, path in every.items():
        others = [one for other, one in every.items() if other != name]
        check_place("--" + name.replace("_", "-"), path, *inputs, *others)
    targets = {name: locate(path) for name, path in outputs.items() if path is not None}
    if page := targets.get("report"):
        if not page.name.lower().endswith((".html", ".htm")):
            raise InputError(
                f"The report is a web page, so end its name in .html, not {page.name}."
            )
        if page.is_folder():
            raise InputError(f"--report {page} is a folder. Name a file.")
    if "per_user" in targets:
        check_format(targets["per_user"])
    if "write_split" in targets:
        tables.check_empty(targets["write_split"])
    return targets


def _check_folds_are_named(lists: dict[str, Lists], split: str, folds: int) -> None:
    for name, one in lists.items():
        if split in ("ratings", "items") and folds > 1 and "fold" not in one.roles:
            raise InputError(
                f"With --split {split}, one fold's training data is another's truth, so each fold "
                f"needs its own lists. Add a column `fold` to --lists {name}, "
                "or pass --run-folds 1."
            )


def _folds(data: Training, split: str, folds: int, before: Any, untimed: Untimed) -> Iterator[Fold]:
    if split == "time":
        return by_time(data, folds, before, untimed)
    return {
        "users": splits.by_users,
        "history": splits.by_history,
        "ratings": splits.by_pairs,
        "items": splits.by_items,
    }[split](data, folds)
