"""The latent factor model on observed ratings, and its probabilistic reading, PMF."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from bigloco.configs.warm import LatentConfig, LfmConfig, PmfConfig
from bigloco.linalg.panel import Panel
from bigloco.linalg.plan import Needs
from bigloco.methods.warm.base import Warm
from bigloco.methods.warm.descent import (
    GROUPS,
    RATING,
    STRIPE_RATINGS,
    Descent,
    Penalties,
    Ratings,
    Schedule,
    records_of,
    row_width,
)
from bigloco.model.facts import Report, Settings
from bigloco.model.model import Factors, Model, Weighting
from bigloco.runtime import progress
from bigloco.runtime.executor import Runtime
from bigloco.store.matrix import Matrix
from bigloco.training.axes import Axis
from bigloco.training.filters import Bucket
from bigloco.training.method import Tuned
from bigloco.training.request import Request
from bigloco.training.search import Search

C = TypeVar("C", bound=LatentConfig, covariant=True)

_RANK, _EPOCHS, _MOST_EPOCHS, _BIAS_PENALTY = 100, 40, 150, 4.0
#: Stop once this many epochs have not lowered the held-out error by this share.
_PATIENCE, _PROGRESS = 8, 1e-4
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 50, 200_000


@dataclass(frozen=True)
class _Trainer:
    """Runs as one task, since all threads share the factors."""

    ratings: Matrix
    cache: int
    options: LatentConfig

    def _start(self, ratings: Ratings, settings: Settings) -> Descent:
        usual = (settings["penalty"],) * 2 + (_BIAS_PENALTY,) * 2
        penalties = Penalties(
            *(
                ours if theirs is None else theirs
                for ours, theirs in zip(usual, self.options.fixed_penalties, strict=True)
            )
        )
        options = self.options
        return Descent(
            ratings,
            penalties,
            Schedule(settings["rank"], options.biases, options.learning_rate, options.seed),
        )

    def search(self, held_out: Matrix, grid: list[Settings], runtime: Runtime) -> Tuned:
        """The best of these settings, with any penalty or epochs that are None filled in."""
        ratings = Ratings(self.ratings, runtime, self.cache)
        test = records_of(held_out)
        epochs: dict[tuple[Any, ...], int] = {}

        def judge(settings: Settings) -> np.ndarray:
            descent, best, best_at = self._start(ratings, settings), np.inf, 0
            fixed = settings["epochs"]
            # On few ratings the factors take many epochs to leave zero, and meanwhile gain nothing.
            fewest = _EPOCHS if ratings.groups == 1 else 0
            while descent.epochs < (
                fixed or np.clip(best_at + max(_PATIENCE, best_at // 3), fewest, _MOST_EPOCHS)
            ):
                descent.run_epoch(fixed)
                error = np.sqrt(
                    descent.squared_error(test, ratings.facts["rating_scale"]) / len(test)
                )
                if fixed or error < best * (1 - _PROGRESS):
                    best, best_at = error, descent.epochs
            epochs[tuple(sorted(settings.items()))] = best_at
            return np.array([-best])

        search, axes = Search(judge), {}
        if grid[0]["penalty"] is None:
            axes = {"penalty": _penalty_axis(ratings)}
            # Too high a penalty leaves only the biases: a plateau that a climb would not leave.
            values = axes["penalty"].values
            at = values.index(axes["penalty"].start)
            starts = [values[at - step] for step in ((0, 4, 8) if ratings.groups == 1 else (0,))]
            grid = [{**one, "penalty": start} for one in grid for start in starts]
        best = search.climb(max(grid, key=search.mean), axes)
        trials = [
            trial | {"epochs": count}
            for trial, count in zip(search.trials("rmse"), epochs.values(), strict=True)
        ]
        report = {"rmse": -search.mean(best), "ratings": len(test), "trials": trials}
        return Tuned({**best, "epochs": epochs[tuple(sorted(best.items()))]}, report)

    def fit(
        self, settings: Settings, users: Panel, items: Panel, runtime: Runtime
    ) -> tuple[np.ndarray, np.ndarray, Report]:
        """Write the factors. With biases, a user's last is their bias, and an item's is 1."""
        ratings, rank = Ratings(self.ratings, runtime, self.cache), settings["rank"]
        descent = self._start(ratings, settings)
        with progress.stage("Training", settings["epochs"]) as advance:
            for _ in range(settings["epochs"]):
                descent.run_epoch(settings["epochs"])
                advance(1)
        penalties = descent.penalties._asdict()
        report = Report(**ratings.facts, penalties=penalties, objective=descent.objective())
        bias = descent.items.factors[:, rank] + np.float32(descent.mean)
        descent.items.factors[:, rank] = 1
        for panel, side in ((users, descent.users), (items, descent.items)):
            for start, stop in panel.tiles():
                panel.write(start, side.factors[start:stop, : panel.columns])
        return ratings.counts[0] > 0, bias, report


def _penalty_axis(ratings: Ratings) -> Axis:
    """Around the spectral norm of pure noise, since the penalty removes whatever is weaker."""
    noise = ratings.facts["rating_spread"] * sum(
        np.sqrt(ratings.size / np.count_nonzero(c)) for c in ratings.counts
    )
    values = tuple(float(f"{(noise or 1) * 1.4**step:.2g}") for step in range(-12, 5))
    return Axis(values, values[12 if ratings.groups == 1 else 10])


class _Latent(Warm[C]):
    needs_ratings = True

    def axes(self) -> dict[str, Axis]:
        """The values of the penalty and the epochs are found while training."""
        user, item = self.config.fixed_penalties[:2]
        return {
            "rank": Axis((_RANK,), _RANK),
            "penalty": Axis((), np.nan)
            if user is None or item is None
            else Axis((user,), user, user),
            "epochs": Axis((), _EPOCHS, plain=_EPOCHS),
        }

    def highest_rank(self) -> int:
        """Surplus factors do no harm: the penalty shrinks them away."""
        return sys.maxsize

    def needs(self) -> Needs:
        data, rank = self.data, self.rank
        rows = data.count("users") + data.count("items")
        ratings = data.count("ratings")
        return Needs(
            panel_rows=rows,
            columns=rank + 1,
            data=ratings * RATING.itemsize,
            held=4 * rows * row_width(rank)
            + min(ratings, GROUPS * STRIPE_RATINGS) * RATING.itemsize,
            passes=self.config.epochs or _MOST_EPOCHS,
            note="SGD holds every user's and item's factors in the memory of one process.",
        )

    def _trainer(self) -> _Trainer:
        options, ratings = self.config, self.data.relation("ratings").by_user
        self.data.memo.resize(0)
        return _Trainer(ratings, self.plan.cache_bytes, options)

    def tune_itself(self) -> Tuned:
        data = self.data
        request = Request.of(self)
        start = request.start | ({"penalty": None} if "penalty" in request.free else {})
        bucket = Bucket(self.config.seed + 1, max(10, data.count("ratings") // _MOST_HELD_OUT), 0)
        if not request.tunes or data.count("ratings") < bucket.count * _FEWEST_HELD_OUT:
            if start["penalty"] is None:
                ratings = Ratings(data.relation("ratings").by_user, data.runtime.local(), 0)
                start["penalty"] = _penalty_axis(ratings).start
            return Tuned(start)
        fitted = type(self)(data.without_pairs(bucket), request.start["rank"])
        progress.log.info(f"Tuning {self.name} on one rating in {bucket.count}.")
        grid = request.grid(start | ({"epochs": None} if "epochs" in request.free else {}))
        held_out = data.only("ratings", bucket).by_user
        return fitted.space.runtime.on_one_machine(
            partial(fitted._trainer().search, held_out, grid)
        )

    def fit(self, settings: Settings) -> Model:
        data, biases = self.data, self.config.biases
        users, items = (
            self.space.panel(data.count(kind), settings["rank"] + biases)
            for kind in ("users", "items")
        )
        known, bias, report = self.space.runtime.on_one_machine(
            partial(self._trainer().fit, settings, users, items)
        )
        factors = Factors(Weighting(known.astype(np.float32)), users, items, input="user")
        return replace(self.finished(report, factors), bias=bias if biases else None)


class Lfm(_Latent[LfmConfig]):
    name = "lfm"


class Pmf(_Latent[PmfConfig]):
    """The log-posterior is LFM's objective over −2σ², with each penalty σ² × a precision."""

    name = "pmf"

    def fit(self, settings: Settings) -> Model:
        model, variance = super().fit(settings), self.config.noise_variance
        objective, penalties = model.report.objective, model.report.penalties
        assert isinstance(objective, float) and penalties
        report = msgspec.structs.replace(
            model.report,
            noise_variance=variance,
            log_posterior=-objective / (2 * variance),
            precisions={name: penalty / variance for name, penalty in penalties.items()},
        )
        return replace(model, report=report)
