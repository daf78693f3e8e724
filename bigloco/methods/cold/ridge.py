"""Equation 16, W = (XᵀX + λI)⁻¹ XᵀR, by conjugate gradients on a slab of items at a time.

For wide data it solves the same problem among users: W = Xᵀ (XXᵀ + λI)⁻¹ R.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigloco.configs.cold import RidgeConfig
from bigloco.errors import DivergenceError
from bigloco.kernels import products
from bigloco.kernels.vectors import aligned_zeros, lanes_of
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.plan import Needs
from bigloco.linalg.small import safe_inverse
from bigloco.linalg.tasks import sandwich_slab
from bigloco.model.facts import Report, Settings
from bigloco.model.model import Factors, Model
from bigloco.runtime.progress import log
from bigloco.store.matrix import Matrix
from bigloco.training.axes import Axis, penalty_axis
from bigloco.training.method import Method
from bigloco.training.weights import dense_pages, factors_from_users, long_side

_TOLERANCE, _MOST_PASSES = 1e-5, 1000
#: Terms this many times larger than their sum cost float32 scores their third digit.
_MOST_CANCELLATION = 5e3


@dataclass(frozen=True)
class _System:
    """The system AᵀA + penalty · I, for A = diag(√row_scale) · matrix · diag(column_scale)."""

    matrix: Matrix
    row_scale: Rows
    column_scale: Rows
    #: The diagonal of AᵀA.
    diagonal: Rows
    purchases: Matrix
    #: Scales the rows of the purchases on their way to the right-hand side.
    purchase_scale: Rows
    wide: bool
    penalty: float
    tolerance: float
    most_passes: int

    def _right_side(self, first_item: int, width: int) -> np.ndarray:
        """Columns of R, or of XᵀR before its rows are scaled."""
        identity = np.eye(width, dtype=np.float32)
        out = aligned_zeros(self.matrix.columns, width)
        for start, stop in (self.purchases if self.wide else self.matrix).spans():
            block = self.purchases.load(start, stop)
            scale = self.purchase_scale.read(start, stop)
            block = block.keep((block.indices >= first_item) & (block.indices < first_item + width))
            block = block._replace(indices=block.indices - np.int32(first_item))
            if self.wide:
                products.gather(block, scale, identity, out[start:stop], lanes_of(out))
            else:
                products.gather_scatter(
                    self.matrix.load(start, stop), scale, block, identity, out, lanes_of(out)
                )
        return out

    @np.errstate(over="ignore", invalid="ignore")
    def solve(self, out: Panel, slab: int) -> tuple[int, bool]:
        """Write one slab of the solution, and return the passes taken and whether it converged."""
        scale = self.column_scale.read(0, out.rows)[:, None]
        residual = self._right_side(slab * out.width, out.widths[slab])
        residual *= (scale != 0) if self.wide else scale
        solution, direction = out.blank_slab(slab), residual.copy()
        scaled = aligned_zeros(*residual.shape)
        image = aligned_zeros(*residual.shape)
        size = _dots(residual, residual)
        start, goal, passes = size, np.maximum(size * self.tolerance**2, 1e-30), 0
        largest = np.abs(residual).max(axis=0)
        while (size > goal).any() and passes < self.most_passes:
            np.multiply(direction, scale, out=scaled)
            image[:] = 0
            sandwich_slab(None, self.row_scale, self.matrix, scaled, image)
            image *= scale
            image += np.multiply(direction, np.float32(self.penalty), out=scaled)
            step = size * safe_inverse(_dots(direction, image)) * (size > goal)
            solution += np.multiply(direction, step, out=scaled)
            residual -= np.multiply(image, step, out=scaled)
            size, before = _dots(residual, residual), size
            direction *= size * safe_inverse(before) * (size > goal)
            direction += residual
            passes += 1
        sound = (size <= start).all()
        if self.wide:
            # Among users with the same likes the solution grows as 1 / λ, and must then cancel.
            terms = np.multiply(solution, self.diagonal.read(0, out.rows)[:, None], out=scaled)
            sound &= (np.abs(terms, out=terms).max(axis=0) <= _MOST_CANCELLATION * largest).all()
            solution *= scale
        if not (sound and np.isfinite(solution.sum())):
            raise DivergenceError(
                f"A penalty of {self.penalty:g} is too small for ridge to solve this data in "
                "float32. Raise --penalty, or use --weighting balanced or --method loco."
            )
        out.write_slab(slab, 0, solution)
        return passes, not (size > goal).any()


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between matching columns, summed in runs to keep float32 accurate."""
    runs = [slice(at, at + 4096) for at in range(0, len(left), 4096)]
    sums: np.ndarray = np.sum(
        [np.einsum("ij,ij->j", left[run], right[run]) for run in runs], axis=0
    )
    return sums


class Ridge(Method[RidgeConfig]):
    name = "ridge"

    def axes(self) -> dict[str, Axis]:
        data = self.data
        return {"penalty": penalty_axis(data, self.weighting)}

    def needs(self) -> Needs:
        data = self.data
        short, items = long_side(data).columns, data.count("items")
        rows = short + data.is_wide * dense_pages(data)
        # Scoring holds W whole, and a model that could not be loaded is not worth its passes.
        held = 4 * items * rows
        return Needs(
            panel_rows=rows + 5 * short * min(32 * data.runtime.slots, items + 32) // items,
            columns=items,
            task_rows=5 * short,
            data=long_side(data).nbytes + data.purchases.by_user.nbytes,
            held=held,
            per_thread=8 * items * min(rows, 1024),
            passes=self.config.max_passes or _MOST_PASSES,
            note=(
                "The model is dense: a weight for every item and every page, or every user if "
                "they are fewer."
            ),
        )

    def fit(self, settings: Settings) -> Model:
        data, space, weights, options = self.data, self.space, self.weights, self.config
        rows, columns = (
            (weights.pages, weights.likers) if data.is_wide else (weights.likers, weights.pages)
        )
        system = _System(
            long_side(data),
            space.share(rows**2),
            space.share(columns),
            space.share(space.column_sums(long_side(data), 2, rows**2) * columns**2),
            data.purchases.by_user,
            space.share(weights.buyers * (1 if data.is_wide else weights.likers)),
            data.is_wide,
            settings["penalty"],
            options.tolerance or _TOLERANCE,
            options.max_passes or _MOST_PASSES,
        )
        out = space.panel(len(columns), data.count("items"))
        results = space.runtime.run(
            [partial(system.solve, out, n) for n in range(len(out.widths))], "Solving"
        )
        passes = max(n for n, _ in results)
        converged = all(done for _, done in results)
        if not converged:
            log.warning(
                f"Ridge did not converge in {passes} passes. Raise --penalty or --max-passes."
            )
        factors = (
            factors_from_users(data, space, weights, out)
            if data.is_wide
            else Factors(weights.weighting, out)
        )
        return replace(
            self.popular, factors=factors, report=Report(passes=passes, converged=converged)
        )
