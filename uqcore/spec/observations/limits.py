"""Readings that lie below or above a limit: `<0.5`, or a sign in a column beside the value."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.simulators.tables.columns import GAPS, FileTable, spellings
from uqcore.simulators.values.numerals import readings, without_limit

_LIMIT_WORD = r"(l?lo[dq]|[mr]?dl|rl|uloq|)"
_BELOW = re.compile(r"n\.?d\.?|bdl|bl[dq]|bql|non-?detect|not detected|lt|below( .*)?")
_ABOVE = re.compile(r"gt|above( .*)?|run-?out")
_UNDETECTED = ("u", "uj")  # laboratories' codes, which could mean anything in an unnamed column
_YES = ("1", "1.0", "true", "yes", "y", "x")


def _flag(text: str) -> int:
    side, rest = without_limit(text := text.strip().casefold())
    if side and re.fullmatch(_LIMIT_WORD, rest):
        return side
    return -1 if _BELOW.fullmatch(text) else 1 if _ABOVE.fullmatch(text) else 0


def _texts(table: FileTable, column: int) -> list[str]:
    cells = table.columns[column]
    return [] if column in table.axes else list(map(str, np.unique(cells).tolist()))


def _holds_flags(table: FileTable, column: int) -> bool:
    """Say whether it has signs and no measurements. Other than as signs, a word may be a name."""
    texts = _texts(table, column)
    others = [text for text in texts if not _flag(text) and text.strip().lower() not in GAPS]
    has_signs = any(without_limit(text)[0] and _flag(text) for text in texts)
    is_worded = any(map(_flag, texts)) and len(others) <= 1
    return (has_signs or is_worded) and not any(map(readings, others))


def flag_columns(
    table: FileTable, titles: Mapping[str, str], named: Mapping[str, str], used: Collection[object]
) -> dict[str, int]:
    """Return the column of flags of each output that has one. `titles` are those of the outputs."""
    found = {name: table.require(title) for name, title in named.items()}
    measured = {n: at for n, title in titles.items() if (at := table.find(title)) is not None}
    for column, title in enumerate(table.header):
        if column in used or not _holds_flags(table, column):
            continue
        words = f"_{spellings(title)[1]}_"
        by_title = [n for n in measured if f"_{spellings(titles[n])[1]}_" in words]
        owners = sorted(by_title, key=lambda name: len(titles[name]))[-1:] or list(measured)
        if len(owners) != 1 or owners[0] in found:
            raise InputError(
                f"{table.name}: column '{title}' flags values as limits. Say whose, with "
                f"`censored: {{OUTPUT: {title}}}` in `observations`, or list it under `ignore`."
            )
        found[owners[0]] = column
        table.used.add(column)
    return found


def with_limits(table: FileTable, column: int, flags: int | None) -> tuple[FileTable, Array]:
    """Return the table with plain numbers in a column, and each row's side: -1, 0 or 1."""
    side, cells = np.zeros(len(table)), table.columns[column]
    if cells.dtype.kind not in "biuf":
        cells = cells.copy()
        for row in np.flatnonzero(~np.strings.isdigit(np.strings.replace(cells, ".", ""))).tolist():
            side[row], rest = without_limit(text := table.text(row, column))
            if side[row] and readings(rest):
                cells[row] = rest
            elif _flag(text):
                raise InputError(
                    f"{table.place(row, column)}: '{text:.40}' does not say what the limit is. "
                    "Write it with its number, as in `<0.5`."
                )
        table = replace(
            table, columns=[*table.columns[:column], cells, *table.columns[column + 1 :]]
        )
    for row in range(len(table)) if flags is not None else ():
        assert flags is not None
        if (text := table.text(row, flags).casefold()) in _YES:
            raise InputError(
                f"{table.place(row, flags)}: '{text}' does not say on which side of the limit the "
                "reading lay. Write `<` or `>`."
            )
        side[row] = side[row] or (-1 if text in _UNDETECTED else _flag(text))
        if side[row] and table.text(row, column).lower() in GAPS:
            raise InputError(f"{table.place(row, column)}: it is flagged, so give the limit here.")
    return table, side
