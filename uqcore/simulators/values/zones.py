"""Time zones as files name them, and what a clock's readings mean where it changes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import groupby, pairwise
from zoneinfo import ZoneInfo

_HOURS_AHEAD = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2},
    **{"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3},
    **{"PKT": 5, "WIB": 7, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5},
    **{"ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "NST": -3.5, "NDT": -2.5},
    **{"BRT": -3, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9},
}
_SHARED = ("CST", "IST")  # by America and China; by India, Ireland and Israel
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?")
_REGION = r"[A-Z][A-Za-z]+/[A-Za-z][\w/+-]*"
NAMED = rf"{_REGION}|(?:UTC|GMT) ?[+-][\d:]+|(?![AP]M)[A-Z]{{2,5}}"
"""The pattern of a zone that is written after a time, other than a bare offset."""
SEASONAL = ("CET", "EET", "WET", "MEZ")
"""These name a winter time, and are also said of the clocks that leave it in summer."""
_IN_TITLE = re.compile(
    r"(?i:(?:utc|gmt)[ _]*(?P<sign>[+-]|plus|minus)[ _]*(?P<hours>\d[\d:.]*))"
    r"|[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
)
_WORDS = ("west", "wet", "cat", "eat", "wat")  # which are zones only in capitals
_NEIGHBOURS = 2  # readings on each side of a repeated hour that must be in order with it


class UnclearTime(ValueError):
    """A time cannot be placed. The text says why, and follows the time itself."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def is_zone(text: str) -> bool:
    """Say whether a text can only be meant as a zone, which `-6` or `West` need not be."""
    is_plain = re.fullmatch(r"[+-]\d+|[A-Z]?[a-z]+", text)
    return text in _SHARED or (not is_plain and zone_named(text) is not None)


def zone_named(text: str) -> tzinfo | None:
    """Return the zone of an offset, an abbreviation or a name such as `Europe/Oslo`, or None."""
    if text.upper() in _HOURS_AHEAD:
        return timezone(timedelta(hours=_HOURS_AHEAD[text.upper()]))
    if (found := _OFFSET.fullmatch(text)) and int(found[2]) <= 14:
        ahead = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-ahead if found[1] == "-" else ahead)
    try:
        return ZoneInfo(text) if re.fullmatch(_REGION, text) else None
    except (KeyError, ValueError, OSError):
        return None


def as_offset(text: str) -> str:
    """Spell a number of hours, such as `5.5`, as an offset. Other text stays."""
    if not re.fullmatch(r"[+-]?\d\d?(\.\d+)?", text):
        return text
    hours, minutes = divmod(round(60 * abs(float(text))), 60)
    return f"{'-' if text[0] == '-' else '+'}{hours:02}:{minutes:02}"


def zones_in(title: str) -> list[str]:
    """Return the zones in a title such as `time (MST)`, `time_utc` or `Date, GMT-07:00`."""
    if regions := [name for name in re.findall(_REGION, title) if zone_named(name)]:
        return regions
    names = []
    for found in _IN_TITLE.finditer(re.sub("[\u2212\u2013]", "-", title)):
        if found["sign"]:
            sign = "+" if found["sign"].lower() in ("+", "plus") else "-"
            names.append(as_offset(sign + found["hours"]))
        elif found[0].isupper() or found[0].lower() not in _WORDS:
            names += filter(is_zone, [found[0].upper()])
    return list(dict.fromkeys(names))


def zones_named(names: Sequence[str], home: tzinfo | None) -> list[tzinfo | None]:
    """Return the zone of each row, or None where it names none.

    An abbreviation means what it does in the zone `home`. Beside CDT, CST is America's.
    """
    known: dict[str, tzinfo | None] = {name: zone_named(name) for name in set(names)}
    if "CDT" in known:
        known["CST"] = timezone(timedelta(hours=-6))
    for month in (1, 7) if home else ():  # winter and summer, on either side of the equator
        moment = datetime(2020, month, 1, tzinfo=home)
        known[moment.tzname() or ""] = fixed_at(moment)
    for row, name in enumerate(names):
        if name and known[name] is None:
            raise UnclearTime(row, f"is in '{name:.40}', which names no one time zone")
    return [known[name] for name in names]


def fixed_at(moment: datetime) -> tzinfo:
    """Return the zone that keeps a moment's offset all year."""
    return timezone(moment.utcoffset() or timedelta())


def without_clock_changes(moments: Sequence[datetime]) -> list[datetime]:
    """Refuse a time that the clocks skipped. Place those that they repeated by the rows' order."""
    settled = list(moments)
    is_doubtful = [m.utcoffset() != m.replace(fold=1).utcoffset() for m in moments]
    for doubtful, group in groupby(range(len(moments)), is_doubtful.__getitem__):
        rows = list(group)
        if not doubtful:
            continue
        for row in rows:
            if moments[row].astimezone(UTC) > moments[row].replace(fold=1).astimezone(UTC):
                raise UnclearTime(row, f"was skipped by the clocks of {moments[row].tzinfo}")
        settled[rows[0] : rows[-1] + 1] = _in_order(moments, rows[0], rows[-1] + 1)
    return settled


def _in_order(moments: Sequence[datetime], start: int, stop: int) -> list[datetime]:
    """Return the one way to split a repeated hour's rows that has time run in one direction."""
    before, after = moments[max(start - _NEIGHBOURS, 0) : start], moments[stop:][:_NEIGHBOURS]
    ways = []
    for split in range(start, stop + 1):
        for forward in (True, False):
            way = [moments[k].replace(fold=(k >= split) == forward) for k in range(start, stop)]
            times = [moment.timestamp() for moment in (*before, *way, *after)]
            if all(a < b if forward else a > b for a, b in pairwise(times)):
                ways.append(way)
    if len(ways) != 1:
        raise UnclearTime(start, f"came twice on the clocks of {moments[start].tzinfo}")
    return ways[0]
