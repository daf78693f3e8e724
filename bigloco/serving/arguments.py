"""What Python code says about one user, checked and put in a model's numbers."""

from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from bigloco.errors import InputError
from bigloco.kernels.block import Block
from bigloco.model.facts import ModelFacts
from bigloco.serving.numbering import id_text
from bigloco.store.ids import Ids
from bigloco.store.store import FRIENDS
from bigloco.tables.profiles import profile_pages
from bigloco.tables.schema import plain

Id: TypeAlias = str | int | float | np.integer[Any]
#: Ids, or a map from ids to their values.
Valued: TypeAlias = Iterable[Id] | Mapping[Any, SupportsFloat]

_LARGEST_VALUE = 1e9


def find_valued(
    known: Ids, given: Valued, what: str, space: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and values of those given ids that are known. A bare id has the value 1."""
    if isinstance(given, tuple | list) and not given:
        return np.empty(0, np.int32), np.empty(0, np.float32)
    numbers = known.find(id_text(given, what), space)
    values = np.ones(len(numbers))
    if isinstance(given, Mapping):
        listed = list(given.values())
        if all(isinstance(one, SupportsFloat) and np.ndim(one) == 0 for one in listed):  # type: ignore[arg-type]
            values = np.array(listed, float)
        else:
            values *= np.nan
        if not (np.abs(values) <= _LARGEST_VALUE).all():
            raise InputError(
                f"The value of each {what} must be a finite number between "
                f"-{_LARGEST_VALUE:g} and {_LARGEST_VALUE:g}."
            )
    return numbers[numbers >= 0], values[numbers >= 0].astype(np.float32)


def one_row(columns: np.ndarray, values: np.ndarray | None = None) -> Block:
    """A row with these columns in order, each once."""
    distinct, first = np.unique(columns.astype(np.int32), return_index=True)
    row = Block(np.array([0, len(distinct)]), distinct)
    return row if values is None else row._replace(values=values[first])


def profile_likes(facts: ModelFacts, profile: Mapping[str, Any]) -> list[tuple[str, list[str]]]:
    """The pages of one user's profile, in each of the model's sources of profiles."""
    layouts = {name: facts.readings[name].profile for name in profile_sources(facts)}
    if not layouts or not isinstance(profile, Mapping):
        raise InputError("profiles takes a dict of columns and cells, for a model fitted on them.")
    # Each column goes to the source that has it, or else to the first, which reports it.
    homes = {
        plain(attribute.name): name
        for name, layout in reversed(layouts.items())
        for attribute in (layout.attributes if layout else ())
    }
    cells: dict[str, dict[str, Any]] = {name: {} for name in layouts}
    for column, cell in profile.items():
        cells[homes.get(plain(str(column)), next(iter(layouts)))][column] = cell
    return [(name, profile_pages(cells[name], one)) for name, one in layouts.items() if one]


def profile_sources(facts: ModelFacts) -> list[str]:
    readings = facts.readings
    return [name for name in facts.sources if name in readings and readings[name].profile]


def source_number(facts: ModelFacts, name: str | None) -> int:
    """A source's id space. Without a name, the first source of pages, or else the friends'."""
    if name is None:
        names = [one for one in facts.sources if one not in profile_sources(facts)]
        if not names and facts.sources:
            raise InputError("The model was fitted on profiles alone. Pass profiles={...}.")
        return facts.sources.index(min(names, key=FRIENDS.__eq__)) if names else 0
    if name not in facts.sources:
        raise InputError(
            f"The model has no source {name!r}. It has {', '.join(facts.sources) or 'none'}."
        )
    return facts.sources.index(name)
