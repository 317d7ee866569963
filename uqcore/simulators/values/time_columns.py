"""A table's column of dates, with the zone and the time of day that may stand beside it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, tzinfo

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.errors import InputError
from uqcore.simulators.tables.columns import FileTable, spellings
from uqcore.simulators.values.coordinates import COUNTED, Along, Clock, Coordinate
from uqcore.simulators.values.dates import (
    UnclearDates,
    Written,
    as_date,
    is_date,
    period_of,
    read_written,
    time_of_day,
)
from uqcore.simulators.values.numerals import readings
from uqcore.simulators.values.zones import (
    UnclearTime,
    as_offset,
    fixed_at,
    is_zone,
    without_clock_changes,
    zones_in,
    zones_named,
)

_ZONE_TITLE = re.compile(r"(.*_)?(tz|time_?zone)(_?(cd|code|name|offset))?|(utc|gmt)_?offset(_.*)?")
_TIME_TITLE = re.compile(r"(.*_)?(time|hour|hh:mm(:ss)?|uhrzeit|zeit|heure|h?ora|tijd|tid)(_.*)?")
_NOT_HOURS = re.compile(r"_(min|sec|s\b)")
# The titles of what a date may lack, by the period that it names.
_FINER = {
    "1y": re.compile(r"month|mon?|mm|quarter|season|week|day|doy|day_of_year|jday"),
    "1mo": re.compile(r"day|dd?|dy"),
    "": re.compile(r"(time|hours?|hr|hh(:?mm)?)(_(utc|gmt|local|of_day|ending|beginning))?"),
}


@dataclass(frozen=True)
class Timing:
    """What the study file says of a table's times."""

    spelling: str | None = None
    zone: tzinfo | None = None
    """Of the times that have none, in the table or in the study's `coords`."""
    ignored: Collection[int | None] = ()
    is_solvers: bool = False
    """Whether a solver wrote the table. With no one to ask, what has no zone is then UTC."""
    remedy: str = "Give the zone in the table and in the `coords`, as in `2024-03-01 06:00Z`."


SOLVERS = Timing(is_solvers=True)


@dataclass(frozen=True)
class Times:
    """Some rows' dates. Those of blank cells are None."""

    written: Sequence[Written | None]
    moments: Sequence[datetime | None]
    """Each with its zone, unless it is on the study's clock as it stands."""
    clock: Clock
    home: tzinfo
    """The zone in which the study's clock counts."""

    def counts(self) -> Array:
        return self._counted(self.moments)

    def ends(self, periods: Sequence[str]) -> Array:
        """Return where each row's period, such as `1mo`, ends. An empty one ends at once."""
        ends = []
        for moment, period in zip(self.moments, periods, strict=True):
            # A day ends at the same time by the clock. Hours are those that pass.
            if moment and moment.tzinfo and period and not period_of(period).is_calendar:
                moment = moment.astimezone(UTC)
            ends.append(period_of(period).after(moment) if moment and period else moment)
        return self._counted(ends)

    def _counted(self, moments: Sequence[datetime | None]) -> Array:
        local = (m.astimezone(self.home) if m and m.tzinfo else m for m in moments)
        dates = [as_date(m.replace(tzinfo=None)) if m else "NaT" for m in local]
        return self.clock.count(np.array(dates, "datetime64[us]"))


def holds_dates(table: FileTable, column: int, axis: Coordinate) -> bool:
    """Say whether a coordinate's column is to be read as dates. Counts of time may be numbers."""
    if axis.kind is Along.NUMBERS and axis.clock:
        return not np.isfinite(table.loose_numbers(column)).any()
    first = table.text(0, column) if len(table) else ""
    if axis.kind is Along.NUMBERS and not readings(first) and is_date(first):
        raise InputError(
            f"{table.place(0, column)}: '{first}' is a date, and the study's `coords` are plain "
            "numbers. Give them as dates, or say what they count, as in "
            "`units: days since 2024-03-01`."
        )
    return axis.kind is Along.DATES


