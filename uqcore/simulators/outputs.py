"""The `outputs` section: what a run gives back, and on which grid."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import isfinite, prod
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from uqcore import angles
from uqcore.arrays import Array
from uqcore.errors import suggest
from uqcore.settings import Range, Settings
from uqcore.simulators.values.coordinates import MAX_CELLS, Along, Coordinate, Values
from uqcore.simulators.values.units import conversion, decode_unit, unit_key
from uqcore.status import Status

if TYPE_CHECKING:
    from uqcore.simulators.base import Outcome

UNNAMED = "return"
"""The key of a value that a function returned bare, which stands for a study's only output."""


class Unreadable(Exception):
    """What a run left does not give an output. The run has failed, with this message."""


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError(f"expected the name of a file inside the run's folder, not '{name}'")
    return str(path)


Pattern = Annotated[str, AfterValidator(_compiles)]
RunFile = Annotated[str, AfterValidator(_inside)]
Key = str | Annotated[int, Field(ge=1)]


class Output(Settings):
    """One result of the simulator: a number, or an array over coordinates."""

    coords: dict[str, Values] = {}
    """For an array, the values of each coordinate, in the order of its axes: numbers, names,
    dates or times of day. Nothing is interpolated between names."""
    coord_units: dict[str, str] = Field({}, exclude=True)  # its digest is in `wording`
    """The unit of each coordinate's numbers, as in `{time: s}`. It is shown in the report, and a
    column or netCDF variable in another unit is converted to it."""
    unit: str = ""
    """Shown in the report. A column or netCDF variable in another unit is converted to it."""
    description: str = Field("", exclude=True)  # so that it is in no digest
    """What it is, in a few words for the report. Editing it makes no run and redoes no result."""
    valid: Range | None = None
    """A run with a value outside [low, high] has failed."""
    period: PositiveFloat | None = None
    """For a value that wraps, the length of a turn: 360 for a direction in degrees."""
    formula: str | None = None
    """Of other outputs and inputs, as in `stress / load` or `max(head)`. It costs no run."""
    from_: RunFile | None = Field(None, alias="from")
    """Command: `stdout`, `stderr` or a file in the run's folder, where `*` matches any text.
    Without a `pattern`, it is read as JSON, NumPy, netCDF, a table or plain numbers."""
    pattern: Pattern | None = None
    """Command: a regular expression whose group holds the value. A number takes the last match,
    and an array all of them. Groups named after coordinates give the run's own grid."""
    key: Key | None = None
    """Command: the column (by name, or position from 1), the JSON path such as `tip.force`, or the
    netCDF or `.npz` variable. For an FMU, its variable. The output's own name by default."""
    coord_keys: dict[str, Key] = {}
    """Command: the same for each coordinate, where the file has another name for it."""
    reduce: Literal["first", "last", "min", "max", "mean", "sum"] | None = None
    """Command or FMU: how to make one number of all those that were read."""
    columns: str | None = None
    """Table: the output's column, or for an array its columns, such as `T_{year}`. Their titles
    give the values of a coordinate that `coords` leaves out."""

    @field_validator("coords")
    @classmethod
    def _has_grids(cls, coords: dict[str, Any]) -> dict[str, Any]:
        for name, grid in coords.items():
            if isinstance(grid, list) and not (grid and Coordinate.of(grid).is_distinct):
                raise ValueError(f"'{name}' needs at least one value, and none twice")
        if prod(map(len, coords.values())) > MAX_CELLS:
            raise ValueError(f"an output can have at most {MAX_CELLS:,} values")
        return coords

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.formula is not None and (self.coords or len(self.source) > 1):
            raise ValueError("a `formula` goes only with `unit`, `valid` and `period`")
        if self.reduce and self.coords:
            raise ValueError("`reduce` gives one number, so it cannot go with `coords`")
        if self.period and self.reduce not in (None, "first", "last"):
            raise ValueError(f"values with a `period` wrap, so they have no {self.reduce}")
        if self.pattern is not None and (self.key is not None or self.coord_keys):
            raise ValueError("give a `pattern` or a `key`, not both")
        if self.pattern is not None and len(self.value_groups) > 1 and self.size == 1:
            raise ValueError("the pattern has several groups: write the others as (?:...)")
        for name in self.coord_keys:
            if name not in self.coords:
                raise ValueError(f"'{name}' is not among `coords`. {suggest(name, self.coords)}")
        return self

    @property
    def source(self) -> dict[str, Any]:
        """The settings, by key, that say where the value is found."""
        settings = self.model_dump(by_alias=True, exclude={"coords", "unit", "valid", "period"})
        return {key: value for key, value in settings.items() if value not in (None, {})}

    @property
    def value_groups(self) -> list[int]:
        """The groups of the pattern that hold values, not coordinates."""
        pattern = re.compile(self.pattern or "")
        others = {pattern.groupindex.get(name) for name in self.coords}
        return [group for group in range(1, pattern.groups + 1) if group not in others] or [0]

    @cached_property
    def axes(self) -> dict[str, Coordinate]:
        """Each coordinate, which can `label` a place along it."""
        return {
            name: replace(Coordinate.of(given), unit=self.coord_units.get(name, ""))
            for name, given in self.coords.items()
        }

    @property
    def grids(self) -> dict[str, Array]:
        """The values of each coordinate as numbers: positions for names, and days for dates."""
        return {name: axis.grid for name, axis in self.axes.items()}

    @property
    def labels(self) -> dict[str, NDArray[Any]]:
        """The values of each coordinate as results hold them."""
        return {name: axis.labels for name, axis in self.axes.items()}

    @property
    def named(self) -> tuple[bool, ...]:
        """Whether each coordinate is names, along which nothing is interpolated or correlated."""
        return tuple(axis.kind is Along.NAMES for axis in self.axes.values())

    @property
    def wording(self) -> list[object]:
        """The coordinates that are more than plain numbers, as JSON-like data for a digest."""
        return [*sorted(self.coord_units.items())] + [
            (
                dim,
                axis.kind.name,
                axis.names,
                axis.clock and (str(axis.clock.origin), axis.clock.step),
            )
            for dim, axis in self.axes.items()
            if axis.kind is not Along.NUMBERS or axis.clock
        ]

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.coords)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    @property
    def size(self) -> int:
        return prod(self.shape)


