"""Lists for held-out users, under one setting after another.

The heavy steps are jobs for `Runtime.on_one_machine`, so on a cluster the model's tables are read
by a worker and only the lists come back.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from bigloco.model.facts import Settings
from bigloco.model.model import Model
from bigloco.runtime.executor import Runtime
from bigloco.scoring.metrics import DEPTH, average_precision, hits
from bigloco.scoring.scorer import Scorer
from bigloco.training.data import Sample


class Trials(Protocol):
    def lists(self, settings: Settings) -> np.ndarray:
        """Users × `DEPTH`: their top items."""


def precision_of(items: np.ndarray, sample: Sample) -> np.ndarray:
    """Each user's average precision."""
    return average_precision(hits(items, sample.truth), sample.truth.counts)


def on_all_threads(
    task: Callable[[np.ndarray], np.ndarray], users: int, runtime: Runtime
) -> np.ndarray:
    """Give each thread some users' numbers, and join the rows that they return."""
    shares = np.array_split(np.arange(users), min(runtime.threads, users))
    return np.concatenate(runtime.run([partial(task, some) for some in shares]))


@dataclass(frozen=True)
class ModelTrials:
    """Builds the whole model for each setting."""

    build: Callable[[Settings], Model]
    sample: Sample
    runtime: Runtime

    def lists(self, settings: Settings) -> np.ndarray:
        model = replace(self.build(settings), moments=None)
        return self.runtime.on_one_machine(partial(model_lists, model, self.sample))


def model_lists(model: Model, sample: Sample, runtime: Runtime) -> np.ndarray:
    top, inputs = Scorer(model).top, sample.inputs
    return on_all_threads(
        lambda some: top(inputs.take(some), DEPTH, sample.seen.take(some)).items,
        inputs.rows,
        runtime,
    )
