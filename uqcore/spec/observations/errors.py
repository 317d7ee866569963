"""How the study file spells the errors of observations."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.errors import InputError, SettingError, suggest
from uqcore.inference.observations.rows import Observed, numbered, repeats
from uqcore.inference.observations.scales import is_guess, scale_of
from uqcore.simulators.outputs import Output
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.simulators.values.dates import DAY, period_of
from uqcore.simulators.values.numerals import readings
from uqcore.simulators.values.units import conversion

_UNKNOWN = {"relative": (np.nan, np.nan), "absolute": (0.0, np.nan)}
_PLUS = re.compile(r"(?<![eE])\+")
_MONTH = 365.25 / 12 * DAY
_HOUR = 3600


@dataclass(frozen=True)
class ErrorColumns:
    """The errors of an output's readings, which lie in some `rows` of the column `beside`."""

    table: FileTable
    rows: Indices
    beside: int
    name: str
    output: Output
    missing: list[float | str] | None

    def with_sd(self, found: Observed, given: float | str) -> Observed:
        share, sd = self._parts(given)
        found = replace(
            found,
            sd=sd + share * abs(found.values),
            relative=np.full(len(found), share),
            is_absolute=np.full(len(found), str(given).strip().casefold() == "absolute"),
        )
        if found.has("relative") and self.output.period:
            raise SettingError(
                f"observations.sd.{self.name}", "an angle's error cannot be relative."
            )
        is_exact = (found.sd <= 0) | (np.isnan(found.relative) & (found.values == 0))
        for origin in found.origin[is_exact][:1]:
            raise InputError(
                f"{origin}: a relative error of {self.name} leaves this reading none. Write it as "
                "below a limit, such as `<0.5`, or add an absolute part, as in `10% + 0.01`."
            )
        return found

    def bias(self, given: float | str) -> Array | float:
        if not isinstance(given, str):
            return given
        column = self._column(given)
        return column.numbers(0) * self._factor(column)

    def _parts(self, given: float | str) -> tuple[Array | float, Array | float]:
        """Return the relative part of an sd, and its absolute part in the output's unit."""
        if not isinstance(given, str):
            return 0.0, given
        key, unit = f"observations.sd.{self.name}", self.output.unit or self.table.unit(self.beside)
        if self.table.find(given) is None and (parts := split_sd(key, given, unit)):
            return parts
        return self.cells(given)

    def cells(self, title: str) -> tuple[Array, Array]:
        """Return those two parts in each row of a column, whose cells may be such as `10%`."""
        column, unit = self._column(title), self.output.unit or self.table.unit(self.beside)
        share, sd = np.zeros((2, len(column)))
        is_plain = np.array(["%" not in column.text(row, 0) for row in range(len(column))])
        plain = column.part(0, np.flatnonzero(is_plain))
        sd[is_plain] = plain.measured(0, self.missing, "observations")
        for row in np.flatnonzero(is_plain & (sd <= 0))[:1]:
            raise InputError(f"{column.place(row, 0)}: sd must be above 0")
        if is_share := column.unit(0) == "%" != unit:
            share, sd = sd / 100, share
        for row in np.flatnonzero(~is_plain).tolist():
            try:
                parts = split_sd(column.place(row, 0), column.text(row, 0), unit)
            except SettingError as error:
                raise InputError(str(error)) from None
            if not parts:
                raise InputError(column.fault(row, 0))
            share[row], sd[row] = parts
        return share, sd if is_share else sd * self._factor(column)

    def _column(self, title: str) -> FileTable:
        return self.table.part(self.table.require(title), self.rows)

    def _factor(self, column: FileTable) -> float:
        """Return that to the output's unit. A column with no unit has that of the readings."""
        source, at = (column, 0) if column.unit(0) else (self.table, self.beside)
        return source.conversion(at, self.output.unit).factor


