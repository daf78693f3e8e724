"""Times, however they are written, as milliseconds since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.store.matrix import NO_TIME
from bigloco.tables.cells import (
    TEXT,
    as_arrow,
    as_numpy,
    cast_matching,
    has_comma,
    is_text,
    to_floats,
)

_ISO_TIME = r"^\d{4}-(0[1-9]|1[0-2])-[0-3]\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
#: Spreadsheets count days from the end of 1899.
_DAYS_TO_1970 = 25_569
#: As epoch numbers, these would all fall within hours in 1970, or after the year 2500.
_NUMBER_FORMS = {
    "day numbers": (_DAYS_TO_1970, 60_000),
    "YYYYMMDD": (1900_01_01, 2100_12_31),
    "YYYYMMDDhhmmss": (1900_01_01_00_00_00, 2100_12_31_23_59_59),
}
_PAST_12 = r"(1[3-9]|[23]\d)"
#: What proves the order of a date such as 1/2/2024, and how to rearrange it.
_DATE_ORDERS = {
    "day first": (rf"^{_PAST_12}[/-]\d\d?[/-]\d{{4}}", r"\3-\2-\1"),
    "month first": (rf"^\d\d?[/-]{_PAST_12}[/-]\d{{4}}", r"\3-\1-\2"),
}
_TO_ISO = (
    (r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"),
    (r" (\d):", r" 0\1:"),
    (r" ?UTC$", "Z"),
    (r" ([+-][\d:]+)$", r"\1"),
    (r"(\.\d{3})\d+", r"\1"),
)


def form_of(column: pa.Array) -> str | None:
    """What only a whole column can tell about its times, or None if these rows do not show it."""
    if pa.types.is_temporal(column.type):
        return None
    numbers = _numbers(column)
    if len(numbers := numbers[np.abs(numbers) > 0]):
        least, most = numbers.min(), numbers.max()
        forms = (
            form for form, (low, high) in _NUMBER_FORMS.items() if low <= least <= most <= high
        )
        return next(forms, "epoch")
    if not is_text(column):
        return None
    if pc.any(pc.match_substring_regex(column[:1], r"^\d{4}")).as_py():
        return "year first"
    orders = [
        order
        for order, (proof, _) in _DATE_ORDERS.items()
        if pc.any(pc.match_substring_regex(column, proof)).as_py()
    ]
    return orders[0] if len(orders) == 1 else None


def read_times(column: pa.Array, form: str | None) -> np.ndarray:
    """The times of a column whose table has the given form; `NO_TIME` where there is none."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _from_stamps(column)
    numbers = _numbers(column)
    times = _from_numbers(numbers, form)
    if is_text(column) and np.isnan(numbers).any():
        times = np.maximum(times, _from_text(column.cast(TEXT), form))
    return times


def _numbers(column: pa.Array) -> np.ndarray:
    if is_text(column) and has_comma(column):
        column = pc.replace_substring_regex(column, r"^(\d{4,}),", r"\1.")
    return to_floats(column)


def _from_stamps(column: pa.Array) -> np.ndarray:
    stamps = column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False)
    return as_numpy(stamps.cast(pa.int64()).fill_null(NO_TIME))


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
        digits = as_arrow(np.where(dated, numbers, 0).astype(np.int64)).cast(TEXT)
        digits = pc.replace_substring_regex(digits, r"^(.{8})(..)(..)", r"\1 \2:\3:")
        dates = pc.replace_substring_regex(digits, r"^(....)(..)", r"\1-\2-")
        times = np.where(dated, _from_iso(dates), times)
    return times


def _from_text(text: pa.Array, form: str | None) -> np.ndarray:
    times = _from_iso(text)
    odd = np.flatnonzero((times == NO_TIME) & (as_numpy(pc.binary_length(text).fill_null(0)) > 0))
    if len(odd):
        text = text.take(as_arrow(odd))
        if form in _DATE_ORDERS:
            text = pc.replace_substring_regex(
                text, r"^(\d\d?)[/-](\d\d?)[/-](\d{4})", _DATE_ORDERS[form][1]
            )
        for pattern, replacement in _TO_ISO:
            text = pc.replace_substring_regex(text, pattern, replacement)
        times[odd] = _from_iso(text)
    return times


def _from_iso(text: pa.Array) -> np.ndarray:
    text = pc.replace_substring_regex(text, *_TO_ISO[-1])
    local, zoned = (
        _from_stamps(cast_matching(text, pattern, pa.timestamp("ms", zone)))
        for pattern, zone in ((f"{_ISO_TIME}$", None), (f"{_ISO_TIME}{_ZONE}$", "UTC"))
    )
    return np.maximum(local, zoned)
