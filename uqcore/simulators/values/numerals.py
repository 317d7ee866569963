"""Numbers as solvers and people spell them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from uqcore.arrays import Array
from uqcore.simulators.outputs import Unreadable
from uqcore.simulators.values.coordinates import MAX_CELLS

# Fortran writes D or Q for E, and leaves the letter out when the exponent needs its column.
_NUMBER = re.compile(
    r"""(?P<nan>[+-]?(?:1\.\#(?:IND|[QS]NAN)\d*|nan[qs]?(?:\(\w*\))?))
      | (?P<inf>[+-]?)(?:1\.\#INF\d*|inf(?:inity)?)
      | (?P<digits>[+-]?(?:\d++(?P<point>\.\d*+)?|(?P<fraction>\.\d++)))
        (?:[edq](?P<power>[+-]?\d++)|(?<=[.\d])(?P<bare>[+-]\d{3})(?![.\d]))?""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_WORD = re.compile(r"[^\s,;\[\]()]+(?:(?<=nan)\(\w*\))?", re.IGNORECASE)
_REPEAT = re.compile(r"(\d{1,8})\*(?!\*)(.+)", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:[, '’]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d*)?"),
}
_LIMIT = re.compile(r"\s*(?:(?P<below>[<≤\uff1c])|[>≥\uff1e])=?\s*")
_MINUS = str.maketrans("\u2212\u2013", "--")
_POWER = re.compile("[²³¹\u2070-\u209f]")  # normalising would make 102 of 10²


def _value(match: re.Match[str]) -> float:
    if match["digits"] is None:
        return np.nan if match["nan"] else float(f"{match['inf']}inf")
    return float(f"{match['digits']}e{match['power'] or match['bare'] or 0}")


def number(text: str) -> float | None:
    """Return the one number that the text spells, with a decimal point, or None."""
    match = _NUMBER.fullmatch(text)
    if match is None or (match["bare"] and not (match["point"] or match["fraction"])):
        return None
    return _value(match)


def numbers(text: str) -> Array:
    """Return the numbers in a solver's text, which must hold nothing else."""
    found: list[float] = []
    for word in _WORD.finditer(text):
        found += _split(word[0])
        if len(found) > MAX_CELLS:
            raise Unreadable(f"more than {MAX_CELLS:,} numbers")
    return np.array(found)


def _split(word: str) -> Iterable[float]:
    """Read one number, a repeat such as `3*0.5`, or fixed-width fields that touch: `1.5-2.5`."""
    if (value := number(word)) is not None:
        return [value]
    repeat = _REPEAT.fullmatch(word)
    if repeat and (value := number(repeat[2])) is not None:
        return [value] * min(int(repeat[1]), MAX_CELLS + 1)
    if "**" in word:
        raise Unreadable(f"'{word:.40}' is a number that overflowed its field")
    values, position = [], 0
    while position < len(word):
        match = _NUMBER.match(word, position)
        if not match or "." not in match[0] or (position and word[position] not in "+-"):
            raise Unreadable(f"'{word:.40}' is not a number")
        values.append(_value(match))
        position = match.end()
    return values


def without_limit(text: str) -> tuple[int, str]:
    """Split a cell such as `<0.5` into its side, -1 for below and 1 for above, and the rest."""
    found = _LIMIT.match(text)
    return (-1 if found["below"] else 1, text[found.end() :]) if found else (0, text)


def readings(text: str) -> dict[str, float]:
    """Return the number that a cell holds if its decimal mark is `.`, and if it is `,`."""
    if _POWER.search(text):
        return {}
    text = unicodedata.normalize("NFKC", text).translate(_MINUS).strip()
    found = {}
    for mark, other in (".,", ",."):
        plain = re.sub(f"[{other} '’]", "", text) if _GROUPED[mark].fullmatch(text) else text
        if other not in plain and (value := number(plain.replace(",", "."))) is not None:
            found[mark] = value
    return found
