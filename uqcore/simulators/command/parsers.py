"""Reading an output from the files that a solver left in its run's folder."""

import json
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.errors import InputError, suggest
from uqcore.simulators.command.logs import by_position, in_parts
from uqcore.simulators.outputs import Key, Output, Unreadable
from uqcore.simulators.tables.columns import GAPS, FileTable
from uqcore.simulators.tables.layouts import coordinate_column
from uqcore.simulators.tables.netcdf import NETCDF, dated, open_netcdf, unit_of
from uqcore.simulators.tables.reader import open_text, read_table
from uqcore.simulators.values.coordinates import MAX_CELLS, Along, Coordinate
from uqcore.simulators.values.missing import is_code, likely_codes, remedy
from uqcore.simulators.values.numerals import number, numbers
from uqcore.simulators.values.units import conversion, encode_unit, unit_key

MAX_TEXT_BYTES = 200_000_000
_REDUCTIONS: dict[str, Callable[[Array], Any]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "sum": np.sum,
}

Found = tuple[Array, dict[str, Array]]
"""An output's values, and those of its coordinates that the file holds, and perhaps its unit."""
_UNIT = "/"  # the key of the unit, which no coordinate can have


def read_output(
    folder: Path, name: str, output: Output, missing: Sequence[float] | None = None
) -> dict[str, Array]:
    """Return an output under its name, and its own grids as `NAME.COORD`, or raise `Unreadable`."""
    source = output.from_ or "stdout"
    try:
        values, grids = _read(locate_file(folder, source), name, output)
        if not values.size:
            raise Unreadable("it holds no number")
        if output.reduce:
            values = reduced(values.ravel(), output.reduce, missing)
        if values.size > 1 and not output.coords:
            raise Unreadable(f"found {values.size} numbers. Give the output `coords` or `reduce`.")
    except (Unreadable, InputError) as reason:
        raise Unreadable(f"cannot read '{name}' from {source}: {reason}") from None
    keys = {dim: unit_key(name) if dim == _UNIT else f"{name}.{dim}" for dim in grids}
    return {name: values} | {keys[dim]: grid for dim, grid in grids.items()}


def reduced(values: Array, how: str, missing: Sequence[float] | None) -> Array:
    """Make one number. Codes for no value are left out, unless the first or last is wanted."""
    if how not in ("first", "last"):
        for code in likely_codes(values) if missing is None else ():
            raise Unreadable(remedy(code, "simulator"))
        if not (values := values[~is_code(values, missing or ())]).size:
            raise Unreadable("every value is `missing`")
    with np.errstate(all="ignore"):
        return np.asarray(_REDUCTIONS[how](values))


def _with_unit(found: Found, unit: str) -> Found:
    return (found[0], found[1] | {_UNIT: encode_unit(unit)}) if unit else found


def locate_file(folder: Path, name: str) -> Path:
    """Return the file of that name, or the only one that it matches as a glob."""
    if (folder / name).is_file():
        return folder / name
    found = sorted(p for p in folder.glob(re.sub(r"\*+", "*", name)) if p.is_file())
    if len(found) > 1:
        raise Unreadable(f"it matches {len(found)} files: {found[0].name}, {found[1].name}")
    if not found:
        files = sorted(path.name for path in folder.iterdir())
        raise Unreadable(f"the solver wrote no such file. The folder has: {', '.join(files[:20])}")
    return found[0]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise Unreadable(f"it is larger than {MAX_TEXT_BYTES // 10**6} MB: use a `parser`")
    with open_text(path) as file:
        return file.read()


def _read(path: Path, name: str, output: Output) -> Found:
    if output.pattern is not None:
        return _matches(read_text(path), output)
    key = name if output.key is None else output.key
    with path.open("rb") as file:
        start = file.read(4)
    if start in NETCDF:
        return _netcdf(path, str(key), output)
    if start == b"\x93NUM" or path.suffix in (".npy", ".npz"):
        return _numpy(path, key, output)
    if start == b"PK\x03\x04":
        return _named(path, key, output)
    text = read_text(path)
    if path.suffix == ".json" or text.lstrip().startswith("{"):
        return _json(text, key, output)
    if isinstance(key, int):
        return _placed(by_position(path.name, text, key), key, output)
    if output.key is None:
        try:
            return _plain(text), {}
        except Unreadable:
            if len(text.split()) == 1:
                raise
    try:
        return _named(path, key, output)
    except InputError:
        others = [str(output.coord_keys.get(dim, dim)) for dim in output.dims]
        if (table := in_parts(path.name, text, key, others)) is None:
            raise
        return _columns(table, key, output)


