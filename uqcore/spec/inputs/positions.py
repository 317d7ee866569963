"""Where a field's values lie: the columns of positions in a table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.settings import File, Settings
from uqcore.simulators.outputs import Key
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.simulators.values.numerals import readings

MOST_AXES = 4
_LABEL = re.compile(r"(id|index|no|number|name|label|point|unnamed.*)?\.?")
_AXIS = re.compile(
    r"(?:utm_?|pos_?|coord_?)?(x|y|z|east|north|lon|lat)"
    r"(?:ing|g|gitude|itude)?(?:_?(?:coord\w*|pos\w*|utm|k?m|ft))?"
)
_SAME_AXIS = {"east": "x", "lon": "x", "north": "y", "lat": "y"}
# Beside x and y, each of these may be a further position, or a property of the point.
_MAYBE_AXIS = re.compile(r"(depth|elev|height|alt|lay|level|time|dist|top|bot)\w*|[zt](_\w*)?")


class PositionFile(Settings):
    """A table with a row for each value of a field."""

    file: File
    """A CSV, TSV, white-space, xlsx or netCDF file."""
    columns: list[Key] = Field(min_length=1, max_length=MOST_AXES)
    """Those that hold positions, by title or by place from 1. Distances are in the first's unit."""


@dataclass(frozen=True)
class Positions:
    places: dict[str, Array]
    account: Account
    is_part: bool
    """Whether they are only some of the table's numbers, so that the file alone does not tell."""


def read_positions(at: Path | PositionFile) -> Positions:
    if isinstance(at, Path):
        table = read_table(at, ("x", "y", "z"))
        columns = _evident(table)
    else:
        titles = [key for key in at.columns if isinstance(key, str)]
        numbered = {f"position {key}": key for key in at.columns if isinstance(key, int)}
        table = read_table(at.file, titles, width=max(numbered.values(), default=0))
        table = table.renamed(numbered)
        columns = [table.require(k) if isinstance(k, str) else k - 1 for k in at.columns]
    if not len(table):
        raise InputError(f"{table.name} has no rows below its header")
    unit = table.unit(columns[0])
    places = {table.header[c]: table.conversion(c, unit)(table.numbers(c)) for c in columns}
    spare = (table.loose_numbers(c) for c in _numeric(table) if c not in columns)
    return Positions(places, account_of(table), any(np.ptp(values) != 0 for values in spare))


def _numeric(table: FileTable) -> list[int]:
    """Return the columns of numbers, other than those that name or count the rows."""
    return [
        column
        for column, title in enumerate(table.header)
        if not _LABEL.fullmatch(title.lower()) and np.isfinite(table.loose_numbers(column)).any()
    ]


def _evident(table: FileTable) -> list[int]:
    """Return the columns of positions, if their titles leave no doubt."""
    titles = {column: spellings(table.header[column])[2] for column in _numeric(table)}
    axes = {c: _SAME_AXIS.get(m[1], m[1]) for c, t in titles.items() if (m := _AXIS.fullmatch(t))}
    doubtful = [c for c, title in titles.items() if c not in axes and _MAYBE_AXIS.fullmatch(title)]
    if len(titles) == 1 and not any(map(readings, titles.values())):
        return list(titles)
    if len(titles) == 2 and len(axes) == len(doubtful) == 1:  # a section, as by x and depth
        return list(titles)
    if 1 < len(axes) == len(set(axes.values())) and not doubtful:
        places = np.column_stack([table.loose_numbers(column) for column in axes])
        # Where places repeat, another column tells them apart, as a layer would.
        if len(axes) == len(titles) or len(np.unique(places, axis=0)) == len(places):
            return list(axes)
    found = ", ".join(table.header[column] for column in titles) or "none"
    raise InputError(
        f"{table.name}: say which columns are positions, by title or by place from 1, as in "
        f"`at: {{file: {table.name}, columns: [x, y]}}`. Its columns of numbers are: {found:.200}."
    )