def read_instants(table: FileTable, column: int, axis: Coordinate, timing: Timing) -> Array:
    """Return the counts of a run's dates. A month is no instant between which to interpolate."""
    times = read_times(table, column, axis, timing)
    counts = times.counts()
    for row in [row for row, w in enumerate(times.written) if w and w.period][:1]:
        if not np.isin(axis.grid, counts).all():
            raise InputError(
                f"{table.place(row, column)}: '{table.text(row, column)}' has no day, so the "
                "output's `coords` must be among these months or years, as with `step: 1mo`."
            )
    return counts


def read_times(
    table: FileTable, column: int, axis: Coordinate, timing: Timing, rows: Indices | None = None
) -> Times:
    """Read the dates on these rows, or on all, and note what was made of their zone."""
    assert axis.clock
    chosen = list(range(len(table))) if rows is None else rows.tolist()
    texts = [table.text(row, column) for row in chosen]
    try:
        written = read_written(texts, timing.spelling)
        for k in (k for k, text in enumerate(texts) if text and not written[k]):
            hint = f" The column holds {COUNTED}." if readings(texts[k]) else ""
            raise InputError(
                f"{table.place(chosen[k], column)}: '{texts[k]:.40}' is not a date.{hint}"
            )
        written = _completed(table, column, chosen, written, axis, timing)
        moments, home, said = _placed(written, axis, timing, is_cf=table.is_netcdf)
    except UnclearDates as unclear:
        k = unclear.args[0]
        raise InputError(
            f"{table.place(chosen[k], column)}: in '{texts[k]}', the day or the month may come "
            "first. Write dates as 2024-03-01, or give `observations` a `date_format` such as "
            "'%d/%m/%Y'."
        ) from None
    except UnclearTime as unclear:
        place = table.place(chosen[unclear.row], column)
        raise InputError(f"{place}: '{texts[unclear.row]}' {unclear}. {timing.remedy}") from None
    table.notes.append(f"The times in '{table.header[column]}' {said}.")
    return Times(written, moments, axis.clock, home)


def _completed(
    table: FileTable,
    column: int,
    rows: list[int],
    written: list[Written | None],
    axis: Coordinate,
    timing: Timing,
) -> list[Written | None]:
    """Add the time of day and the zone, where another column or the title gives them."""
    taken = {column, *timing.ignored, *map(table.find, table.expected), *table.axes}
    spare = [c for c in range(len(table.header)) if c not in taken]
    spare.sort(key=lambda c: (abs(c - column), c < column))  # each date's own comes right after it
    titles = {c: spellings(table.header[c])[2] for c in spare}
    titled = [column]

    def cells(c: int) -> list[str]:
        return [table.text(row, c) for row in rows]

    # A spreadsheet writes a plain date as its midnight.
    if not any(w and (w.moment.time() != time() or w.zone) for w in written):
        clocks = [c for c in spare if _TIME_TITLE.fullmatch(titles[c])]
        clocks = [c for c in clocks if np.isfinite(list(map(time_of_day, cells(c)))).any()]
        for c in clocks[:1]:
            hours = list(map(time_of_day, cells(c)))
            for k in (k for k, w in enumerate(written) if w and np.isnan(hours[k])):
                raise InputError(f"{table.place(rows[k], c)}: expected a time of day, as in 08:30")
            written = [w and w.at(hour) for w, hour in zip(written, hours, strict=True)]
            table.used.add(c)
            titled.append(c)
        period = next((w.period for w in written if w), "")
        unread = [c for c in spare if _FINER[period].fullmatch(titles[c]) and any(cells(c))]
        is_settled = timing.is_solvers or (not period and axis.edges is not None)
        for c in [] if is_settled else clocks[1:] if clocks else unread:
            raise InputError(
                f"{table.name}: column '{table.header[c]}' may be part of the times in "
                f"'{table.header[column]}'. If it is, write each whole in one column, as in "
                "2024-03-01 08:30. If it is not, list it under `ignore`."
            )
    names = [_title_zone(table, titled, timing)] * len(rows)
    beside = [c for c in spare if _ZONE_TITLE.fullmatch(titles[c])] or [
        c
        for c in spare
        if (titles[c] in ("zone", "offset") or c - max(titled) == 1)
        and any(cells(c))
        and all(map(is_zone, {*cells(c)} - {""}))
    ]
    if beside and not any(names):  # beside `time_utc`, a zone is that of the site
        table.used.add(beside[0])
        names = cells(beside[0])
        if not _NOT_HOURS.search(f"{titles[beside[0]]}_{table.unit(beside[0])}"):
            names = list(map(as_offset, names))
    return [w and replace(w, zone=w.zone or name) for w, name in zip(written, names, strict=True)]


