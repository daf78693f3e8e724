"""Turns each method's sums over the folds into metrics, lifts and a verdict in words."""

from dataclasses import dataclass, field
from functools import reduce
from operator import add
from statistics import fmean
from typing import Any

from bigloco.evaluation.judging import LIKE_GROUPS, MAP, Tallies
from bigloco.evaluation.results import Group, HistoryResult, Lift, MethodResult, Metric
from bigloco.evaluation.statistics import Mean, UserSums, lift

_SPELLINGS = {"map": "mAP", "ndcg": "nDCG", "rmse": "RMSE", "mae": "MAE"}


@dataclass
class Run:
    """One method on one fold."""

    tallies: Tallies
    settings: dict[str, Any] = field(default_factory=dict)
    tuning_seconds: float = 0.0
    fit_seconds: float = 0.0

    @property
    def metrics(self) -> dict[str, Mean]:
        """Over all its tests."""
        return reduce(add, self.tallies.values()).metrics


class Record:
    """One method on all the folds so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folds: list[dict[str, Mean]] = []
        self._folds_at: dict[int, list[dict[str, Mean]]] = {}
        self._by_user: dict[int | None, UserSums] = {}
        self._groups: list[dict[str, Mean]] = []
        self._fits: list[Run] = []

    def add(self, run: Run) -> None:
        self._folds.append(run.metrics)
        self._fits.append(Run({}, run.settings, run.tuning_seconds, run.fit_seconds))
        for known, tally in run.tallies.items():
            old = self._by_user.get(known)
            self._by_user[known] = old + tally.by_user if old else tally.by_user
            if known is not None:
                self._folds_at.setdefault(known, []).append(tally.metrics)
            if not known:  # So that a group counts each user once.
                self._groups.append(tally.groups)

    @property
    def lengths(self) -> list[int]:
        """The numbers of known purchases at which it was tested."""
        return sorted(self._folds_at)

    def by_user(self, known: int | None = None) -> UserSums:
        """At one number of known purchases, or over all tests."""
        return reduce(add, self._by_user.values()) if known is None else self._by_user[known]

    def lift(self, other: "Record", metric: str, known: int | None = None) -> Lift:
        users = int(self.by_user(0 if known is None and self.lengths else known).tests.sum())
        return lift(self.by_user(known), other.by_user(known), other.name, metric, users)

    def result(self, baseline: "Record", metric: str) -> MethodResult:
        def lift_at(known: int | None) -> Lift | None:
            return None if self is baseline else self.lift(baseline, metric, known)

        def history(known: int) -> HistoryResult:
            users = int(self.by_user(known).tests.sum())
            metrics = _metrics(self._folds_at[known], independent=True)
            return {"users": users, "metrics": metrics, "lift": lift_at(known)}

        result: MethodResult = {
            "metrics": _metrics(self._folds, independent=not self.lengths),
            "lift": lift_at(None),
            "with_known_pages": self._group("known"),
            "without_known_pages": self._group("unknown"),
            "by_likes": {label: self._group(label) for label in LIKE_GROUPS},
            "fit_seconds": fmean(run.fit_seconds for run in self._fits),
            "tuning_seconds": fmean(run.tuning_seconds for run in self._fits),
            "settings": [run.settings for run in self._fits],
        }
        if self.lengths:
            result["by_history"] = {str(known): history(known) for known in self.lengths}
        return result

    def _group(self, label: str) -> Group:
        pooled = sum((groups[label] for groups in self._groups), Mean())
        return {"users": pooled.count, "map@100": pooled.interval() if pooled.count else None}


def _metrics(folds: list[dict[str, Mean]], *, independent: bool) -> dict[str, Metric]:
    """Intervals are across folds or, for one fold of `independent` tests, across those."""
    metrics: dict[str, Metric] = {}
    for name in dict.fromkeys(name for fold in folds for name in fold):
        values = [fold[name].value for fold in folds if name in fold]
        across = folds[0][name] if len(folds) == 1 and independent else Mean.of(values)
        metrics[name] = {**across.interval(), "folds": values}
    return metrics


def spelled(metric: str) -> str:
    """A metric's name as it is written in a sentence."""
    kind, at, cutoff = metric.partition("@")
    return _SPELLINGS.get(kind, kind) + at + cutoff


def percent(share: float) -> str:
    return f"{share:+,.0%}" if abs(share) >= 0.995 else f"{share:+.1%}"


def lift_in_words(found: Lift) -> str:
    if found["mean"] is not None and found["low"] is not None and found["high"] is not None:
        ends = f"{percent(found['low'])} to {percent(found['high'])}"
        return f"a lift of {percent(found['mean'])} (95% interval {ends})"
    mean, half = found["difference"]["mean"], found["difference"]["ci95"]
    ends = "" if half is None else f" (95% interval {mean - half:+.4f} to {mean + half:+.4f})"
    return f"a difference of {mean:+.4f}{ends}"


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def verdict(records: list[Record], baseline: Record, metric: str = MAP) -> tuple[str, str]:
    """The name of the best method, the baseline included, and the verdict in words."""
    rivals = sorted(
        (one for one in records if one is not baseline), key=lambda one: -one.by_user().mean
    )
    if not rivals:
        return baseline.name, f"Only {baseline.name} was run, so there is nothing to compare."
    top, found = rivals[0], rivals[0].lift(baseline, metric)
    subject = top.name if len(rivals) == 1 else f"Even the best, {top.name},"
    claim = {
        "better": f"{top.name} beats {baseline.name}",
        "worse": f"{subject} is worse than {baseline.name}",
        "unclear": f"{subject} cannot be told apart from {baseline.name} on these users",
    }[found["outcome"]]
    scores = f"{found['score']:.4f} against {found['other_score']:.4f}"
    sentences = [f"{claim}: {spelled(metric)} is {scores}, {lift_in_words(found)}."]
    if len(rivals) > 1 and found["outcome"] == "better":
        lead = top.lift(rivals[1], metric)
        sure = (
            "It also beats the next best, {}"
            if lead["outcome"] == "better"
            else "Its lead over {} may be chance"
        )
        sentences.append(f"{sure.format(rivals[1].name)}, with {lift_in_words(lead)}.")
    best = top if found["score"] > found["other_score"] else baseline
    if best.lengths:
        sentences.append(_by_history(best, [*rivals, baseline], metric))
    return best.name, " ".join(sentences)


def _by_history(best: Record, everyone: list[Record], metric: str) -> str:
    """Where the method that is best on the whole is clearly beaten."""
    beaten: dict[str, list[str]] = {}
    for known in best.lengths:
        leader = max(everyone, key=lambda one: one.by_user(known).mean)
        if leader.lift(best, metric, known)["outcome"] == "better":
            beaten.setdefault(leader.name, []).append(str(known))
    if not beaten:
        return f"Nothing clearly beats {best.name} at any number of known purchases."
    clauses = [f"{name} beats it at {listed(lengths)}" for name, lengths in beaten.items()]
    return f"{best.name} leads on the whole, but {listed(clauses)} known purchases."
