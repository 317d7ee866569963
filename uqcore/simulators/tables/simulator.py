"""Runs that were made elsewhere, and points to predict at, from a table."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import InputError
from uqcore.settings import File
from uqcore.simulators.base import NO_RESULT, Inputs, Outcome, Simulator
from uqcore.simulators.numerals import numbers
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.layouts import (
    check_fixed,
    column_title,
    coordinate_column,
    input_column,
    is_template,
    spread_columns,
)
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.tables.units import check_unit
from uqcore.simulators.tables.vectors import array_values, input_matrix, input_titles

if TYPE_CHECKING:
    import pandas as pd

    from uqcore.space import Space


class TableSimulator(Simulator):
    """Runs that exist already. Nothing is executed."""

    table: File
    """A CSV, TSV, white-space, xlsx or netCDF file with a column for each input and output."""
    sheet: str | None = None
    """The sheet of a workbook. By default, the one that has those columns."""

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "table", allowed={"columns"})


@dataclass(frozen=True)
class _Cells:
    """One output's part of a table."""

    values: Array  # (rows, ...)
    columns: Indices  # the column of each of a row's values, flattened
    blank: Mask  # (rows,)
    grids: dict[str, Array]  # the coordinates that every row shares
    along: dict[str, Array]  # the coordinates of each row, where a run takes many rows


def read_runs(
    path: Path,
    space: "Space",
    outputs: Mapping[str, Output],
    *,
    sheet: str | None = None,
    versions: Collection[str] = (),
) -> list[tuple[Inputs, int | None, Outcome]]:
    """Return the inputs, the seed if it is given, and the outcome of each run in a table.

    With `versions`, rows that were exported for any other version of the simulator are refused.
    """
    titles = {name: output.columns or name for name, output in outputs.items()}
    dims = [dim for output in outputs.values() for dim in output.dims]
    known = {*input_titles(space), *space.fixed, *titles.values(), *dims}
    known |= {"run", "run_seed", "run_status", "run_message", "run_simulator"}
    table = read_table(
        path, known, sheet=sheet, keys=[i.name for i in space.inputs if not i.array] or ["run"]
    )
    x = input_matrix(table, space)
    for name, value in space.fixed.items():
        check_fixed(table, name, value)
    if not len(table):
        raise InputError(f"{table.name} has no rows below its header")
    if versions and (column := table.find("run_simulator")) is not None:
        for row in range(len(table)):
            if table.text(row, column).lower() not in ("", *versions):
                raise InputError(
                    f"{table.place(row, column)}: this run was exported for another version of the "
                    "simulator. If the change cannot alter results, import with `--changed reuse`, "
                    "or remove that column."
                )
    cells = {name: _cells(table, titles[name], output) for name, output in outputs.items()}
    seeds, inputs = _seeds(table), space.columns(x)
    runs = _runs(table, x, seeds, cells.values())
    gaps = {name: _gaps(part, runs) for name, part in cells.items()}
    return [
        (
            {name: column[rows[0]] for name, column in inputs.items()},
            seeds[rows[0]],
            _declared_failure(table, rows[0]) or _outcome(table, rows, cells, gaps),
        )
        for rows in runs
    ]


def read_points(
    path: Path, space: "Space", names: Sequence[str], optional: Sequence[str] = ()
) -> "pd.DataFrame":
    """Return the columns `names`, typed as their inputs are, and those of `optional` that exist."""
    import pandas as pd

    table = read_table(path, {*input_titles(space), *space.fixed, *names, *optional}, keys=names)
    for name, constant in space.fixed.items():
        check_fixed(table, name, constant)
    if unused := [n for n in space.names if n not in names and table.find(n) is not None]:
        listed = ", ".join(unused)
        warnings.warn(f"{table.name}: calibrated inputs are not read: {listed}.", stacklevel=2)
    items = {item.name: item for item in space.inputs}
    columns: dict[str, object] = {}
    for array in {items[name].array for name in names if name in items} - {""}:
        elements = [space.names[i] for i in space.arrays[array]]
        columns |= zip(elements, array_values(table, space, array).T, strict=True)
    names = [name for name in names if name not in columns]
    for name in [*names, *(name for name in optional if table.find(name) is not None)]:
        if item := items.get(name):
            values = input_column(table, table.require(name), item)
            columns[name] = [item.typed(value) for value in values.tolist()]
        else:
            columns[name] = table.numbers(table.require(name), gaps=name not in names)
    if not len(table):
        raise InputError(f"{table.name} has no rows below its header")
    order = [name for name in (*space.names, *optional) if name in columns]
    return pd.DataFrame(columns, index=range(len(table)))[order]


