"""Dates and times of day as people and netCDF files spell them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Any

import numpy as np
from dateutil import parser
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray

from uqcore.settings import seconds
from uqcore.simulators.values.zones import NAMED, zones_named

Dates = NDArray[np.datetime64]
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d")
_NUMBER = re.compile(r"[+-]?(\d{1,3}|\d{5,7}|\d*[.,]\d*)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_NO_YEAR = datetime(1, 1, 1)
_OTHER_PARTS = datetime(1, 3, 2, 1)  # a part that differs between the two was not written
_ZONE_AFTER = re.compile(rf"(.*\d:\d\d.*?) ?(?<![A-Za-z])[(\[]?({NAMED})[)\]]?( \d{{4}})?")
# dateutil takes GMT+2 for two hours behind, as POSIX does, so it is shown only the offset.
_GMT_AND_OFFSET = re.compile(r"(?:UTC|GMT) ?([+-][\d:]+)(?: \(.*\))?", re.IGNORECASE)
_CALENDAR_PERIOD = re.compile(r"(\d+) *(?:(d|days?)|(w|weeks?)|(mo|months?)|(y|yr|years?))")
DAY = 86400


class UnclearDates(ValueError):
    """A column does not show whether days or months come first. The argument is a row of it."""

    def __str__(self) -> str:
        return "dates in which the day or the month may come first"


def as_date(moment: date) -> np.datetime64:
    """Return a date, or a date with a time. One with a time zone is moved to UTC."""
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


@dataclass(frozen=True)
class Period:
    """A length of time: so many months, or else so many seconds."""

    months: int = 0
    seconds: float = 0
    is_calendar: bool = False
    """Whether it is given in days or longer, which the clocks' changes make uneven."""

    def after(self, moment: datetime) -> datetime:
        return moment + relativedelta(months=self.months) + timedelta(seconds=self.seconds)


@cache
def period_of(text: str) -> Period:
    """Read a period such as `30min`, `6h`, `15d`, `2w`, `1mo` or `1y`."""
    if not (found := _CALENDAR_PERIOD.fullmatch(text)):
        return Period(seconds=seconds(text))
    count = int(found[1])
    if found[2] or found[3]:
        return Period(seconds=count * DAY * (7 if found[3] else 1), is_calendar=True)
    return Period(months=count * (12 if found[5] else 1), is_calendar=True)


@dataclass(frozen=True)
class Written:
    """A date as a file has it."""

    moment: datetime
    """Without its zone. What is not written is the start of the year, the month or the day."""
    zone: str = ""
    has_time: bool = False
    period: str = ""
    """`1mo` for a month with no day, and `1y` for a bare year."""

    def at(self, hours: float) -> "Written":
        return replace(self, moment=self.moment + timedelta(hours=hours), has_time=True)


def read_written(texts: Sequence[str], spelling: str | None = None) -> list[Written | None]:
    """Return the date in each text, or None. `spelling` is a format of `strptime`."""
    day_first = spelling is None and _day_comes_first(texts)
    found = {text: _written(text, spelling, day_first) for text in set(texts)}
    return [found[text] for text in texts]


def read_dates(texts: Sequence[str]) -> Dates:
    """Return the date in each text, or NaT. One with a time zone is moved to UTC."""
    written = read_written(texts)
    zones = zones_named([w.zone if w else "" for w in written], None)
    pairs = zip(written, zones, strict=True)
    dates = [as_date(w.moment.replace(tzinfo=zone)) if w else "NaT" for w, zone in pairs]
    return np.array(dates, "datetime64[us]")


def is_date(text: str) -> bool:
    return _written(text, None, day_first=False) is not None


def _day_comes_first(texts: Sequence[str]) -> bool:
    """Any number above 12 settles it for a whole column, and so do points, as in 01.03.2024."""
    pairs = {row: m for row, text in enumerate(texts) if (m := _DAY_AND_MONTH.match(text))}
    days = [row for row, m in pairs.items() if int(m[1]) > 12]
    months = [row for row, m in pairs.items() if int(m[3]) > 12]
    if days and months:
        raise UnclearDates(months[0])
    doubtful = [row for row, m in pairs.items() if int(m[1]) != int(m[3]) and m[2] != "."]
    if doubtful and not (days or months):
        raise UnclearDates(doubtful[0])
    return not months


def _written(text: str, spelling: str | None, day_first: bool) -> Written | None:
    zone = ""
    if found := _ZONE_AFTER.fullmatch(text):
        text, zone = found[1] + (found[3] or ""), found[2]
    with suppress(ValueError, OverflowError):
        if spelling:
            moment = datetime.strptime(text, re.sub(r" ?%Z", "", spelling))
            has_month, has_day, has_time = (
                bool(re.search(f"%[{letters}cx]", spelling))
                for letters in ("mbBjUWV", "djUWV", "HI")
            )
        else:
            text = _GMT_AND_OFFSET.sub(r"\1", text)
            day_first &= bool(_DAY_AND_MONTH.match(text))
            moment, other = (
                parser.parse(text, default=default, dayfirst=day_first, tzinfos=_only_offsets)
                for default in (_NO_YEAR, _OTHER_PARTS)
            )
            if _NUMBER.fullmatch(text) or moment.year == _NO_YEAR.year:
                return None
            has_month, has_day = moment.month == other.month, moment.day == other.day
            has_time = moment.hour == other.hour
        period = "" if has_day else "1mo" if has_month else "1y"
        return Written(moment.replace(tzinfo=None), f"{moment:%z}" or zone, has_time, period)
    return None


def _only_offsets(name: str | None, offset: int | None) -> int | None:
    """Keep dateutil from dropping a zone's name, or from taking it for this machine's."""
    if name and offset is None:
        raise ValueError(name)
    return offset


def time_of_day(text: str) -> float:
    """Return the hours since midnight of a text such as `08:30`, or NaN."""
    with suppress(ValueError):
        if _TIME_OF_DAY.fullmatch(text):
            return (parser.parse(text, default=_NO_YEAR) - _NO_YEAR).total_seconds() / 3600
    return np.nan


def spell_time(hours: float) -> str:
    minutes, seconds = divmod(round(hours * 3600), 60)
    return time(*divmod(minutes, 60), seconds).isoformat("seconds" if seconds else "minutes")


def spell_date(moment: np.datetime64) -> str:
    return str(np.datetime_as_string(moment, unit="auto"))


def calendar_texts(values: NDArray[Any], units: str, calendar: str | None) -> list[str]:
    """Return times that are counted as in `days since 2000-01-01`, as the dates that they name.

    So 1 March of a no-leap or 360-day calendar is 1 March, and 30 February is no real date.
    """
    import cftime

    moments = cftime.num2date(np.ma.masked_invalid(values.ravel()), units, calendar or "standard")
    return ["" if moment is None else moment.isoformat() for moment in moments.tolist()]
