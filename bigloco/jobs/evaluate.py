"""`evaluate`: how good each method's recommendations are on the user's own data."""

from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, Unpack

from bigloco.configs.keywords import spelled_out
from bigloco.configs.registry import Options
from bigloco.configs.splits import SPLITS
from bigloco.errors import InputError
from bigloco.evaluation import splits
from bigloco.evaluation.by_time import Untimed, by_time
from bigloco.evaluation.comparison import (
    Comparison,
    check_memory,
    methods_for,
    traced_method,
    usual_methods,
)
from bigloco.evaluation.experiment import Experiment
from bigloco.evaluation.lists import check_folds_are_named, named_tables, read_lists
from bigloco.evaluation.outputs import Outputs
from bigloco.evaluation.results import Evaluation
from bigloco.evaluation.splits import Fold
from bigloco.jobs.fit import FitKeywords
from bigloco.runtime.executor import open_runtime
from bigloco.runtime.location import PathLike, locate
from bigloco.scoring.variety import check_variety
from bigloco.store.snapshot import pinned
from bigloco.store.store import Store
from bigloco.tables.reader import open_reader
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
    page, table, folder, bad_rows = (
        None if path is None else locate(path)
        for path in (report, per_user, write_split, skip_bad_rows)
    )
    outputs = Outputs(page, table, folder, bad_rows, examples, item_names, page_names, raw_ids)
    outputs.check(*named.values())
    # On a cluster the scratch must be shared, as the store is and the outputs need not be.
    beside = None if resources.get("scheduler") else page or table or folder
    with (
        pinned(store, "store") as snapshot,
        open_runtime(reads=[snapshot.folder], writes=beside, **resources) as runtime,
        open_reader(skip_bad_rows) as reader,
    ):
        data, count = Training(Store(snapshot), runtime, chosen), min(folds, run_folds or folds)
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
        check_folds_are_named(theirs, split, count)
        traced = traced_method(methods, split) if page else None
        comparison = Comparison(data, methods, theirs, variety, traced)
        untimed = Untimed.of(data) if split == "time" else None
        made = by_time(data, folds, before, untimed) if untimed else _folds(data, split, folds)
        experiment = Experiment(comparison, names, split, outputs, reader)
        return experiment.run(islice(made, count), count, untimed)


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


def _folds(data: Training, split: str, folds: int) -> Iterator[Fold]:
    return {
        "users": splits.by_users,
        "history": splits.by_history,
        "ratings": splits.by_pairs,
        "items": splits.by_items,
    }[split](data, folds)
