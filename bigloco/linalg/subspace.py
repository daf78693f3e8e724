"""The maths of the SVD: subspace iteration (Halko et al., 2011) with shifts (Feng et al., 2024).

For A = diag(r) · M · diag(c), each pass forms Y = AᵀAQ in one read of M, and then makes
Y − shift · Q orthonormal through its small Gram matrix. Both panels are as long as A is wide, so
callers pass whichever of a matrix and its transpose has fewer columns.

To keep weights out of the inner loop, the panels hold diag(c) · Q and diag(c)⁻¹ · Y.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigloco.kernels.products import fill_noise
from bigloco.linalg.panel import Panel, Rows
from bigloco.linalg.small import descending_eigh, safe_inverse, whitener
from bigloco.linalg.workspace import Workspace
from bigloco.store.matrix import Matrix

#: In float32, an eigenvalue of AᵀA below this share of the largest is rounding noise.
NOISE = 1e-7
_LEAST_LEFT = 1e-6


class Locked(NamedTuple):
    """Vectors L that were found before, and that Q stays orthogonal to."""

    #: diag(c) · L, and LᵀL.
    table: Panel
    gram: np.ndarray
    #: The largest eigenvalue of AᵀA.
    strongest: float


class Step(NamedTuple):
    """What one pass found: the next Q is (Y − shift · Q) · rotation − L · removal."""

    shift: np.float32
    rotation: np.ndarray
    removal: np.ndarray | None
    #: How far AᵀA stretches each of the next Q's columns, longest first.
    lengths: np.ndarray
    #: The next Q's transpose times the target.
    reach: np.ndarray | None


class Extraction(NamedTuple):
    squares: np.ndarray
    rotation: np.ndarray
    #: The Gram matrix of Q · rotation.
    overlap: np.ndarray


@dataclass
class Subspace:
    space: Workspace
    matrix: Matrix
    weights: tuple[np.ndarray, np.ndarray]
    locked: Locked | None = None
    #: A few columns, as long as Q, whose products with Q are wanted at each pass.
    target: Rows | None = None

    def __post_init__(self) -> None:
        self._row_scale = self.space.share(self.weights[0] ** 2)
        self._scale = self.space.share(self.weights[1])
        self.length = self.matrix.columns

    @property
    def found(self) -> int:
        return self.locked.table.columns if self.locked else 0

    def noise(self, columns: int, seed: int) -> Panel:
        """Columns of about unit length, larger where AᵀA's diagonal is, which is worth a pass."""
        rows, scale = self.weights
        diagonal = self.space.column_sums(self.matrix, 2, rows**2) * scale**2
        wanted = min(columns + self.found, self.length)
        enough = np.partition(diagonal, -wanted)[-wanted]
        sizes = (np.minimum(diagonal, enough) / enough) ** 2 if enough else np.sign(diagonal)
        sizes *= scale * np.sqrt(3 / max(np.square(sizes).sum(), 1))
        probe = self.space.panel(self.length, columns)
        self.space.map_tiles(
            partial(_noise, seed + self.found, columns),
            self.length,
            [self.space.share(sizes)],
            [probe],
        )
        return probe

    def scaled(self, vectors: Panel) -> Panel:
        """A probe whose Q is these vectors."""
        probe = self.space.panel(*vectors.shape)
        self.space.map_tiles(scale_rows, self.length, [vectors, self._scale], [probe])
        return probe

    def image(self, probe: Panel, label: str) -> Panel:
        return self.space.sandwich(self.matrix, self._row_scale, self.matrix, probe, label)

    def measure(self, probe: Panel, image: Panel, shift: np.float32, kind: type) -> Step:
        """`kind` is the type of the Gram matrix's sums."""
        others = [one for one in (self.locked and self.locked.table, self.target) if one]
        task = partial(_grams, shift, kind, bool(self.locked))
        gram, *products = self.space.map_tiles(
            task, self.length, [probe, image, self._scale, *others]
        )
        free, along = gram, None
        if self.locked:
            along = np.linalg.solve(self.locked.gram, products[0])
            free = gram - products[0].T @ along
        squares, directions = descending_eigh(free)
        lengths = np.sqrt(np.maximum(squares, max(squares[0] * NOISE**2, 1e-60)))
        rotation = directions / lengths
        if self.locked:  # What is left of a column that the locked ones held is rounding noise.
            rotation *= squares > _LEAST_LEFT * np.diagonal(gram).max()
        return Step(
            shift,
            rotation.astype(np.float32),
            None if along is None else (along @ rotation).astype(np.float32),
            lengths + shift,
            rotation.T @ products[-1] if self.target else None,
        )

    def advance(self, probe: Panel, image: Panel, step: Step) -> Panel:
        """The next probe, which may take this one's memory."""
        following = self.space.successor(probe, probe.columns)
        inputs = [probe, image, self._scale, *([self.locked.table] if self.locked else [])]
        task = partial(_next_probe, step.shift, step.rotation, step.removal)
        self.space.map_tiles(task, self.length, inputs, [following])
        return following

    def fill_in(self, probe: Panel, image: Panel, squares: np.ndarray) -> Panel:
        """The probe with Y / squares in each row that is all zero."""
        following = self.space.successor(probe, probe.columns)
        task = partial(_filled, safe_inverse(squares).astype(np.float32))
        self.space.map_tiles(task, self.length, [probe, image, self._scale], [following])
        return following

    def missing_share(self, probe: Panel, image: Panel) -> float:
        """The share of Y's energy in the rows where Q is all zero."""
        missing, total = self.space.map_tiles(_missing, self.length, [probe, image, self._scale])[0]
        return float(missing / total) if total else 0.0

    def extract(self, probe: Panel, image: Panel, kind: type, left: bool) -> Extraction:
        """Rayleigh-Ritz, from QᵀQ, QᵀY and, for the left vectors, YᵀY."""
        task = partial(_final_grams, kind, left)
        overlap, projected, *image_gram = self.space.map_tiles(
            task, self.length, [probe, image, self._scale]
        )
        projected = (projected + projected.T) / 2
        drift = overlap - np.eye(len(overlap))
        # For a nearly orthonormal Q, the first terms of the series spare an eigenproblem.
        nearly = np.abs(drift).max() < 1e-4
        basis = np.eye(len(overlap)) - drift / 2 if nearly else whitener(overlap, 1e-4)
        squares, vectors = descending_eigh(basis.T @ projected @ basis)
        strongest = self.locked.strongest if self.locked else squares[:1].sum()
        real = squares > max(strongest * NOISE, 0)
        squares, rotation = squares[real], basis @ vectors[:, real]
        if left:
            rotation /= np.sqrt(squares)
            squares, vectors = descending_eigh(rotation.T @ image_gram[0] @ rotation)
            squares, rotation = np.maximum(squares, 0), rotation @ vectors
        return Extraction(squares, rotation, rotation.T @ overlap @ rotation)


