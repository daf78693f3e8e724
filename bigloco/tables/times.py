"""Times, however they are written, as milliseconds since 1970 in UTC.

A column's *form* is what only the whole of it can tell: the unit of its numbers, or the order of
its days and months. A format for `datetime.strptime` is a form too.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.store.matrix import NO_TIME
from bigloco.tables.cells import (
    as_arrow,
    as_numpy,
    filled,
    holds,
    is_text,
    mask_of,
    matches,
    to_floats,
    to_text,
)

DATE_ORDERS = ("day first", "month first")
#: Spreadsheets count days from the end of 1899.
_DAYS_TO_1970 = 25_569
#: As epoch numbers, these would all fall within hours in 1970, or after the year 2500.
_NUMBER_FORMS = {
    "day numbers": (_DAYS_TO_1970, 60_000),
    "YYYYMMDD": (1900_01_01, 2100_12_31),
    "YYYYMMDDhhmmss": (1900_01_01_00_00_00, 2100_12_31_23_59_59),
}
#: A table has far fewer days and minutes than times, so dateutil reads each of those just once.
_CLOCK = (
    r"^(?P<day>.*?)[ T]?(?P<minute>\d\d?:\d\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?P<half> ?[AaPp][Mm])?(?P<zone> ?(?:Z|UTC|GMT)?(?:[+-]\d\d(?::?\d\d)?)?)(?P<year> \d{4})?$"
)
_THREE_NUMBERS = r"^(?P<first>\d\d?)[/-](?P<second>\d\d?)[/-](?P<year>\d\d(?:\d\d)?)(?:\D|$)"


def form_of(column: pa.Array) -> str | None:
    """The form of a column, or None if these rows do not show it."""
    if pa.types.is_temporal(column.type):
        return "dates"
    numbers = _numbers(column)
    if len(numbers := numbers[np.abs(numbers) > 0]):
        least, most = numbers.min(), numbers.max()
        forms = (
            form for form, (low, high) in _NUMBER_FORMS.items() if low <= least <= most <= high
        )
        return next(forms, "epoch")
    if not is_text(column):
        return None
    found = pc.extract_regex(column, _THREE_NUMBERS).drop_null()
    if not len(found):
        return "dates" if matches(column, r"\d").any() else None
    first, second, year = map(to_floats, found.flatten())
    # 24-01-31 and 24-01-30 are surely not one day in two years.
    if year.max() <= 31 and len(np.unique(year)) > len(np.unique(first[first > 12])) > 0:
        return None
    orders = [o for o, days in zip(DATE_ORDERS, (first, second), strict=True) if days.max() > 12]
    return orders[0] if len(orders) == 1 else None


def read_times(column: pa.Array, form: str | None) -> np.ndarray:
    """The times of a column whose table has the given form; `NO_TIME` where there is none."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _from_stamps(column)
    if form and "%" in form:
        return _for_each(to_text(column), lambda text: _by_format(text, form))
    if is_text(column) and holds(column, b"-"):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return _from_stamps(column.cast(pa.timestamp("us", zone)))
    numbers = _numbers(column)
    times = _from_numbers(numbers, form)
    if is_text(column) and (words := np.isnan(numbers)).any():
        times[words] = _from_text(column.filter(as_arrow(words)), form)
    return times


def is_format(form: str) -> bool:
    with suppress(re.error):
        return "%" in form and _by_format(datetime.now(UTC).strftime(form), form) != NO_TIME
    return False


def milliseconds(time: datetime) -> int:
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e6) // 1000


def _numbers(column: pa.Array) -> np.ndarray:
    if is_text(column) and holds(column, b","):
        column = pc.replace_substring_regex(column, r"^(\d{4,}),", r"\1.")
    return to_floats(column)


def _from_stamps(column: pa.Array) -> np.ndarray:
    stamps = column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False)
    return as_numpy(filled(stamps.cast(pa.int64()), NO_TIME))


