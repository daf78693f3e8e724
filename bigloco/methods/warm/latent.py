"""The latent factor model on observed ratings, and its probabilistic reading, PMF."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bigloco.errors import InputError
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
from bigloco.model.model import Factors, Weighting
from bigloco.options import FitOptions
from bigloco.runtime import progress
from bigloco.runtime.executor import Runtime
from bigloco.store.matrix import Matrix
from bigloco.training.data import Bucket, Training
from bigloco.training.method import Axis, Settings, Tuned
from bigloco.training.tuning import Request, Search

_RANK, _EPOCHS, _MOST_EPOCHS, _BIAS_PENALTY = 100, 40, 150, 4.0
#: Stop once this many epochs have not lowered the held-out error by this share.
_PATIENCE, _PROGRESS = 8, 1e-4
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 50, 200_000


@dataclass(frozen=True)
class _Trainer:
    """Runs as one task, since all threads share the factors."""

    ratings: Matrix
    cache: int
    options: FitOptions
    #: The four penalties that the user set, with None for the rest.
    fixed: tuple[float | None, ...]

    def _start(self, ratings: Ratings, settings: Settings) -> Descent:
        usual = (settings["penalty"],) * 2 + (_BIAS_PENALTY,) * 2
        penalties = Penalties(
            *(
                ours if theirs is None else theirs
                for ours, theirs in zip(usual, self.fixed, strict=True)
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
            epochs[tuple(settings.items())] = best_at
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
        return Tuned({**best, "epochs": epochs[tuple(best.items())]}, report)

    def fit(
        self, settings: Settings, users: Panel, items: Panel, runtime: Runtime
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Write the factors. With biases, a user's last is their bias, and an item's is 1."""
        ratings, rank = Ratings(self.ratings, runtime, self.cache), settings["rank"]
        if settings["penalty"] is None:
            settings = {**settings, "penalty": _penalty_axis(ratings).start}
        descent = self._start(ratings, settings)
        with progress.stage("Training", settings["epochs"]) as advance:
            for _ in range(settings["epochs"]):
                descent.run_epoch(settings["epochs"])
                advance(1)
        facts = {
            **settings,
            **ratings.facts,
            "penalties": descent.penalties._asdict(),
            "objective": descent.objective(),
        }
        bias = descent.items.factors[:, rank] + np.float32(descent.mean)
        descent.items.factors[:, rank] = 1
        for panel, side in ((users, descent.users), (items, descent.items)):
            for start, stop in panel.tiles():
                panel.write(start, side.factors[start:stop, : panel.columns])
        return ratings.counts[0] > 0, bias, facts


def _penalty_axis(ratings: Ratings) -> Axis:
    """Around the spectral norm of pure noise, since the penalty removes whatever is weaker."""
    noise = ratings.facts["rating_spread"] * sum(
        np.sqrt(ratings.size / np.count_nonzero(c)) for c in ratings.counts
    )
    values = tuple(float(f"{(noise or 1) * 1.4**step:.2g}") for step in range(-12, 5))
    return Axis(values, values[12 if ratings.groups == 1 else 10])


class Lfm(Warm):
    name = "lfm"
    needs_ratings = True
    takes: ClassVar[tuple[str, ...]] = (
        "learning_rate", "biases",
        "user_penalty", "item_penalty", "user_bias_penalty", "item_bias_penalty",
    )  # fmt: skip

    @classmethod
    def fixed_penalties(cls, options: FitOptions) -> tuple[float | None, ...]:
        return tuple(getattr(options, f"{name}_penalty") for name in Penalties._fields)

    @classmethod
    def axes(cls, data: Training) -> dict[str, Axis]:
        """The values of the penalty and the epochs are found while training."""
        user, item = cls.fixed_penalties(data.options)[:2]
        return {
            "rank": Axis((_RANK,), _RANK),
            "penalty": Axis((), np.nan)
            if user is None or item is None
            else Axis((user,), user, user),
            "epochs": Axis((), _EPOCHS, plain=_EPOCHS),
        }

    @classmethod
    def highest_rank(cls, data: Training) -> int:
        """Surplus factors do no harm: the penalty shrinks them away."""
        return sys.maxsize

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        if not data.store.has("ratings"):
            raise InputError(
                f"{cls.name} learns from ratings, and the store has none. Ingest --ratings, "
                "or use --method als."
            )
        rows = data.count("users") + data.count("items")
        ratings = data.count("ratings")
        return Needs(
            panel_rows=rows,
            columns=rank + 1,
            data=ratings * RATING.itemsize,
            held=4 * rows * row_width(rank)
            + min(ratings, GROUPS * STRIPE_RATINGS) * RATING.itemsize,
            passes=data.options.epochs or _MOST_EPOCHS,
            note="SGD holds every user's and item's factors in the memory of one process.",
        )

    def _trainer(self) -> _Trainer:
        options, ratings = self.data.options, self.data.relation("ratings").by_user
        self.data.memo.resize(0)
        return _Trainer(ratings, self.plan.cache_bytes, options, self.fixed_penalties(options))

    @classmethod
    def tune_itself(cls, data: Training) -> Tuned:
        request = Request.of(cls, data)
        start = request.start | ({"penalty": None} if "penalty" in request.free else {})
        bucket = Bucket(data.options.seed + 1, max(10, data.count("ratings") // _MOST_HELD_OUT), 0)
        if not request.tunes or data.count("ratings") < bucket.count * _FEWEST_HELD_OUT:
            return Tuned(start)
        fitted = cls(data.without_pairs(bucket), request.start["rank"])
        progress.log.info(f"Tuning {cls.name} on one rating in {bucket.count}.")
        grid = request.grid(start | ({"epochs": None} if "epochs" in request.free else {}))
        held_out = data.only("ratings", bucket).by_user
        return fitted.space.runtime.on_one_machine(
            partial(fitted._trainer().search, held_out, grid)
        )

    def parts(self, settings: Settings) -> dict[str, Any]:
        data, biases = self.data, self.data.options.biases
        users, items = (
            self.space.panel(data.count(kind), settings["rank"] + biases)
            for kind in ("users", "items")
        )
        known, bias, facts = self.space.runtime.on_one_machine(
            partial(self._trainer().fit, settings, users, items)
        )
        factors = Factors(Weighting(known.astype(np.float32)), users, items, input="user")
        return {"factors": factors, "bias": bias if biases else None, "facts": facts}


class Pmf(Lfm):
    """The log-posterior is LFM's objective over −2σ², with each penalty σ² × a precision."""

    name = "pmf"
    takes = (*Lfm.takes[:2], "noise_variance", *(f"{name}_precision" for name in Penalties._fields))

    @classmethod
    def fixed_penalties(cls, options: FitOptions) -> tuple[float | None, ...]:
        precisions = (getattr(options, f"{name}_precision") for name in Penalties._fields)
        return tuple(
            None if one is None else one * (options.noise_variance or 1.0) for one in precisions
        )

    def parts(self, settings: Settings) -> dict[str, Any]:
        parts, variance = super().parts(settings), self.data.options.noise_variance or 1.0
        facts = parts["facts"]
        facts["noise_variance"] = variance
        facts["log_posterior"] = -facts["objective"] / (2 * variance)
        facts["precisions"] = {
            name: penalty / variance for name, penalty in facts["penalties"].items()
        }
        return parts
