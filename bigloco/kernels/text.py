"""Many strings in two arrays, and a hash table over them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bigloco.kernels.block import offsets_of
from bigloco.kernels.bytes import copy_bytes, same_bytes
from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.products import mix
from bigloco.kernels.vectors import prefetch

if TYPE_CHECKING:
    import pyarrow as pa

_AHEAD = 32
_HALF = np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)


class Text(NamedTuple):
    """Strings as Arrow keeps them: string i is the UTF-8 in data[offsets[i]:offsets[i + 1]]."""

    offsets: np.ndarray
    data: np.ndarray

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def of(strings: Iterable[str]) -> "Text":
        encoded = [string.encode() for string in strings]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return Text(offsets_of(lengths), np.frombuffer(bytearray().join(encoded), np.uint8))

    @staticmethod
    def from_arrow(array: "pa.LargeStringArray") -> "Text":
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
        # Copies are writable, so that one compiled kernel serves every caller.
        used = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
        return Text(bounds - bounds[0], used.copy())

    def to_arrow(self) -> "pa.LargeStringArray":
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(self.size, *map(pa.py_buffer, self))

    def to_list(self) -> list[str]:
        raw, bounds = memoryview(self.data), self.offsets.tolist()  # type: ignore[arg-type]
        return [str(raw[bounds[i] : bounds[i + 1]], "utf-8") for i in range(self.size)]

    def take(self, which: np.ndarray) -> "Text":
        which = np.flatnonzero(which) if which.dtype == bool else which.astype(np.intp, copy=False)
        if len(which) and not 0 <= which.min() <= which.max() < self.size:
            raise IndexError(f"Strings {which.min()} to {which.max()} are not among {self.size}.")
        starts, offsets = np.empty(len(which), np.int64), np.zeros(len(which) + 1, np.int64)
        _find_strings(self.offsets, np.ascontiguousarray(which), starts, offsets)
        taken = Text(offsets, np.empty(offsets[-1], np.uint8))
        _copy_strings(self.data, starts, taken)
        return taken

    def hashes(self) -> np.ndarray:
        out = np.empty(self.size, np.uint64)
        _hash_strings(self, out)
        return out


@kernel
def _find_strings(
    offsets: np.ndarray, which: np.ndarray, starts: np.ndarray, new_offsets: np.ndarray
) -> None:
    end = 0
    for i in range(len(which)):
        prefetch(offsets, which[min(i + _AHEAD, len(which) - 1)])
        starts[i] = offsets[which[i]]
        end += offsets[which[i] + 1] - starts[i]
        new_offsets[i + 1] = end


@kernel
def _copy_strings(data: np.ndarray, starts: np.ndarray, out: Text) -> None:
    for i in range(len(starts)):
        prefetch(data, starts[min(i + _AHEAD, len(starts) - 1)])
        copy_bytes(out.data, out.offsets[i], data, starts[i], out.offsets[i + 1] - out.offsets[i])


@kernel
def _hash_strings(text: Text, out: np.ndarray) -> None:
    for i in range(len(out)):
        word = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for byte in range(np.uint64(text.offsets[i]), np.uint64(text.offsets[i + 1])):
            word = (word ^ text.data[byte]) * np.uint64(0x100000001B3)
        out[i] = mix(word)


@inlined
def _home(slots: np.ndarray, word: Any) -> Any:
    return np.int64((word >> _HALF) * np.uint64(len(slots)) >> _HALF)


@kernel
def place(slots: np.ndarray, entries: np.ndarray) -> None:
    """Put entries into a table. An entry is half of a hash, then its number plus one."""
    for i in range(len(entries)):
        prefetch(slots, _home(slots, entries[min(i + _AHEAD, len(entries) - 1)]))
        if entries[i]:
            at = _home(slots, entries[i])
            while slots[at]:
                at = at + 1 if at + 1 < len(slots) else 0
            slots[at] = entries[i]


@inlined
def _equal(known: Text, number: int, text: Text, i: int) -> bool:
    left, right = known.offsets[np.uint64(number)], text.offsets[np.uint64(i)]
    length = text.offsets[np.uint64(i + 1)] - right
    if known.offsets[np.uint64(number + 1)] - left != length:
        return False
    return same_bytes(known.data, left, text.data, right, length)


@kernel
def look_up(
    slots: np.ndarray,
    known: Text,
    spaces: np.ndarray,
    size: int,
    text: Text,
    hashes: np.ndarray,
    space: int,
    add: bool,
    out: np.ndarray,
) -> int:
    """Find each string's number within `space`; one not there is added, or gives -1.

    The top halves of `hashes` must differ between one string's spaces. When adding, the caller
    leaves room for every string. Returns the new number of strings.
    """
    last = len(hashes) - 1
    for i in range(len(hashes)):  # Guess by the hashes alone, to know what to fetch ahead.
        prefetch(slots, _home(slots, hashes[min(i + _AHEAD, last)]))
        at = _home(slots, hashes[i])
        while (slots[at] != 0) & (slots[at] >> _HALF != hashes[i] >> _HALF):
            at = at + 1 if at + 1 < len(slots) else 0
        out[i] = np.int64(slots[at] & _LOW) - 1
    for i in range(len(hashes)):
        later = min(i + _AHEAD, last)
        prefetch(slots, _home(slots, hashes[later]))
        prefetch(known.offsets, out[later])
        prefetch(known.data, known.offsets[max(out[min(i + _AHEAD // 2, last)], 0)])
        if out[i] >= 0 and _equal(known, out[i], text, i):
            continue
        tag, at, number = hashes[i] >> _HALF, _home(slots, hashes[i]), -1
        while slots[at] and number < 0:
            other: Any = np.int64(slots[at] & _LOW) - 1
            if slots[at] >> _HALF == tag and _equal(known, other, text, i):
                number = other
            at = at + 1 if at + 1 < len(slots) else 0
        if number < 0 and add:
            number, length = size, text.offsets[i + 1] - text.offsets[i]
            copy_bytes(known.data, known.offsets[size], text.data, text.offsets[i], length)
            end = known.offsets[size] + length
            size += 1
            known.offsets[size], spaces[number] = end, space
            slots[at] = tag << _HALF | np.uint64(size)
        out[i] = number
    return size


@kernel
def digest_pairs(
    left: np.ndarray, right: np.ndarray, values: np.ndarray, times: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out` a hash of each pair of hashes, and one of the pair with its value and time."""
    for i in range(len(left)):
        word = mix(mix(left[i]) + right[i])
        out[0] += word
        if len(values):
            word = mix(word + np.uint64(values[i]))
        if len(times):
            word = mix(word ^ times[i])
        out[1] += word