def _seeds(table: FileTable) -> list[int | None]:
    if (column := table.find("run_seed")) is None:
        return [None] * len(table)
    seeds: list[int | None] = []
    for row, value in enumerate(table.numbers(column, gaps=True).tolist()):
        text = table.text(row, column)  # a float cannot hold every seed
        seeds.append(None if np.isnan(value) else int(text if text.isdecimal() else value))
    return seeds


def _cells(table: FileTable, title: str, output: Output) -> _Cells:
    column = None if is_template(title) else table.find(title)
    if column is None and output.dims:
        columns = _grid_columns(table, title, output)
        values = np.column_stack([table.loose_numbers(c) for c in columns])
        blank = np.asarray(np.isnan(values).all(axis=1))
        for c in columns if blank.any() else ():
            blank &= table.blank(c)
        return _Cells(values.reshape(-1, *output.shape), columns, blank, {}, {})
    column = table.require(title)
    check_unit(table, column, output.unit)
    grids: dict[str, Array] = {}
    along: dict[str, Array] = {}
    if not output.dims and column in table.axes:
        table.numbers(column)  # which says that it is an array
    if column in table.axes:
        values, grids = _variable(table, column, output)
    elif output.dims and any(table.find(dim) is not None for dim in output.dims):
        values = table.loose_numbers(column)
        along = {d: coordinate_column(table, table.require(d), a) for d, a in output.axes.items()}
    else:
        values = _lists(table, column, output) if output.dims else table.loose_numbers(column)
    return _Cells(values, np.full(values[0].size, column), table.blank(column), grids, along)


def _grid_columns(table: FileTable, title: str, output: Output) -> Indices:
    """Return the column of each cell of an array. Columns off its grid are left out."""
    found, coords = spread_columns(table, title, output)
    if table.header[0] == "eval_id" and coords.ravel().tolist() == [*range(1, output.size + 1)]:
        return np.array(found)  # Dakota counts the cells of a field
    on_grid, places = np.ones(len(found), bool), []
    for given, axis in zip(coords.T, output.axes.values(), strict=True):
        grid, order = axis.grid, np.argsort(axis.grid)
        places.append(order[np.rint(np.interp(given, grid[order], range(len(grid)))).astype(int)])
        on_grid &= abs(grid[places[-1]] - given) <= axis.tolerance
    columns = np.full(output.size, -1)
    cells = np.ravel_multi_index(places, output.shape)[on_grid]
    for cell, column in zip(cells, np.array(found, int)[on_grid], strict=True):
        if columns[cell] >= 0:
            both = f"'{table.header[columns[cell]]}' and '{table.header[column]}'"
            raise InputError(f"{table.name}: the columns {both} hold the same cell of '{title}'")
        columns[cell] = column
    if (columns < 0).any():
        index = np.unravel_index(columns.argmin(), output.shape)
        place = np.array([grid[i] for grid, i in zip(output.grids.values(), index, strict=True)])
        hint = "Check its `coords`."
        if not found:
            long = ", ".join(f"'{name}'" for name in (*output.dims, title))
            hint = "Name its columns with `columns`"
            hint += "." if is_template(title) else f", or give a row to each value, under {long}."
        raise InputError(
            f"{table.name} has no column '{column_title(title, output, place)}': it holds "
            f"{(columns >= 0).sum()} of the output's {output.size} values. {hint}"
        )
    return columns


