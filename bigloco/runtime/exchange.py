"""How tasks hand named arrays to later tasks: through scratch files, or as dask's own data."""

import secrets
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import google_crc32c
import numpy as np

from bigloco.errors import DamageError
from bigloco.runtime.location import Location
from bigloco.runtime.requests import concurrently

if TYPE_CHECKING:
    from distributed import Future

    from bigloco.runtime.cluster import Cluster

Arrays = Mapping[str, np.ndarray]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _checksum(raw: np.ndarray) -> bytes:
    return int(google_crc32c.value(raw)).to_bytes(4, "little")


@dataclass(frozen=True)
class Files:
    """A file for each array, with its checksum."""

    folder: Location

    def only(self, names: Iterable[str]) -> "Files":
        return self

    def read(self, targets: Arrays) -> None:
        """Fill each contiguous array with what was written under its name."""
        self._each(self._read, targets)

    def write(self, arrays: Arrays, groups: Mapping[str, Hashable] | None = None) -> None:
        self._each(lambda file, raw: file.write(raw, _checksum(raw)), arrays)

    def _each(self, request: Callable[[Location, np.ndarray], None], arrays: Arrays) -> None:
        def one(name: str) -> None:
            request(self.folder / name, _bytes_of(arrays[name]))

        list((concurrently if self.folder.remote else map)(one, arrays))

    @staticmethod
    def _read(file: Location, raw: np.ndarray) -> None:
        try:
            intact = file.read_into(raw) == _checksum(raw)
        except FileNotFoundError:
            intact = False
        if not intact:
            raise DamageError(f"The scratch file {file} is lost or altered. Run the command again.")


@dataclass(frozen=True, eq=False)
class Piece:
    """Some arrays that one task wrote, and that move between workers together."""

    future: "Future[dict[str, np.ndarray]]"
    nbytes: int


@dataclass(frozen=True, eq=False)
class Exchange:
    """Arrays that stay with the workers, as the client sees them.

    A task that holds an exchange depends on its pieces, so dask brings them to that task, and
    computes them again if their worker dies. The task itself sees a `Delivery`.
    """

    cluster: "Cluster"
    #: Where the arrays go if one task needs more of them than a worker can hold.
    overflow: Files
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    pieces: dict[str, Piece] = field(default_factory=dict)
    #: The names that are in `overflow` as well.
    saved: set[str] = field(default_factory=set)
    #: The names that a task may read; None for all.
    wanted: tuple[str, ...] | None = None

    def only(self, names: Iterable[str]) -> "Exchange":
        """The same exchange, for a task that reads no other arrays than these."""
        return replace(self, wanted=tuple(names))

    def needed(self) -> list[Piece]:
        names = self.pieces if self.wanted is None else self.wanted
        return list(dict.fromkeys(self.pieces[name] for name in names))

    def read(self, targets: Arrays) -> None:
        pieces = self.only(targets).needed()
        arrays = dict(zip(pieces, self.cluster.gather([one.future for one in pieces]), strict=True))
        for name, target in targets.items():
            target[...] = arrays[self.pieces[name]][name]

    def write(self, arrays: Arrays, groups: Mapping[str, Hashable] | None = None) -> None:
        """From the client. The scheduler keeps a copy, so that no worker's death can lose it."""
        piece = Piece(self.cluster.keep(dict(arrays)), sum(one.nbytes for one in arrays.values()))
        self.add(arrays, piece)

    def add(self, names: Iterable[str], piece: Piece) -> None:
        for name in names:
            self.pieces[name] = piece
            self.saved.discard(name)

    def names_by_piece(self) -> list[list[str]]:
        found: dict[Piece, list[str]] = {}
        for name, piece in self.pieces.items():
            found.setdefault(piece, []).append(name)
        return list(found.values())


@dataclass(frozen=True, eq=False)
class Delivery:
    """An exchange as one task sees it: what it was brought, and what it has written."""

    overflow: Files
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    written: dict[Hashable, dict[str, np.ndarray]] = field(default_factory=dict)

    def only(self, names: Iterable[str]) -> "Delivery":
        return self

    def read(self, targets: Arrays) -> None:
        for name in targets.keys() & self.arrays.keys():
            targets[name][...] = self.arrays[name]
        self.overflow.read({name: targets[name] for name in targets.keys() - self.arrays.keys()})

    def write(self, arrays: Arrays, groups: Mapping[str, Hashable] | None = None) -> None:
        """Keep arrays that the task will not change again. Each group becomes one piece."""
        self.arrays.update(arrays)
        for name, array in arrays.items():
            self.written.setdefault(groups[name] if groups else None, {})[name] = array