def _matches(text: str, output: Output) -> Found:
    pattern, groups = re.compile(output.pattern or "", re.MULTILINE), output.value_groups
    dims = [dim for dim in output.dims if dim in pattern.groupindex]
    if not (last := deque(pattern.finditer(text), maxlen=1)):
        raise Unreadable(f"nothing matches the pattern '{pattern.pattern}'")
    if output.reduce in (None, "last") and not dims:
        final = numbers(" ".join(last[0][group] or "" for group in groups))
        if final.size >= output.size or not output.coords:  # earlier ones are earlier iterations
            return final, {}

    def gather(*wanted: Key) -> Array:
        return numbers(" ".join(m[group] or "" for m in pattern.finditer(text) for group in wanted))

    def along(dim: str) -> Array:
        if output.axes[dim].kind is Along.NUMBERS:
            return gather(dim)
        return _encoded([m[dim] or "" for m in pattern.finditer(text)], output.axes[dim])

    return gather(*groups), {dim: along(dim) for dim in dims}


def _plain(text: str) -> Array:
    """Read a file of nothing but numbers and comments, keeping its shape if it has one."""
    lines = [line for line in re.sub(r"#.*", "", text).splitlines() if line.strip()]
    values = numbers("\n".join(lines))
    across = numbers(lines[0]).size if lines else 0
    matrix = across and values.size == across * len(lines)
    return values.reshape(-1, across) if matrix else values


def _positions(matrix: Array, key: int, output: Output) -> Found:
    def column(position: Key) -> Array:
        if matrix.ndim != 2 or isinstance(position, str) or position > matrix.shape[1]:
            raise Unreadable(f"there is no column {position!r} in numbers of shape {matrix.shape}")
        return matrix[:, position - 1]

    return column(key), {dim: column(position) for dim, position in output.coord_keys.items()}


def _encoded(values: Any, axis: Coordinate) -> Array:
    if axis.kind is Along.NUMBERS and not axis.clock:
        return _floats(values)
    try:
        return axis.encode(values)
    except ValueError as reason:
        raise Unreadable(f"a coordinate holds {reason}") from None


def _with_grids(
    get: Callable[[str], Any], has: Callable[[str], bool], key: Key, output: Output
) -> Found:
    keys = {dim: dim for dim in output.dims if has(dim)} | output.coord_keys
    grids = {dim: _encoded(get(str(other)), output.axes[dim]) for dim, other in keys.items()}
    return _floats(get(str(key))), grids


def _named(path: Path, key: Key, output: Output) -> Found:
    titles = [str(output.coord_keys.get(dim, dim)) for dim in output.dims]
    names = [name for axis in output.axes.values() for name in axis.names]
    if isinstance(key, int):
        return _placed(read_table(path, titles, width=key), key, output)
    return _columns(read_table(path, {key, *titles, *names}), key, output)


def _placed(table: FileTable, key: int, output: Output) -> Found:
    titles = {"value": key} | {str(at): at for at in output.coord_keys.values()}
    return _columns(table.renamed(titles), "value", output)


def _columns(table: FileTable, key: str, output: Output) -> Found:
    titles = {dim: str(output.coord_keys.get(dim, dim)) for dim in output.dims}
    names = {dim: axis for dim, axis in output.axes.items() if axis.names}
    grids = {
        dim: coordinate_column(table, table.require(title), output.axes[dim])
        for dim, title in titles.items()
        if dim in output.coord_keys or table.find(title) is not None
    }
    across = [dim for dim in names if dim not in grids]
    if len(across) == 1 and table.find(key) is None:  # a column for each name
        columns = [table.numbers(table.require(n), gaps=True) for n in names[across[0]].names]
        return np.stack(columns, axis=min(1, output.dims.index(across[0]))), grids
    column = table.require(key, "Name it with `key`." if output.key is None else "")
    cells = [table.text(row, column) for row in range(len(table))]
    if cells and cells[0].startswith("("):
        if output.reduce:
            raise Unreadable(f"'{key}' is a vector. Give a component's position as `key`.")
        return _plain("\n".join(cells)), grids
    values = table.loose_numbers(column)
    for row in np.flatnonzero(np.isnan(values)).tolist():
        if cells[row].lower() not in GAPS and number(cells[row]) is None:
            raise InputError(table.fault(row, column))
    if not output.dims:  # a blank is a step at which nothing was written, but NaN is a result
        values = values[
            [not np.isnan(x) or number(c) is not None for x, c in zip(values, cells, strict=True)]
        ]
    return _with_unit((values, grids), table.unit(column))


