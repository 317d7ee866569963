"""Readings that lie below or above a limit: `<0.5`, or a sign in a column beside the value."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.simulators.tables.columns import GAPS, FileTable, spellings
from uqcore.simulators.values.numerals import readings, without_limit

_LIMIT = r"(?:[lu]?lo[dq]|[mr]?dl|rl|(?:the )?(?:detection |reporting )?limit|detection)"
_CLEAR = {
    -1: rf"bdl|bl[dq]|bql|bloq|non[- ]?detect|not detected|below {_LIMIT}",
    1: rf"aloq|run[- ]?out|above {_LIMIT}",
}
_AMBIGUOUS = {-1: r"n\.?d\.?|uj?|lt|below|l?lo[dq]", 1: r"gt|above|uloq"}
"""These may as well be initials or places, so they count only in a column meant for flags."""
_FLAG_TITLE = re.compile(r"flag|qual|remark|status|cens|detect|comment|note|outcome")
_YES = ("1", "1.0", "true", "yes", "y", "x")
_MOST_LISTED = 10


def _flag(text: str, *, is_meant: bool) -> int:
    side, rest = without_limit(text := text.strip().casefold())
    if side and re.fullmatch(f"{_LIMIT}?", rest):
        return side
    patterns = [*_CLEAR.items(), *(_AMBIGUOUS.items() if is_meant else ())]
    return next((side for side, pattern in patterns if re.fullmatch(pattern, text)), 0)


def _holds_flags(table: FileTable, column: int) -> bool:
    """Say whether a column has some flags, and no measurements."""
    cells, is_meant = table.columns[column], _FLAG_TITLE.search(table.header[column].casefold())
    texts = [] if cells.dtype.kind in "biuf" else np.unique(cells).tolist()
    has_flags = any(_flag(text, is_meant=bool(is_meant)) for text in texts)
    return has_flags and not any(map(readings, texts))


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
    side = np.zeros(len(table)) if flags is None else _flagged(table, column, flags)
    if (cells := table.columns[column].copy()).dtype.kind in "biuf":
        return table, side
    for row in np.flatnonzero(~np.strings.isdigit(np.strings.replace(cells, ".", ""))).tolist():
        sign, rest = without_limit(text := table.text(row, column))
        if sign and readings(rest):
            side[row], cells[row] = sign, rest
        elif not readings(text) and any(_flag(w, is_meant=True) for w in (text, *text.split())):
            raise InputError(
                f"{table.place(row, column)}: '{text:.40}' does not say what the limit is. "
                "Write it as a sign and a number alone, as in `<0.5`."
            )
    return replace(
        table, columns=[*table.columns[:column], cells, *table.columns[column + 1 :]]
    ), side


def _flagged(table: FileTable, column: int, flags: int) -> Array:
    texts = [table.text(row, flags) for row in range(len(table))]
    sides = {text: _flag(text, is_meant=True) for text in texts}
    for row, text in enumerate(texts):
        if text.casefold() in _YES:
            raise InputError(
                f"{table.place(row, flags)}: '{text}' does not say on which side of the limit the "
                "reading lay. Write `<` or `>`."
            )
        if sides[text] and table.text(row, column).lower() in GAPS:
            raise InputError(f"{table.place(row, column)}: it is flagged, so give the limit here.")
    others = [
        f"'{text:.40}'" for text, side in sides.items() if not side and text.lower() not in GAPS
    ]
    words, title = ", ".join(others[:_MOST_LISTED]), table.header[flags]
    if others and not any(sides.values()) and len(set(sides)) > 1:
        raise InputError(f"{table.name}: column '{title}' has no `<` or `>`, but only {words}.")
    if others:
        table.notes.append(f"In '{title}', these mark exact readings: {words}.")
    return np.array([sides[text] for text in texts], float)
