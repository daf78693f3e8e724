"""Judges whether a first row that does not name every role is a header."""

import math
import re
from collections import Counter

from bigloco.tables.schema import usual_role

_ENOUGH_ROWS = 5
_MOST_CELLS = 200
#: How seldom a row of data may stand out as much as the first does, to ask and to be sure.
_ODD_STYLE, _ODD_VALUES, _SURE = 0.03, 0.002, 0.001
#: What R, Spark, polars, DuckDB and spreadsheets call columns that have no names.
_MADE_UP = r"(V|X|_c|f|(?i:col|column|field|var)[ _]?)\d+"
_ID_ENDING = r"[a-z]I[dD]$|[ _][iI][dD]$"
#: Words that head columns of any kind; the first few only as the end of a longer name.
_HEADING = (
    r"(_|(?<=[a-z])(?=[A-Z]))(?i:code|key|name|nr|num|number|ref|hash|slug)$"
    r"|(^|_|(?<=[a-z])(?=[A-Z]))(?i:[ug]uid|handle|login|e-?mail|url|category|genre)$"
)
_MISSING = ("na", "n/a", "nan", "null", "none")


def shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _style(cell: str) -> str:
    """A cell's runs of capitals, other letters and digits, and its punctuation."""
    kinds = ("A" if c.isupper() else "a" if c.isalpha() else c for c in shape(cell[:100]))
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def _stands_out(cell: str, below: list[str]) -> bool:
    """A word above cells that all have digits, or a word and a number above plain numbers."""
    if not below or cell.lower() in _MISSING:
        return False
    if re.fullmatch(r"[^\W\d]{2,}[ _]?\d", cell):
        return all(map(str.isdecimal, below))
    if re.search(r"\d", cell) or not all(re.search(r"\d", one) for one in below):
        return False
    # A few odd ids, such as 007 and 1e3, make no pattern.
    return (
        len(below) >= _ENOUGH_ROWS
        or all(re.fullmatch(r"\D*(0|[1-9]\d*)([.,]\d+)?|\S{8,}", one) for one in below)
        or (len(below) > 1 and len(set(map(shape, below))) == 1)
    )


def _rarity(column: list[str]) -> float:
    """The share of cells that are one of a kind, if the first is; otherwise 1."""
    counts = Counter(column)
    return [*counts.values()].count(1) / len(column) if counts[column[0]] == 1 else 1


def is_header(first: list[str], rest: list[list[str]], needed: int) -> bool | None:
    """Whether `first` heads the `rest` of a table of `needed` roles, or None if it is unclear."""
    verdict = _judge(first, rest, needed)
    if verdict and len(first) == 1:
        # One word is weak evidence, and in a list the first id counts as much as any other.
        word, below = first[0], [row[0] for row in rest]
        named = usual_role(word) or re.search(r"[ _][iI][dD]$", word)
        made_up = re.fullmatch(r"V1|_c0|(?i:column[ _]?[01])", word)
        return bool(made_up or (named and _stands_out(word, below))) or None
    return verdict


def _judge(first: list[str], rest: list[list[str]], needed: int) -> bool | None:
    cells = {at: cell for at, cell in enumerate(first[:_MOST_CELLS]) if cell}
    below = {at: [row[at] for row in rest if at < len(row)] for at in cells}
    words = list(cells.values())
    if words == [str(n) for n in range(len(words))]:  # pandas, for a frame without names
        if not first[0]:
            return True
        if rest and any(not any(map(str.isdecimal, column)) for column in below.values()):
            return len(words) > 1 or None
    if len(words) < needed or any(shape(cells[at]) in map(shape, below[at]) for at in cells):
        return False
    above_row_names = not first[0] and bool(rest) and all(row[0] for row in rest)
    if above_row_names or all(re.fullmatch(_MADE_UP, word) for word in words):
        return True

    stems = {re.sub(r"\d$", "", word) for word in words[:2]}  # As in person1,person2.
    if len(stems) == 1 < len(set(words[:2])) and usual_role(stems.pop()):
        return True

    plain_words = [word for word in words if not re.search(r"\d", word)]
    roles = {
        usual_role(word) or word
        for word in plain_words
        if usual_role(word) or re.search(f"{_HEADING}|{_ID_ENDING}", word)
    }
    odd = [at for at, cell in cells.items() if _stands_out(cell, below[at])]
    # Past the first column, "person" or "AppleID" could as well be a page.
    if usual_role(words[0]) == "user" and words[0] in plain_words:
        return True
    sure = [word for word in words if word == words[0] or "_" in word or usual_role(word)]
    if any(re.search(_ID_ENDING, word) for word in sure):
        return True
    if len(odd) + len(roles) > 1:
        return True
    numbered = any(re.search(r"\d", cell) for at, cell in cells.items() if at not in odd)
    if (roles and not numbered) or (odd and len(rest) >= _ENOUGH_ROWS):
        return None
    return not numbered and _is_unlike_data([[cells[at], *below[at]] for at in cells])


def _is_unlike_data(columns: list[list[str]]) -> bool | None:
    """Whether the top cells are written as no others are, or are alone in never recurring."""
    words = [column[0] for column in columns]
    if len({word[0].isupper() for word in words}) > 1 or any(
        word.lower() in _MISSING or not re.fullmatch(r"\w[\w .-]*", word) for word in words
    ):
        return False
    styles = [_rarity(list(map(_style, column))) for column in columns]
    if max(styles) < 1 and math.prod(styles) < _ODD_STYLE:
        return math.prod(styles) < _SURE or None
    chance = math.prod(map(min, styles, map(_rarity, columns)))
    return None if chance < _ODD_VALUES else False
