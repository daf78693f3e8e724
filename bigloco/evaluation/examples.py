"""A few test users for the report, drawn at random before any method has scored them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigloco.evaluation.held_out import Batch, HeldOut
from bigloco.evaluation.judging import SHOWN, Tallies
from bigloco.evaluation.tables import ids_of
from bigloco.kernels.block import Block
from bigloco.serving.names import read_names
from bigloco.store.store import Store
from bigloco.tables.likes import name_sources
from bigloco.tables.reader import Reader

#: With --split history, examples have this many known purchases if any user has more.
_KNOWN = 3


@dataclass(frozen=True)
class Names:
    """The first few of a user's pages or items, and how many more there are."""

    shown: list[str]
    more: int


@dataclass(frozen=True)
class Example:
    user: str
    likes: Names
    purchases: Names
    truth: Names
    #: For each method, its items' names and whether each is in the truth.
    lists: dict[str, list[tuple[str, bool]]]


def choose(held_out: HeldOut, count: int, seed: int) -> Batch:
    """Users with a like or a known purchase come first, since the others all get one list."""
    rng = np.random.default_rng([seed, 7])
    batches = held_out.batches(int(rng.integers(len(held_out))))
    *_, batch = (one for one in batches if (one.known or 0) <= _KNOWN)
    blank = batch.inputs.likes.counts + batch.inputs.purchases.counts == 0
    return batch.take(np.sort(np.lexsort((rng.random(len(blank)), blank))[:count]))


def describe(
    batch: Batch,
    tallies: dict[str, Tallies],
    store: Store,
    reader: Reader,
    item_names: Any,
    page_names: Any,
) -> list[Example]:
    """The examples with each method's list, by name where there is one and otherwise by id."""
    users, truth = batch.users.tolist(), batch.truth
    lists = {
        name: [[item for item in mine[batch.known].lists[user] if item >= 0] for user in users]
        for name, mine in tallies.items()
    }
    listed = [item for rows in lists.values() for row in rows for item in row]
    numbers = np.r_[listed, truth.indices, batch.inputs.purchases.indices]
    tables = [] if item_names is None else [(item_names, 0)]
    items = _labels(store, "items", numbers, reader, "--item-names", tables)
    tables = [] if page_names is None else name_sources(page_names, store.facts.sources)
    pages = _labels(store, "pages", batch.inputs.likes.indices, reader, "--page-names", tables)

    def names(block: Block, row: int, labels: dict[int, str]) -> Names:
        mine = block.slice(row, row + 1).indices
        return Names([labels[one] for one in mine[:SHOWN].tolist()], max(len(mine) - SHOWN, 0))

    return [
        Example(
            user,
            names(batch.inputs.likes, row, pages),
            names(batch.inputs.purchases, row, items),
            names(truth, row, items),
            {
                name: [(items[one], one in truth.slice(row, row + 1).indices) for one in rows[row]]
                for name, rows in lists.items()
            },
        )
        for row, user in enumerate(ids_of(store.stored_ids("users"), batch.users).text.to_list())
    ]


def _labels(
    store: Store,
    kind: str,
    numbers: np.ndarray,
    reader: Reader,
    option: str,
    tables: list[tuple[Any, int]],
) -> dict[int, str]:
    numbers = np.unique(numbers).astype(np.int64)
    if not len(numbers):
        return {}
    ids = ids_of(store.stored_ids(kind), numbers)
    labels = ids.text.to_list()
    for table, space in tables:
        if space in ids.spaces:
            names = read_names(reader, table, option, ids, space).to_list()
            labels = [name or label for name, label in zip(names, labels, strict=True)]
    if kind == "pages" and len(sources := store.facts.sources) > 1:
        labels = [f"{sources[n]}: {one}" for one, n in zip(labels, ids.spaces, strict=True)]
    return dict(zip(numbers.tolist(), labels, strict=True))
