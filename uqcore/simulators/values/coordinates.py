"""An array's coordinates: numbers, names, dates or times of day.

The maths sees numbers only: the position of a name, the days from 1970 to a date, or the hours
from midnight to a time. Results hold the names and dates themselves.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from dateutil.relativedelta import relativedelta
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from uqcore.arrays import Array
from uqcore.settings import Settings
from uqcore.simulators.values.dates import (
    DAY,
    as_date,
    period_of,
    read_dates,
    read_written,
    spell_date,
    spell_time,
    time_of_day,
)
from uqcore.simulators.values.zones import zone_named
from uqcore.wording import amount

MAX_CELLS = 10_000_000
_SINCE = re.compile(r"(day|hour|minute|second)s? since (.+)")
_SECONDS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
COUNTED = (
    "numbers, where the study has dates. Write them as dates, or give its `coords` as numbers "
    "too, with `units` such as 'days since 2024-03-01'"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")


class Along(Enum):
    """What the values of a coordinate are."""

    NUMBERS = "a number"
    NAMES = "a name"
    DATES = "a date"
    TIMES = "a time of day"


@dataclass(frozen=True)
class Clock:
    """How dates are counted: in steps of so many seconds from an origin."""

    origin: np.datetime64
    step: int

    @classmethod
    def of(cls, units: str) -> "Clock":
        found = _SINCE.fullmatch(units)
        if not found or np.isnat(origin := read_dates([found[2]])[0]):
            raise ValueError(f"expected units such as 'days since 2024-03-01', not '{units}'")
        return cls(origin, _SECONDS[found[1]])

    @property
    def unit(self) -> str:
        return next(word for word, length in _SECONDS.items() if length == self.step)

    def count(self, dates: NDArray[np.datetime64]) -> Array:
        return np.asarray((dates - self.origin) / np.timedelta64(self.step, "s"))

    def dates(self, counts: ArrayLike) -> NDArray[np.datetime64]:
        elapsed = np.rint(np.asarray(counts, float) * self.step * 1000).astype("timedelta64[ms]")
        return np.asarray(self.origin + elapsed)


_DAYS = Clock(np.datetime64("1970-01-01", "us"), DAY)


class Grid(Settings):
    """Evenly spaced coordinates."""

    start: int | float
    """The first value."""
    stop: int | float
    """The last value, which is included."""
    step: int | float = Field(1, gt=0)
    """The spacing."""
    units: str | None = None
    """If they count time, as in `days since 2024-03-01`. Dates in files are then converted."""

    @model_validator(mode="after")
    def _is_sensible(self) -> Self:
        if self.stop < self.start:
            raise ValueError(f"stop ({self.stop}) is below start ({self.start})")
        if (self.stop - self.start) / self.step > MAX_CELLS:
            raise ValueError(f"more than {MAX_CELLS:,} values")
        if len(self) == 1 and self.stop > self.start:
            raise ValueError(f"a step of {self.step} passes stop at once. Give a smaller `step`")
        if self.units:
            Clock.of(self.units)
        return self

    def __len__(self) -> int:
        return int((self.stop - self.start) / self.step + 1e-9) + 1

    def values(self) -> Array:
        values = self.start + self.step * np.arange(len(self))
        if values.dtype.kind != "f":
            return np.asarray(values)
        digits = 14 - int(np.log10(max(abs(self.start), abs(self.stop), self.step)))
        return np.array([round(value, digits) + 0.0 for value in values.tolist()])


class DateGrid(Settings):
    """Evenly spaced dates, with or without a time of day."""

    start: datetime
    """The first, as `2024-03-01` or `2024-03-01 06:00`."""
    stop: datetime
    """The last, which is included if a step falls on it."""
    step: str = "1d"
    """The spacing, such as `30min`, `6h`, `15d`, `2w`, `1mo` or `1y`."""

    @field_validator("step", mode="before")
    @classmethod
    def _has_a_unit(cls, step: object) -> object:
        if not isinstance(step, str):
            raise ValueError(f"give the step a unit, as in {step}d or {step}h")
        return step

    @model_validator(mode="after")
    def _is_sensible(self) -> Self:
        first, last = self._ends
        if last < first:
            raise ValueError("stop is before start")
        if self._spacing() == (0, 0):
            raise ValueError("the step must be above 0")
        if len(self) == 1 and last > first:
            raise ValueError(f"a step of {self.step} passes stop at once. Give a smaller `step`")
        return self

    @property
    def _ends(self) -> tuple[datetime, datetime]:
        """`start` and `stop`, in UTC if they have a zone."""
        return as_date(self.start).astype(datetime), as_date(self.stop).astype(datetime)

    def _spacing(self) -> tuple[int, float]:
        """Return the step in months, or else in seconds."""
        return period_of(self.step).months, period_of(self.step).seconds

    def __len__(self) -> int:
        (first, last), (months, length) = self._ends, self._spacing()
        if not months:
            return int((last - first).total_seconds() / length + 1e-9) + 1
        span = relativedelta(last, first)
        return (12 * span.years + span.months) // months + 1

    def values(self) -> Array:
        months, length = self._spacing()
        if not months:
            return _DAYS.count(Clock(as_date(self.start), 1).dates(length * np.arange(len(self))))
        steps = (self._ends[0] + relativedelta(months=months * k) for k in range(len(self)))
        return _DAYS.count(np.array([as_date(moment) for moment in steps]))


def _zone_of(text: str) -> tzinfo | None:
    [written] = read_written([text])
    return zone_named(written.zone) if written else None


def _form(given: Any) -> str:
    if isinstance(given, dict | Grid | DateGrid):
        start = given.get("start") if isinstance(given, dict) else given.start
        dated = isinstance(start, date) or (isinstance(start, str) and _ISO_DATE.fullmatch(start))
        return "<dates>" if dated else "<grid>"
    worded = isinstance(given, list) and any(isinstance(item, str | date) for item in given)
    return "<words>" if worded else "<numbers>"


def _as_text(given: Any) -> Any:
    return [str(item) if isinstance(item, date | int | float) else item for item in given]


Values = Annotated[
    Annotated[Grid, Tag("<grid>")]
    | Annotated[DateGrid, Tag("<dates>")]
    | Annotated[list[int] | list[float], Tag("<numbers>")]
    | Annotated[list[str], BeforeValidator(_as_text), Tag("<words>")],
    Discriminator(_form),
]


def name_code(name: str) -> float:
    """Return the number under which a run's record holds a name, whatever its case.

    It does not depend on the study's list of names, which may change after the run.
    """
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    if re.fullmatch(r"0|[1-9]\d{0,11}", name):
        return float(name)
    return -float(int(hashlib.sha256(name.encode()).hexdigest()[:13], 16))


@dataclass(frozen=True)
class Coordinate:
    """One axis of an array. `grid` holds its values as the maths sees them."""

    grid: Array
    kind: Along = Along.NUMBERS
    names: tuple[str, ...] = ()
    clock: Clock | None = None
    zone: tzinfo | None = None
    """The zone in which the study gave its dates, if any. They are then held in UTC."""
    period: str = ""
    """`1mo` if the study lists months, with no days."""
    unit: str = ""

    @classmethod
    def of(cls, given: Grid | DateGrid | Sequence[Any]) -> "Coordinate":
        if isinstance(given, Grid):
            if not given.units:
                return cls(given.values())
            zone = _zone_of(given.units.partition(" since ")[2])
            return cls(given.values(), clock=Clock.of(given.units), zone=zone)
        if isinstance(given, DateGrid):
            return cls(given.values(), Along.DATES, clock=_DAYS, zone=given.start.tzinfo)
        if not isinstance(given[0], str):
            return cls(np.asarray(given))
        if all(map(_ISO_DATE.fullmatch, given)):
            if np.isnat(dates := read_dates(given)).any():
                raise ValueError(f"'{given[int(np.isnat(dates).argmax())]}' is not a date")
            period = "1mo" if all(text.count("-") == 1 for text in given) else ""
            return cls(_DAYS.count(dates), Along.DATES, (), _DAYS, _zone_of(given[0]), period)
        if np.isfinite(hours := np.array([time_of_day(text) for text in given])).all():
            return cls(hours, Along.TIMES)
        return cls(np.arange(len(given), dtype=float), Along.NAMES, tuple(given))

    @property
    def labels(self) -> NDArray[Any]:
        """The values as results hold them."""
        return self.shown(self.grid)

    @property
    def codes(self) -> Array:
        """The values as a run's record holds them."""
        return np.array([name_code(name) for name in self.names]) if self.names else self.grid

    @property
    def is_distinct(self) -> bool:
        return len(np.unique(self.codes)) == len(self.grid)

    @property
    def tolerance(self) -> float:
        """How far a printed or single-precision value may be from its place on the grid."""
        step = np.diff(np.sort(self.grid)).min() if len(self.grid) > 1 else np.inf
        rounding = 1e-3 if self.kind is Along.DATES else 1e-5 * np.abs(self.grid).max()
        return float(min(rounding, 1e-2 * step))

    @property
    def is_steady(self) -> bool:
        """Whether it is dates in even steps of less than a day."""
        steps = np.diff(np.sort(self.grid)) * (self.clock.step if self.clock else np.nan)
        return bool(steps.size and np.ptp(steps) < 1 and steps[0] < DAY - 1)

    @cached_property
    def edges(self) -> Array | None:
        """If it is successive days, months or years, where each starts and where the last ends.

        A value on such a grid stands for its whole day, month or year, and not for an instant.
        """
        if not self.clock or len(self.grid) < 2:
            return None
        ahead = np.timedelta64(self.zone.utcoffset(None) or 0, "s") if self.zone else 0
        dates = self.clock.dates(np.sort(self.grid)) + ahead
        for unit in "DMY":
            whole = dates[0].astype(f"datetime64[{unit}]") + np.arange(len(dates) + 1)
            if (whole[:-1] == dates).all():
                return self.clock.count(whole.astype(dates.dtype) - ahead)
        return None

    def shown(self, at: ArrayLike) -> NDArray[Any]:
        """Return places along the axis as numbers, dates or text, for a table or a plot."""
        if self.kind is Along.DATES:
            return _DAYS.dates(at)
        if self.kind is Along.NUMBERS:
            return np.asarray(at)
        return np.array([self.label(place) for place in np.ravel(at)], object)

    def label(self, at: float) -> str:
        """Return one place along the axis as text."""
        if self.kind is Along.DATES:
            return spell_date(_DAYS.dates([at])[0])
        if self.kind is Along.TIMES:
            return spell_time(at)
        return self.names[round(at)] if self.names else f"{at:.12g}"

    def worded(self, at: float) -> str:
        """Return one place as a reader is told it, with its unit."""
        return amount(self.label(at), self.unit)

    def read(self, texts: Sequence[str]) -> Array:
        """Return the `codes` of names, dates or times that are written out, and NaN for others."""
        if self.names:
            return np.array([name_code(text) if text else np.nan for text in texts])
        if self.clock:
            return self.clock.count(read_dates(texts))
        return np.array([time_of_day(text) for text in texts])

    def encode(self, values: ArrayLike) -> Array:
        """Return the `codes` of the values that a run gave for this axis."""
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            if self.kind is Along.DATES:
                raise ValueError(COUNTED)
            return array.astype(float)
        if array.dtype.kind == "M" and self.clock:
            return self.clock.count(array)
        if self.kind is Along.NUMBERS and not self.clock:
            return array.astype(float)
        return self.read(array.astype(str).ravel().tolist()).reshape(array.shape)

    def places(self, codes: Array) -> Array:
        """Return where on `grid` some `codes` lie. A name that is not listed is NaN."""
        if not self.names:
            return codes
        position = {code: i for i, code in enumerate(self.codes.tolist())}
        return np.array([position.get(code, np.nan) for code in codes.tolist()], float)