def simulated(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Return the outputs that the simulator itself gives, which are those with no formula."""
    return {name: output for name, output in outputs.items() if output.formula is None}


def coordinate_units(outputs: Mapping[str, Output]) -> dict[str, str]:
    """Return the unit of each coordinate that has one. Outputs share their coordinates."""
    return {name: unit for output in outputs.values() for name, unit in output.coord_units.items()}


def judge(outcome: "Outcome", outputs: Mapping[str, Output]) -> "Outcome":
    """Return an ok outcome with exactly the declared outputs and shapes, or as failed and why."""
    if outcome.status != Status.OK:
        return outcome
    given, outputs = outcome.values, simulated(outputs)
    if UNNAMED in given and len(outputs) == 1:
        given = {next(iter(outputs)): given[UNNAMED]} | given
    try:
        values = {name: _conform(name, output, given) for name, output in outputs.items()}
    except Unreadable as reason:
        return replace(
            outcome, status=Status.FAILED, message=f"{reason}\n{outcome.message}".strip()
        )
    return replace(outcome, values=values)


def with_value(outcome: "Outcome", name: str, output: Output, value: Array) -> "Outcome":
    """Return an ok outcome with a formula's value too, or as failed if that is not valid."""
    try:
        value = _conform(name, output, {name: value})
    except Unreadable as reason:
        return replace(outcome, status=Status.FAILED, message=f"by its formula, {reason}")
    return replace(outcome, values=outcome.values | {name: value})


def _conform(name: str, output: Output, given: Mapping[str, Array]) -> Array:
    if name not in given:
        if UNNAMED in given:
            raise Unreadable("with several outputs, the function must return {output: value}")
        raise Unreadable(f"the run gave no output '{name}'. {suggest(name, given)}")
    value = np.asarray(given[name], float)
    if output.unit and unit_key(name) in given:
        try:
            value = conversion(decode_unit(given[unit_key(name)]), output.unit)(value)
        except ValueError as reason:
            raise Unreadable(f"'{name}' {reason}") from None
    if output.coords:
        value = _on_grid(name, output, value, given)
        if np.isnan(value).all():
            raise Unreadable(f"'{name}' is NaN everywhere")
        low, high = float(np.nanmin(value)), float(np.nanmax(value))
    elif value.size == 1:
        value = value.reshape(())
        low = high = float(value)
    else:
        raise Unreadable(f"'{name}' has shape {value.shape}, but is declared without `coords`")
    for extreme in (low, high):
        if not isfinite(extreme):
            raise Unreadable(f"'{name}' is {'NaN' if np.isnan(extreme) else 'infinite'}")
        if output.valid and not output.valid[0] <= extreme <= output.valid[1]:
            limits = f"[{output.valid[0]:g}, {output.valid[1]:g}]"
            raise Unreadable(f"'{name}' is outside its valid range {limits}: {extreme:.6g}")
    return value


def _on_grid(name: str, output: Output, value: Array, given: Mapping[str, Array]) -> Array:
    """Bring an array to the declared shape. The run's own grids are `NAME.COORD` or `COORD`."""
    own = [given.get(f"{name}.{dim}", given.get(dim)) for dim in output.dims]
    if value.ndim == 1 < len(own) and all(a is not None and a.shape == value.shape for a in own):
        value, own = _unstacked(name, value, own)
    shape = tuple(n if a is None else a.size for a, n in zip(own, output.shape, strict=True))
    if value.squeeze().shape not in (tuple(n for n in shape if n != 1), (prod(shape),)):
        if value.shape == output.shape and not any(f"{name}.{d}" in given for d in output.dims):
            return value  # the grid that was returned belongs to another output
        raise Unreadable(f"'{name}' has shape {value.shape}, but its coordinates have {shape}")
    value = value.reshape(shape)
    for k, (dim, axis) in enumerate(output.axes.items()):
        if (points := own[k]) is not None and not np.array_equal(points, axis.codes):
            bring = _picked if axis.names else partial(_interpolated, period=output.period)
            moved = bring(name, dim, np.ravel(points), np.moveaxis(value, k, -1), axis)
            value = np.moveaxis(moved, -1, k)
    return value


def _unstacked(name: str, value: Array, own: list[Any]) -> tuple[Array, list[Any]]:
    """Turn rows of (coordinates, value) into an array. Cells without a row are NaN."""
    axes, places = zip(*(np.unique(axis, return_inverse=True) for axis in own), strict=True)
    if prod(map(len, axes)) > min(10 * len(value), MAX_CELLS):
        raise Unreadable(f"the points of '{name}' do not lie on a rectangular grid")
    array = np.full(tuple(map(len, axes)), np.nan)
    array[places] = value
    return array, list(axes)


def _picked(name: str, dim: str, codes: Array, value: Array, axis: Coordinate) -> Array:
    """Put the last axis in the order of the study's names, and leave out other names."""
    position = {code: i for i, code in enumerate(codes.tolist())}
    for label, code in zip(axis.names, axis.codes.tolist(), strict=True):
        if code not in position:
            raise Unreadable(f"the run gave no '{name}' for {dim} '{label}'")
    return value[..., [position[code] for code in axis.codes.tolist()]]


def _interpolated(
    name: str, dim: str, points: Array, value: Array, axis: Coordinate, period: float | None
) -> Array:
    """Interpolate linearly along the last axis. Of a repeated point, the last value counts."""
    if axis.clock:  # another calendar has days that ours lacks
        points, value = points[~np.isnan(points)], value[..., ~np.isnan(points)]
    if not points.size or not np.isfinite(points).all():
        raise Unreadable(f"the run's '{dim}' for '{name}' is empty or not finite")
    points, last = np.unique(points[::-1], return_index=True)
    value = value[..., ::-1][..., last]
    grid, slack = axis.grid, axis.tolerance
    if grid.min() < points[0] - slack or grid.max() > points[-1] + slack:
        raise Unreadable(
            f"'{name}' does not cover {dim} from {axis.label(grid.min())} to "
            f"{axis.label(grid.max())}: the run gave {axis.label(points[0])} to "
            f"{axis.label(points[-1])}"
        )
    position = np.interp(grid, points, np.arange(len(points)))
    nearest = np.rint(position).astype(int)
    below, share = np.floor(position).astype(int), position % 1
    with np.errstate(invalid="ignore", over="ignore"):
        before, after = value[..., below], value[..., np.ceil(position).astype(int)]
        after = angles.nearest(after, before, period) if period else after
        mixed = (1 - share) * before + share * after
    # A cell beside a masked one keeps its value where the grids differ only by rounding.
    same = (abs(points[nearest] - grid) <= slack) & np.isnan(mixed)
    return np.where(same, value[..., nearest], mixed)
