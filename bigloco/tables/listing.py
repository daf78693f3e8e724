"""From a path, folder or glob to the files that hold its rows."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from bigloco.errors import InputError
from bigloco.runtime.location import Location, locate
from bigloco.tables.lakes import refuse_lake_above, refuse_lake_below

_NOT_DATA = r"(?i)[_.][^=]*$|(readme|licen[cs]e)(\.md|\.txt)?$"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Entry(NamedTuple):
    file: Location
    size: int
    #: The columns that the names of its folders give.
    constants: dict[str, str | None]


def expand(path: str) -> list[Entry]:
    """The files of a path, folder or glob."""
    given, entries = locate(path), []
    found = [given] if given.exists() else given.matches()
    for top in found:
        sizes = top.sizes() if top.is_folder() else {top: top.size()}
        if given not in sizes:
            refuse_lake_below(path, sizes)
        for file, size in sorted(sizes.items(), key=lambda entry: entry[0].url.split("/")):
            below = file.url.removeprefix(top.url).split("/")
            if not any(re.match(_NOT_DATA, part) for part in below):
                folders = below[:-1] if top == given else file.url.split("/")[:-1]
                pairs = [part.split("=", 1) for part in folders if "=" in part]
                constants = {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}
                entries.append(Entry(file, size, constants))
    if not entries:
        raise InputError(f"{path} holds no data files." if found else f"There is no file {path}.")
    if entries[0].file != given:
        refuse_lake_above(path, {top.parent for top in found})
    return entries
