"""Readable names for pages and items."""

from typing import Any, NamedTuple

import numpy as np

from bigloco.kernels.text import Text
from bigloco.runtime.progress import log
from bigloco.serving.allowance import Allowance
from bigloco.serving.output import Picked
from bigloco.store.ids import Ids
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema


class Names(NamedTuple):
    """The distinct names, and the place of each id's name among them."""

    text: Text
    numbers: np.ndarray
    #: The memory that they take, or would if the job were not to be refused.
    nbytes: int

    def column(self, ids: np.ndarray) -> Picked:
        return Picked(self.text, self.numbers[ids])

    def to_list(self) -> list[str]:
        return self.text.take(self.numbers).to_list()


def read_names(
    reader: Reader,
    table: Any,
    option: str,
    ids: Ids,
    space: int = 0,
    allowance: Allowance | None = None,
) -> Names:
    """A name for each id, from a table of (id, name). An id that it lacks gets an empty name."""
    names, numbers, matched = Ids(Text.of([""])), np.zeros(len(ids), np.int32), 0
    for batch in reader.read(table, Schema(option, ("id", "name"))):
        found = ids.find(batch["id"], space)
        wanted = np.flatnonzero(found >= 0)
        text, matched = batch["name"].take(wanted), matched + len(wanted)
        numbers[found[wanted]] = (
            allowance.number(names, text).clip(0) if allowance else names.add(text)
        )
    if len(ids) and not matched:
        log.warning(f"No id in {option} matched, so there are no names.")
    count, size = allowance.size_of(names) if allowance else (len(names), len(names.text.data))
    return Names(names.text, numbers, 8 * count + size + numbers.nbytes)
