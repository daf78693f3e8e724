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
from bigloco.runtime.exchange import Files
from bigloco.runtime.scratch import CHECKPOINTS

#: Saving a panel that is not in files already may take about this share of the time.
_SHARE = 1 / 30
#: A guess at one save on a disk and in a bucket: seconds, and bytes a second.
_DISK, _BUCKET = (1 / 60, 1e9), (0.5, 1e8)


def _copy(first: int, tile: np.ndarray) -> list[np.ndarray]:
    return [tile]


@dataclass
class Checkpoint:
    space: Workspace
    #: A digest of the data and of every setting that shapes the iteration.
    key: str
    _saved_at: float = field(default_factory=time.monotonic)
    #: The folder that was resumed from. Workers may need it again, to redo a dead one's work.
    _origin: str | None = None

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
                folder = scratch / name.partition(".")[2]
                stored = Panel(rows, columns, width, tile, Files(folder))
                self._origin = folder.name if self.space.panels_with_workers else None
                panel = self.space.panel(rows, columns)
                self.space.map_tiles(_copy, rows, [stored], [panel])
                return panel, saved["state"]
        return None

    def save(self, panel: Panel, state: dict[str, Any]) -> None:
        """Keep a pass: always if it is in scratch, otherwise once that is worth the time."""
        scratch = self.space.runtime.scratch
        seconds, speed = _BUCKET if scratch.remote else _DISK
        worth = max(seconds, 4 * panel.rows * panel.columns / speed) / _SHARE
        if not isinstance(panel.cells, Files) and time.monotonic() - self._saved_at < worth:
            return
        older, folder = self._names(), self.space.copy_to_scratch(panel)
        saved = {"layout": [panel.rows, panel.columns, panel.width, panel.tile], "state": state}
        (scratch / CHECKPOINTS / f"{self.key}.{folder.name}").write(json.dumps(saved).encode())
        for name in older:
            if not name.endswith(folder.name):
                (scratch / CHECKPOINTS / name).discard()
            if (data := name.partition(".")[2]) not in (self._origin, folder.name):
                (scratch / data).discard()
        self._saved_at = time.monotonic()