def scale_rows(first: int, tile: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    tile *= scale[:, None]
    return [tile]


def _noise(seed: int, columns: int, first: int, scale: np.ndarray) -> list[np.ndarray]:
    tile = np.empty((len(scale), columns), np.float32)
    fill_noise(tile, first, seed)
    return scale_rows(first, tile, scale)


def _shifted(
    shift: np.float32, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Y − shift · Q, written over `image`."""
    image *= scale[:, None]
    if shift:
        probe *= (shift * safe_inverse(scale))[:, None]
        image -= probe
    return image


def _grams(
    shift: np.float32, kind: type, has_locked: bool, first: int, *tiles: np.ndarray
) -> list[np.ndarray]:
    moved, (scale, *others) = _shifted(shift, *tiles[:3]), tiles[2:]
    exact: np.ndarray = moved.astype(kind, copy=False)
    products = [exact.T @ exact]
    if has_locked:
        products.append(others.pop(0).T @ (moved * safe_inverse(scale)[:, None]))
    return products + [moved.T @ target for target in others]


def _next_probe(
    shift: np.float32,
    rotation: np.ndarray,
    removal: np.ndarray | None,
    first: int,
    *tiles: np.ndarray,
) -> list[np.ndarray]:
    out = _shifted(shift, *tiles[:3]) @ rotation
    out *= tiles[2][:, None]
    if removal is not None:
        out -= tiles[3] @ removal
    return [out]


def _filled(
    inverses: np.ndarray, first: int, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    empty = ~probe.any(axis=1)
    probe[empty] = image[empty] * inverses * np.square(scale[empty, None])
    return [probe]


def _missing(
    first: int, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    energies = np.einsum("ij,ij->i", image, image) * scale**2
    return [np.array([energies[~probe.any(axis=1)].sum(), energies.sum()])]


def _final_grams(
    kind: type, left: bool, first: int, probe: np.ndarray, image: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    plain: np.ndarray = (probe * safe_inverse(scale)[:, None]).astype(kind, copy=False)
    grams: list[np.ndarray] = [
        plain.T @ plain,
        probe.astype(kind, copy=False).T @ image.astype(kind, copy=False),
    ]
    if left:
        true: np.ndarray = (image * scale[:, None]).astype(kind, copy=False)
        grams.append(true.T @ true)
    return grams
