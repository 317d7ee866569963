"""Runs that were made elsewhere, from a table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from uqcore.arrays import Array
from uqcore.errors import InputError, SettingError, suggest
from uqcore.settings import File
from uqcore.simulators.base import NO_RESULT, Inputs, Outcome, Simulator
from uqcore.simulators.outputs import Key, Output
from uqcore.simulators.tables.cells import OutputCells, cells_of, unit_of
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.joining import joined
from uqcore.simulators.tables.layouts import other_values
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.tables.status import Succeeded, declared_failures
from uqcore.simulators.tables.vectors import input_matrix, input_titles
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.simulators.values.units import encode_unit, unit_key
from uqcore.status import Status

if TYPE_CHECKING:
    from uqcore.space import Space

_BEYOND_ROUNDING = 0.01  # of a formula's value: ten times what rounding to 4 digits does to inputs


class TableSimulator(Simulator):
    """Runs that exist already. Nothing is executed."""

    table: File | Annotated[list[File], Field(min_length=1, max_length=20)]
    """A CSV, TSV, white-space, xlsx or netCDF file with a column for each input and output.
    Several files are joined on a column that they share, or else row by row."""
    sheet: str | None = None
    """The sheet of a workbook. By default, the one that has those columns."""
    columns: dict[str, Key] = {}
    """The title, or the position from 1, of an input's or output's column, where it differs."""
    succeeded: dict[str, list[str | bool | int]] | None = None
    """Columns that tell how runs ended, each with its words for success: `{flag: [0]}`. By
    default, those with a usual title such as `status`, and the usual words."""

    @property
    def source(self) -> "RunFiles":
        paths = self.table if isinstance(self.table, list) else [self.table]
        return RunFiles(paths, self.sheet, self.columns, self.succeeded)

    def check(self, names: Collection[str], outputs: Mapping[str, Output]) -> None:
        self._check_keys(outputs, "table", allowed={"columns"})
        known = [*names, *outputs, *(dim for output in outputs.values() for dim in output.dims)]
        for name in (name for name in self.columns if name not in known):
            raise SettingError(
                "simulator.columns",
                f"'{name}' is no input, output or coordinate. {suggest(name, known)}",
            )


@dataclass(frozen=True)
class RunFiles:
    """The files of a table of runs, and how to read them."""

    paths: Sequence[Path]
    sheet: str | None = None
    columns: Mapping[str, Key] = field(default_factory=dict)
    succeeded: Succeeded | None = None
    accounts: list[Account] = field(default_factory=list)
    """`read_runs` adds here how it read them."""

    def read(self, known: Collection[str], inputs: Collection[str]) -> FileTable:
        titles = [title for title in self.columns.values() if isinstance(title, str)]
        positions = [at for at in self.columns.values() if isinstance(at, int)]
        width = max(positions, default=0)
        if len(self.paths) > 1:  # positions count on through the files
            width = min(width, 1)
        tables = [
            read_table(path, known, sheet=self.sheet, keys=inputs, hints=titles, width=width)
            for path in self.paths
        ]
        if not positions:
            tables.sort(key=lambda table: -sum(table.find(name) is not None for name in inputs))
        return reduce(joined, tables).renamed(self.columns)


def read_runs(
    files: Path | RunFiles,
    space: "Space",
    outputs: Mapping[str, Output],
    *,
    versions: Collection[str] = (),
) -> list[tuple[Inputs, int | None, Outcome]]:
    """Return the inputs, the seed if it is given, and the outcome of each run in a table.

    With `versions`, rows that were exported for any other version of the simulator are refused,
    and a row may have another value of a fixed input, since the study may have changed meanwhile.
    """
    titles = {name: output.columns or name for name, output in outputs.items()}
    dims = [dim for output in outputs.values() for dim in output.dims]
    known = {*input_titles(space), *space.fixed, *space.derived, *titles.values(), *dims}
    known |= {"run", "run_seed", "run_status", "run_message", "run_simulator"}
    files = RunFiles([files]) if isinstance(files, Path) else files
    table = files.read(known, [i.name for i in space.inputs if not i.array] or ["run"])
    x = input_matrix(table, replace(space, fixed={}) if versions else space)
    moved = {name: other_values(table, name, value) for name, value in space.fixed.items()}
    if versions and (column := table.find("run_simulator")) is not None:
        for name in (name for name in (*space.fixed, *space.derived) if table.find(name) is None):
            raise InputError(
                f"{table.name} has no column '{name}', so it was probably exported before that "
                "input was added. Add the column, with the value that these runs had."
            )
        for row in range(len(table)):
            if table.text(row, column).lower() not in ("", *versions):
                raise InputError(
                    f"{table.place(row, column)}: this run was exported for another version of the "
                    "simulator. If the change cannot alter results, import with `--changed reuse`, "
                    "or remove that column."
                )
    cells = {name: cells_of(table, titles[name], output) for name, output in outputs.items()}
    units = {name: unit_of(table, cells[name], output) for name, output in outputs.items()}
    failures = declared_failures(table, files.succeeded)
    seeds, inputs = _seeds(table), space.columns(x)
    runs = _runs(table, x, seeds, cells.values())
    gaps = {name: _gaps(part, runs) for name, part in cells.items()}
    stated = {name: _stated(table, name, inputs[name]) for name in space.derived if versions}
    found = []
    for rows in runs:
        marked = next(filter(None, map(failures.get, rows)), None)
        point = {name: column[rows[0]] for name, column in inputs.items()}
        if other := {name: values[rows[0]] for name, values in moved.items() if rows[0] in values}:
            then = replace(space, fixed={**space.fixed, **other}).columns(x[rows[:1]])
            point = {name: value for name, [value] in then.items()}
        point |= {name: values[rows[0]] for name, values in stated.items() if rows[0] in values}
        found.append((point, seeds[rows[0]], marked or _outcome(table, rows, cells, gaps, units)))
    files.accounts.append(account_of(table, first_rows=[rows[0] for rows in runs]))
    return found


def _stated(table: FileTable, name: str, computed: Sequence[float]) -> dict[int, float]:
    """Return, by row, an exported table's values of a formula that no longer gives them."""
    if table.find("run_simulator") is None:
        return {}
    values = table.numbers(table.require(name), gaps=True)
    rows = np.flatnonzero(abs(values - computed) > _BEYOND_ROUNDING * abs(values))
    return dict(zip(rows.tolist(), values[rows].tolist(), strict=True))


def _seeds(table: FileTable) -> list[int | None]:
    if (column := table.find("run_seed")) is None:
        return [None] * len(table)
    seeds: list[int | None] = []
    for row, value in enumerate(table.numbers(column, gaps=True).tolist()):
        text = table.text(row, column)  # a float cannot hold every seed
        seeds.append(None if np.isnan(value) else int(text if text.isdecimal() else value))
    return seeds


def _runs(
    table: FileTable, x: Array, seeds: list[int | None], cells: Collection[OutputCells]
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


def _gaps(part: OutputCells, runs: list[list[int]]) -> dict[int, int]:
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


def _outcome(
    table: FileTable,
    rows: list[int],
    cells: Mapping[str, OutputCells],
    gaps: Mapping[str, dict[int, int]],
    units: Mapping[str, str],
) -> Outcome:
    if all(part.blank[row] for part in cells.values() for row in rows):
        return Outcome(Status.FAILED, NO_RESULT)
    values, faults = {unit_key(n): encode_unit(unit) for n, unit in units.items() if unit}, []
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
    return Outcome(Status.FAILED if faults else Status.OK, "\n".join(faults[:20]), values)
