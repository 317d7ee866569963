"""What surrounds a table's data: units and words above it, and summaries and notes below."""

import re
from collections.abc import Collection
from typing import Any

from numpy.typing import NDArray

from uqcore.simulators.tables.columns import GAPS
from uqcore.simulators.values.dates import is_date
from uqcore.simulators.values.numerals import readings, without_limit
from uqcore.simulators.values.units import is_unit

BRACKETED = re.compile(r"\((.*)\)|\[(.*)\]")
_SUMMARY = re.compile(
    r"(grand |sub|overall )?(totals?|sum|mean|average|avg|median|variance|count|summary|statistics"
    r"|s\.?d|st(an)?d(ard)?\W*(dev(iation)?|err(or)?)?|stdev|summe|mittelwert|moyenne)\W*",
    re.IGNORECASE,
)
# These may also name runs, unless the runs are numbered.
_EXTREME = re.compile(r"(min|max)(imum)?\W*|range|var|n|se|cov|cv|p?\d+ ?%", re.IGNORECASE)
_TOTAL = re.compile("total|grand|sum|average", re.IGNORECASE)
_NOT_DETECTED = re.compile(r"n\.?d\.?|bdl|blq|[<>].*", re.IGNORECASE)
_MOST_SUMMARIES = 30
_MOST_HEADINGS = 4  # rows under the titles: loggers add units, processing, sensor and range
_RDB_FORMAT = re.compile(r"\d+[sdn]")  # a column's width and type, in the USGS's files


def _is_number(cell: str) -> bool:
    return bool(readings(without_limit(cell)[1]))


def headings(cells: NDArray[Any]) -> tuple[int, dict[int, str]]:
    """Return how many rows of words lie between the titles and the data, and the units in them."""
    rows = [[cell.strip() for cell in row] for row in cells[: _MOST_HEADINGS + 1]]
    if rows and all(map(_RDB_FORMAT.fullmatch, rows[0])):
        return 1, {}
    first = next((k for k, row in enumerate(rows) if any(map(_is_number, {*row} - {"1"}))), 0)
    count = max((k + 1 for k in range(first) if _is_heading(rows[k], rows[first])), default=0)
    words = [[BRACKETED.sub(r"\1\2", w) if w[:1] in "([" else w for w in r] for r in rows[:count]]
    if count > 1:
        words.sort(key=lambda row: -sum(map(is_unit, row)))
    return count, dict(enumerate(words[0] if words else ()))


def _is_heading(row: list[str], data: list[str]) -> bool:
    """Say whether a row has words where the data have numbers, other than words for a gap."""
    above = [top for top, below in zip(row, data, strict=True) if top and _is_number(below)]
    words = [word for word in above if word.lower() not in (*GAPS, "1") and "***" not in word]
    words = [word for word in words if not _NOT_DETECTED.fullmatch(word)]
    dashes = len(above) > 1 and set(row) <= {"-", ""}
    alone = sum(map(bool, row)) == 1 < len(row)
    worded = any(len(above) > 1 or alone or BRACKETED.fullmatch(word) for word in words)
    return dashes or (worded and not any(map(is_date, row)))


def data_end(cells: NDArray[Any], start: int, wanted: Collection[int]) -> int:
    """Return where the data stop. `wanted` are the columns that will be read."""
    stop = len(cells)
    for row in range(len(cells) - 1, max(start, len(cells) - _MOST_SUMMARIES), -1):
        filled = [(i, cell.strip()) for i, cell in enumerate(cells[row]) if cell.strip()]
        column, label = filled[0]
        numbered = _is_number(cells[start, column])
        if len(filled) == 1 < cells.shape[1] and " " in label and not _is_number(label):
            stop = row if stop == row + 1 else stop  # a note
        elif _is_number(label) or (column in wanted and not numbered and not _TOTAL.match(label)):
            break
        elif _SUMMARY.fullmatch(label) and not _SUMMARY.fullmatch(cells[start, column].strip()):
            stop = row
        elif _EXTREME.fullmatch(label):
            stop = row if numbered or stop == row + 1 < len(cells) else stop
        elif not numbered:
            break
    return stop
