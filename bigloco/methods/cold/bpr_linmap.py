"""BPR-LinMap-Low: BPR factors R ≈ U · Vᵀ, then equation 8 maps the projected likes to U."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bigloco.configs.cold import BprLinMapConfig
from bigloco.errors import DivergenceError
from bigloco.kernels.sgd import ranking_steps, shuffle
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.plan import Needs
from bigloco.methods.cold.loco import equation_18
from bigloco.methods.cold.projected import Projected
from bigloco.model.facts import Settings
from bigloco.model.model import Moments
from bigloco.store.matrix import Matrix
from bigloco.training.axes import RANKS, Axis, penalty_axis
from bigloco.training.regression import Regression, Solution, Sums

_FACTORS, _EPOCHS, _RATE, _DECAY = 64, 30, 0.05, 0.01
#: Few purchases get more epochs, up to ten times as many, to make this many steps.
_FEWEST_STEPS = 200_000


def _factor_count(rank: int) -> int:
    return min(rank, _FACTORS)


def train_bpr(
    purchases: Matrix, warm: Rows, outputs: tuple[Panel, Panel], epochs: int, rate: float, seed: int
) -> None:
    """Maximise Σ ln σ(bought − unbought) by SGD; write users' and items' factors, biases last."""
    rng = np.random.default_rng([seed, 3])
    allowed = warm.read(0, purchases.rows) > 0
    users, items = (rng.standard_normal(panel.shape, np.float32) for panel in outputs)
    bought = np.zeros(purchases.columns, bool)
    for first, block in purchases.blocks():
        bought[block.indices[allowed[first:][block.row_of_entries()]]] = True
    for factors, active in ((users, allowed), (items, bought)):
        factors *= np.float32(0.05) * active[:, None]
        factors[:, -1] = 0
    candidates, spans = np.flatnonzero(bought).astype(np.int32), purchases.spans()
    for _ in range(epochs):
        for start, stop in (spans[n] for n in rng.permutation(len(spans))):
            block = purchases.load(start, stop)
            if not allowed[start:stop].all():
                block = block.keep(np.repeat(allowed[start:stop], block.counts))
            order = np.zeros(len(block.indices), np.int32)
            salt = int(rng.integers(2**62))
            shuffle(order, salt)
            ranking_steps(
                block,
                block.row_of_entries(),
                order,
                candidates,
                users[start:stop],
                items,
                rate,
                _DECAY,
                salt,
            )
        if not np.abs(items).max() < 1e6:
            raise DivergenceError(
                f"BPR diverged at a learning rate of {rate:g}. Lower --learning-rate."
            )
    for panel, factors in zip(outputs, (users, items), strict=True):
        for start, stop in panel.tiles():
            panel.write(start, factors[start:stop])


class BprLinMap(Projected[BprLinMapConfig]):
    name = "bpr-linmap"

    def axes(self) -> dict[str, Axis]:
        data = self.data
        return {
            "penalty": penalty_axis(data, self.weighting),
            "intercept": Axis((0.0, 1.0), 1.0, plain=0.0),
            "rank": Axis(RANKS, RANKS[-1], reach=2),
        }

    def needs(self) -> Needs:
        data, rank = self.data, self.rank
        needs = super().needs()
        rows = data.count("users") + data.count("items")
        return replace(
            needs,
            panel_rows=needs.panel_rows
            + data.count("users")
            + rows * (_factor_count(rank) + 16) // needs.columns,
            held=needs.held + 4 * rows * (_factor_count(rank) + 1),
            passes=needs.passes + (self.config.epochs or _EPOCHS),
            note="BPR holds every user's and item's factors in the memory of one process.",
        )

    @cached_property
    def factors(self) -> tuple[Panel, Panel]:
        data, options, columns = self.data, self.config, _factor_count(self.rank) + 1
        users, items = (self.space.panel(data.count(kind), columns) for kind in ("users", "items"))
        epochs = int(np.clip(_FEWEST_STEPS // self.buyers.sum(), _EPOCHS, 10 * _EPOCHS))
        steps = (options.epochs or epochs, options.learning_rate or _RATE, options.seed)
        task = partial(
            train_bpr, data.purchases.by_user, self.space.share(data.warm), (users, items), *steps
        )
        self.space.runtime.run([task], "Training BPR")
        return users, items

    def solve(self, settings: Settings) -> Solution:
        """Equation 14: ridge regression, with U · Vᵀ in the place of R."""
        (users, items), space = self.factors, self.space

        def add_up() -> Sums:
            cross, sums = space.map_tiles(
                _against_users, users.rows, [self.basis.embeddings(), users]
            )
            totals = space.transform(items, items.rows, sums[:, None]).read()[:, 0]
            moments = Moments(self.basis.gram(), space.transform(items, items.rows, cross), totals)
            return Sums(space, moments, self.basis.values, self.buyers)

        solution = equation_18(self._sums.get(None, add_up), Regression.of(settings))
        return replace(solution, fixed_bias=self._item_biases)

    @cached_property
    def _item_biases(self) -> np.ndarray:
        return self.factors[1].read()[:, -1].copy()


def _against_users(first: int, embeddings: np.ndarray, users: np.ndarray) -> list[np.ndarray]:
    return [users.T @ embeddings, users.sum(axis=0, dtype=np.float64)]
