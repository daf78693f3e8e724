"""Learns the layout of a profile: the kind of each column, and which to leave out."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.store.readings import Attribute, Layout
from bigloco.tables import cells
from bigloco.tables.attributes import aim, choices, usable_columns
from bigloco.tables.checking import Batch
from bigloco.tables.kinds import Sample
from bigloco.tables.looks import MANY_ROWS
from bigloco.tables.parts import Report
from bigloco.tables.profiles import members
from bigloco.tables.schema import names_an_id, plain
from bigloco.tables.table import Table

#: A column is left out if it has this many distinct values for each user who filled it in.
_NEARLY_UNIQUE, _PERSONAL_UNIQUE = 0.75, 0.25
_PERSONAL = (
    r"(first|last|full|sur|user|nick|display|customer)?name|.*e?mail(address)?"
    r"|.*phone(number)?|mobile|(street|ip)?address"
)
_SAMPLE_USERS, _SAMPLE_CELLS, _SKETCH = 50_000, 500_000, 2048
#: A longer cell is prose, and its start says enough about it.
_SAMPLE_CHARACTERS = 200


def learn_layout(tables: list[Table]) -> Layout:
    """Read the tables of one source through. The result does not depend on the order of rows."""
    first, owner = tables[0], tables[0].schema.required[0]
    file, plan, option = first.files[0], first.plans[0], first.schema.option
    wanted, left_out = usable_columns(first, file, plan.positions[owner])
    listed, kinds = choices(first, file)
    attributes = []
    for name, survey in _surveys(tables, list(wanted)).items():
        at = wanted[name]
        separator = "space" if str(file.heading(at)).endswith("_seq") else plan.list_separator
        settings = (separator, first.source.time_format, plan.decimal_comma)
        attribute = Sample(name, survey.sample, survey.stored, *settings).attribute(kinds.get(at))
        if attribute.kind == "date" and not attribute.form:
            raise InputError(
                f"In {file.label}, the order of the dates in {name!r}, such as "
                f"{survey.sample[0]}, is not clear. Pass --time-format, as in %d/%m/%Y, or leave "
                f"them out with {option}-columns {name}:skip"
            )
        if pa.types.is_nested(survey.stored) and not len(survey.sample):
            left_out[name] = "no plain values"
        elif at not in {*listed, *kinds} and _is_nearly_unique(attribute, survey):
            left_out[name] = "nearly unique"
        else:
            attributes.append(attribute)
    if not attributes:
        reasons = "".join(f" {name}: {why}." for name, why in left_out.items())
        raise InputError(
            f"{file.label} has no column, besides the {owner}, that could make pages.{reasons} "
            f"To keep a column anyway, list it in {option}-columns."
        )
    return Layout(attributes=attributes, left_out=left_out)


class _Survey:
    """A column's cells for a sample of the users, and a sketch of its values for all of them."""

    def __init__(self) -> None:
        self.stored, self.sample = pa.null(), cells.texts([])
        self._keys = self._values = self._owners = np.empty(0, np.uint64)

    def add(self, owners: np.ndarray, column: pa.Array, limit: np.uint64) -> None:
        """`owners` are hashes of the users' ids. Those up to `limit` are in the sample."""
        if cells.is_list(column) or self.stored == pa.null():
            self.stored = column.type
        if cells.is_list(column):
            rows, column = cells.members_of(column)
            owners = owners[rows]
        column = cells.filled(cells.to_text(column), "")
        text = Text.from_arrow(column)
        used = np.diff(text.offsets) > 0
        self._values = _least(self._values, text.hashes()[used], _SKETCH)
        self._owners = _least(self._owners, owners[used], _SKETCH)
        old, new = self._keys <= limit, used & (owners <= limit)
        added = pc.utf8_slice_codeunits(column.filter(cells.as_arrow(new)), 0, _SAMPLE_CHARACTERS)
        self.sample = pa.concat_arrays([self.sample.filter(cells.as_arrow(old)), added])
        self._keys = np.append(self._keys[old], owners[new])

    @property
    def uniqueness(self) -> float:
        """Distinct values for each user who has one."""
        return _distinct(self._values) / max(_distinct(self._owners), 1)


def _least(kept: np.ndarray, hashes: np.ndarray, size: int) -> np.ndarray:
    hashes = hashes[hashes < kept[-1]] if len(kept) == size else hashes
    return np.union1d(kept, hashes)[:size]


def _distinct(least: np.ndarray) -> float:
    """How many hashes there are, judged by how close together the least of them lie."""
    return len(least) if len(least) < _SKETCH else _SKETCH * 2.0**64 / float(least[-1])


def _batches_of(tables: list[Table]) -> Iterator[Batch]:
    for table in tables:
        for section in table.sections:
            report = Report()
            for batch in section.batches(report):
                report.bad_rows.clear()  # Reading the pages comes to them again.
                yield batch


def _surveys(tables: list[Table], names: list[str]) -> dict[str, _Survey]:
    for table in tables:
        aim(table, names)
    surveys, sampled = {name: _Survey() for name in names}, np.empty(0, np.uint64)
    size = min(_SAMPLE_USERS, max(_SAMPLE_CELLS // max(len(names), 1), 1000))
    for batch in _batches_of(tables):
        owners = batch[tables[0].schema.required[0]].hashes()
        sampled = _least(sampled, owners, size)
        for name in (name for name in names if f"={name}" in batch and len(owners)):
            surveys[name].add(owners, batch[f"={name}"], sampled[-1])
    return surveys


def _is_nearly_unique(attribute: Attribute, survey: _Survey) -> bool:
    sample, name, uniqueness = survey.sample, plain(attribute.name), survey.uniqueness
    personal = bool(re.fullmatch(_PERSONAL, name))
    if attribute.kind == "list":
        is_text = not hasattr(survey.stored, "value_type")
        listed = members(attribute, sample)[1] if is_text else sample
        # Names and titles have commas and spaces too, and their words recur.
        if not (is_text and (personal or name.endswith("title"))):
            uniqueness = len(listed.unique()) / max(len(listed), 1)
    elif attribute.kind != "text":
        # Incomes and dates differ from user to user too, but unlike serial numbers mean something.
        steps = np.diff(np.sort(cells.to_floats(sample)))
        if not personal and not (len(steps) > 5 * MANY_ROWS and (steps == 1).all()):
            return False
    if len(sample) >= MANY_ROWS:
        return uniqueness > (_PERSONAL_UNIQUE if personal else _NEARLY_UNIQUE)
    # Among a few users, even cities may all differ.
    has_addresses = cells.matches(sample, r"^\S+@\S+\.\w+$").any()
    return (
        bool(personal or names_an_id(attribute.name) or has_addresses)
        and uniqueness > _NEARLY_UNIQUE
    )
