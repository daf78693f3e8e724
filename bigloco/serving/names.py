"""Readable names for pages and items."""

from typing import Any

import numpy as np

from bigloco.kernels.text import Text
from bigloco.runtime.progress import log
from bigloco.store.ids import Ids
from bigloco.tables.reader import Reader
from bigloco.tables.schema import Schema


def read_names(reader: Reader, table: Any, option: str, ids: Ids, space: int = 0) -> Text:
    """A name for each id, from a table of (id, name). An id that it lacks gets an empty name."""
    names = Ids()
    numbers = np.full(len(ids), names.add(Text.of([""]))[0])
    for batch in reader.read(table, Schema(option, ("id", "name"))):
        found = ids.find(batch["id"], space)
        wanted = np.flatnonzero(found >= 0)
        numbers[found[wanted]] = names.add(batch["name"].take(wanted))
    if len(names) == 1:
        log.warning(f"No id in {option} matched, so there are no names.")
    return names.text.take(numbers)