def split_sd(key: str, text: str, unit: str) -> tuple[float, float] | None:
    """Return the relative and the absolute part of an sd, or None if it may name a column."""
    if (word := text.strip().casefold()) in _UNKNOWN:
        return _UNKNOWN[word]
    terms = [term.strip() for term in _PLUS.split(text)]
    sizes = [next(iter(readings(term.removesuffix("%")).values()), np.nan) for term in terms]
    if "%" not in text or not text.strip()[:1].replace(".", "0").replace("-", "0").isdigit():
        return None
    shares = [size / 100 for size, term in zip(sizes, terms, strict=True) if term.endswith("%")]
    parts = [size for size, term in zip(sizes, terms, strict=True) if not term.endswith("%")]
    if len(shares) != 1 or len(parts) > 1 or not (0 < shares[0] <= 2 and 0 <= sum(parts) < np.inf):
        raise SettingError(
            key, f"expected up to 200%, as in `10%` or `2% + 0.01`, not '{text:.40}'"
        )
    if unit == "%" and not parts:
        raise SettingError(
            key,
            f"the output is itself in %. Write `{sizes[0]:g}` for so many points, or "
            f"`{sizes[0]:g}% + 0` for that share of each reading.",
        )
    return shares[0], float(sum(parts))


def in_series(
    found: Observed,
    key: str,
    given: Mapping[str, float | str],
    axes: Mapping[str, Coordinate | None],
    source: str,
) -> Observed:
    """A series differs only along one of the `axes`. A repeated place starts another one."""
    [(along, length)] = given.items()
    if along not in axes:
        raise SettingError(key, f"'{along}' is no coordinate or control. {suggest(along, axes)}")
    column = list(axes).index(along)
    at, labels = found.places[:, column], map(numbered, (found.instrument, found.specimen))
    others = np.column_stack([np.delete(found.places, column, axis=1), *(n for _, n in labels)])
    places = np.unique(np.column_stack([others, at]), axis=0, return_inverse=True)[1]
    keys = np.column_stack([others, repeats(places)])
    series = [f"{source}{k}" for k in np.unique(keys, axis=0, return_inverse=True)[1]]
    position = at / _correlation_length(key, length, axes[along])
    return replace(found, series=np.array(series, object), position=position)


def _correlation_length(key: str, given: float | str, axis: Coordinate | None) -> float:
    """Return a length as the maths counts it, along a coordinate or, with no `axis`, a control."""
    if axis and axis.names:
        raise SettingError(key, "names have no distance. For errors in common, use `shared`.")
    step = 0.0  # the seconds in one of its units, if it counts time
    if axis:
        step = axis.clock.step if axis.clock else _HOUR * (axis.kind is Along.TIMES)
    if axis and axis.unit:
        with suppress(ValueError):  # it is no unit of time
            step = conversion(axis.unit, "s").factor
    if not isinstance(given, str):
        if axis and axis.kind is not Along.NUMBERS:
            raise SettingError(key, f"give the length a unit, as in {given:g}d or {given:g}h.")
        return given
    if not step:
        raise SettingError(key, f"expected a number, since this is no time, not '{given:.40}'.")
    try:
        period = period_of(given)
    except ValueError:
        period = None
    if not period or not (seconds := period.seconds or period.months * _MONTH):
        raise SettingError(key, f"expected a time such as 30min, 6h or 2d, not '{given:.40}'.")
    return float(seconds / step)


def word_scale(name: str, rows: Observed) -> list[str]:
    """Say if an output is compared in logarithms."""
    if not scale_of(rows).is_logarithmic:
        return []
    if rows.has("relative"):
        return [f"'{name}' has relative errors, and is compared in logarithms."]
    if not is_guess(rows):
        return [f"'{name}' spans decades, and is compared in logarithms."]
    return [
        f"'{name}' spans decades, and may be compared in logarithms. To settle that, set "
        f"`sd: {{{name}: relative}}` or `absolute`."
    ]
