"""Columns of numbers in a solver's text, among lines that are no part of the table."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from uqcore.simulators.outputs import Unreadable
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.simulators.values.coordinates import MAX_CELLS
from uqcore.simulators.values.numerals import number, numbers

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_BRACKETS = str.maketrans("[]()", "    ")
_TEXT = np.dtypes.StringDType()


def _cells(line: str) -> list[str]:
    """Split a line. A vector in parentheses gives a cell for each of its components."""
    cells: list[str] = []
    plain = re.sub(r"(?i)(?<=nan)\(\w*\)", "", line).translate(_BRACKETS).strip()
    for word in _SEPARATOR.split(plain) if plain else ():
        try:
            several = [] if number(word) is not None else numbers(word).tolist()
        except Unreadable:
            several = []
        cells += map(repr, several) if several else [word]
    return cells


def _is_number(cell: str) -> bool:
    return number(cell) is not None or "***" in cell


def _table(name: str, header: list[str], rows: dict[int, list[str]]) -> FileTable:
    if len(rows) * len(header) > MAX_CELLS:
        raise Unreadable(f"more than {MAX_CELLS:,} numbers")
    return FileTable(name, header, list(np.array(list(rows.values()), _TEXT).T), list(rows))


def by_position(name: str, text: str, position: int) -> FileTable:
    """Return the lines of the commonest form that has a number at `position`, counted from 1."""
    lines = {n: _cells(line.partition("#")[0]) for n, line in enumerate(text.split("\n"), 1)}
    forms = {n: (_is_number(cells[0]), len(cells)) for n, cells in lines.items() if cells}
    fits = [n for n in forms if any(map(_is_number, lines[n][position - 1 : position]))]
    plain = [n for n in fits if all(_is_number(cell) for cell in lines[n] if cell)]
    if not fits:
        raise Unreadable(f"no line has a number in column {position}")
    counts = Counter(forms[n] for n in plain or fits)
    best = max(counts, key=lambda form: (counts[form], form))
    rows = {n: lines[n] for n in forms if forms[n] == best and any(map(_is_number, lines[n]))}
    first = min(rows)
    for n, form in forms.items():
        if form != best and form[0] and best[0] and (n > first or n in plain):
            raise Unreadable(f"line {n} has {form[1]} cells, and other rows have {best[1]}")
    if not best[0] and len(counts) > 1 and counts.most_common(2)[1][1] == counts[best]:
        raise Unreadable(f"lines of several forms have a column {position}. Use a `pattern`.")
    return _table(name, [str(k + 1) for k in range(best[1])], rows)


def in_parts(name: str, text: str, key: str, others: Collection[str]) -> FileTable | None:
    """Return the rows under every header that has `key`, with those of `others` that all have.

    A row of numbers belongs to the latest line of as many words.
    """
    headers: dict[int, list[str]] = {}
    rows: dict[int, dict[str, str]] = {}
    wanted, latest = spellings(key)[1], 0
    for n, line in enumerate(text.split("\n"), 1):
        if not (cells := _cells(line.lstrip("#% "))):
            continue
        if not any(map(_is_number, cells)):
            if re.search(r"\w", line) and not re.match(r"(?i)\W*(warning|note|info)\b", line):
                headers[len(cells)] = [spellings(cell)[1] for cell in cells]
        elif _is_number(cells[0]) and wanted in headers.get(len(cells), ()):
            rows[n], latest = dict(zip(headers[len(cells)], cells, strict=True)), n
        elif rows and latest == n - 1 and all(map(_is_number, cells)):
            raise Unreadable(f"line {n} has {len(cells)} cells, unlike the row before it")
    if not rows:
        return None
    titles = [t for t in (key, *others) if all(spellings(t)[1] in row for row in rows.values())]
    keys = [spellings(title)[1] for title in titles]
    return _table(name, titles, {n: [row[k] for k in keys] for n, row in rows.items()})
