"""Lists of ids and sets of their numbers, in the forms that tasks exchange."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from bigloco.ingestion.entries import grouped
from bigloco.ingestion.exchange import Exchange, Packet, Sections
from bigloco.kernels import sorting as kernels
from bigloco.kernels.block import offsets_of
from bigloco.kernels.text import Text
from bigloco.store.matrix import Fields

#: Ids are grouped by the top bits of their hash. A task numbers a range of these buckets.
_BUCKET_BITS = 10
BUCKETS = 1 << _BUCKET_BITS


class Purpose(Enum):
    """Why some ids are listed."""

    ADD = auto()
    #: They own profiles, each of which replaces any earlier one.
    REPLACE = auto()
    #: They are in pairs to remove, so the store gains none of them.
    FIND = auto()
    FORGET = auto()
    STORED = auto()


@dataclass(frozen=True, eq=False)
class IdList:
    """Distinct ids of one space, with a section for each bucket."""

    sections: Sections
    space: int
    purpose: Purpose
    #: With `Purpose.REPLACE`, the source that the profiles belong to.
    source: int = 0


def put_by_hash(exchange: Exchange, text: Text, **more: np.ndarray) -> tuple[Sections, np.ndarray]:
    """Ids by bucket, with `more` about each; and the place in `text` of each."""
    buckets = text.hashes()
    buckets >>= 64 - _BUCKET_BITS
    listed = {"order": np.arange(text.size), **more}
    arrays, bounds = grouped(buckets.view(np.int64), np.arange(BUCKETS + 1), listed)
    order = arrays.pop("order")
    return put_text(exchange, text.take(order), arrays, bounds), order.astype(np.int32)


def put_text(exchange: Exchange, text: Text, more: Fields, bounds: np.ndarray) -> Sections:
    arrays = {"lengths": np.diff(text.offsets).astype(np.int32), "text": text.data, **more}
    return exchange.put_sections(arrays, bounds, text=text.offsets[bounds])


def text_of(arrays: Fields) -> Text:
    """The ids in a part of what `put_text` made."""
    offsets = offsets_of(arrays["lengths"])
    assert offsets[-1] == len(arrays["text"])
    return Text(offsets, arrays["text"])


@dataclass(frozen=True)
class NumberSet:
    """A set of the numbers of ids, at a bit for each number up to the largest."""

    packet: Packet

    @staticmethod
    def of(exchange: Exchange, numbers: np.ndarray) -> "NumberSet":
        members = np.zeros(int(numbers.max(initial=0)) + 9, bool)
        members[numbers] = True
        return NumberSet(exchange.put({"bits": np.packbits(members, bitorder="little")}))

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        found = np.empty(len(numbers), bool)
        kernels.find_members(self.packet.read("bits"), numbers, found)
        return found

    def close_gaps(self, numbers: np.ndarray) -> None:
        """Renumber in place, as if the members had never been there."""
        bits = self.packet.read("bits")
        ones = np.array([byte.bit_count() for byte in range(256)], np.uint8)
        kernels.close_gaps(bits, offsets_of(ones[bits]), numbers)
