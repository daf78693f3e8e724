"""Ids: the user's own text, and our number for each."""

from dataclasses import dataclass

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels import text as kernels
from bigloco.kernels.text import Text
from bigloco.runtime.location import Location
from bigloco.store.arrays import Array, write_array
from bigloco.store.snapshot import Snapshot

MAX_IDS = 2**31 - 2
_PARTS = ("offsets", "text", "source")
_SLOTS_PER_ID = 1.5
_STEP = 1 << 20


class Ids:
    """Numbered ids in flat arrays, each in one of up to 256 id spaces. Lookups are thread-safe."""

    def __init__(self, text: Text | None = None, spaces: np.ndarray | None = None) -> None:
        self._text = Text.of([]) if text is None else text
        self._size = self._text.size
        self._spaces = np.zeros(self._size, np.uint8) if spaces is None else spaces
        self._slots: np.ndarray | None = None

    def __len__(self) -> int:
        return self._size

    @property
    def text(self) -> Text:
        offsets = self._text.offsets[: self._size + 1]
        return Text(offsets, self._text.data[: offsets[-1]])

    @property
    def spaces(self) -> np.ndarray:
        return self._spaces[: self._size]

    @property
    def nbytes(self) -> int:
        table = 0 if self._slots is None else self._slots.nbytes
        return sum(part.nbytes for part in self.text) + self._size + table

    def take(self, numbers: np.ndarray) -> "Ids":
        return Ids(self._text.take(numbers), self._spaces[numbers])

    def names(self, numbers: np.ndarray) -> list[str]:
        return self._text.take(numbers).to_list()

    def index(self) -> np.ndarray:
        """The hash table, built on first use."""
        if self._slots is None:
            slots = np.zeros(int(self._size * _SLOTS_PER_ID) + 1, np.uint64)
            for start in range(0, self._size, _STEP):
                offsets = self.text.offsets[start : start + _STEP + 1]
                numbers = np.arange(start + 1, start + len(offsets), dtype=np.uint64)
                hashes, spaces = (
                    Text(offsets, self._text.data).hashes(),
                    self.spaces[start:][:_STEP],
                )
                kernels.place(slots, _table_hashes(hashes, spaces) | numbers)
            self._slots = slots
        return self._slots

    def drop_index(self) -> None:
        self._slots = None

    def find(self, text: Text, space: int = 0, hashes: np.ndarray | None = None) -> np.ndarray:
        """The number of each id, or -1. Pass `text.hashes()` if they are at hand."""
        return self._look_up(text, space, hashes, add=False)

    def add(self, text: Text, space: int = 0, hashes: np.ndarray | None = None) -> np.ndarray:
        """The number of each id; new ones are numbered as they come."""
        self.reserve(text.size, len(text.data))
        return self._look_up(text, space, hashes, add=True)

    def reserve(self, count: int, text_bytes: int) -> None:
        """Make room for `count` more ids."""
        size = self._size + count
        if size > MAX_IDS:
            raise InputError(
                f"There are more than {MAX_IDS:,} distinct ids of one kind, the limit."
            )
        used = self.text
        self._text = Text(
            _with_room(self._text.offsets, len(used.offsets), size + 1),
            _with_room(self._text.data, len(used.data), len(used.data) + text_bytes),
        )
        self._spaces = _with_room(self._spaces, self._size, size)
        if len(old := self.index()) < size * _SLOTS_PER_ID:
            self._slots = np.zeros(int(size * _SLOTS_PER_ID * 1.7) + 1, np.uint64)
            kernels.place(self._slots, old)

    def _look_up(
        self, text: Text, space: int, hashes: np.ndarray | None, *, add: bool
    ) -> np.ndarray:
        numbers = np.empty(text.size, np.int32)
        words = _table_hashes(text.hashes() if hashes is None else hashes, np.uint8(space))
        if len(words) != text.size:
            raise IndexError(f"There are {len(words)} hashes for {text.size} ids.")
        table = (self.index(), self._text, self._spaces, self._size)
        self._size = kernels.look_up(*table, text, words, space, add, numbers)
        return numbers

    def save(self, folder: Location) -> "StoredIds":
        parts = zip(_PARTS, (*self.text, self.spaces), strict=True)
        return StoredIds(*(write_array(folder / part, values) for part, values in parts))


def _table_hashes(hashes: np.ndarray, spaces: np.ndarray | np.uint8) -> np.ndarray:
    """The table goes by the low half of a hash, since ingest partitions ids by the high half."""
    words: np.ndarray = hashes + spaces
    words <<= 32
    return words


def _with_room(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    if needed <= len(array):
        return array
    # Room that is never touched takes no memory.
    larger = np.empty(2 * needed, array.dtype)
    larger[:used] = array[:used]
    return larger


@dataclass(frozen=True)
class StoredIds:
    """A handle on ids in a store or model."""

    offsets: Array
    text: Array
    source: Array

    @staticmethod
    def open(snapshot: Snapshot, name: str) -> "StoredIds":
        return StoredIds(*(snapshot.array(f"{name}/{part}") for part in _PARTS))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def nbytes(self) -> int:
        """The memory that they take once loaded and indexed."""
        return self.offsets.nbytes + self.text.nbytes + int(len(self) * (1 + 8 * _SLOTS_PER_ID))

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}/{part}": getattr(self, part) for part in _PARTS}

    def load(self, start: int = 0, stop: int | None = None) -> Ids:
        stop = len(self) if stop is None else stop
        offsets = self.offsets.read(start, stop + 1)
        data = self.text.read(int(offsets[0]), int(offsets[-1]))
        offsets -= offsets[0]
        return Ids(Text(offsets, data), self.source.read(start, stop))
