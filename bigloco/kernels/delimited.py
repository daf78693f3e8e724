"""Splitting delimited text into cells.

Table libraries take one-character delimiters only, cannot tell a quoted space from padding, and
lose line numbers, all of which exact ids and exact error messages need.
"""

import numpy as np

from bigloco.kernels.jit import inlined, kernel
from bigloco.kernels.text import Text

#: The columns of the table of rows that `split_cells` fills.
FIRST_CELL, CELLS, FILLED, LINE, START, OPEN_QUOTE = range(6)

_TAB, _LF, _CR, _SPACE, _QUOTE = b'\t\n\r "'
_NOT_QUOTED, _NEVER_CLOSED, _NEED_MORE = -1, -2, -3


@inlined
def _skip_padding(raw: np.ndarray, at: int, mark: int) -> int:
    while at < len(raw) and (raw[at] == _SPACE or (raw[at] == _TAB and mark != _TAB)):
        at += 1
    return at


@inlined
def _ends_cell(raw: np.ndarray, at: int, mark: int, marks: int) -> bool:
    byte = raw[np.uint64(at)]
    if byte == mark:
        return marks == 1 or (at + 1 < len(raw) and raw[at + 1] == mark)
    return (byte == _LF) | (byte == _CR) | ((byte == _TAB) & (mark == _SPACE))


@inlined
def _closing_quote(raw: np.ndarray, at: int, mark: int, marks: int, final: bool) -> int:
    """The quote that closes the cell opened at `at`. One followed by more text is just text."""
    crossed_lines = False
    at += 1
    while at < len(raw):
        if raw[at] != _QUOTE:
            crossed_lines |= raw[at] == _LF or raw[at] == _CR
            at += 1
        elif at + 1 < len(raw) and raw[at + 1] == _QUOTE:
            at += 2
        else:
            after = at + 1 if mark == _SPACE else _skip_padding(raw, at + 1, mark)
            if after + 1 >= len(raw) and not final:
                return _NEED_MORE
            if after == len(raw) or _ends_cell(raw, after, mark, marks):
                return at
            return _NEVER_CLOSED if crossed_lines else _NOT_QUOTED
    return _NEVER_CLOSED if final else _NEED_MORE


@kernel
def split_cells(
    raw: np.ndarray, mark: int, marks: int, quotes: bool, final: bool, cells: Text, rows: np.ndarray
) -> int:
    """Split the whole rows of `raw` at `marks` copies of the byte `mark`; a space means any run.

    Fills `cells`, unquoted and without padding, and one line of `rows` for each row. The line
    after the last row holds where the unread rest starts. Returns the number of rows.
    """
    at = line = row = cell = used = 0
    cells.offsets[0] = 0
    while True:
        rows[row, FIRST_CELL], rows[row, LINE], rows[row, START] = cell, line, at
        if at >= len(raw):
            return row
        first, filled, open_quote = cell, 0, 0
        while True:
            at, begin, close = _skip_padding(raw, at, mark), used, _NOT_QUOTED
            if quotes and at < len(raw) and raw[at] == _QUOTE:
                close = _closing_quote(raw, at, mark, marks, final)
                if close == _NEED_MORE:
                    return row
                open_quote |= close == _NEVER_CLOSED
            if close >= 0:
                at += 1
                while at < close:
                    cells.data[used] = raw[at]
                    line += raw[at] == _LF or (raw[at] == _CR and raw[at + 1] != _LF)
                    used += 1
                    at += 2 if raw[at] == _QUOTE else 1
                at += 1
            padding_from = used
            while at < len(raw) and not _ends_cell(raw, at, mark, marks):
                cells.data[np.uint64(used)] = raw[np.uint64(at)]
                used += 1
                at += 1
            while used > padding_from and cells.data[used - 1] in (_SPACE, _TAB):
                used -= 1
            cell += 1
            cells.offsets[cell] = used
            if used > begin:
                filled = cell - first
            if at >= len(raw) or raw[at] == _LF or raw[at] == _CR:
                break
            at += marks
        if not final and (at >= len(raw) or (raw[at] == _CR and at + 1 == len(raw))):
            return row
        at += 2 if at + 1 < len(raw) and raw[at] == _CR and raw[at + 1] == _LF else 1
        rows[row, CELLS] = cell - first
        rows[row, FILLED] = filled
        rows[row, OPEN_QUOTE] = open_quote
        line += 1
        row += 1
