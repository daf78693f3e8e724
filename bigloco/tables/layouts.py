"""Learns what kind of column each one in a profile is, and the ranges of its numbers."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec import structs

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.store.readings import Attribute, Layout
from bigloco.tables import cells
from bigloco.tables.attributes import aim, choices, usable_columns
from bigloco.tables.cells import as_arrow, filled, is_list, texts
from bigloco.tables.checking import Batch
from bigloco.tables.looks import MANY_ROWS, Column
from bigloco.tables.parts import SAMPLE_ROWS, Report
from bigloco.tables.profiles import MISSING, NO, YES, canonical, members, numbers_of
from bigloco.tables.schema import names_an_id, plain, usual_role
from bigloco.tables.table import Table
from bigloco.tables.times import form_of

#: Into how many steps a column of numbers is cut.
STEPS = 12
#: A column with no more numbers than this may hold codes.
_FEW_NUMBERS = 32
#: A column is left out if it has this many distinct values for each filled cell.
_NEARLY_UNIQUE, _PERSONAL_UNIQUE = 0.75, 0.25
_PERSONAL = (
    r"(first|last|full|sur|user|nick|display|customer)?name|.*e?mail(address)?"
    r"|.*phone(number)?|mobile|(street|ip)?address"
)
_CODES = r".*(code|zip|postal|plz|phone)"
_SAMPLE_USERS, _SAMPLE_CELLS, _SKETCH = 50_000, 500_000, 2048


def _batches_of(tables: list[Table]) -> Iterator[Batch]:
    for table in tables:
        for section in table.sections:
            report = Report()
            for batch in section.batches(report):
                report.bad_rows.clear()  # Reading the pages comes to them again.
                yield batch


class _Survey:
    """A column's cells for a sample of the users, and a sketch of its values for all of them."""

    def __init__(self) -> None:
        self.parts: list[tuple[np.ndarray, pa.Array]] = []
        self.values = self.owners = np.empty(0, np.uint64)

    def add(self, owners: np.ndarray, column: pa.Array, limit: np.uint64) -> None:
        if is_list(column):
            rows, column = cells.members_of(column)
            owners = owners[rows]
        text = Text.from_arrow(filled(cells.to_text(column), ""))
        used = np.diff(text.offsets) > 0
        self.values = _least(self.values, text.hashes()[used], _SKETCH)
        self.owners = _least(self.owners, owners[used], _SKETCH)
        self.parts.append((owners[used], text.take(np.flatnonzero(used)).to_arrow()))
        self.parts = [
            (keys[keys <= limit], part.filter(as_arrow(keys <= limit))) for keys, part in self.parts
        ]
        self.parts = [
            (
                np.concatenate([keys for keys, _ in self.parts]),
                pa.concat_arrays([part for _, part in self.parts]),
            )
        ]

    @property
    def sample(self) -> pa.Array:
        return self.parts[0][1] if self.parts else texts([])

    @property
    def uniqueness(self) -> float:
        """Distinct values for each user who has one."""
        return _distinct(self.values) / max(_distinct(self.owners), 1)


def _least(kept: np.ndarray, hashes: np.ndarray, size: int) -> np.ndarray:
    hashes = hashes[hashes < kept[-1]] if len(kept) == size else hashes
    return np.union1d(kept, hashes)[:size]


def _distinct(least: np.ndarray) -> float:
    """How many hashes there are, judged by how close together the least of them lie."""
    return len(least) if len(least) < _SKETCH else _SKETCH * 2.0**64 / float(least[-1])


