"""Joining and parting panels by their columns. In memory, whole slabs are shared, not copied."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigloco.linalg.panel import Panel
from bigloco.linalg.workspace import Workspace


def joined(space: Workspace, left: Panel, right: Panel) -> Panel:
    columns = left.columns + right.columns
    if (
        _splits_freely(left, left.columns)
        and _splits_freely(right, 0)
        and left.width == right.width
    ):
        return replace(right, columns=columns, slabs=[*left.slabs, *right.slabs])
    out = space.panel(left.rows, columns)
    space.map_tiles(_side_by_side, out.rows, [left, right], [out])
    return out


def columns_after(space: Workspace, panel: Panel, skipped: int) -> Panel:
    if _splits_freely(panel, skipped):
        slabs = panel.slabs[skipped // panel.width :]
        return replace(panel, columns=panel.columns - skipped, slabs=slabs)
    out = space.panel(panel.rows, panel.columns - skipped)
    space.map_tiles(partial(_after, skipped), out.rows, [panel], [out])
    return out


def _splits_freely(panel: Panel, column: int) -> bool:
    return not panel.cells and column % panel.width == 0


def _side_by_side(first: int, *tiles: np.ndarray) -> list[np.ndarray]:
    return [np.hstack(tiles)]


def _after(skipped: int, first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile[:, skipped:]]
