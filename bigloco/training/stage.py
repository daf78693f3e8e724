"""The search for settings at one rank of the climb."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigloco.configs.option import Config
from bigloco.model.facts import Settings
from bigloco.runtime.progress import Advance
from bigloco.training.axes import Axis
from bigloco.training.data import Sample
from bigloco.training.method import Method
from bigloco.training.quick_trials import OTHER_TERMS, QuickTrials
from bigloco.training.request import Request
from bigloco.training.search import Judge, Search
from bigloco.training.shortlist import Shortlist
from bigloco.training.trials import model_lists, precision_of

#: A smaller model is taken only if, by this many standard errors, it loses less than this share.
_SURE, _SMALL_LOSS = 1.0, 0.004
#: The climb goes on unless it is as sure that the last doubling of the rank gained less than this.
_WORTHWHILE = 0.003
#: Up to this many scores for each trial, every item is scored every time.
_FEW_SCORES = 3e7
_MOST_ROUNDS = 2
#: The most users on a shortlist: for all the settings, and for the model's size alone.
_SEEKING_USERS, _SIZING_USERS = 10_000, 6000
#: Mixtures beyond this many are nearly always noise, so they are kept only for a sure gain.
_AMPLE_DIMENSIONS = 400


@dataclass(frozen=True)
class Stage:
    fitted: Method[Config]
    sample: Sample
    request: Request
    #: Every trial so far, with its score.
    log: list[dict[str, Any]]
    advance: Advance

    def _search(self, judge: Judge) -> Search:
        def logged(settings: Settings) -> np.ndarray:
            scores = judge(settings)
            self.log.append({**settings, "map": float(scores.mean())})
            self.advance(1)
            return scores

        return Search(logged)

    @cached_property
    def _exact(self) -> Search:
        return self._search(
            lambda one: precision_of(self.fitted.lists(self.sample, one), self.sample)
        )

    @cached_property
    def _searches(self) -> list[Search]:
        """The last one is in use: the exact search, or one of a shortlist."""
        return [self._exact]

    def mean(self, settings: Settings) -> float:
        return self._searches[-1].mean(self.request.without_terms(settings))

    def result(self, settings: Settings) -> dict[str, Any]:
        """The score beside popularity's, on the users that the settings were chosen on."""
        search, sample = self._searches[-1], self.sample
        if not self._shortlists or any(settings.get(name) for name in OTHER_TERMS):
            search, users = self._exact, np.arange(len(sample.users))
        else:
            users = self._shortlists[-1].users
        popular = model_lists(self.fitted.popular, sample, self.fitted.space.runtime.local())
        return {
            "map": search.mean(settings),
            "popularity_map": float(precision_of(popular, sample)[users].mean()),
            "users": len(users),
        }

    @cached_property
    def _shortlists(self) -> list[Shortlist]:
        return []

    def _at_ceiling(self, settings: Settings) -> Settings:
        settings = self.request.without_terms(settings)
        if rank := self.request.free.get("rank"):
            return settings | {"rank": min(rank.start, self.fitted.rank)}
        return settings

    def choose_half_life(self, settings: Settings) -> Settings:
        """Each value takes a pass over the data, so this is done once, at the lowest rank."""
        if not (axis := self.request.free.get("half_life")):
            return settings
        found = self._exact.climb(self._at_ceiling(settings), {"half_life": axis})
        return settings | {"half_life": found["half_life"]}

    def seek(self, start: Settings, widely: bool, is_last: bool) -> tuple[Settings, bool]:
        """The best settings up to this rank, and whether it may still gain on half of it.

        Unless `widely`, the settings are near the best already, and only the size is chosen.
        """
        request, settings = self.request, self._at_ceiling(start)
        late = (*OTHER_TERMS, "half_life", "dimensions")
        axes = {name: axis for name, axis in request.free.items() if name not in late}
        if "rank" in axes:
            lower = (rank for rank in axes["rank"].values if rank < self.fitted.rank)
            axes["rank"] = replace(axes["rank"], values=(*lower, self.fitted.rank))
        if request.listed:
            settings = max(request.grid(settings), key=self._exact.mean)
        settings = self._climb(settings, axes if widely else {})
        search, gaining = self._searches[-1], False
        if "rank" in axes:
            ranks, ceiling = axes["rank"].values, self.fitted.rank
            if settings["rank"] > ceiling / 2 and (
                halves := [r for r in ranks if r <= ceiling / 2]
            ):
                half = settings | {"rank": halves[-1]}
                gaining = search.gain(settings, half, -_SURE) > _WORTHWHILE * search.mean(half)
        if is_last:
            settings = self._smallest(settings, axes)
        return start | settings, gaining

    def _climb(self, settings: Settings, axes: dict[str, Axis]) -> Settings:
        trials = self.fitted.trials(self.sample)
        scores = len(self.sample.users) * self.fitted.data.count("items")
        if not isinstance(trials, QuickTrials) or scores <= _FEW_SCORES or not self.request.free:
            return self._exact.climb(settings, axes)
        self._shortlists.append(
            shortlist := Shortlist(trials, settings, _SEEKING_USERS if axes else _SIZING_USERS)
        )
        for turn in range(_MOST_ROUNDS):
            self._searches.append(search := self._search(shortlist))
            if (found := search.climb(settings, axes)) == settings:
                break
            settings = found
            if turn + 1 < _MOST_ROUNDS:
                shortlist.widen(settings)
        return settings

    def _smallest(self, best: Settings, axes: dict[str, Axis]) -> Settings:
        """The lowest rank, then the fewest dimensions, that lose next to nothing."""
        search, settings = self._searches[-1], best

        def shrink(name: str, sizes: list[float]) -> Settings:
            kept = settings
            for size in sorted(sizes, reverse=True):
                is_ample = name == "dimensions" and size >= _AMPLE_DIMENSIONS
                gain = search.gain(settings | {name: size}, best, -2 * _SURE if is_ample else _SURE)
                if gain < -_SMALL_LOSS * search.mean(best):
                    break
                kept = settings | {name: size}
            return kept

        if "rank" in axes:
            settings = shrink("rank", [one for one in axes["rank"].values if one < best["rank"]])
        if axis := self.request.free.get("dimensions"):
            sizes = [one for one in axis.values if 0 < one < 0.85 * settings["rank"]]
            settings = shrink("dimensions", sizes)
        return settings

    def finish(self, settings: Settings) -> Settings:
        """The weights of the other terms. They rule out the quick way of scoring, so come last."""
        free = self.request.free
        if "friends_of_friends" in free:
            found = self._exact.climb(settings, {"friends_of_friends": free["friends_of_friends"]})
            if found != settings:
                names = ("penalty", "intercept", "friends_of_friends")
                near = {name: replace(free[name], reach=1) for name in names if name in free}
                settings = self._exact.climb(found, near)
        return self._exact.climb(settings, {k: v for k, v in free.items() if k == "friend_weight"})
