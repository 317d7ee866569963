"""Reading the tables of the `observations` section."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import InputError, SettingError, suggest
from uqcore.inference.observations.rows import Observed
from uqcore.inputs import Input
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.layouts import (
    check_fixed,
    coordinate_column,
    input_column,
    is_template,
    spread_titles,
    titled_places,
)
from uqcore.simulators.tables.reader import read_table
from uqcore.simulators.values.accounts import Account, account_of
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.simulators.values.numerals import number
from uqcore.simulators.values.time_columns import Timing, holds_dates, read_times
from uqcore.simulators.values.zones import zone_named
from uqcore.space import Space
from uqcore.spec.observations.errors import ErrorColumns, in_series, word_scale
from uqcore.spec.observations.limits import flag_columns, with_limits
from uqcore.spec.observations.periods import counted_ends, middles_and_spans, periods_of
from uqcore.spec.observations.settings import ObservationFile

_LABEL = re.compile(
    r"|un(named|titled).*|(.*[ _])?(id|index|row|no\.?|number|run|rep|replicate)", re.I
)
_BY_OUTPUT = ("sd", "bias", "correlated", "shared", "censored")
_ZONE_REMEDY = (
    "Give `observations` the `zone` of the times that have none, in the file or in the `coords`: "
    "`UTC`, `America/Denver` or `'-07:00'`, say. Or write the offset after each of those."
)


def read_observations(
    files: Sequence[ObservationFile],
    space: Space,
    outputs: Mapping[str, Output],
    accounts: list[Account] | None = None,
    absolute: Collection[str] = (),
) -> dict[str, Observed]:
    """Return the measurements of each output that has any, in the order of files and rows.

    How each file was read is added to `accounts`. An unknown error of an `absolute` output is so.
    """
    parts = defaultdict(list)
    spellings: dict[str, str] = {}
    readers = [_Reader(file, space, outputs, spellings) for file in files]
    for reader in readers:
        for name, observed in reader.read().items():
            parts[name].append(observed)
    found = {name: Observed.joined(parts[name]) for name in outputs if name in parts}
    for name, rows in found.items():
        if name in absolute or outputs[name].period:
            found[name] = replace(rows, is_held_plain=np.ones(len(rows), bool))
    for reader in readers:
        reader.check_spare_columns([name for name in outputs if name not in parts])
        for name in filter(reader.units.__contains__, found):
            reader.table.notes.extend(word_scale(name, found[name]))
        if accounts is not None:
            accounts.append(account_of(reader.table, gaps=reader.gaps))
    for name in parts:
        _check_alike(name, outputs[name], [reader for reader in readers if name in reader.units])
    return found


def _check_alike(name: str, output: Output, readers: Sequence["_Reader"]) -> None:
    """Refuse an output's files if they differ in what the study leaves to them."""
    units = sorted({unit for reader in readers for unit in reader.units[name]} - {""})
    if len(units) > 1 and not output.unit:
        reason = f"it was observed in {' and in '.join(units)}. Give its `unit`."
        raise SettingError(f"outputs.{name}", reason)
    zones = sorted({reader.file.zone for reader in readers if reader.file.zone})
    if len(zones) > 1 and any(axis.clock and not axis.zone for axis in output.axes.values()):
        raise SettingError(
            f"outputs.{name}.coords",
            f"its dates may be in {' or in '.join(zones)}. Write them as in 2024-03-01 00:00Z.",
        )


def _snapped(values: Array, axis: Coordinate) -> Array:
    """Put rounded coordinates on their nodes, so that they draw on no missing neighbour."""
    nodes = np.sort(axis.grid)
    nearest = nodes[np.searchsorted(nodes[:-1] + np.diff(nodes) / 2, values)]
    return np.where(np.abs(values - nearest) <= axis.tolerance, nearest, values)


