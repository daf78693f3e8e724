"""Runs the baseline, the methods and other tools' lists on one fold after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from bigloco.configs.option import Config
from bigloco.configs.splits import CONTENT_PROFILE
from bigloco.errors import InputError
from bigloco.evaluation.content import content_profile
from bigloco.evaluation.curves import variety_curve
from bigloco.evaluation.held_out import HeldOut
from bigloco.evaluation.judging import Judge, ModelRanker, rating_errors
from bigloco.evaluation.lists import Lists
from bigloco.evaluation.results import VarietyCurve
from bigloco.evaluation.splits import Fold, with_known_purchases
from bigloco.evaluation.summary import Run
from bigloco.linalg.panel import WIDTHS
from bigloco.methods.registry import method_named, warn_of_unused
from bigloco.model.facts import Settings
from bigloco.runtime import budget
from bigloco.training.data import Training
from bigloco.training.method import Method
from bigloco.training.request import Request
from bigloco.training.train import train
from bigloco.training.tuning import ceilings_of


def baseline_of(split: str) -> str:
    return CONTENT_PROFILE if split == "items" else "popularity"


def usual_methods(data: Training, split: str) -> list[str]:
    if split == "ratings" or (split == "history" and not data.store.has("likes")):
        predicts = split == "ratings" and data.store.has("ratings")
        return [baseline_of(split), "lfm" if predicts else "als"]
    return [baseline_of(split), "loco"]


def methods_for(names: Sequence[str], data: Training, split: str) -> list[type[Method[Config]]]:
    """The methods to fit, the baseline first, after checking that each suits the split."""
    if CONTENT_PROFILE in names and split != "items":
        raise InputError(f"{CONTENT_PROFILE} scores only held-out items. Use --split items.")
    fitted = (
        name for name in dict.fromkeys([baseline_of(split), *names]) if name != CONTENT_PROFILE
    )
    methods = [method_named(name, data) for name in fitted]
    for method in methods:
        if split == "items" and method.name != "loco":
            raise InputError(
                f"{method.name} cannot score an item that nobody has bought, and --split items "
                f"tests only those. Use loco, which is compared with {CONTENT_PROFILE}."
            )
        if "user" in method.inputs and split in ("users", "time"):
            raise InputError(
                f"{method.name} needs a user's earlier purchases, and --split {split} tests users "
                "who have none. Use --split history or --split ratings."
            )
    warn_of_unused(methods, data)
    return methods


def check_memory(methods: list[type[Method[Config]]], data: Training) -> None:
    """Refuse before any fit, and for the neediest method, so that the budget named does for all."""

    def least(fit: Method[Config]) -> int:
        return fit.needs().held + fit.scoring_bytes() + 4 * WIDTHS[-1] * fit.needs().task_rows

    unranked = [method(data) for method in methods]
    fits = [one.at_rank(ceilings_of(one, Request.of(one))[0], scored=True) for one in unranked]
    for fit in sorted(fits, key=least, reverse=True):
        fit.plan  # noqa: B018


def traced_method(methods: list[type[Method[Config]]], split: str) -> str | None:
    """Whose variety the report plots: loco's, or else the first that knows the test users."""
    names = [one.name for one in methods[1:] if split == "ratings" or "user" not in one.inputs]
    return "loco" if "loco" in names else next(iter(names), None)


@dataclass
class Comparison:
    data: Training
    methods: list[type[Method[Config]]]
    lists: dict[str, Lists]
    #: For every method but the baseline.
    variety: float = 0.0
    #: Whose variety to trace. It is done once, while the model is at hand.
    traced: str | None = None
    variety_curve: VarietyCurve | None = None
    _baseline: ModelRanker | None = None

    def runs(self, fold: Fold, number: int, judge: Judge) -> Iterator[tuple[str, Run]]:
        """Lists come first, so that a fault in them is found before any long fit."""
        judge = replace(judge, eligible=fold.new_items)
        for name, lists in self.lists.items():
            runtime = self.data.runtime.narrowed(0, budget.PER_THREAD, "Judging --lists")
            run = Run(judge(lists.on(number, fold.new_items), fold.held_out, runtime))
            if not any(tally.groups["known"].count for tally in run.tallies.values()):
                raise InputError(
                    f"--lists {name} has no list for any test user of fold {number}. Give lists "
                    "for the users that --write-split names, with the same store, --split, "
                    "--folds, --run-folds and --seed."
                )
            yield name, run
        if fold.new_items is not None:
            model, runtime = content_profile(fold)
            yield CONTENT_PROFILE, Run(judge(ModelRanker(model), fold.held_out, runtime))
            del model
        for method in self.methods:
            refits = "user" in method.inputs and fold.held_out.known
            run = (
                self._refitted(method, fold, judge) if refits else self._fitted(method, fold, judge)
            )
            budget.release_freed_memory()
            yield method.name, run

    def _fitted(
        self,
        method: type[Method[Config]],
        fold: Fold,
        judge: Judge,
        settings: Settings | None = None,
    ) -> Run:
        fitted = train(method, fold.training, settings, scored=True)
        model, plan = replace(fitted.model, moments=None), fitted.plan
        if fold.new_items is not None and not model.popularity_term[fold.new_items].any():
            raise InputError(
                f"With these settings {method.name} does not read the items' features, so it "
                "cannot score the held-out ones. Pass a --feature-weight above 0, such as 1."
            )
        runtime = replace(self.data.runtime, threads=plan.threads)
        tables = (model.factors.pages, model.factors.by_liker) if model.factors else ()
        size = sum(4 * prod(table.shape) for table in tables if table is not None)
        is_baseline = method.name == "popularity"
        ranker = ModelRanker(
            model,
            fold.new_items,
            0.0 if is_baseline else self.variety,
            load_pages=not plan.panels_in_memory and plan.memory_bytes + size <= plan.budget_bytes,
        )
        tallies = judge(ranker, fold.held_out, runtime)
        if fold.ratings and model.report.rating_scale:
            plain = replace(ranker, variety=0.0)
            tallies[None].metrics |= rating_errors(plain, fold.ratings, runtime)
        if is_baseline:
            self._baseline = ranker
        elif method.name == self.traced and self._baseline and not self.variety_curve:
            self.variety_curve = variety_curve(method.name, ranker, self._baseline, fold, runtime)
        return Run(tallies, fitted.settings, fitted.tuning_seconds, fitted.fit_seconds)

    def _refitted(self, method: type[Method[Config]], fold: Fold, judge: Judge) -> Run:
        """A warm model knows a user only by training on them, so each length needs its own fit.

        It is tuned once, at no known purchase, when training holds nothing of the test users.
        """
        runs: list[Run] = []
        for known in fold.held_out.known:
            held_out: HeldOut = replace(fold.held_out, known=(known,))
            training = with_known_purchases(self.data, held_out, known) if known else fold.training
            settings = runs[0].settings if runs else None
            runs.append(self._fitted(method, Fold(training, held_out), judge, settings))
            if not runs[-1].tallies:
                break
        return replace(runs[0], tallies={k: one for run in runs for k, one in run.tallies.items()})
