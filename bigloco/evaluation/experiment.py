"""Takes a comparison through its folds, and gathers the result and the outputs."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from bigloco.errors import BudgetError, InputError
from bigloco.evaluation import examples, tables
from bigloco.evaluation.by_time import Untimed
from bigloco.evaluation.comparison import Comparison, baseline_of
from bigloco.evaluation.curves import rank_curve
from bigloco.evaluation.judging import Judge
from bigloco.evaluation.lists import fair_metric
from bigloco.evaluation.notes import notes_on_history, notes_on_lists, notes_on_times
from bigloco.evaluation.outputs import Outputs
from bigloco.evaluation.report import render
from bigloco.evaluation.results import Evaluation, FoldResult, RankCurve
from bigloco.evaluation.splits import Fold
from bigloco.evaluation.summary import Record, Run, spelled, verdict
from bigloco.runtime import progress
from bigloco.tables.reader import Reader
from bigloco.tables.writer import TableWriter, open_writer


class Experiment:
    def __init__(
        self, comparison: Comparison, names: list[str], split: str, outputs: Outputs, reader: Reader
    ) -> None:
        """`names` are the methods to show; the baseline is run even if it is not among them."""
        self._comparison, self._split = comparison, split
        self._outputs, self._reader = outputs, reader
        self._data = data = comparison.data
        self._names = [*names, *comparison.lists]
        self._records = {name: Record(name) for name in (*self._names, baseline_of(split))}
        self._judge = Judge(
            data.count("users"),
            data.count("items"),
            fair_metric(comparison.lists, data.count("items")),
            rows=data.runtime.new_folder() if outputs.per_user else None,
        )
        self._folds: list[FoldResult] = []
        self._examples: list[examples.Example] = []
        self._rank_curve: RankCurve | None = None
        self._writer: TableWriter | None = None
        self._advance: progress.Advance = lambda steps: None

    def run(self, folds: Iterable[Fold], count: int, untimed: Untimed | None) -> Evaluation:
        """`count` is the most folds that there may be."""
        outputs = self._outputs
        with ExitStack() as stack:
            total = count * len(self._records)
            self._advance = stack.enter_context(progress.stage("Evaluating", total))
            if outputs.per_user:
                schema = tables.per_user_schema(self._split == "history")
                writer = open_writer(outputs.per_user, schema, outputs.raw_ids)
                self._writer = stack.enter_context(writer)
            for fold in folds:
                self._folds.append(fold.described())
                if outputs.write_split:
                    tables.write_fold(fold, outputs.write_split / f"fold-{len(self._folds)}")
                if outputs.report and len(self._folds) == 1:
                    self._run_for_report(fold)
                else:
                    self._run_fold(fold, self._judge)
        result = self._result(untimed)
        if outputs.report:
            result["report"], result["rank_curve"] = outputs.report.url, self._rank_curve
            result["variety_curve"] = self._comparison.variety_curve
            with outputs.report.publish() as file:
                file.write(render(result, self._data.store.facts, self._examples).encode())
        return result

    def _run_fold(self, fold: Fold, judge: Judge) -> dict[str, Run]:
        runs, number = {}, len(self._folds)
        for name, run in self._comparison.runs(fold, number, judge):
            runs[name] = run
            self._records[name].add(run)
            if self._writer:
                for table in tables.per_user_tables(self._data.store, name, number, run.tallies):
                    self._writer.write(table)
            score = run.metrics[judge.metric].value
            progress.log.info(f"Fold {number}, {name}: {spelled(judge.metric)} {score:.4f}")
            self._advance(1)
        return runs

    def _run_for_report(self, fold: Fold) -> None:
        outputs, data = self._outputs, self._data
        batch = examples.choose(fold.held_out, outputs.examples, data.options.seed)
        runs = self._run_fold(fold, replace(self._judge, examples=tuple(batch.users.tolist())))
        tallies = {name: run.tallies for name, run in runs.items()}
        self._examples = examples.describe(
            batch, tallies, data.store, self._reader, outputs.item_names, outputs.page_names
        )
        if self._split != "items":
            with suppress(InputError, BudgetError):  # The report can do without it.
                self._rank_curve = rank_curve(fold, {k: run.settings for k, run in runs.items()})

    def _result(self, untimed: Untimed | None) -> Evaluation:
        baseline, metric = self._records[baseline_of(self._split)], self._judge.metric
        best, words = verdict(list(self._records.values()), baseline, metric)
        found = {name: record.result(baseline, metric) for name, record in self._records.items()}
        result: Evaluation = {
            "store": self._data.store.snapshot.root.url,
            "split": self._split,
            "verdict": words,
            "best": best,
            "metric": metric,
            "notes": notes_on_history(found)
            + notes_on_lists(self._comparison.lists, found, metric),
            "folds": self._folds,
            "methods": {name: found[name] for name in self._names},
            "baseline": {"name": baseline.name, **found[baseline.name]},
            "inputs": self._reader.summaries,
        }
        if untimed:
            result["notes"][:0] = notes_on_times(untimed)
            result["sources_without_times"] = untimed.sources
            result["likes_without_times"] = untimed.left_out
        if self._outputs.per_user:
            result["per_user"] = self._outputs.per_user.url
        if self._outputs.write_split:
            result["write_split"] = self._outputs.write_split.url
        return result
