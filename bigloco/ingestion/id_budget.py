"""The memory that reading tables takes, which depends on how many distinct ids they hold."""

from dataclasses import dataclass, field

import numpy as np

from bigloco.kernels.text import Text
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime
from bigloco.runtime.progress import log
from bigloco.store.ids import Ids

#: Beside its text, an id needs an offset, a table slot, counts, a sort key and a new number.
_BYTES_PER_ID = 64
#: Batches in flight between the reading, numbering and sorting threads.
_BUFFERS = 140 * budget.MB
#: Asked for on top of a refused job's needs: for sorting, and for ids that are yet to be seen.
_MARGIN = 50 * budget.MB
#: Past the budget, one id in this many is kept to estimate the rest, with a twentieth to spare.
_THINNING, _SAFETY = 64, 1.05


def _id_bytes(ids: Ids) -> int:
    return _BYTES_PER_ID * len(ids) + 2 * len(ids.text.data)


def _sampled(text: Text) -> np.ndarray:
    return np.flatnonzero(text.hashes() % _THINNING == 0)


@dataclass
class IdBudget:
    """The memory left for entries, which shrinks as ids come in.

    Once the ids outgrow the budget, reading goes on with only a sample of them, so that `check`
    can name a budget for the whole input.
    """

    runtime: Runtime
    ids: list[Ids]
    reserved: int = 0
    loaded: int = 0
    _samples: dict[Ids, Ids] = field(default_factory=dict)

    def number(self, ids: Ids, text: Text, space: int = 0) -> np.ndarray:
        """Add `text` to `ids` and return its numbers, or -1 for all once the job is lost."""
        if not self._samples and self._needed() > self.runtime.memory:
            log.info("The ids do not fit the memory budget. Reading on, to find one that would do.")
            self._samples = {one: one.take(_sampled(one.text)) for one in self.ids}
        if not self._samples:
            return ids.add(text, space)
        self._samples[ids].add(text.take(_sampled(text)), space)
        return np.full(text.size, -1, np.int32)

    def check(self) -> None:
        """Refuse the job if its ids do not fit. Call this when all of them have been read."""
        if self._samples or self._needed() > self.runtime.memory:
            estimate = _THINNING * _SAFETY * sum(map(_id_bytes, self._samples.values()))
            more = max(estimate - sum(map(_id_bytes, self.ids)), 0)
            needed = max(self._needed() + more, self.runtime.memory) + _MARGIN
            budget.require(needed, self.runtime.memory, "Holding the distinct ids")

    def hold(self, size: int, job: str) -> None:
        """Set `size` bytes aside for a table that is loaded whole, in place of the last one."""
        self.loaded = 0
        if size:
            budget.require(self._needed() + size + _MARGIN, self.runtime.memory, job)
        self.loaded = size

    def _needed(self) -> int:
        fixed = budget.OVERHEAD + _BUFFERS + self.reserved + self.loaded
        return fixed + sum(map(_id_bytes, self.ids))

    def __call__(self) -> float:
        """A third of it: entries wait, are sorted, and wait again, all at once."""
        return max(self.runtime.memory - self._needed(), 0) / 3
