"""Converting from a file's unit to the study's, by pint, which is imported only for that."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from uqcore.arrays import Array

_DASHES = ("-", "–")
# Usual spellings that pint lacks or takes for something else, each with pint's own.
_SPELLINGS = {
    r"(?i)(?:°|º|deg(?:rees?)?)[ _]?(C|F|K)(?:elsius|entigrade|ahrenheit|elvin)?\b": (
        lambda found: f"deg{found[1].upper()}"
    ),
    r"(?i)\bdeg(?:rees?)?(?:_(?:north|east))?\b": "degree",
    r"℃|\boC\b": "degC",
    r"Ohm": "ohm",
    r"\b([kM]?N)-?m\b": r"(\1*m)",
    r"\bmb\b": "mbar",
    r"\b(RPM|PP[MB]|PSI)\b": lambda found: found[0].lower(),
    r"\bm(asl|AOD)\b": "m",
    r"\brev\b|\br(?=/)": "revolution",
    r"\bppmv\b": "umol/mol",
    r"\bppbv\b": "nmol/mol",
    r"(?<=[A-Za-z])(-?\d)\b": r"**\1",  # as in m3/d and m s-1
}
_DEFINITIONS = ("ppb = 1e-9", "cfs = foot**3 / second", "cumec = meter**3 / second")
# pint has one meaning for each of these, and its users have another: a metric ton, a million m³,
# a thousand Btu.
_TWO_MEANINGS = re.compile(r"\b(tons?|mt|ppt|MB(tu|TU)|Mm(\*\*3|\^3|³))(?!\w)")
_PLAIN = re.compile(r"(?!.*\d\W*(\*\*|\^))(?!.*\d{5}).{1,40}")  # pint would work out 9**9**9
_REMARK = re.compile(r"(?i)(above|below) [\w .]+|a\.?m?\.?s\.?l\.?|AOD|bgs|RH")
"""Words after a unit that leave its size as it is."""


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

    registry: Any = pint.UnitRegistry()
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


def _parsed(text: str) -> Any:
    """Return pint's unit, or None."""
    for theirs, pints in _SPELLINGS.items():
        text = re.sub(theirs, pints, text)  # type: ignore[call-overload]
    text = re.sub(r"\b([A-Z][a-z]{3,}|[A-Z]{4,})\b", _full_name, text)
    if _TWO_MEANINGS.search(text) or not _PLAIN.fullmatch(text):
        return None
    try:
        return _registry().parse_units(text)
    except Exception:  # pint raises all manner of errors at text that is no unit
        return None


def _full_name(found: re.Match[str]) -> str:
    """Put a name such as `Volts` in lower case. In a symbol, case tells milli from mega."""
    word = found[0].lower()
    names = ("".join(parts[:2]) for parts in _registry().parse_unit_name(word))
    is_name = word == "celsius" or word.removesuffix("s") in names
    return word if is_name else found[0]


def is_unit(text: str) -> bool:
    return _parsed(text) is not None


def _pair(theirs: str, ours: str) -> tuple[Any, Any]:
    """Return both units. Words may follow them, as in `ft above datum` or `kg CO2`."""
    (first, _, after), (second, _, other) = theirs.partition(" "), ours.partition(" ")
    is_remark = not (after and other) and _REMARK.fullmatch(after or other)
    if is_remark or (after == other and not is_unit(theirs)):
        theirs, ours = first, second
    source, target = _parsed(theirs), _parsed(ours)
    if any(unit is not None and unit.is_compatible_with("K") for unit in (source, target)):
        source, target = (_parsed(re.sub(r"^[CF]$", r"deg\g<0>", u)) for u in (theirs, ours))
    return source, target


def _angles(unit: Any) -> float:
    """Return the power of the radian in a unit, which pint counts as the number 1."""
    return float(dict(_registry().Quantity(1, unit).to_root_units().unit_items()).get("radian", 0))


def _in_cycles(unit: Any) -> Any:
    """Return a unit with its hertz as cycles a second, where pint has only "a second"."""
    powers = (p for name, p in _registry().Quantity(1, unit).unit_items() if "hertz" in name)
    return unit * _registry().cycle ** sum(powers)


def _ratio_of(text: str) -> Any:
    """Return what a ratio such as `g/kg` or `m3/m3` compares, which pint cancels, or None."""
    top = _parsed(re.split(r"[/ ]", re.sub(r"^pp[mb]v$", "mol", text))[0])
    return None if top is None or top.dimensionless else top.dimensionality


@cache
def conversion(theirs: str, ours: str) -> Conversion:
    """Return the way from a file's unit to the study's, or raise `ValueError` if there is none.

    Where either is not stated, the values stay as they are.
    """
    if theirs == ours or not theirs or not ours:
        return Conversion()
    source, target = _pair(*("1" if unit in _DASHES else unit for unit in (theirs, ours)))
    are_ratios = all(u is not None and u.dimensionless and not _angles(u) for u in (source, target))
    if (theirs in _DASHES or ours in _DASHES) and not are_ratios:
        return Conversion()  # the dash stands for a blank, and not for a pure number
    refusal = f"is in {theirs}, which cannot be converted to the study's unit, {ours}"
    if source is None or target is None:
        if source is target and theirs.casefold() == ours.casefold():
            return Conversion()
        unknown = theirs if source is None else ours
        raise ValueError(f"{refusal}, as '{unknown}' is no known unit, or has two meanings")
    if not source.is_compatible_with(target):
        raise ValueError(refusal)
    if _angles(source) != _angles(target):
        source, target = _in_cycles(source), _in_cycles(target)
    if _angles(source) != _angles(target):
        raise ValueError(f"{refusal}, as only one of them says whether it counts radians or turns")
    ratios = _ratio_of(theirs), _ratio_of(ours)
    if source.dimensionless and all(ratios) and ratios[0] != ratios[1]:
        raise ValueError(f"{refusal}, as they are ratios of different things")
    zero, one, two = _registry().Quantity(np.arange(3.0), source).to(target).magnitude
    if not np.isclose(two - one, one - zero, rtol=1e-9, atol=0):
        raise ValueError(f"is in {theirs}, which is on another scale than the study's unit")
    factor = float(f"{one - zero:.13g}")
    if (factor, zero) == (1, 0):
        return Conversion()
    return Conversion(factor, zero, f"was converted from {theirs} to {ours}.")


def unit_key(output: str) -> str:
    """Return where a run's record holds the unit of a solver's file, as its code points."""
    return f"{output}/unit"


def encode_unit(unit: str) -> Array:
    return np.array(list(map(ord, unit)), float)


def decode_unit(points: Array) -> str:
    return "".join(chr(int(point)) for point in points)
