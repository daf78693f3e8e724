"""The memory that preparing a job takes, which depends on how many distinct ids its tables hold."""

from dataclasses import dataclass, field

import numpy as np

from bigloco.kernels.text import Text
from bigloco.runtime import budget
from bigloco.runtime.executor import Runtime
from bigloco.runtime.progress import log
from bigloco.store.ids import Ids, StoredIds

#: Beside its text, an id needs an offset, a table slot, counts, a sort key and a new number.
_BYTES_PER_ID = 64
#: Batches in flight between the reading, numbering and sorting threads.
_BUFFERS = 130 * budget.MB
#: Ids that take less than this are counted exactly, whatever the budget.
_SMALL = 16 * budget.MB
#: Past the budget, one id in this many is kept to estimate the rest, with a tenth to spare.
_THINNING, _SAFETY = 64, 1.1


def _sampled(text: Text) -> Text:
    return text.take(np.flatnonzero(text.hashes() % _THINNING == 0))


@dataclass
class Allowance:
    """Counts what is held, and refuses once, at the end, with a budget for the whole job.

    When the ids outgrow the budget, reading goes on with only a sample of them.
    """

    runtime: Runtime
    #: The least that the job will need after its preparations.
    later: float
    #: Whether the job is sure to be refused, so that what is read need not be kept or checked.
    lost: bool = False
    _held: float = 0
    _peak: float = 0
    _matrix: int = 0
    _growing: dict[Ids, Ids | None] = field(default_factory=dict)

    def hold(self, size: float) -> bool:
        """Set bytes aside, and say whether they may really be taken."""
        self._held += size
        self.lost |= self._held > _SMALL and self._needed() > self.runtime.memory
        return size <= _SMALL or not self.lost

    def lend(self, size: int) -> int | None:
        """For a stage that needs `size` bytes and frees them: what is held beside it, or None."""
        self._peak = max(self._peak, budget.OVERHEAD + self._held + size)
        self.lost |= self._peak > self.runtime.memory
        return None if self.lost else int(self._held)

    def load(self, ids: StoredIds, beside: int = 0) -> Ids:
        """Stored ids with `beside` more bytes for each, or none of them if they do not fit."""
        return ids.load() if self.hold(ids.nbytes + beside * len(ids)) else Ids()

    def hold_matrix(self, size: int, job: str) -> None:
        """Set bytes aside for a table that is loaded whole, in place of the last one."""
        self._matrix = size
        if size and self._needed() > self.runtime.memory:  # Its ids are yet to be seen.
            budget.require(
                max(self._needed(), self.later + _BUFFERS) + size, self.runtime.memory, job
            )

    def number(self, ids: Ids, text: Text, space: int = 0) -> np.ndarray:
        """Add `text` to `ids` and return its numbers, or -1 for all once the job is lost."""
        self._growing.setdefault(ids, None)
        if not self.lost and self._id_bytes() > _SMALL and self._needed() > self.runtime.memory:
            log.info("The ids do not fit the memory budget. Reading on, to find one that would do.")
            self.lost = True
        if not self.lost:
            return ids.add(text, space)
        sample = self._growing[ids]
        if sample is None and _BYTES_PER_ID * len(ids) + len(ids.text.data) > _SMALL / 4:
            sample = self._growing[ids] = Ids(_sampled(ids.text))
        _ = ids.add(text, space) if sample is None else sample.add(_sampled(text), space)
        return np.full(text.size, -1, np.int32)

    def size_of(self, ids: Ids) -> tuple[int, int]:
        """How many distinct ids were given for `ids`, and their bytes; estimates if it is lost."""
        sample = self._growing.get(ids)
        scale, seen = (1.0, ids) if sample is None else (_THINNING * _SAFETY, sample)
        return int(scale * len(seen)), int(scale * len(seen.text.data))

    @property
    def ids_seen(self) -> int:
        return sum(self.size_of(ids)[0] for ids in self._growing)

    def spare(self) -> float:
        """The bytes for entries, a third of what is left: they wait, are sorted, and wait again."""
        return max(self.runtime.memory - self._needed(), 0) / 3

    def settle(self, shared: float, per_thread: float, job: str) -> Runtime:
        """The runtime for a job with these further needs, or one refusal for all its stages."""
        runtime = self.runtime
        threads = runtime.task_threads if runtime.cluster else 1
        scoring = budget.OVERHEAD + shared + threads * (budget.PER_THREAD + per_thread)
        needed = max(self._needed(), self._peak, scoring, (runtime.memory + 1) * self.lost)
        if needed > runtime.memory:
            budget.require(needed + _SMALL * self.lost, runtime.memory, job)
        return runtime.narrowed(shared, per_thread, job)

    def _id_bytes(self) -> float:
        sizes = map(self.size_of, self._growing)
        return sum(_BYTES_PER_ID * count + 2 * text for count, text in sizes)

    def _needed(self) -> float:
        return budget.OVERHEAD + _BUFFERS + self._held + self._matrix + self._id_bytes()
