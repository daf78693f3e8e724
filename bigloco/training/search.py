"""Hill climbing over settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigloco.model.facts import Settings
from bigloco.training.axes import Axis

#: Gives a score for each held-out user; higher is better.
Judge = Callable[[Settings], np.ndarray]

#: A step that gains less than this share is not worth the trials around it.
_LEAST_STEP = 0.0002


@dataclass
class Search:
    """Remembers its trials."""

    judge: Judge
    scores: dict[tuple[Any, ...], np.ndarray] = field(default_factory=dict)

    def score(self, settings: Settings) -> np.ndarray:
        key = tuple(sorted(settings.items()))
        if key not in self.scores:
            self.scores[key] = self.judge(settings)
        return self.scores[key]

    def mean(self, settings: Settings) -> float:
        return float(self.score(settings).mean())

    def gain(self, new: Settings, old: Settings, caution: float) -> float:
        """The mean gain less `caution` standard errors, so that noise seldom moves us."""
        differences = self.score(new) - self.score(old)
        return float(differences.mean() - caution * differences.std() / np.sqrt(len(differences)))

    def climb(self, settings: Settings, axes: dict[str, Axis]) -> Settings:
        moved = bool(axes)
        while moved:
            moved = False
            for name, axis in axes.items():
                at = int(np.abs(np.array(axis.values) - settings[name]).argmin())
                values = axis.values[max(at - axis.reach, 0) : at + axis.reach + 1]
                near = [{**settings, name: value} for value in values]
                gains = [self.gain(one, settings, axis.caution) for one in near]
                if max(gains) > _LEAST_STEP * abs(self.mean(settings)):
                    settings, moved = near[int(np.argmax(gains))], True
        return settings

    def trials(self, metric: str) -> list[dict[str, Any]]:
        return [
            {**dict(key), metric: abs(float(scores.mean()))} for key, scores in self.scores.items()
        ]
