"""Reading where each row of a table of measurements lies: its controls and its coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Array, Indices
from uqcore.errors import InputError, suggest
from uqcore.inputs import Input
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.tables.layouts import (
    coordinate_column,
    input_column,
    titled_places,
)
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.simulators.values.numerals import number
from uqcore.simulators.values.time_columns import Timing, holds_dates, read_times
from uqcore.simulators.values.zones import zone_named
from uqcore.space import Space
from uqcore.spec.observations.periods import counted_ends, middles_and_spans, periods_of
from uqcore.spec.observations.settings import ObservationFile

_ZONE_REMEDY = (
    "Give `observations` the `zone` of the times that have none, in the file or in the `coords`: "
    "`UTC`, `America/Denver` or `'-07:00'`, say. Or write the offset after each of those."
)


def _snapped(values: Array, axis: Coordinate) -> Array:
    """Put rounded coordinates on their nodes, so that they draw on no missing neighbour."""
    nodes = np.sort(axis.grid)
    nearest = nodes[np.searchsorted(nodes[:-1] + np.diff(nodes) / 2, values)]
    return np.where(np.abs(values - nearest) <= axis.tolerance, nearest, values)


class PlaceReader:
    """What the readers of measurements, made or planned, have in common."""

    section = "observations"
    table: FileTable

    def __init__(self, file: ObservationFile, space: Space, spellings: dict[str, str]) -> None:
        """`spellings` holds the first spelling of each label in any file, whatever its case."""
        self.file, self.space, self._spellings = file, space, spellings
        self.controls = [space.inputs[i] for i in space.controls]
        zone = zone_named(file.zone) if file.zone else None
        self.timing = Timing(file.date_format, zone, remedy=_ZONE_REMEDY)

    def _title(self, name: str) -> str:
        title = self.file.columns.get(name, name)
        return title if isinstance(title, str) else name

    def _renaming(self, name: str) -> str:
        """Return the advice for a column that is not found."""
        return ""

    def _places(
        self, output: Output, rows: Indices, cells: Indices, texts: Mapping[str, list[str]]
    ) -> tuple[Array, Array, Array]:
        """Return the controls, coordinates and spans of some rows.

        A coordinate in `texts` is in the titles of an array's columns, of which `cells` says which.
        """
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
            lines = np.asarray(self.table.rows)[rows]
            coords[:, k], spans[:, k] = middles_and_spans(
                _snapped(inside, axis), ends - given, axis, self.table.name, lines
            )
        controls = [self._control(item, rows) for item in self.controls]
        return np.reshape(controls, (len(controls), len(rows))).T, coords, spans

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

    def _cells(self, name: str, rows: Indices) -> tuple[FileTable, int]:
        """Return a table of only these rows, and its column for a control or a coordinate."""
        if name in self.file.at:
            text = str(self.file.at[name]).removesuffix(".0")
            return FileTable.of(f"{self.section}.at", name, [text] * len(rows)), 0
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
            where = f"{self.table.name}, row {self.table.rows[rows[outside[0]]]}"
            raise InputError(
                f"{f'{self.section}.at' if name in self.file.at else where}: {name} is "
                f"{label(values[outside[0]])}, but the simulator covers {label(span[0])} to "
                f"{label(span[1])}. Check the units, widen {key}, or remove the measurements "
                f"outside ({outside.size} in all)."
            )
        return np.clip(values, *span)
