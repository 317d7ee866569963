"""How a table's columns hold a study's inputs, and an array that is spread over several."""

import re
from typing import TYPE_CHECKING

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError, suggest
from uqcore.simulators.numerals import readings
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.columns import Table, spellings
from uqcore.simulators.tables.units import check_unit

if TYPE_CHECKING:
    from uqcore.space import Input, Value

_FIELD = re.compile(r"\{([^{}:]*)[^{}]*\}")
_COORDINATE = r"(-?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?)"


def input_column(table: Table, column: int, item: "Input") -> Array:
    """Return a column as entries of points: numbers, or for a categorical input, positions."""
    check_unit(table, column, item.unit)
    if item.levels:
        texts = [table.text(row, column) for row in range(len(table))]
        positions = {text: _position(text, item.levels) for text in set(texts)}
        for row, text in enumerate(texts):
            if positions[text] is None:
                hint = suggest(text, map(str, item.levels))
                raise InputError(f"{table.place(row, column)}: no level {text[:40]!r}. {hint}")
        return np.array([positions[text] for text in texts], float)
    values = table.numbers(column)
    for applies, wrong, kind in (
        (item.integer, values != np.rint(values), "a whole number"),
        (item.logarithmic, values <= 0, "a positive number"),
    ):
        if applies and wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{table.place(row, column)}: expected {kind}, not {values[row]:g}")
    return values


def _position(text: str, levels: tuple["Value", ...]) -> int | None:
    exact = [i for i, level in enumerate(levels) if text in (str(level), f"'{level}")]
    near = exact or [i for i, level in enumerate(levels) if _spells(text, level)]
    return near[0] if len(near) == 1 else None


def _spells(text: str, value: "Value") -> bool:
    if isinstance(value, str):
        return spellings(text)[1] == spellings(value)[1]
    if isinstance(value, bool):
        return text.lower() in (("true", "yes", "1") if value else ("false", "no", "0"))
    return any(abs(number - value) <= 1e-6 * abs(value) for number in readings(text).values())


def check_fixed(table: Table, name: str, value: "Value") -> None:
    """Refuse a table whose column for a fixed input, if it has one, holds another value."""
    if (column := table.find(name)) is None:
        return
    texts = {table.text(row, column): row for row in reversed(range(len(table)))}
    if wrong := [row for text, row in texts.items() if text and not _spells(text, value)]:
        raise InputError(
            f"{table.place(min(wrong), column)}: the study fixes '{name}' at {value}, "
            f"but here it is {table.text(min(wrong), column):.40}"
        )


def is_template(columns: str | None) -> bool:
    return bool(_FIELD.search(columns or ""))


def spread_columns(table: Table, title: str, output: Output) -> tuple[list[int], Array]:
    """Return the columns of an array's cells, and `(columns, dims)` coordinates.

    `title` is a template such as `T_{year}`, or a name that the coordinates follow, as in
    `T_1850`, `T1850` or `T[1850]`. Coordinates match as numbers, however they are spelt.
    """
    if is_template(title):
        parts = _FIELD.split(title)
        dims, pattern = parts[1::2], _COORDINATE.join(map(re.escape, parts[::2]))
    else:
        dims = list(output.dims)
        pattern = rf"{re.escape(title)}[ _@\[(]?{'[ _,]+'.join([_COORDINATE] * len(dims))}[\])]?"
    if sorted(dims) != sorted(output.dims):
        raise InputError(f"'{title}' must name each of the coordinates once: {output.dims}")
    for flags in (re.NOFLAG, re.IGNORECASE):
        spelt = re.compile(rf"(?:{pattern})(?:\s*[(\[].*)?", flags)
        matches = {c: spelt.fullmatch(t) for c, t in enumerate(table.header)}
        found = {c: m for c, m in matches.items() if m and table.header[c] not in table.expected}
        if found:
            break
    places = [[float(text.replace(",", ".")) for text in m.groups()] for m in found.values()]
    coords = np.reshape(places, (len(found), len(dims)))
    return list(found), coords[:, [dims.index(dim) for dim in output.dims]]


def column_title(title: str, output: Output, place: Array) -> str:
    """Return the name of the column that holds the cell at these coordinates."""
    spelt = {dim: f"{value:.12g}" for dim, value in zip(output.dims, place, strict=True)}
    if is_template(title):
        return _FIELD.sub(lambda field: spelt[field[1]], title)
    return "_".join([title, *spelt.values()])
