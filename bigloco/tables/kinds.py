"""What kind of column a sample of a profile's cells comes from, and the ranges of its numbers."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import structs

from bigloco.store.readings import Attribute
from bigloco.tables import cells
from bigloco.tables.looks import Column
from bigloco.tables.parts import SAMPLE_ROWS
from bigloco.tables.profiles import MISSING, NO, THOUSANDS, YES, canonical, numbers_of
from bigloco.tables.schema import names_an_id, plain, usual_role
from bigloco.tables.times import form_of

#: Into how many steps a column of numbers is cut, and how many of them make one range.
_STEPS, _STEPS_PER_RANGE = 24, 4
#: A column with no more whole numbers than this may hold codes.
_FEW_NUMBERS = 32
#: The share of a column's cells that must be numbers or dates, if it is to have ranges.
_MOSTLY = 0.8
_DAY = 86_400_000.0
_DATED = r"(?i:date|birth|joined|sign.?up|regist|since)|At$|_at$"
_CODES = r".*(code|zip|postal|plz|phone)"


@dataclass(frozen=True)
class Sample:
    """Some filled cells of one column as text, and what is known about them."""

    name: str
    text: pa.Array
    #: The type in which the file holds them. Of lists, `text` has the members.
    stored: pa.DataType
    separator: str | None
    time_format: str | None
    decimal_comma: bool

    @cached_property
    def known(self) -> pa.Array:
        """The cells that do not stand for a missing value."""
        missing = cells.matches(self.text, f"(?i)^({'|'.join(map(re.escape, MISSING))})$")
        return self.text.filter(cells.as_arrow(~missing))

    @cached_property
    def words(self) -> list[str]:
        return sorted({canonical(cell) for cell in self.known.unique().to_pylist()})

    def attribute(self, kind: str | None) -> Attribute:
        """`kind` is what the user said, if anything."""
        plain_text = Attribute(name=self.name, kind="text")
        if kind == "text" or not self.words:
            return plain_text
        if kind == "flag" or (not kind and set(self.words) <= {*YES, *NO} and not self._is_nested):
            word = YES[bool({"true", "false"}.intersection(self.words))]
            return Attribute(name=self.name, kind="flag", form=word)
        if kind == "date" or (not kind and self._is_dated):
            return self._ranged(self._as_dates()) or plain_text
        number = Attribute(name=self.name, kind="number")
        if kind in (None, "list") and (listed := self._as_lists(number, kind == "list")):
            return listed
        is_code = names_an_id(self.name) or re.fullmatch(_CODES, plain(self.name))
        if not kind and (is_code or any(re.match(r"0\d", word) for word in self.words)):
            return plain_text
        return self._ranged(number, 0 if kind else _MOSTLY) or plain_text

    @property
    def _is_nested(self) -> bool:
        return hasattr(self.stored, "value_type")

    @property
    def _is_dated(self) -> bool:
        look = Column(cells.texts(self.words[:: max(len(self.words) // SAMPLE_ROWS, 1)]))
        named = usual_role(self.name) == "time" or re.search(_DATED, self.name)
        return look.other_than_ids == "times" or bool(named and look.may_be_times)

    def _as_dates(self) -> Attribute:
        """Its form is None if the order of days and months is not clear."""
        given = Attribute(name=self.name, kind="date", form=self.time_format)
        fits = self.time_format and not np.isnan(numbers_of(given, self.known, False)).all()
        return given if fits else structs.replace(given, form=form_of(self.known))

    def _as_lists(self, number: Attribute, surely: bool) -> Attribute | None:
        listed = Attribute(name=self.name, kind="list")
        if self._is_nested:  # A later table may have them as text.
            unused = [mark for mark in "|;," if not any(mark in word for word in self.words)]
            return structs.replace(listed, separators=unused)
        mark = self._separator(surely)
        # 1,5 and 52,000 are numbers, unless a comma-separated file also has 5,1.
        are_numbers = not np.isnan(numbers_of(number, self.known, self.decimal_comma)).any()
        grouped = all(re.match(THOUSANDS, word) for word in self.words if "," in word)
        if surely or (mark and not (are_numbers and (self.decimal_comma or grouped))):
            return structs.replace(listed, separators=[mark] if mark else [])
        return None

    def _separator(self, surely: bool) -> str | None:
        if self.separator == "none":
            return None
        if any(re.fullmatch(rf"{cells.PRINTED_LIST}|\[\]", word) for word in self.words):
            return ","
        for mark in [cells.spelled(self.separator)] if self.separator else "|;,":
            lists = [[one.strip() for one in word.split(mark)] for word in self.words]
            firsts, others = {one[0] for one in lists}, {m for one in lists for m in one[1:]}
            # In "Paris, TX" and "Austin, TX", nothing that follows a comma ever comes first.
            recur = len(firsts & others) >= max(min(len(firsts), len(others)) / 3, 1)
            if others and (surely or self.separator or mark != "," or recur):
                return mark
        return None

    def _ranged(self, attribute: Attribute, share: float = 0) -> Attribute | None:
        """None unless more than `share` of the cells are numbers or dates."""
        if attribute.kind == "date" and not attribute.form:
            return attribute
        numbers = numbers_of(attribute, self.known, self.decimal_comma)
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers) <= share * len(self.known):
            return None
        edges, values = _edges(numbers, attribute.kind), np.unique(numbers)
        exact = (
            attribute.kind == "number" and len(values) <= _FEW_NUMBERS and not (values % 1).any()
        )
        overlap = 2 if exact else max(round((len(edges) + 1) * _STEPS_PER_RANGE / _STEPS), 2)
        return structs.replace(attribute, edges=edges, overlap=overlap, exact=exact)


def _edges(numbers: np.ndarray, kind: str) -> list[float]:
    """Cuts between the numbers, spaced half by how many users lie between them and half by size."""
    # Among many close numbers, a cut at a round one does as well, and reads better.
    spread = float(np.subtract(*np.quantile(numbers, [0.75, 0.25])))
    if kind == "date" and spread > 50 * _DAY:
        numbers = numbers // _DAY * _DAY
    elif kind == "number" and spread and len(np.unique(numbers)) > 500:
        numbers = numbers.round(-int(np.floor(np.log10(spread / 50))))
    values, counts = np.unique(numbers, return_counts=True)
    low, high = np.quantile(numbers, [0.01, 0.99])
    middles = (values[:-1] + values[1:]) / 2
    if len(values) > _STEPS:
        share = np.cumsum(counts)[:-1] / len(numbers)
        place = (share + np.clip((middles - low) / (high - low), 0, 1)) / 2 if high > low else share
        chosen = np.unique(np.abs(place - np.arange(1, _STEPS)[:, None] / _STEPS).argmin(axis=1))
    else:
        chosen = np.arange(len(middles))
    return [_round(values[at], values[at + 1], kind) for at in chosen]


def _round(below: float, above: float, kind: str) -> float:
    """A number that is short to write, in the middle of a gap; at most `above`, which it starts."""
    middle, slack = (below + above) / 2, (above - below) / 4
    units = [_DAY, 1000.0, 1.0] if kind == "date" else 10.0 ** np.arange(18, -19, -1)
    for unit in units:
        edge = float(f"{np.floor(middle / unit + 0.5) * unit:.15g}")
        if below < edge <= above and (abs(edge - middle) <= slack or above - below <= unit):
            return edge
    return float(above)
