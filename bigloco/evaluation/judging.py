"""One model's results on one fold, and the summary of many folds."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from bigloco.evaluation.splits import Fold
from bigloco.model.model import Model
from bigloco.scoring.metrics import DEPTH, all_metrics
from bigloco.scoring.predictor import Predictor
from bigloco.scoring.scorer import Scorer

MAP = f"map@{DEPTH}"
#: The fewest likes of each group of users, for accuracy against number of likes.
LIKE_GROUPS = {
    "0": 0,
    "1": 1,
    "2-4": 2,
    "5-9": 5,
    "10-19": 10,
    "20-49": 20,
    "50-99": 50,
    "100+": 100,
}
_COVERAGE_DEPTH = 10


@dataclass
class Mean:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, values: np.ndarray) -> "Mean":
        self.count += len(values)
        self.total += float(values.sum(dtype=np.float64))
        self.squares += float(np.square(values, dtype=np.float64).sum())
        return self

    def __add__(self, other: "Mean") -> "Mean":
        return Mean(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    @property
    def value(self) -> float:
        return self.total / self.count

    def interval(self) -> dict[str, float | None]:
        """The mean and, given two values or more, the half-width of Student's 95% interval."""
        if self.count < 2:
            return {"mean": self.value, "ci95": None}
        variance = max(self.squares - self.total * self.value, 0) / (self.count - 1)
        return {
            "mean": self.value,
            "ci95": float(stdtrit(self.count - 1, 0.975) * np.sqrt(variance / self.count)),
        }


@dataclass
class Results:
    """Means over users, or over ratings, for each metric and for mAP within groups of users."""

    metrics: dict[str, Mean] = field(default_factory=lambda: defaultdict(Mean))
    groups: dict[str, Mean] = field(default_factory=lambda: defaultdict(Mean))


def judge(model: Model, fold: Fold) -> Results:
    scorer, results = Scorer(model), Results()
    shown = np.zeros(len(model.order) + 1, bool)
    for sample in fold.samples():
        ranking = scorer.top(sample.inputs, DEPTH, sample.seen)
        metrics = all_metrics(ranking.items, sample.truth)
        for name, values in metrics.items():
            results.metrics[name].add(values)
        shown[ranking.items[:, :_COVERAGE_DEPTH]] = True
        group = np.searchsorted(list(LIKE_GROUPS.values()), sample.likes.counts, "right") - 1
        masks = {label: group == number for number, label in enumerate(LIKE_GROUPS)}
        for label, mask in (masks | {"known": ranking.known, "unknown": ~ranking.known}).items():
            results.groups[label].add(metrics[MAP][mask])
    results.metrics[f"coverage@{_COVERAGE_DEPTH}"].add(shown[:-1].mean(keepdims=True))
    if fold.ratings and model.report.rating_scale:
        predict, squared = Predictor(scorer), Mean()
        for first, block in fold.ratings.by_user.blocks():
            errors = predict(block.row_of_entries() + first, block.indices)[0] - block.values
            results.metrics["mae"].add(np.abs(errors))
            squared.add(errors**2)
        if squared.count:
            results.metrics["rmse"].add(np.sqrt([squared.value]))
    return results


def summarise(folds: list[Results]) -> dict[str, Any]:
    """Intervals are across folds; with one fold, and within groups, they are across users."""
    names = dict.fromkeys(
        name for fold in folds for name, mean in fold.metrics.items() if mean.count
    )
    by_fold = {
        name: [fold.metrics[name].value for fold in folds if fold.metrics[name].count]
        for name in names
    }
    metrics = {
        name: (
            Mean().add(np.array(values)) if len(folds) > 1 else folds[0].metrics[name]
        ).interval()
        | {"folds": values}
        for name, values in by_fold.items()
    }

    def group(label: str) -> dict[str, Any]:
        pooled = sum((fold.groups[label] for fold in folds), Mean())
        return {"users": pooled.count, MAP: pooled.interval() if pooled.count else None}

    return {
        "metrics": metrics,
        "with_known_pages": group("known"),
        "without_known_pages": group("unknown"),
        "by_likes": {label: group(label) for label in LIKE_GROUPS},
    }
