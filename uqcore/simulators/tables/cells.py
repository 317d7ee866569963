"""One output's values in a table of runs, wherever in its columns and rows they lie."""

from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import InputError
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.layouts import (
    column_title,
    coordinate_column,
    is_template,
    spread_titles,
    titled_places,
)
from uqcore.simulators.values.numerals import numbers
from uqcore.simulators.values.time_columns import Timing


@dataclass(frozen=True)
class OutputCells:
    """One output's part of a table."""

    values: Array  # (rows, ...)
    columns: Indices  # the column of each of a row's values, flattened
    blank: Mask  # (rows,)
    grids: dict[str, Array]  # the coordinates that every row shares
    along: dict[str, Array]  # the coordinates of each row, where a run takes many rows


def cells_of(table: FileTable, title: str, output: Output) -> OutputCells:
    column = None if is_template(title) else table.find(title)
    if column is None and output.dims:
        columns = _grid_columns(table, title, output)
        table.used.update(columns.tolist())
        values = np.column_stack([table.loose_numbers(c) for c in columns])
        blank = np.asarray(np.isnan(values).all(axis=1))
        for c in columns if blank.any() else ():
            blank &= table.blank(c)
        return OutputCells(values.reshape(-1, *output.shape), columns, blank, {}, {})
    column = table.require(title)
    grids: dict[str, Array] = {}
    along: dict[str, Array] = {}
    if not output.dims and column in table.axes:
        table.numbers(column)  # which says that it is an array
    if column in table.axes:
        values, grids = _variable(table, column, output)
    elif output.dims and any(table.find(dim) is not None for dim in output.dims):
        values = table.loose_numbers(column)
        for dim, axis in output.axes.items():
            along[dim] = coordinate_column(table, table.require(dim), axis, Timing())
    else:
        values = _lists(table, column, output) if output.dims else table.loose_numbers(column)
    return OutputCells(values, np.full(values[0].size, column), table.blank(column), grids, along)


def unit_of(table: FileTable, cells: OutputCells, output: Output) -> str:
    """Return the unit of an output's columns, from which it is converted as a solver's is."""
    units = {table.unit(column): column for column in np.unique(cells.columns).tolist()}
    if len(stated := sorted(units.keys() - {""})) > 1:
        raise InputError(
            f"{table.name} has one output in {' and '.join(stated)}. Keep to one unit."
        )
    table.conversion(units[max(units)], output.unit)  # which refuses it, or notes it
    return max(units)


def _grid_columns(table: FileTable, title: str, output: Output) -> Indices:
    """Return the column of each cell of an array. Columns off its grid are left out."""
    found, texts = spread_titles(table, title, output)
    coords = np.transpose([titled_places(table, d, a, texts[d]) for d, a in output.axes.items()])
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
            if axis.unit and (own := table.find(dim)) is not None:
                grids[dim] = table.conversion(own, axis.unit)(grids[dim])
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
