"""How a table holds a vector or field input: in a column for each element, or as one variable."""

import re
from typing import TYPE_CHECKING

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.inputs import Input
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.layouts import check_fixed, input_column

if TYPE_CHECKING:
    from uqcore.space import Space


def input_titles(space: "Space") -> set[str]:
    """Return the titles by which a header is known. A few elements stand for an array's."""
    spellings = ("{}[{}]", "{}_{}", "{}{}")
    elements = {form.format(name, i) for name in space.arrays for form in spellings for i in (1, 2)}
    return {*space.keys, *elements, *([space.fidelity.name] if space.fidelity else [])}


def check_points(table: FileTable, space: "Space") -> None:
    """Refuse a table of points that has no rows, or that moves a fixed input."""
    for name, value in space.fixed.items():
        check_fixed(table, name, value)
    if not len(table):
        raise InputError(f"{table.name} has no rows below its header")


def input_matrix(table: FileTable, space: "Space") -> Array:
    """Return a table's points, with their level of fidelity in one more column."""
    x = np.empty((len(table), len(space)))
    for i, item in enumerate(space.inputs):
        if not item.array:
            x[:, i] = input_column(table, table.require(item.name), item)
    for name, columns in space.arrays.items():
        x[:, columns] = array_values(table, space, name)
    check_points(table, space)
    if not (fidelity := space.fidelity):
        return x
    item = Input(fidelity.name, None, levels=fidelity.levels)
    return np.column_stack([x, input_column(table, table.require(fidelity.name), item)])


def array_values(table: FileTable, space: "Space", name: str) -> Array:
    """Read `k[0]`, `k_0` or `k0` and so on, counted from 0 or from 1, or a netCDF variable `k`."""
    item, size = space.inputs[space.arrays[name][0]], len(space.arrays[name])
    whole = table.header.index(name) if name in table.header else None
    if whole is not None and whole in table.axes:
        values = np.asarray(table.columns[whole], float).reshape(len(table), -1)
        if values.shape[1] != size or not np.isfinite(values).all():
            raise InputError(f"{table.name}: expected {size} numbers of '{name}' in every run")
        table.used.add(whole)
        return table.conversion(whole, item.unit)(values)
    pattern = re.compile(rf"{re.escape(name)}[ _.\[(]?(\d+)[\])]?", re.IGNORECASE)
    matches = ((pattern.fullmatch(title.strip()), c) for c, title in enumerate(table.header))
    found = sorted((int(match[1]), column) for match, column in matches if match)
    if [index for index, _ in found] not in (list(range(size)), list(range(1, size + 1))):
        raise InputError(
            f"{table.name}: expected the {size} columns '{name}[0]' to '{name}[{size - 1}]', or "
            f"'{name}_1' to '{name}_{size}', and found {len(found)} such."
        )
    return np.column_stack([input_column(table, column, item) for _, column in found])