def learn_layout(tables: list[Table]) -> Layout:
    """Read the tables of one source through. The result does not depend on the order of rows."""
    first, owner = tables[0], tables[0].schema.required[0]
    file = first.files[0]
    wanted, left_out = usable_columns(first, file, first.plans[0].positions[owner])
    listed, kinds = choices(first, file)
    for table in tables:
        aim(table, wanted)
    surveys = {name: _Survey() for name in wanted}
    types: dict[str, pa.DataType] = {}
    sampled, size = (
        np.empty(0, np.uint64),
        min(_SAMPLE_USERS, max(_SAMPLE_CELLS // max(len(wanted), 1), 1000)),
    )
    for batch in _batches_of(tables):
        hashes = batch[owner].hashes()
        sampled = _least(sampled, hashes, size)
        for name in (name for name in wanted if f"={name}" in batch and len(hashes)):
            surveys[name].add(hashes, batch[f"={name}"], sampled[-1])
            if name not in types or is_list(batch[f"={name}"]):
                types[name] = batch[f"={name}"].type
    attributes = []
    for name, at in wanted.items():
        survey, heading = surveys[name], str(file.heading(at))
        separator = "space" if heading.endswith("_seq") else first.plans[0].list_separator
        attribute = _attribute(
            name, survey.sample, types.get(name, pa.null()), kinds.get(at), separator, first
        )
        reason = (
            None
            if at in {*listed, *kinds}
            else _reason_to_leave_out(attribute, survey, types.get(name))
        )
        if reason:
            left_out[name] = reason
        else:
            attributes.append(attribute)
    if not attributes:
        reasons = "".join(f" {name}: {why}." for name, why in left_out.items())
        raise InputError(
            f"{file.label} has no column, besides the {owner}, that could make pages.{reasons} "
            f"To keep a column anyway, list it in {first.schema.option}-columns."
        )
    return Layout(attributes=attributes, left_out=left_out)


def _attribute(
    name: str,
    sample: pa.Array,
    stored: pa.DataType,
    kind: str | None,
    separator: str | None,
    table: Table,
) -> Attribute:
    """`kind` is what the user said, if anything."""
    distinct = [canonical(cell) for cell in sample.unique().sort().to_pylist()]
    words = {cell.lower() for cell in distinct} - set(MISSING)
    if kind == "text" or (not kind and not words):
        return Attribute(name=name, kind="text")
    if kind == "flag" or (not kind and words <= {*YES, *NO}):
        return Attribute(name=name, kind="flag", form=YES[bool(words & {"true", "false"})])
    if kind in (None, "list") and hasattr(stored, "value_type"):
        return Attribute(name=name, kind="list")
    known = sample.filter(
        as_arrow(~cells.matches(sample, f"(?i)^({'|'.join(map(re.escape, MISSING))})$"))
    )
    look = Column(texts(sorted(words)[:: max(len(words) // SAMPLE_ROWS, 1)]))
    is_dated = Column(known[:SAMPLE_ROWS]).other_than_ids == "times" or (
        usual_role(name) == "time" and look.may_be_times
    )
    if kind == "date" or (not kind and (is_dated or pa.types.is_temporal(stored))):
        given = table.source.time_format
        attribute = Attribute(name=name, kind="date", form=given or form_of(known))
        if given and np.isnan(numbers_of(attribute, known, False)).all():
            attribute = structs.replace(attribute, form=form_of(known))
        if not attribute.form and not pa.types.is_time(stored):
            raise InputError(
                f"In {table.source.label}, the order of the dates in {name!r}, such as "
                f"{known[:1].to_pylist()}, is not clear. Pass --time-format, as in %d/%m/%Y, or "
                f"leave them out with {table.schema.option}-columns {name}:skip"
            )
    else:
        attribute = Attribute(name=name, kind="number")
    numbers = numbers_of(attribute, known, table.plans[0].decimal_comma)
    readable = np.count_nonzero(~np.isnan(numbers))
    found = _separator(distinct, separator) if attribute.kind == "number" else None
    # 1,2 may be a number, but 1,2,3 or 1,2 beside 2,1 in a comma-separated file is a list.
    is_listed = found and (
        readable < len(known) or (found == "," and not table.plans[0].decimal_comma)
    )
    if kind == "list" or (not kind and is_listed):
        return Attribute(name=name, kind="list", form=found or separator)
    is_code = attribute.kind == "number" and (
        names_an_id(name)
        or re.fullmatch(_CODES, plain(name))
        or any(re.match(r"0\d", word) for word in words)
    )
    if not readable or (not kind and (is_code or readable < 0.8 * len(known))):
        return Attribute(name=name, kind="text")
    numbers = numbers[~np.isnan(numbers)]
    values = np.unique(numbers)
    exact = (
        attribute.kind == "number" and len(values) <= _FEW_NUMBERS and bool((values % 1 == 0).all())
    )
    return structs.replace(attribute, edges=_edges(numbers, attribute.kind), exact=exact)


def _separator(distinct: list[str], given: str | None) -> str | None:
    """What separates the members of a column's lists, if it holds lists."""
    if given == "none":
        return None
    if any(re.fullmatch(rf"{cells.PRINTED_LIST}|\[\]", cell) for cell in distinct):
        return ","
    for separator in [given] if given else "|;,":
        mark = {"space": " ", "tab": "\t"}.get(separator, separator)
        lists = [[one.strip() for one in cell.split(mark)] for cell in distinct]
        firsts, later = {one[0] for one in lists}, {member for one in lists for member in one[1:]}
        # In "Paris, TX" and "Austin, TX", nothing that follows a comma ever comes first.
        if later and (
            given or mark != "," or len(firsts & later) >= max(min(len(firsts), len(later)) / 3, 1)
        ):
            return separator
    return None


def _edges(numbers: np.ndarray, kind: str) -> list[float]:
    """Cuts between the numbers, spaced half by how many users lie between them and half by size."""
    values, counts = np.unique(numbers, return_counts=True)
    low, high = np.quantile(numbers, [0.01, 0.99])
    middles = (values[:-1] + values[1:]) / 2
    if len(values) > STEPS:
        share = np.cumsum(counts)[:-1] / len(numbers)
        place = (share + np.clip((middles - low) / (high - low), 0, 1)) / 2 if high > low else share
        chosen = np.unique(np.abs(place - np.arange(1, STEPS)[:, None] / STEPS).argmin(axis=1))
    else:
        chosen = np.arange(len(middles))
    return [_round(values[at], values[at + 1], kind) for at in chosen]


def _round(below: float, above: float, kind: str) -> float:
    """A number that is short to write, in the middle of a gap; at most `above`, which it starts."""
    middle, slack = (below + above) / 2, (above - below) / 4
    units = [86_400_000.0, 1000.0, 1.0] if kind == "date" else 10.0 ** np.arange(18, -19, -1)
    for unit in units:
        edge = float(f"{np.floor(middle / unit + 0.5) * unit:.15g}")
        if below < edge <= above and (abs(edge - middle) <= slack or above - below <= unit):
            return edge
    return float(above)


def _reason_to_leave_out(
    attribute: Attribute, survey: _Survey, stored: pa.DataType | None
) -> str | None:
    sample, personal = survey.sample, re.fullmatch(_PERSONAL, plain(attribute.name))
    if stored is not None and pa.types.is_nested(stored) and not len(sample):
        return "not plain values"
    uniqueness = survey.uniqueness
    if attribute.kind == "list":
        listed = members(attribute, sample)[1] if attribute.form else sample
        whole, uniqueness = uniqueness, len(listed.unique()) / max(len(listed), 1)
        # Free text has commas and spaces too, and its words recur.
        if (
            attribute.form
            and whole > _NEARLY_UNIQUE
            and (personal or plain(attribute.name).endswith("title"))
        ):
            uniqueness = whole
    elif attribute.kind != "text":
        # Incomes and dates differ from user to user, but unlike serial numbers mean something.
        numbers = np.sort(cells.to_floats(sample))
        whole = attribute.kind == "number" and len(numbers) > 1 and (numbers % 1 == 0).all()
        serial = whole and len(numbers) > 5 * MANY_ROWS and (np.diff(numbers) == 1).all()
        if not ((personal and whole) or serial):
            return None
    evident = (
        personal or names_an_id(attribute.name) or cells.matches(sample, r"^\S+@\S+\.\w+$").any()
    )
    if len(sample) >= MANY_ROWS:
        is_unique = uniqueness > (_PERSONAL_UNIQUE if personal else _NEARLY_UNIQUE)
    else:
        is_unique = bool(evident) and uniqueness > _NEARLY_UNIQUE
    return "nearly unique" if is_unique else None
