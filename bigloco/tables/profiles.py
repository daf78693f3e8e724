"""The cells of a profile as pages: `city=Paris`, `age=25..34`, `interests=jazz`."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.errors import InputError
from bigloco.kernels.text import Text
from bigloco.store.matrix import NO_TIME
from bigloco.store.readings import Attribute, Layout
from bigloco.tables import cells
from bigloco.tables.cells import as_arrow, filled, holds, is_list, is_text, texts
from bigloco.tables.schema import plain, usual_role
from bigloco.tables.source import MAX_ID_BYTES
from bigloco.tables.times import DATE_ORDERS, form_of, milliseconds, read_times

YES, NO = ("1", "true"), ("0", "false")
#: What stands for a missing number, date or flag. In text, NA may be Namibia.
MISSING = (
    "na",
    "n/a",
    "nan",
    "nat",
    "null",
    "none",
    "<na>",
    "?",
    "-",
    "inf",
    "-inf",
    "#n/a",
    "#div/0!",
    "#value!",
)
#: A currency or percent sign, or what some countries put between thousands.
_DRESSING = r"^[$€£¥] ?| ?[%€$£]$|(\d)[ '’](\d\d)"
THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"


def canonical(cell: str) -> str:
    """One spelling for what formats write differently: 7 and 7.0, True and TRUE, any space."""
    cell = " ".join(cell.split())
    if cell.lower() in ("true", "false"):
        return cell.lower()
    return cell[:-2] if cell.endswith(".0") and re.fullmatch(r"-?\d+\.0", cell) else cell


def numbers_of(attribute: Attribute, column: pa.Array, decimal_comma: bool) -> np.ndarray:
    """A column of numbers or dates as floats, with NaN where a cell is neither."""
    if attribute.kind == "date":
        # A later table may write its dates in another way than the first did.
        form = attribute.form or "dates"
        times = read_times(column, form) if "%" in form else np.full(len(column), NO_TIME)
        if (times == NO_TIME).all():
            shown = form_of(column)
            keeps = shown not in DATE_ORDERS and form != "dates" and "%" not in form
            times = read_times(column, form if keeps else shown)
        return np.where(times == NO_TIME, np.nan, times)
    if is_text(column) and cells.matches(column, r"[^\d.,eE+-]").any():
        column = pc.replace_substring_regex(pc.utf8_normalize(column, "NFKC"), _DRESSING, r"\1\2")
    decimal = None
    if is_text(column) and holds(column, b","):
        decimal = "." if not decimal_comma and cells.matches(column, THOUSANDS).any() else ","
    # Through text, the float32 0.1 is the 0.1 of a CSV.
    column = cells.to_text(column) if column.type == pa.float32() else column
    numbers = cells.to_numbers(column, attribute.name, decimal, False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def members(attribute: Attribute, column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The row of each cell, or of each member of the cells that are lists, and those values."""
    if attribute.kind == "list" and not is_list(column):
        column = cells.to_text(column)
        found = (
            mark for mark in attribute.separators if cells.matches(column, re.escape(mark)).any()
        )
        mark = "," if cells.matches(column, r"^\[.*\]$").any() else next(found, None)
        column = cells.split_lists(column, mark) if mark else column
    return cells.members_of(column) if is_list(column) else (np.arange(len(column)), column)


def _edge(attribute: Attribute, at: int) -> str:
    if not 0 <= at < len(attribute.edges):
        return ""
    if attribute.kind == "number":
        return f"{attribute.edges[at]:.15g}"
    time = datetime(1970, 1, 1) + timedelta(milliseconds=attribute.edges[at])
    return time.isoformat().removesuffix("T00:00:00")