def _json(text: str, key: Key, output: Output) -> Found:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    first = document[0] if isinstance(document, list) and document else document
    if output.key is None and not isinstance(first, dict):
        return _floats(document), {}
    if isinstance(key, int):
        return _positions(_floats(document), key, output)
    beside = key.rpartition(".")[0]

    def find(name: str) -> Any:
        try:
            return _follow(document, name)
        except Unreadable:
            if name == key or not beside:
                raise
            return _follow(document, f"{beside}.{name}")

    def has(name: str) -> bool:
        try:
            return find(name) is not None
        except Unreadable:
            return False

    return _with_grids(find, has, key, output)


def _follow(node: Any, path: str) -> Any:
    """Go down a path such as `steps.-1.force`. A name applied to a list applies to each item."""
    while path:
        step, _, rest = path.partition(".")
        if isinstance(node, dict) and path in node:
            return node[path]
        if isinstance(node, dict) and step in node:
            node, path = node[step], rest
        elif isinstance(node, list) and re.fullmatch(r"-?\d{1,9}", step):
            if not -len(node) <= int(step) < len(node):
                raise Unreadable(f"a list of {len(node)} has no item {step}")
            node, path = node[int(step)], rest
        elif isinstance(node, list) and all(isinstance(item, dict) for item in node):
            return [_follow(item, path) for item in node]
        else:
            known = node if isinstance(node, dict) else ()
            raise Unreadable(f"there is no key '{step}'. {suggest(step, known)}")
    return node


def _floats(value: Any) -> Array:
    try:
        array = numbers(value) if isinstance(value, str) else np.asarray(value)
        if array.size <= MAX_CELLS and array.dtype.kind in "biufOU":
            return array.astype(float)
    except (TypeError, ValueError, OverflowError):
        pass
    raise Unreadable(f"expected up to {MAX_CELLS:,} real numbers in an array, not {value!r:.60}")


def _numpy(path: Path, key: Key, output: Output) -> Found:
    try:
        data = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(data, np.ndarray) and not data.dtype.names:
            matrix = _floats(data)
            return _positions(matrix, key, output) if isinstance(key, int) else (matrix, {})
        names = data.dtype.names if isinstance(data, np.ndarray) else data.files
        return _with_grids(lambda n: _entry(data, names, n), names.count, key, output)
    except Unreadable:
        raise
    except Exception as error:  # a damaged file fails in any of zipfile, zlib, ast and numpy
        raise Unreadable(f"it is not a valid NumPy file: {error}") from None


def _entry(data: Mapping[str, Any], names: Any, name: str) -> Any:
    if name not in names:
        raise Unreadable(f"there is no variable '{name}'. {suggest(name, names)}")
    if getattr(data[name], "size", 0) > MAX_CELLS:
        raise Unreadable(f"'{name}' has more than {MAX_CELLS:,} values")
    return data[name]


def _netcdf(path: Path, key: str, output: Output) -> Found:
    with open_netcdf(path) as data:
        order = [output.coord_keys.get(dim, dim) for dim in output.dims]

        clocked = [n for n, axis in zip(order, output.axes.values(), strict=True) if axis.clock]

        def get(name: str) -> Any:
            variable = _entry(data, data.variables, name)
            if name == key and set(order) <= set(variable.dims):
                variable = variable.transpose(*order, ...)
            return (dated(variable) if name in clocked else variable).values

        values, grids = _with_grids(get, lambda name: name in data.variables, key, output)
        for dim in grids.keys() & output.coord_units:
            theirs = unit_of(_entry(data, data.variables, str(output.coord_keys.get(dim, dim))))
            try:
                grids[dim] = conversion(theirs, output.coord_units[dim])(grids[dim])
            except ValueError as reason:
                raise Unreadable(f"'{dim}' {reason}") from None
        return _with_unit((values, grids), unit_of(data.variables[key]))
