"""The truncated SVD of a stored matrix: passes of `Subspace` until `Stopping` ends them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import msgspec
import numpy as np

from bigloco.linalg.checkpoint import Checkpoint
from bigloco.linalg.panel import Panel
from bigloco.linalg.stopping import FEWEST_PASSES, USUAL_TOLERANCE, Progress, Stopping
from bigloco.linalg.subspace import Step, Subspace
from bigloco.runtime.progress import log

#: Up to this many operations, a step is so quick that precision costs nothing.
_CHEAP = 1e9
#: Each pass's shift, as a share of the smallest length that the pass before gave to a unit vector;
#: the last share repeats. After pass 1, that length is the level of the bulk of the spectrum.
_SHIFTS = (0.0, 1.0, 0.7, 0.5)
#: A start is completed if rows that it lacks hold more than this share of its image's energy.
_MOST_MISSING = 1e-4


class Start(NamedTuple):
    """Singular values and right vectors of nearly the same matrix, to go on from."""

    values: np.ndarray
    vectors: Panel
    #: Whether they were chosen for what they predict, so that passes must not change their span.
    chosen: bool = False


class Convergence(TypedDict):
    passes: int
    converged: bool
    last_change: float
    tolerance: float


@dataclass(frozen=True)
class Iteration:
    seed: int
    stopping: Stopping
    #: Names the data and weights, for checkpoints; None keeps none.
    key: str | None = None
    start: Start | None = None


@dataclass(frozen=True)
class Decomposition:
    """The leading singular values, and the last pass, from which the vectors follow.

    With Q = diag(c)⁻¹ · probe and Y = diag(c) · image: A's right vectors are Q · rotation, or, if
    `left` was asked for, its left vectors are V = A · Q · rotation and AᵀV is Y · rotation.
    """

    values: np.ndarray
    probe: Panel
    image: Panel
    rotation: np.ndarray
    #: The Gram matrix of Q · rotation.
    overlap: np.ndarray
    report: Convergence
    resumed_after_pass: int = 0


def probe_columns(rank: int, length: int) -> int:
    """The rank plus oversampling, in whole slabs. A short matrix is taken whole."""
    wanted = -(-(rank + max(16, rank // 16)) // 32) * 32
    return length if length <= max(wanted, 128) else wanted


def free_passes(entries: int, length: int, columns: int) -> float:
    """How many passes take next to no time. With more than a few, a start would only do harm."""
    return 2 * _CHEAP // (columns * (entries + length * columns + 10 * columns**2))


def randomized_svd(
    subspace: Subspace, rank: int, iteration: Iteration, *, left: bool
) -> Decomposition:
    """Up to `rank` singular values."""
    space, length, start = subspace.space, subspace.length, iteration.start
    columns = start.vectors.columns if start else probe_columns(rank, length)
    space.preload(subspace.matrix)
    if start and start.chosen:
        return _within_span(subspace, start, left)
    free = free_passes(subspace.matrix.entries, length, columns)
    fewest = (
        0
        if start
        else max(iteration.stopping.fewest_passes, free * (not iteration.stopping.tolerance))
    )
    stopping, head_start = (
        replace(iteration.stopping, fewest_passes=fewest),
        FEWEST_PASSES * bool(start),
    )
    checkpoint = (
        Checkpoint(space, f"{iteration.key}-{rank}-{head_start}") if iteration.key else None
    )

    if saved := _resumed(checkpoint):
        probe, before = saved
    elif start:
        energy = float(np.square(start.values[:rank]).sum())
        probe, before = subspace.scaled(start.vectors), Progress(energy=energy)
    else:
        probe, before = subspace.noise(columns, iteration.seed), Progress()
    resumed = before.passes

    while True:
        age = before.passes + 1 + head_start
        image = subspace.image(probe, f"SVD pass {before.passes + 1}")
        # Until the columns are nearly orthogonal, their Gram matrix needs float64.
        kind = np.float64 if age <= 2 or length * columns**2 < _CHEAP else np.float32
        step = subspace.measure(probe, image, _shift(before.floor, age), kind)
        now = _progress(before, step, rank, age > 1, columns == length, left)
        change = now.change_since(before)
        if not FEWEST_PASSES < now.passes <= stopping.fewest_passes:  # Those take no time.
            log.info(f"SVD pass {now.passes}" + f": energy changed by {change:.2g}" * (age > 2))
        if stopping.is_done(now, before) and not (
            start and now.passes == 1 and subspace.missing_share(probe, image) > _MOST_MISSING
        ):
            break
        probe, before = subspace.advance(probe, image, step), now
        del image
        if checkpoint:
            checkpoint.save(probe, msgspec.to_builtins(now))

    if not (converged := stopping.is_settled(now, before)):
        log.warning(
            f"The SVD stopped at --max-passes {now.passes}, with its energy still changing by "
            f"{change:.2g}."
        )
    squares, rotation, overlap = subspace.extract(probe, image, kind, left)
    report = Convergence(
        passes=now.passes,
        converged=converged,
        last_change=change,
        tolerance=stopping.tolerance or USUAL_TOLERANCE,
    )
    return Decomposition(
        np.sqrt(squares[:rank]),
        probe,
        image,
        rotation[:, :rank],
        overlap[:rank, :rank],
        report,
        resumed,
    )


def extension(
    subspace: Subspace, rank: int, passes: int, iteration: Iteration, *, left: bool
) -> Decomposition:
    """The `rank` directions after the locked ones, from a fixed number of passes.

    Past the strongest directions the spectrum is nearly flat, so float32 does for every pass.
    """
    space, key = subspace.space, f"{iteration.key}-{rank}-after-{subspace.found}"
    space.preload(subspace.matrix)
    checkpoint = Checkpoint(space, key) if iteration.key else None
    probe, state = _resumed(checkpoint) or (subspace.noise(rank, iteration.seed), Progress())
    # With few directions left to pass over, a shift would only favour the weakest.
    is_shifted = subspace.length > 2 * (subspace.found + rank)
    while True:
        image = subspace.image(probe, f"SVD pass {(number := state.passes + 1)}")
        if number >= passes:
            break
        step = subspace.measure(probe, image, _shift(state.floor, number), np.float32)
        probe, floor = subspace.advance(probe, image, step), float(step.lengths[-1])
        del image
        state = Progress(number, floor=floor * is_shifted)
        if checkpoint:
            checkpoint.save(probe, msgspec.to_builtins(state))
    squares, rotation, overlap = subspace.extract(probe, image, np.float32, left)
    report = Convergence(passes=passes, converged=True, last_change=0.0, tolerance=USUAL_TOLERANCE)
    return Decomposition(np.sqrt(squares), probe, image, rotation, overlap, report)


def _resumed(checkpoint: Checkpoint | None) -> tuple[Panel, Progress] | None:
    if not (saved := checkpoint and checkpoint.load()):
        return None
    progress = msgspec.convert(saved[1], Progress)
    log.info(f"Resuming after pass {progress.passes}.")
    return saved[0], progress


def _shift(floor: float, age: int) -> np.float32:
    return np.float32(floor * _SHIFTS[min(age, len(_SHIFTS)) - 1])


def _progress(
    before: Progress, step: Step, rank: int, is_scaled: bool, is_whole: bool, left: bool
) -> Progress:
    """The first pass from noise, which is not `is_scaled`, says nothing of singular values."""
    lengths, explained = step.lengths[:rank], 0.0
    if is_scaled and step.reach is not None:
        explained = float(np.square(step.reach[:rank]).sum(axis=1) @ (lengths ** (left - 1.0)))
    floor = 0.0 if is_whole else float(step.lengths[-1])
    return Progress(before.passes + 1, float(lengths.sum()) * is_scaled, floor, explained)


def _within_span(subspace: Subspace, start: Start, left: bool) -> Decomposition:
    """The best vectors in the start's span, once the rows that it lacks are filled in."""
    probe, passes = subspace.scaled(start.vectors), 1
    image = subspace.image(probe, "SVD pass 1")
    if subspace.missing_share(probe, image) > _MOST_MISSING:
        probe, passes = subspace.fill_in(probe, image, start.values**2), 2
        del image
        image = subspace.image(probe, "SVD pass 2")
    squares, rotation, overlap = subspace.extract(probe, image, np.float32, left)
    report = Convergence(passes=passes, converged=True, last_change=0.0, tolerance=USUAL_TOLERANCE)
    return Decomposition(np.sqrt(squares), probe, image, rotation, overlap, report)
