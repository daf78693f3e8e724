"""Delimited text as people write it, turned into the plain CSV that parsers take.

CSV libraries know one-character delimiters only, and cannot tell padding from a quoted space, or
a quoted cell from one such as `"Weird" Name`. Text that has none of those passes as it is.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigloco.tables.source import MAX_LINE_BYTES

#: A code point that Unicode sets aside for uses such as this. In rewritten text it follows each
#: quoted cell and comes before each other one, so that a quote at the start stays text.
MARK = "\uffff"
_QUOTED = r'"(?:[^"]|"")*"'
_ESCAPED = r'"(?:[^"\\]|\\.)*"'


class Plain(NamedTuple):
    """Whole rows of CSV, with the line breaks of the text that they came from."""

    text: bytes
    delimiter: str
    quotes: bool
    #: What is yet to be stripped from the ends of each cell.
    padding: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's cells, still padded, after the number of the line on which it ends."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines = io.TextIOWrapper(io.BytesIO(self.text), "utf-8", newline="")
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar='"' if self.quotes else None)
        return ((reader.line_num, cells) for cells in reader)


def _as_array(raw: bytes, kind: pa.DataType) -> pa.Array:
    ends = pa.py_buffer(bytes(8) + len(raw).to_bytes(8, "little"))
    return pa.Array.from_buffers(kind, 1, [None, ends, pa.py_buffer(raw)])


@dataclass(frozen=True)
class Syntax:
    #: One character, or one twice. A space stands for any run of spaces and tabs.
    delimiter: str
    quotes: bool
    #: Whether a quote inside quotes is written \". With None, each block of text decides.
    backslashes: bool | None

    @property
    def _mark(self) -> str:
        return "".join(f"\\x{ord(character):02x}" for character in self.delimiter)

    @property
    def _blanks(self) -> str:
        return " " if self.delimiter == "\t" else " \t"

    def _is_regular(self, raw: bytes, quoted: str = _QUOTED) -> bool:
        """Whether every quote that starts a cell also ends it, and nothing is padded."""
        ends = rf"{self._mark}\r\n"
        bare = rf'[^{self._blanks}"{ends}](?:[^{ends}]*[^{self._blanks}{ends}])?'
        cell = f"(?:{quoted}|{bare})" + "?" * (self.delimiter != " ")
        pattern = rf"(?s)\A(?:(?:{cell}(?:{self._mark}{cell})*)?[\r\n])*\z"
        return bool(pc.match_substring_regex(_as_array(raw, pa.large_binary()), pattern)[0].as_py())

    def has_backslashes(self, raw: bytes) -> bool:
        if self.backslashes is not None:
            return self.backslashes
        if not self.quotes or b'\\"' not in raw:
            return False
        # A block may end inside a cell, which one more quote would close.
        regular, escaped = (
            any(self._is_regular(raw + end, quoted) for end in (b"", b'"\n'))
            for quoted in (_QUOTED, _ESCAPED)
        )
        return (
            escaped
            and not self._is_regular(raw)
            and (self._is_regular(raw, _ESCAPED) or not regular)
        )

    def whole_rows(self, raw: bytes) -> int:
        """How many bytes of `raw`, which ends with a line break, come before any open quote."""
        quoted = _ESCAPED if self.has_backslashes(raw) else _QUOTED
        if self._is_regular(raw, quoted):
            return len(raw)
        inside = quoted[1:-1].replace("]|", "]++|") + "+"
        mark = r"[ \t]" if self.delimiter == " " else self._mark
        pad, end = f"[{self._blanks}]*+", rf"(?:{mark}|[\r\n])"
        closed = f'"{inside}"' + pad * (self.delimiter != " ") + f"(?={end})"
        cell = rf'{pad}(?>{closed}|(?!"{inside}\Z)(?:(?!{end}).)*+)'
        rows = re.match(rf"(?s)(?:{cell}(?:{mark}{cell})*+[\r\n])*+".encode(), raw)
        return rows.end() if rows else 0

    def split(self, raw: bytes, final: bool) -> tuple[bytes, Plain]:
        """The whole rows at the start of `raw`, as they are and as plain CSV."""
        if not final:  # A last \r may be half of a line break.
            raw = raw[: max(raw.rfind(b"\n"), raw.rfind(b"\r", 0, -1)) + 1]
        elif not raw.endswith((b"\n", b"\r")):
            raw += b"\n"
        if not self.quotes or b'"' not in raw:
            return raw, self._unquoted(raw)
        backslashes = self.has_backslashes(raw)
        if not backslashes and len(self.delimiter) == 1 and self._is_regular(raw):
            return raw, Plain(raw, self.delimiter, True, "")
        raw = raw if final else raw[: self.whole_rows(raw)]
        text = self._doubled(raw) if backslashes else raw
        if len(self.delimiter) == 1 and self._is_regular(text):
            return raw, Plain(text, self.delimiter, True, "")
        return raw, self._rewritten(text)

    @property
    def _single(self) -> str:
        return self.delimiter if len(self.delimiter) == 1 else "\x1f"

    def _unquoted(self, raw: bytes) -> Plain:
        if self.delimiter != " ":
            text = (
                raw.replace(self.delimiter.encode(), self._single.encode())
                if self.delimiter[1:]
                else raw
            )
            padding = "".join(blank for blank in self._blanks if blank.encode() in text)
            return Plain(text, self._single, False, padding)
        text = raw.replace(b"\t", b" ").lstrip(b" ")
        low = np.frombuffer(text, np.uint8) <= ord(" ")
        if not (low[1:] & low[:-1]).any():
            return Plain(text, " ", False, "")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
        for end in (b"\n", b"\r"):
            if end in text:
                text = text.replace(b" " + end, end).replace(end + b" ", end)
        return Plain(text, " ", False, "")

    def _doubled(self, raw: bytes) -> bytes:
        """Backslashes escape only inside quotes, and there only quotes and themselves."""

        def unescaped(cell: re.Match[bytes]) -> bytes:
            return re.sub(rb'\\(\\)|\\(")', rb"\1\2\2", cell[0]) if b"\\" in cell[0] else cell[0]

        return re.sub(rf"(?s)(?<![^{self._mark}\r\n]){_ESCAPED}".encode(), unescaped, raw)

    def _rewritten(self, raw: bytes) -> Plain:
        pad, line_break = f"[{self._blanks}]*", r"(\r\n|\r|\n)"
        if self.delimiter == " ":
            cell = rf"{pad}(?:({_QUOTED})|([^ \t\r\n]*))(?:{pad}{line_break}|[ \t])"
        else:
            cell = rf"{pad}(?:({_QUOTED})|([^\r\n]*?)){pad}(?:{line_break}|{self._mark})"
        # Every cell gets a delimiter after it, and then the last of each row loses its own.
        end = MARK + self._single
        marked = pc.replace_substring_regex(
            _as_array(raw, pa.large_string()),
            cell,
            rf"\1{MARK}\2" + end.replace("\\", "\\\\") + r"\3",
        )
        text = marked[0].as_buffer().to_pybytes()
        for ending in (b"\n", b"\r"):
            text = text.replace(end.encode() + ending, MARK.encode() + ending)
        return Plain(text, self._single, True, MARK)
