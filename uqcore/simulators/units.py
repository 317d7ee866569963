"""Converting from a file's unit to the study's, by pint, which is imported only for that."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from uqcore.arrays import Array

_NONE = ("", "-", "–", "1")
_DEGREES = re.compile(r"(?:°|º|deg(?:rees?)?)[ _]?([CF])\b")
_POWER = re.compile(r"(?<=[A-Za-z])(-?\d)\b")  # as in m3/d and m s-1
_PLAIN = re.compile(r"(?!.*\d\W*(\*\*|\^))(?!.*\d{5}).{1,40}")  # pint would work out 9**9**9


@dataclass(frozen=True)
class Conversion:
    """The study's value is `factor` times the file's, plus `offset`."""

    factor: float = 1.0
    offset: float = 0.0
    said: str = ""
    """What the user should be told, to follow the name of a column."""

    def __call__(self, values: Array) -> Array:
        return values * self.factor + self.offset


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _parsed(text: str, *, exact: bool = True) -> Any:
    """Return a unit, or None. Words may follow it, as in `ft above datum`."""
    text = _POWER.sub(r"**\1", _DEGREES.sub(r"deg\1", text))
    for candidate in filter(_PLAIN.fullmatch, [text, text.partition(" ")[0]]):
        try:
            return _registry().parse_units(candidate, case_sensitive=exact)
        except Exception:  # pint raises all manner of errors at text that is no unit
            continue
    return None


@cache
def conversion(theirs: str, ours: str) -> Conversion:
    """Return the way from a file's unit to the study's, or raise `ValueError` if there is none."""
    if theirs == ours or theirs in _NONE or ours in _NONE:
        return Conversion()
    source, target = _parsed(theirs), _parsed(ours)
    if any(unit is not None and unit.is_compatible_with("K") for unit in (source, target)):
        source, target = (_parsed(re.sub(r"^[CF]$", r"deg\g<0>", u)) for u in (theirs, ours))
    if source is None or target is None:
        if theirs.casefold() == ours.casefold():
            return Conversion()
        if target is not None and any(
            _parsed(t, exact=False) is not None for t in (theirs, theirs.lower())
        ):
            raise ValueError(f"is in '{theirs}', whose letter case is not that of a known unit")
        return Conversion(said=f"is marked '{theirs}', and was taken to be in {ours}.")
    if not source.is_compatible_with(target):
        raise ValueError(f"is in {theirs}, which cannot be converted to the study's `unit`, {ours}")
    zero, one, two = _registry().Quantity(np.arange(3.0), source).to(target).magnitude
    if not np.isclose(two - one, one - zero, rtol=1e-9, atol=0):
        raise ValueError(f"is in {theirs}, which is on another scale than the study's `unit`")
    if (zero, one) == (0, 1):
        return Conversion()
    return Conversion(float(f"{one - zero:.13g}"), zero, f"was converted from {theirs} to {ours}.")


def unit_key(output: str) -> str:
    """Return where a run's record holds the unit of a solver's file, as its code points."""
    return f"{output}/unit"


def encode_unit(unit: str) -> Array:
    return np.array(list(map(ord, unit)), float)


def decode_unit(points: Array) -> str:
    return "".join(chr(int(point)) for point in points)
