"""The last finished pass of an iteration, kept so that an interrupted run can go on from it."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigloco.errors import DamageError
from bigloco.linalg.panel import Panel
from bigloco.linalg.workspace import Workspace
from bigloco.runtime.scratch import CHECKPOINTS

#: Saving a panel from memory may take about a thirtieth of the time, at a gigabyte a second.
_SECONDS_PER_BYTE = 30e-9


def _copy(first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile]


@dataclass
class Checkpoint:
    space: Workspace
    #: A digest of the data and of every setting that shapes the iteration.
    key: str
    _saved_at: float = field(default_factory=time.monotonic)

    def _names(self) -> list[str]:
        names = (self.space.runtime.scratch / CHECKPOINTS).names()
        return [name for name in names if name.startswith(f"{self.key}.")]

    def load(self) -> tuple[Panel, dict[str, Any]] | None:
        """The saved panel and state, unless there are none or they are damaged."""
        scratch = self.space.runtime.scratch
        for name in self._names():
            with suppress(DamageError, ValueError):
                saved = json.loads((scratch / CHECKPOINTS / name).read())
                rows, columns, width, tile = saved["layout"]
                stored = Panel(rows, columns, width, tile, scratch / name.partition(".")[2])
                panel = self.space.panel(rows, columns)
                self.space.map_tiles(_copy, rows, [stored], [panel])
                return panel, saved["state"]
        return None

    def save(self, panel: Panel, state: dict[str, Any]) -> None:
        """Keep a pass: always if it is in scratch, otherwise once that is worth the time."""
        worth = max(0.5, 4 * panel.rows * panel.columns * _SECONDS_PER_BYTE)
        if not panel.folder and time.monotonic() - self._saved_at < worth:
            return
        scratch, older = self.space.runtime.scratch, self._names()
        folder = self.space.copy_to_scratch(panel).folder
        assert folder
        saved = {"layout": [panel.rows, panel.columns, panel.width, panel.tile], "state": state}
        (scratch / CHECKPOINTS / f"{self.key}.{folder.name}").write(json.dumps(saved).encode())
        for name in older:
            (scratch / CHECKPOINTS / name).remove()
            (scratch / name.partition(".")[2]).remove()
        self._saved_at = time.monotonic()
