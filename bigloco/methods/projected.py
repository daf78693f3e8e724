"""Methods that project likes onto V and then map the result to items through a small matrix."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from bigloco.linalg.plan import Needs
from bigloco.methods.basis import Basis, basis_needs
from bigloco.methods.method import Method, Settings
from bigloco.methods.training import Sample, Training
from bigloco.model.model import Head, Model, Moments
from bigloco.runtime.shared import Latest
from bigloco.scoring.metrics import DEPTH
from bigloco.scoring.scorer import Embedder, Scorer, dense

#: The direction whose penalty a taper leaves as it is.
_PIVOT = 50


def penalties(values: np.ndarray, settings: Settings) -> np.ndarray:
    """One for each singular value. A taper fades out what a rank would cut off."""
    pivot = values[min(_PIVOT, len(values)) - 1]
    return settings["penalty"] * (pivot / values) ** (2 * settings.get("taper", 0))


def ridge_inverse(gram: np.ndarray, penalty: np.ndarray, intercept: float) -> np.ndarray:
    """(EᵀE + diag(penalty))⁻¹ on the first len(penalty) features and the constant.

    An `intercept` of 0 leaves the constant out; otherwise that share of the fitted bias is kept.
    """
    size = len(penalty)
    block = gram[:size, :size] + np.diag(penalty)
    diagonal = np.diagonal(block)
    is_diagonal = np.count_nonzero(block) == size
    out = np.zeros((size + 1, size + 1))
    out[:size, :size] = np.diag(1 / diagonal) if is_diagonal else np.linalg.inv(block)
    if intercept:  # Border the inverse with the constant, through its Schur complement.
        border = np.append(-out[:size, :size] @ gram[:size, -1], 1)
        rest = gram[-1, -1] + border[:size] @ gram[:size, -1]
        if rest > 1e-6 * gram[-1, -1]:
            out += np.outer(border, border) / rest
        out[size] *= intercept
    return out


def item_damping(buyers: np.ndarray, settings: Settings) -> np.ndarray:
    """Least squares favours popular items a little more than a ranking should."""
    return ((1 + buyers) ** -settings.get("damping", 0.0)).astype(np.float32)


def solve_tile(
    mapping: np.ndarray, first: int, cross: np.ndarray, totals: np.ndarray, damping: np.ndarray
) -> list[np.ndarray]:
    """Items' factors and biases: mapping · [cross, totals]ᵀ · diag(damping)."""
    solved = cross[:, : mapping.shape[1] - 1] @ mapping[:, :-1].T
    solved += totals[:, None] * mapping[:, -1]
    solved *= damping[:, None]
    return [solved[:, :-1], solved[:, -1:]]


class Projected(Method):
    """Scores are [head(xV), 1] · mapping · [cross, totals]ᵀ; settings change only the mapping."""

    takes: ClassVar[tuple[str, ...]] = ("weighting", "tolerance", "max_passes", "friend_votes")
    reach = 2

    def __init__(self, data: Training, rank: int, *, scored: bool = False) -> None:
        super().__init__(data, rank, scored=scored)
        self._embedded, self._scorer, self._regression = Latest(), Latest(), Latest()

    @classmethod
    def needs(cls, data: Training, rank: int) -> Needs:
        return basis_needs(data, rank)

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.data, self.space, self.weights, self.rank)

    def rank_of(self, settings: Settings) -> int:
        return min(settings["rank"], self.basis.rank)

    def regression(self, settings: Settings) -> tuple[Head, Moments]:
        """Asked again for settings that share them, this returns the same moments."""
        raise NotImplementedError

    def mapping(self, settings: Settings) -> np.ndarray:
        """Equation 18's inverse."""
        penalty = penalties(self.basis.values[: self.rank_of(settings)], settings)
        return ridge_inverse(self.regression(settings)[1].gram, penalty, settings["intercept"])

    def fixed_bias(self) -> np.ndarray | None:
        return None

    def parts(self, settings: Settings) -> dict[str, Any]:
        (head, moments), space, rank = self.regression(settings), self.space, self.rank_of(settings)
        mapping = self.mapping(settings).astype(np.float32)
        count = self.data.count("items")
        items, fitted_bias = space.panel(count, len(mapping) - 1), space.panel(count, 1)
        inputs: list[Any] = [
            moments.cross,
            space.share(moments.totals),
            space.share(item_damping(self.buyers, settings)),
        ]
        space.map_tiles(partial(solve_tile, mapping), count, inputs, [items, fitted_bias])
        bias = self.fixed_bias()
        if settings.get("intercept"):
            bias = fitted_bias.read()[:, 0] + (0 if bias is None else bias)
        values = self.basis.values[:rank]
        facts = {
            "rank": rank,
            "singular_values": values.tolist(),
            "captured_energy": float((values**2).sum() / self.weights.energy),
            "training_likes": self.weights.likes,
            **self.basis.report,
        }
        return {
            "factors": replace(self.basis.factors(rank), items=items, head=head),
            "bias": bias,
            "facts": facts,
        }

    def lists(self, sample: Sample, settings: Settings) -> np.ndarray:
        """Applies the mapping to the few users rather than to every item."""
        if "friend_weight" in settings:
            return super().lists(sample, settings)
        (head, moments), mapping, factors = (
            self.regression(settings),
            self.mapping(settings),
            self.basis.factors(),
        )
        size = mapping.shape[1] - 1
        # Whitening the items' side keeps the scorer's bound tight.
        scale = (
            np.sqrt(np.append(np.diagonal(moments.gram)[:size], moments.gram[-1, -1])).astype(
                np.float32
            )
            + 1e-9
        )

        def scorer() -> Scorer:
            items = np.empty((self.data.count("items"), size + 1), np.float32)
            for start in range(0, len(items), self.plan.tile_rows):
                stop = min(start + self.plan.tile_rows, len(items))
                items[start:stop, :size] = dense(moments.cross, start, stop)[:, :size]
            items[:, size] = moments.totals
            items /= scale
            items *= item_damping(self.buyers, settings)[:, None]
            bare = replace(factors, items=items, likers=None)
            return Scorer(Model(*self.popularity, factors=bare, bias=self.fixed_bias()))

        embedded = self._embedded.get(
            sample, lambda: Embedder(factors)(factors.weighting.apply(sample.likes))
        )
        features = head.apply(embedded[:, : self.rank_of(settings)])
        mapping = (mapping * scale).astype(np.float32)
        vectors = features @ mapping[:-1] + mapping[-1]
        key = (self.rank_of(settings), settings.get("gamma"), settings.get("damping"))
        top, runtime = self._scorer.get(key, scorer).top, self.space.runtime.local()
        shares = np.array_split(np.arange(len(vectors)), runtime.threads)
        tasks = [partial(top, sample.likes.take(s), DEPTH, features=vectors[s]) for s in shares]
        return np.vstack([ranking.items for ranking in runtime.run(tasks)])