def _from_numbers(numbers: np.ndarray, form: str | None) -> np.ndarray:
    readable = np.abs(numbers) < 1e19
    numbers = np.where(readable, numbers, 0)
    # Seconds stay below 10^11 until the year 5138; each finer unit is a thousand times larger.
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), "right")
    millis = numbers * np.array([1e3, 1, 1e-3, 1e-6])[unit]
    if form == "day numbers":
        days = np.round((numbers - _DAYS_TO_1970) * 86_400) * 1e3
        millis = np.where(np.abs(numbers) < 1e8, days, millis)
    times = np.where(readable, np.round(millis).astype(np.int64), NO_TIME)
    if form in ("YYYYMMDD", "YYYYMMDDhhmmss"):
        low, high = _NUMBER_FORMS[form]
        dated = (low <= numbers) & (numbers <= high)
        digits = to_text(as_arrow(numbers[dated].astype(np.int64)))
        spaced = pc.replace_substring_regex(digits, r"^(.{8})(..)(..)", r"\1 \2:\3:")
        times[dated] = _from_text(spaced, None)
    return times


def _for_each(text: pa.Array, parse: Callable[[str], int]) -> np.ndarray:
    encoded = filled(text, "").dictionary_encode()
    parsed = np.array([parse(one) for one in encoded.dictionary.to_pylist()], np.int64)
    return parsed.take(as_numpy(encoded.indices))


def _from_text(text: pa.Array, form: str | None) -> np.ndarray:
    found = pc.extract_regex(text, _CLOCK)
    day, minute, second, half, zone, year = (filled(one, "") for one in found.flatten())
    nothing = filled(pa.nulls(1, text.type), "")[0]
    day = pc.if_else(found.is_valid(), pc.binary_join_element_wise(day, year, nothing), text)
    days = _for_each(day, lambda one: _day(one, form))
    minutes = _for_each(pc.binary_join_element_wise(minute, half, zone, nothing), _minute)
    seconds = np.nan_to_num(to_floats(pc.replace_substring(second, ",", ".")))
    unread = (days == NO_TIME) | (minutes == NO_TIME) | mask_of(text.is_null())
    return np.where(unread, NO_TIME, days + minutes + (seconds * 1e3 + 1e-6).astype(np.int64))


def _by_format(text: str, form: str) -> int:
    try:
        return milliseconds(datetime.strptime(text, form))
    except ValueError:
        return NO_TIME


def _parse(text: str, default: datetime, day_first: bool = False) -> datetime | None:
    from dateutil import parser

    try:
        # Any zone with a name, but for UTC, is refused: EST means one thing in Ohio and another
        # in Sydney.
        return parser.parse(text, default=default, dayfirst=day_first, tzinfos=_offset_only)  # type: ignore[no-any-return,unused-ignore]
    except (ValueError, ArithmeticError):
        return None


def _offset_only(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)
    return offset


@lru_cache(1 << 16)
def _minute(text: str) -> int:
    # dateutil takes GMT+1 for an hour behind, as POSIX does, but exports mean an hour ahead.
    text = text.replace("GMT", "").replace("UTC", "")
    time = _parse(text, datetime(1970, 1, 1)) if text else datetime(1970, 1, 1)
    return milliseconds(time) if time else NO_TIME


@lru_cache(1 << 16)
def _day(text: str, form: str | None) -> int:
    if len(text) > 60 or not any(map(str.isdigit, text)):
        return NO_TIME
    year_first, dotted = text[:4].isdigit(), text.replace(".", "").isdigit()
    day_first = not year_first and (dotted or form == "day first")
    # Two defaults show whether the text gave all of the year, the month and the day.
    day = _parse(text, datetime(2000, 1, 1), day_first)
    if not day or day != _parse(text, datetime(2004, 3, 3), day_first):
        return NO_TIME
    if not year_first and not any(map(str.isalpha, text)):
        # dateutil swaps a day and a month that would not fit, where we want no date.
        first = int(text[:2]) if text[:2].isdigit() else int(text[0]) if text[0].isdigit() else 0
        if not (dotted or form in DATE_ORDERS) or first != (day.day if day_first else day.month):
            return NO_TIME
    if str(day.year) not in text and day.year > datetime.now(UTC).year + 1:
        day = day.replace(year=day.year - 100)
    return milliseconds(day)
