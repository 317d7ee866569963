"""How a table's columns hold a study's inputs, and an array that is spread over several."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError, suggest
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.simulators.values.missing import likely_codes
from uqcore.simulators.values.numerals import readings
from uqcore.simulators.values.time_columns import SOLVERS, Timing, holds_dates, read_instants

if TYPE_CHECKING:
    from uqcore.inputs import Input, Value

FIELD = re.compile(r"\{([^{}:]*)[^{}]*\}")
NUMERAL = r"(-?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?)"
_MOMENT = r"(\d[\d/.:T -]*\d)"


def input_column(table: FileTable, column: int, item: "Input") -> Array:
    """Return a column as entries of points: numbers, or for a categorical input, positions."""
    if item.levels:
        texts = [table.text(row, column) for row in range(len(table))]
        positions = {text: _position(text, item.levels) for text in set(texts)}
        for row, text in enumerate(texts):
            if positions[text] is None:
                hint = suggest(text, map(str, item.levels))
                raise InputError(f"{table.place(row, column)}: no level {text[:40]!r}. {hint}")
        return np.array([positions[text] for text in texts], float)
    given = table.numbers(column)
    convert = table.conversion(column, item.unit)
    values = convert(given)
    for code in likely_codes(given):
        ppf = item.distribution.ppf
        if not ppf(1e-9) <= convert(np.array(code)) <= ppf(1 - 1e-9):
            raise InputError(
                f"{table.place(int((given == code).argmax()), column)}: {code:.7g} looks like a "
                "code for no value, and no input may be missing. Fill it in, or remove the row."
            )
    for applies, wrong, kind in (
        (item.integer, values != np.rint(values), "a whole number"),
        (item.logarithmic, values <= 0, "a positive number"),
    ):
        if applies and wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{table.place(row, column)}: expected {kind}, not {values[row]:g}")
    return values


def coordinate_column(
    table: FileTable, column: int, axis: Coordinate, timing: Timing = SOLVERS
) -> Array:
    """Return a column as the `codes` of a coordinate, with NaN where it is blank."""
    if holds_dates(table, column, axis):
        return read_instants(table, column, axis, timing)
    if axis.kind is Along.NUMBERS:
        convert = table.conversion(column, axis.clock.unit if axis.clock else axis.unit)
        return convert(table.numbers(column, gaps=True))
    texts = [table.text(row, column) for row in range(len(table))]
    codes = axis.read(texts)
    for row in np.flatnonzero(np.isnan(codes) & ~table.blank(column))[:1]:
        raise InputError(
            f"{table.place(row, column)}: '{texts[row]:.40}' is not {axis.kind.value}."
        )
    return codes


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


def check_fixed(table: FileTable, name: str, value: "Value") -> None:
    """Refuse a table whose column for a fixed input, if it has one, holds another value."""
    if rows := _rows_without(table, name, value):
        column = table.require(name)
        raise InputError(
            f"{table.place(rows[0], column)}: the study fixes '{name}' at {value}, "
            f"but here it is {table.text(rows[0], column):.40}"
        )


def _rows_without(table: FileTable, name: str, value: "Value") -> list[int]:
    if (column := table.find(name)) is None:
        return []
    table.used.add(column)
    texts = [table.text(row, column) for row in range(len(table))]
    others = {text for text in set(texts) if text and not _spells(text, value)}
    return [row for row, text in enumerate(texts) if text in others]


def other_values(table: FileTable, name: str, value: "Value") -> dict[int, "Value"]:
    """Return, by row, what a fixed input's column holds where that is not its value."""
    if not (rows := _rows_without(table, name, value)):
        return {}
    part = table.part(table.require(name), np.array(rows))
    if isinstance(value, str):
        return {row: part.text(k, 0) for k, row in enumerate(rows)}
    if isinstance(value, bool):
        input_column(part, 0, Input(name, None, levels=(not value,)))  # refuses any other word
        return dict.fromkeys(rows, not value)
    return dict(zip(rows, part.numbers(0).tolist(), strict=True))


def is_template(columns: str | None) -> bool:
    return bool(FIELD.search(columns or ""))


def spread_titles(
    table: FileTable, title: str, output: Output, rowwise: Collection[str] = ()
) -> tuple[list[int], dict[str, list[str]]]:
    """Return the columns of an array's cells, and what their titles say of each coordinate.

    `title` is a template such as `T_{year}`, or a name that the coordinates follow, as in
    `T_1850`, `T1850` or `T[1850]`. Coordinates match as numbers, however they are spelt.
    Those that are `rowwise` have columns of their own, unless a template names them.
    """
    if is_template(title):
        words, dims = FIELD.split(title)[::2], FIELD.split(title)[1::2]
        between = list(map(re.escape, words))
    else:
        dims = [dim for dim in output.dims if dim not in rowwise] or list(output.dims)
        between = [rf"{re.escape(title)}[ _@\[(]?", *["[ _,]+"] * (len(dims) - 1), r"[\])]?"]
    if sorted([*dims, *set(rowwise) - set(dims)]) != sorted(output.dims):
        raise InputError(f"'{title}' must name each of the coordinates once: {output.dims}")
    fields = [_field(output.axes[dim]) for dim in dims]
    found = matching_titles(table, "".join(map(str.__add__, between, [*fields, ""])))
    if not found and len(dims) == 1 and output.axes[dims[0]].names and not is_template(title):
        found = matching_titles(table, fields[0])  # the names alone
    return list(found), {dim: [texts[k] for texts in found.values()] for k, dim in enumerate(dims)}


def titled_places(table: FileTable, dim: str, axis: Coordinate, texts: list[str]) -> Array:
    if axis.kind is Along.NUMBERS:
        return np.array([float(text.replace(",", ".")) for text in texts])
    return axis.places(coordinate_column(FileTable.of(table.name, dim, texts), 0, axis))


def _field(axis: Coordinate) -> str:
    """Return the pattern of a coordinate's value within a column's title."""
    if axis.names:
        return f"((?i:{'|'.join(map(re.escape, axis.names))}))"
    return NUMERAL if axis.kind is Along.NUMBERS else _MOMENT


def matching_titles(table: FileTable, pattern: str) -> dict[int, tuple[str, ...]]:
    """Return the pattern's groups in each title that it fits. Case counts, if it can."""
    for flags in (re.NOFLAG, re.IGNORECASE):
        spelt = re.compile(rf"(?:{pattern})(?:\s*[(\[].*)?", flags)
        matches = {c: spelt.fullmatch(t) for c, t in enumerate(table.header)}
        found = {c: m for c, m in matches.items() if m and table.header[c] not in table.expected}
        if found:
            break
    return {column: match.groups() for column, match in found.items()}


def column_title(title: str, output: Output, place: Array) -> str:
    """Return the name of the column that holds the cell at these coordinates."""
    spelt = {dim: output.axes[dim].label(at) for dim, at in zip(output.dims, place, strict=True)}
    if is_template(title):
        return FIELD.sub(lambda field: spelt[field[1]], title)
    return "_".join([title, *spelt.values()])