def _values(attribute: Attribute, cell: str | float) -> list[str]:
    """What follows `column=` in the pages of one cell, which is a float if it has a range."""
    if isinstance(cell, float):
        step = bisect_right(attribute.edges, cell)
        ends = ((last - attribute.overlap, last) for last in range(step, step + attribute.overlap))
        ranges = [f"{_edge(attribute, low)}..{_edge(attribute, high)}" for low, high in ends]
        exact = [f"{cell:.15g}"] * attribute.exact
        return exact + [one for one in ranges if one != ".." or not exact]
    cell = canonical(cell)
    if not cell or (attribute.kind not in ("text", "list") and cell.lower() in MISSING):
        return []
    if attribute.kind == "flag" and cell.lower() in (*YES, *NO, "yes", "no"):
        return [attribute.form or YES[0]] * (cell.lower() in (*YES, "yes"))
    return [cell[: MAX_ID_BYTES // 5]]


def _pages(attribute: Attribute, column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The pages of each cell, as their rows and themselves. Each distinct cell is named once."""
    encoded = column.dictionary_encode()
    lists = [_values(attribute, cell) for cell in encoded.dictionary.to_pylist()]
    names = texts([f"{attribute.name}={value}" for values in lists for value in values])
    offsets = as_arrow(np.cumsum([0, *map(len, lists)]))
    return cells.members_of(pa.LargeListArray.from_arrays(offsets, names).take(encoded.indices))


def pages_of(
    layout: Layout, columns: Mapping[str, pa.Array], decimal_comma: bool
) -> tuple[np.ndarray, Text]:
    """The pages of some rows of a profile, each with its row, in the order of the rows."""
    found = [(np.empty(0, np.intp), texts([]))]
    for attribute in (one for one in layout.attributes if one.name in columns):
        rows, column = members(attribute, columns[attribute.name])
        if attribute.kind in ("number", "date"):
            numbers = numbers_of(attribute, column, decimal_comma)
            ranged = ~np.isnan(numbers)
            if not attribute.exact:  # The numbers between two edges have the same pages.
                lowest = np.array([-np.inf, *attribute.edges])
                numbers = lowest[np.searchsorted(attribute.edges, numbers, "right")]
            which, pages = _pages(attribute, as_arrow(numbers[ranged]))
            found.append((rows[ranged][which], pages))
            rows, column = rows[~ranged], column.filter(as_arrow(~ranged))
        which, pages = _pages(attribute, filled(cells.to_text(column), ""))
        found.append((rows[which], pages))
    rows = np.concatenate([rows for rows, _ in found])
    order = np.argsort(rows, kind="stable")
    return rows[order], Text.from_arrow(pa.concat_arrays([pages for _, pages in found])).take(order)


def _cells_of(attribute: Attribute, value: object) -> list[str | float]:
    """A Python value as `pages_of` would take it from a table."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        single = (
            Attribute(name=attribute.name, kind="text") if attribute.kind == "list" else attribute
        )
        return [cell for one in value for cell in _cells_of(single, one)]
    if isinstance(value, bytes | Mapping):
        raise InputError(
            f"The profile's {attribute.name} is {value!r}. Pass text, a number, a date or a list."
        )
    if value is None or (not isinstance(value, str) and str(value).lower() in MISSING):
        return []
    if attribute.kind == "date" and isinstance(value, date):
        time = (
            value if isinstance(value, datetime) else datetime(*value.timetuple()[:3], tzinfo=UTC)
        )
        return [float(milliseconds(time))]
    if attribute.kind == "number" and type(value) in (int, float):
        return [float(str(value))]
    text = str(value)
    if attribute.kind == "list" and isinstance(value, str):
        return list(members(attribute, texts([text]))[1].to_pylist())
    if attribute.kind in ("number", "date"):
        number = float(numbers_of(attribute, texts([text.strip()]), False)[0])
        return [text if math.isnan(number) else number]
    return [text]


def profile_pages(profile: Mapping[str, object], layout: Layout) -> list[str]:
    """The pages of one user's profile, given as a dict from columns to values."""
    attributes = {plain(attribute.name): attribute for attribute in layout.attributes}
    exact = {attribute.name: attribute for attribute in layout.attributes}
    pages = []
    for key, value in profile.items():
        if attribute := exact.get(key) or attributes.get(plain(str(key))):
            found = (
                one for cell in _cells_of(attribute, value) for one in _values(attribute, cell)
            )
            pages += [f"{attribute.name}={one}" for one in found]
        elif (
            plain(str(key)) not in ("id", *map(plain, layout.left_out))
            and usual_role(str(key)) != "user"
        ):
            raise InputError(
                f"The model's profiles have no column {key!r}. Theirs are {', '.join(exact)}."
            )
    return list(dict.fromkeys(pages))