class _Reader:
    """Reads one file, and remembers which of its columns were used."""

    def __init__(
        self,
        file: ObservationFile,
        space: Space,
        outputs: Mapping[str, Output],
        spellings: dict[str, str],
    ) -> None:
        """`spellings` holds the first spelling of each label in any file, whatever its case."""
        self.file, self.space, self.outputs, self._spellings = file, space, outputs, spellings
        self.controls = [space.inputs[i] for i in space.controls]
        settings = [item.name for item in self.controls]
        settings += [dim for output in outputs.values() for dim in output.dims]
        settings += filter(None, [space.per])
        for key, choices, kind in (
            ("columns", [*outputs, *settings], "an output, a control input or a coordinate"),
            *((key, list(outputs), "an output") for key in _BY_OUTPUT),
            ("at", settings, "a control input or a coordinate"),
        ):
            for name in getattr(file, key):
                if name not in choices:
                    hint = suggest(name, choices)
                    raise SettingError(f"observations.{key}", f"'{name}' is not {kind}. {hint}")
        named = [*file.sd.values(), *file.bias.values(), *file.censored.values()]
        named += [title for each in file.shared.values() for title in (each.sd, each.by) if title]
        errors = [title for title in named if isinstance(title, str)]
        titles = {*map(self._title, [*outputs, *settings]), *errors, *space.fixed}
        names = [n for output in outputs.values() for a in output.axes.values() for n in a.names]
        positions = {name: at for name, at in file.columns.items() if isinstance(at, int)}
        width = max(positions.values(), default=0)
        table = read_table(file.file, titles, sheet=file.sheet, hints=names, width=width)
        self.table = table.renamed(positions)
        if space.per and not self._is_given(space.per):
            raise InputError(
                f"{table.name} has no column '{self._title(space.per)}' to name each reading's "
                f"{space.per}. If each {space.per} has a column of its own, stack them: one row "
                f"for each reading, under the titles {', '.join(self._layout())}. For a file of "
                f"one {space.per}, add `at: {{{space.per}: NAME}}` to `observations`. "
                f"{self._renaming(space.per)}"
            )
        self.ignored = {self.table.find(title) for title in file.ignore}
        self.used = {self.table.find(title) for title in titles} | self.ignored
        zone = zone_named(file.zone) if file.zone else None
        self.timing = Timing(file.date_format, zone, self.ignored, remedy=_ZONE_REMEDY)
        self.gaps: dict[str, Mask] = {}
        self.units: dict[str, set[str]] = {}
        titled = {n: self._title(n) for n in outputs if not is_template(self._title(n))}
        self.flags = flag_columns(self.table, titled, file.censored, self.used)

    def _title(self, name: str) -> str:
        title = self.file.columns.get(name, name)
        return title if isinstance(title, str) else name

    def _layout(self) -> list[str]:
        name, output = next(iter(self.outputs.items()))
        return [self.space.per, *(item.name for item in self.controls), *output.dims, name]

    def _renaming(self, name: str) -> str:
        if name in self.file.columns:
            return ""
        return f"If it has another title, add `columns: {{{name}: TITLE}}` to `observations`."

    def read(self) -> dict[str, Observed]:
        for name, value in self.space.fixed.items():
            if self.table.find(name) not in self.ignored:
                check_fixed(self.table, name, value)
        found = {name: self._output(name, output) for name, output in self.outputs.items()}
        if all(observed is None for observed in found.values()):
            self.check_spare_columns(list(self.outputs))
            self.table.require(self._title(next(iter(self.outputs))))
        measured = {name: o for name, o in found.items() if o is not None and o.values.size}
        if not measured:
            raise InputError(f"{self.table.name} holds no measurement")
        is_dated = any(axis.clock for n in measured for axis in self.outputs[n].axes.values())
        for key in (key for key in ("zone", "over") if getattr(self.file, key) and not is_dated):
            reason = (
                f"no output in {self.table.name} has `coords` that are dates, or that count time"
            )
            raise SettingError(f"observations.{key}", reason)
        return measured

    def _output(self, name: str, output: Output) -> Observed | None:
        table, title = self.table, self._title(name)
        column = None if is_template(title) else table.find(title)
        columns, texts = [] if column is None else [column], dict[str, list[str]]()
        if column is None and output.dims:
            rowwise = [dim for dim in output.dims if self._is_given(dim)]
            columns, texts = spread_titles(table, title, output, rowwise)
        if not columns and any(name in getattr(self.file, k) for k in ("columns", *_BY_OUTPUT)):
            table.require(title, self._renaming(name))
        if self.ignored.issuperset(columns):
            return None
        self.used.update(columns)
        limited = [with_limits(table, c, self.flags.get(name)) for c in columns]
        values = np.column_stack(
            [
                table.conversion(c, output.unit)(
                    plain.measured(c, self.file.missing, "observations")
                )
                for c, (plain, _) in zip(columns, limited, strict=True)
            ]
        )
        copies = np.column_stack([table.copies.get(c, np.zeros(len(table), bool)) for c in columns])
        rows, cells = np.nonzero(~np.isnan(values) & ~copies)
        self.gaps[name] = np.asarray(np.isnan(values).all(axis=1))
        self.units[name] = set(map(table.unit, columns))
        if output.unit and "" in self.units[name]:
            table.notes.append(f"No unit was found for '{name}', so it is taken as {output.unit}.")
        coords, spans = np.zeros((2, len(rows), len(output.dims)))
        for k, (dim, axis) in enumerate(output.axes.items()):
            if dim in texts:
                given, ends = (at[cells] for at in self._titled(dim, axis, texts[dim]))
            else:
                given, ends = self._place(dim, axis, rows)
            span = axis.grid.min(), axis.grid.max()
            inside = self._within(
                dim, given, rows, span, axis.tolerance, "its `coords`", axis.label
            )
            lines = np.asarray(table.rows)[rows]
            coords[:, k], spans[:, k] = middles_and_spans(
                _snapped(inside, axis), ends - given, axis, table.name, lines
            )
        controls = [self._control(item, rows) for item in self.controls]
        side = np.column_stack([side for _, side in limited])[rows, cells]
        if count := np.count_nonzero(side):
            table.notes.append(f"Of the values of '{name}', {count:,} are limits, not readings.")
        lines = np.asarray(table.rows)[rows].tolist()
        titles = [f", column '{table.header[c]}'" if len(columns) > 1 else "" for c in columns]
        found = Observed.of(
            values[rows, cells],
            np.full(len(rows), np.nan),
            np.reshape(controls, (len(controls), len(rows))).T,
            coords,
            spans=spans,
            side=side,
            specimen=self._names(self.space.per, rows) if self.space.per else "",
            is_certain=self.file.outliers == "keep",
            origin=[f"{table.name}, row {n}{titles[c]}" for n, c in zip(lines, cells, strict=True)],
        )
        errors = ErrorColumns(table, rows, columns[0], name, output, self.file.missing)
        if name in self.file.sd:
            found = errors.with_sd(found, self.file.sd[name])
        if shared := self.file.shared.get(name):
            sizes = errors.with_sd(found, shared.sd).sd
            if np.isnan(sizes).any():
                raise SettingError(f"observations.shared.{name}.sd", "its size must be given.")
            found = replace(found, shared_sd=sizes, instrument=self._instruments(found, name, rows))
        if length := self.file.correlated.get(name):
            axes = {item.name: None for item in self.controls} | output.axes
            found = in_series(found, f"observations.correlated.{name}", length, axes, self._source)
        return replace(found, values=found.values - errors.bias(self.file.bias.get(name, 0.0)))

    def _names(self, title: str, rows: Indices) -> NDArray[Any]:
        """Return a column of labels. A workbook may hold the label 3 as 3.0."""
        table, column = self._cells(title, rows)
        texts = [table.text(row, column) for row in range(len(rows))]
        if "" in texts:
            raise InputError(table.fault(texts.index(""), column))
        plain = [text.removesuffix(".0") if number(text) is not None else text for text in texts]
        names = [self._spellings.setdefault(text.casefold(), text) for text in plain]
        for text, name in sorted(
            {pair for pair in zip(plain, names, strict=True) if len({*pair}) > 1}
        ):
            self.table.notes.append(f"The {title} '{text}' is taken to be '{name}'.")
        return np.array(names, object)

    def _instruments(self, found: Observed, name: str, rows: Indices) -> NDArray[Any]:
        by, dims = self.file.shared[name].by, self.outputs[name].dims
        if by in dims:
            return np.array(list(map(str, found.coords[:, dims.index(by)])), object)
        return self._names(by, rows) if by else np.full(len(rows), self._source, object)

    @property
    def _source(self) -> str:
        return f"{self.table.name} {self.file.sheet or ''}"

    def _cells(self, name: str, rows: Indices) -> tuple[FileTable, int]:
        """Return a table of only these rows, and its column for a control or a coordinate."""
        if name in self.file.at:
            text = str(self.file.at[name]).removesuffix(".0")
            return FileTable.of("observations.at", name, [text] * len(rows)), 0
        column = self.table.require(self._title(name), self._renaming(name))
        return self.table.part(column, rows), 0

    def _is_given(self, name: str) -> bool:
        return name in self.file.at or self.table.find(self._title(name)) is not None

    def _dated(
        self, table: FileTable, column: int, axis: Coordinate, rows: Indices | None = None
    ) -> tuple[Array, Array]:
        """Return where the period of each date starts and ends."""
        times = read_times(table, column, axis, self.timing, rows)
        periods = periods_of(table, times, axis, self.file.over)
        return times.counts(), times.ends(periods)

    def _titled(self, name: str, axis: Coordinate, texts: list[str]) -> tuple[Array, Array]:
        """Return where along a coordinate each of an array's columns starts and ends."""
        if axis.kind is Along.DATES:
            titles = replace(FileTable.of(self.table.name, name, texts), notes=self.table.notes)
            return self._dated(titles, 0, axis)
        places = titled_places(self.table, name, axis, texts)
        return places, counted_ends(self.table, places, axis, self.file.over)

    def _place(self, name: str, axis: Coordinate, rows: Indices) -> tuple[Array, Array]:
        """Return where along a coordinate each row starts and ends."""
        table, column = self._cells(name, rows)
        if not holds_dates(table, column, axis):
            places = axis.places(coordinate_column(table, column, axis))
            ends = counted_ends(self.table, places, axis, self.file.over)
        elif name in self.file.at:
            places, ends = self._dated(replace(table, notes=self.table.notes), column, axis)
        else:
            places, ends = self._dated(
                self.table, self.table.require(self._title(name)), axis, rows
            )
        for row in np.flatnonzero(np.isnan(places))[:1]:
            if not (axis.names and (text := table.text(row, column))):
                raise InputError(table.fault(row, column))
            raise InputError(
                f"{table.place(row, column)}: '{text:.40}' is not among the output's `coords`. "
                f"{suggest(text, axis.names)}"
            )
        return places, ends

    def _control(self, item: Input, rows: Indices) -> Array:
        values = input_column(*self._cells(item.name, rows), item)
        low, high = item.distribution.ppf(0.0) + item.discrete, item.distribution.ppf(1.0)
        slack = 1e-6 * (high - low) if np.isfinite(high - low) else 0.0
        return self._within(item.name, values, rows, (low, high), slack, "its range in `inputs`")

    def _within(
        self,
        name: str,
        values: Array,
        rows: Indices,
        span: tuple[float, float],
        slack: float,
        key: str,
        label: Callable[[float], str] = "{:g}".format,
    ) -> Array:
        outside = np.flatnonzero((values < span[0] - slack) | (values > span[1] + slack))
        if outside.size:
            raise InputError(
                f"{self.table.name}, row {self.table.rows[rows[outside[0]]]}: {name} is "
                f"{label(values[outside[0]])}, but the simulator covers {label(span[0])} to "
                f"{label(span[1])}. Check the units, widen {key}, or remove the measurements "
                f"outside ({outside.size} in all)."
            )
        return np.clip(values, *span)

    def check_spare_columns(self, unmeasured: list[str]) -> None:
        """Refuse to pass over a column of numbers that was probably meant to be used."""
        table = self.table
        for column, title in enumerate(table.header):
            if column in self.used or column in table.used or _LABEL.fullmatch(title):
                continue
            remedy = "To leave it out, list it under `ignore`."
            if title in self.space.names:
                raise InputError(
                    f"{table.name}: column '{title}' is an input that would be calibrated. If it "
                    f"was set in the experiments, give it `control: true`. {remedy}"
                )
            if unmeasured and np.isfinite(table.loose_numbers(column)).any():
                raise InputError(
                    f"{table.name}: column '{title}' matches no output. "
                    f"{suggest(title, unmeasured)} Say which it holds with `columns: "
                    f"{{OUTPUT: {title}}}`. {remedy}"
                )
