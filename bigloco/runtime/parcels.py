"""A task on its way to a worker, and what it leaves there."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from distributed import get_worker

from bigloco.errors import ClusterError
from bigloco.runtime import workers
from bigloco.runtime.exchange import Delivery, Exchange, Piece
from bigloco.runtime.shared import Memo

_SAMPLE = 64
#: Another processor may round differently, but by far less than this share of a piece's values.
_ROUNDING = 1e-2


class Parcel(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickled task, with the exchanges that it holds. Each memo arrives as the worker's own."""

    def __init__(self, task: Callable[[], Any]) -> None:
        buffer = io.BytesIO()
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self.exchanges: list[Exchange] = []
        self.dump(task)
        self.content = buffer.getvalue()

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if isinstance(value, Exchange):
            if value not in self.exchanges:
                self.exchanges.append(value)
            return Delivery, value.name, value.overflow
        return (Memo, value.name, value.capacity) if isinstance(value, Memo) else None


@dataclass(frozen=True)
class Order:
    """What a worker needs to run a task, apart from the pieces."""

    job: str
    content: bytes
    #: For each piece, its exchange and the names that are still current in it.
    contents: list[tuple[str, list[str]]]


def order_for(job: str, content: bytes, inputs: list[Exchange]) -> tuple[Order, list[Piece]]:
    found: dict[Piece, tuple[str, list[str]]] = {}
    for exchange in inputs:
        for name in exchange.pieces if exchange.wanted is None else exchange.wanted:
            found.setdefault(exchange.pieces[name], (exchange.name, []))[1].append(name)
    return Order(job, content, list(found.values())), list(found)


class Written(NamedTuple):
    """What the client learns of a new piece."""

    exchange: str
    names: list[str]
    nbytes: int
    sample: np.ndarray


#: A task's result, and each piece that it wrote after the name of its exchange.
Outcome = tuple[Any, list[tuple[str, dict[str, np.ndarray]]]]


class _Opener(pickle.Unpickler):
    def __init__(self, order: Order) -> None:
        super().__init__(io.BytesIO(order.content))
        self._memos = workers.memos_of(order.job)
        self.deliveries: dict[str, Delivery] = {}

    def persistent_load(self, handle: tuple[type, str, Any]) -> Delivery | Memo:
        kind, name, detail = handle
        if kind is Delivery:
            return self.deliveries.setdefault(name, Delivery(detail))
        memo = self._memos.setdefault(name, Memo(detail))
        memo.resize(detail)
        return memo


def run_order(order: Order, pieces: list[dict[str, np.ndarray]]) -> Outcome:
    task = (opener := _Opener(order)).load()
    for (exchange, names), piece in zip(order.contents, pieces, strict=True):
        opener.deliveries[exchange].arrays.update({name: piece[name] for name in names})
    result = task()
    deliveries = opener.deliveries.items()
    return result, [(name, piece) for name, one in deliveries for piece in one.written.values()]


def _sample(piece: dict[str, np.ndarray]) -> np.ndarray:
    first = next(iter(piece.values())).reshape(-1)
    return first[:: max(len(first) // _SAMPLE, 1) | 1].copy()


def report(outcome: Outcome) -> tuple[Any, str, list[Written]]:
    """All of an outcome but its arrays, with the address of the worker that holds them."""
    result, pieces = outcome
    written = [
        Written(name, list(piece), sum(one.nbytes for one in piece.values()), _sample(piece))
        for name, piece in pieces
    ]
    return result, get_worker().address, written


def take_piece(outcome: Outcome, number: int, sample: np.ndarray) -> dict[str, np.ndarray]:
    """One piece. If it was lost and made again, it must agree with what others made from it."""
    piece = outcome[1][number][1]
    if np.linalg.norm(_sample(piece) - sample) > _ROUNDING * np.linalg.norm(sample):
        raise ClusterError(
            "A worker died, and its work came out differently when it was done again. "
            "Run the command again."
        )
    return piece