def _title_zone(table: FileTable, columns: list[int], timing: Timing) -> str:
    """Return the zone in a title. One with two, as in `GMT/BST`, leaves it to the study."""
    for column in reversed(columns):
        if is_zone(table.unit(column)):
            return table.unit(column)
        names = zones_in(f"{table.titles.get(column, table.header[column])} {table.unit(column)}")
        if names:
            return "" if len(names) > 1 and timing.zone else " or ".join(names)
    return ""


def _placed(
    written: Sequence[Written | None], axis: Coordinate, timing: Timing, *, is_cf: bool
) -> tuple[list[datetime | None], tzinfo, str]:
    """Return the moments, the zone in which the study's clock counts, and that in words.

    netCDF's times are in UTC by the CF conventions, which `is_cf` says that they follow.
    """
    names = [w.zone if w else "" for w in written]
    zones = zones_named(names, timing.zone)
    given = {k: w for k, w in enumerate(written) if w}
    home = UTC if axis.zone or timing.is_solvers else _home(axis, timing.zone)
    if not any(zones) and not axis.zone and home is timing.zone:  # one clock for both
        said = "are used as written, with no time zone"
        said = f"are in {timing.zone}, as are the study's `coords`" if timing.zone else said
        return [w.moment if w else None for w in written], UTC, said
    usual = timing.zone or (UTC if timing.is_solvers or is_cf else None)
    if axis.edges is not None and not any(zones) and not any(w.has_time for w in given.values()):
        usual = axis.zone or usual  # a day is that of the same name in the study
    placed = {}
    for k, w in given.items():
        if not (zone := zones[k] or usual):
            raise UnclearTime(k, "has no time zone, though the `coords` or other rows have one")
        placed[k] = w.moment.replace(tzinfo=zone)
        if home is None and placed[k].utcoffset():
            raise UnclearTime(k, "has a time zone, and the `coords` may be local time or UTC")
    timed = [k for k, w in given.items() if w.has_time]
    try:
        placed |= zip(timed, without_clock_changes([placed[k] for k in timed]), strict=True)
    except UnclearTime as unclear:
        reason = f"{unclear}. A clock that never changes has an offset for its zone"
        raise UnclearTime(timed[unclear.row], reason) from None
    spelt = {_spelt(names[k], moment) for k, moment in placed.items()}
    said = f"are in {' and '.join(sorted(spelt))}, and the study's `coords` "
    said += f"are held in {home}" if axis.zone else f"are taken to be in {home or UTC}"
    return [placed.get(k) for k in range(len(written))], home or UTC, said


def _home(axis: Coordinate, zone: tzinfo | None) -> tzinfo | None:
    """Return the zone of `coords` that have none. Even steps within a day skip no hour."""
    assert axis.clock
    if zone is None or not axis.is_steady:
        return zone
    first = axis.clock.dates([axis.grid.min()])[0].astype(datetime)
    return fixed_at(first.replace(tzinfo=zone))


def _spelt(name: str, moment: datetime) -> str:
    zone = str(moment.tzinfo)
    return f"{name} ({zone})" if name.isalpha() and name not in (zone, "Z") else zone
