"""Dates and times of day as people and netCDF files spell them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

Dates = NDArray[np.datetime64]
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d")
_NUMBER = re.compile(r"[+-]?(\d{1,3}|\d{5,7}|\d*[.,]\d*)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_NO_YEAR = datetime(1, 1, 1)


class UnclearDates(ValueError):
    """A column does not show whether days or months come first. The argument is a row of it."""

    def __str__(self) -> str:
        return "dates in which the day or the month may come first"


def as_date(moment: date) -> np.datetime64:
    """Return a date, or a date with a time. One with a time zone is moved to UTC."""
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


def read_dates(texts: Sequence[str], spelling: str | None = None) -> Dates:
    """Return the date in each text, or NaT. `spelling` is a format of `strptime`."""
    day_first = spelling is None and _day_comes_first(texts)
    found = {text: _date(text, spelling, day_first) for text in set(texts)}
    return np.array([found[text] for text in texts], "datetime64[us]")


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


def _date(text: str, spelling: str | None, day_first: bool) -> np.datetime64:
    with suppress(ValueError, OverflowError):
        if spelling:
            return as_date(datetime.strptime(text, spelling))
        if not _NUMBER.fullmatch(text):
            day_first &= bool(_DAY_AND_MONTH.match(text))
            moment = parser.parse(text, default=_NO_YEAR, dayfirst=day_first)
            if moment.year != _NO_YEAR.year:
                return as_date(moment)
    return np.datetime64("NaT", "us")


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


def calendar_texts(values: NDArray[Any], units: str, calendar: str = "standard") -> list[str]:
    """Return times that are counted as in `days since 2000-01-01`, as the dates that they name.

    So 1 March of a no-leap or 360-day calendar is 1 March, and 30 February is no real date.
    """
    import cftime

    moments = cftime.num2date(np.ma.masked_invalid(values.ravel()), units, calendar)
    return ["" if moment is None else moment.isoformat() for moment in moments.tolist()]