def _variable(table: FileTable, column: int, output: Output) -> tuple[Array, dict[str, Array]]:
    """Return a netCDF variable with its axes in the output's order, and their coordinates."""
    axes, values = table.axes[column], table.columns[column]
    if values.dtype.kind not in "biuf":
        raise InputError(f"{table.name}: '{table.header[column]}' does not hold numbers")
    if set(axes) == set(output.dims):
        values = values.transpose(0, *(1 + list(axes).index(dim) for dim in output.dims))
    grids = {}
    for dim, axis in output.axes.items():
        given = axes.get(dim) if axis.clock else table.counts.get(dim, axes.get(dim))
        if given is not None and (axis.names or axis.clock or given.dtype.kind in "iuf"):
            try:
                grids[dim] = axis.encode(given)
            except ValueError as reason:
                raise InputError(f"{table.name}: '{dim}' holds {reason}.") from None
    return values.astype(float), grids


def _lists(table: FileTable, column: int, output: Output) -> Array:
    """Read a column whose every cell lists a whole array, as pandas saves one."""
    values = np.full((len(table), output.size), np.nan)
    for row in np.flatnonzero(~table.blank(column)).tolist():
        try:
            values[row] = numbers(table.text(row, column)).reshape(output.size)
        except (Unreadable, ValueError):
            raise InputError(
                f"{table.place(row, column)}: expected a list of {output.size} numbers, or a "
                f"column '{output.dims[0]}' that says which of them each row holds"
            ) from None
    return values.reshape(-1, *output.shape)


def _runs(
    table: FileTable, x: Array, seeds: list[int | None], cells: Collection[_Cells]
) -> list[list[int]]:
    """Return the rows of each run. Where coordinates come round again, a replicate starts."""
    along = [np.nan_to_num(axis, nan=np.inf) for part in cells for axis in part.along.values()]
    if not along:
        return [[row] for row in range(len(table))]
    label = table.find("run")
    seen: Counter[object] = Counter()
    runs = defaultdict(list)
    for row, place in enumerate(np.column_stack(along)):
        point = x[row].tobytes(), seeds[row], label is not None and table.text(row, label)
        seen[point, place.tobytes()] += 1
        runs[point, seen[point, place.tobytes()]].append(row)
    return list(runs.values())


def _gaps(part: _Cells, runs: list[list[int]]) -> dict[int, int]:
    """Return the column of each row's first missing value. What every run lacks is a mask."""
    gaps = ~np.isfinite(part.values).reshape(len(part.values), -1)
    filled = np.asarray(~gaps.all(axis=1)).tolist()
    several = sum(any(filled[row] for row in rows) for rows in runs) > 1
    if part.along:
        coords = np.column_stack(list(part.along.values()))
        _, cell = np.unique(np.nan_to_num(coords), axis=0, return_inverse=True)
        gaps[several & (np.bincount(cell, filled)[cell] == 0)] = False
    elif several:
        gaps &= ~gaps.all(axis=0)
    rows = np.flatnonzero(gaps.any(axis=1))
    return dict(zip(rows.tolist(), part.columns[gaps[rows].argmax(axis=1)].tolist(), strict=True))


def _declared_failure(table: FileTable, row: int) -> Outcome | None:
    status, message = (
        "" if (column := table.find(name)) is None else table.text(row, column)
        for name in ("run_status", "run_message")
    )
    if status.lower() not in ("failed", "timeout"):
        return None
    reason = message or f"{table.name}, row {table.rows[row]}: marked as {status}"
    return Outcome("timeout" if status.lower() == "timeout" else "failed", reason)


def _outcome(
    table: FileTable,
    rows: list[int],
    cells: Mapping[str, _Cells],
    gaps: Mapping[str, dict[int, int]],
) -> Outcome:
    if all(part.blank[row] for part in cells.values() for row in rows):
        return Outcome("failed", NO_RESULT)
    values, faults = {}, []
    for name, part in cells.items():
        used = rows
        if part.along:
            used = [r for r in rows if not any(np.isnan(a[r]) for a in part.along.values())]
            values[name] = part.values[used]
            values |= {f"{name}.{dim}": axis[used] for dim, axis in part.along.items()}
        else:  # where a run takes many rows, a number may be on each, or on only one of them
            used = [row for row in rows if not part.blank[row]][:1] or rows[:1]
            values[name] = np.asarray(part.values[used[0]])
            values |= {f"{name}.{dim}": grid for dim, grid in part.grids.items()}
        faults += [table.fault(row, gaps[name][row]) for row in used if row in gaps[name]]
    return Outcome("failed" if faults else "ok", "\n".join(faults[:20]), values)
