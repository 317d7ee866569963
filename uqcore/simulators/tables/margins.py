"""What surrounds a table's data: a row of units above it, and summaries and notes below."""

import re
from collections.abc import Collection
from typing import Any

from numpy.typing import NDArray

from uqcore.simulators.numerals import readings
from uqcore.simulators.tables.columns import GAPS

BRACKETED = re.compile(r"\((.*)\)|\[(.*)\]")
_SUMMARY = re.compile(
    r"(grand |sub|overall )?(totals?|sum|mean|average|avg|median|variance|count|summary|statistics"
    r"|s\.?d|st(an)?d(ard)?\W*(dev(iation)?|err(or)?)?|stdev|summe|mittelwert|moyenne)\W*",
    re.IGNORECASE,
)
# These may also name runs, unless the runs are numbered.
_EXTREME = re.compile(r"(min|max)(imum)?\W*|range|var|n|se|cov|cv|p?\d+ ?%", re.IGNORECASE)
_MOST_SUMMARIES = 30


def has_units(cells: NDArray[Any]) -> bool:
    """Say whether the first row below the header holds units."""
    if len(cells) < 2 or any(readings(cell) for cell in cells[0] if cell.strip() != "1"):
        return False
    pairs = zip(cells[0], cells[1], strict=True)
    units = [top.strip() for top, below in pairs if top.strip() and readings(below)]
    words = [u for u in units if u.lower() not in (*GAPS, "1") and "***" not in u]
    dashes = len(units) > 1 and {cell.strip() for cell in cells[0]} <= {"-", ""}
    alone = sum(bool(cell.strip()) for cell in cells[0]) == 1 < cells.shape[1]
    return dashes or any(len(units) > 1 or alone or BRACKETED.fullmatch(word) for word in words)


def data_end(cells: NDArray[Any], start: int, wanted: Collection[int]) -> int:
    """Return where the data stop. `wanted` are the columns that will be read."""
    stop = len(cells)
    for row in range(len(cells) - 1, max(start, len(cells) - _MOST_SUMMARIES), -1):
        filled = [(i, cell.strip()) for i, cell in enumerate(cells[row]) if cell.strip()]
        column, label = filled[0]
        numbered = bool(readings(cells[start, column]))
        if len(filled) == 1 < cells.shape[1] and " " in label and not readings(label):
            stop = row if stop == row + 1 else stop  # a note
        elif readings(label) or (column in wanted and not numbered and not _is_total(label)):
            break
        elif _SUMMARY.fullmatch(label) and not _SUMMARY.fullmatch(cells[start, column].strip()):
            stop = row
        elif _EXTREME.fullmatch(label):
            stop = row if numbered or stop == row + 1 < len(cells) else stop
        elif not numbered:
            break
    return stop


def _is_total(label: str) -> bool:
    return label.lower().startswith(("total", "grand", "sum", "average"))
