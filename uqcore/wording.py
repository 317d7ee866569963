"""How numbers, counts and lists are written, in every sentence, table and axis.

Thousands are parted by commas. Only a number under 0.0001, or of a billion or more, has an
exponent, as in `1.5e-5`. `report/web/sliders.js` spells its own numbers by the same rules.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from math import floor, isfinite, log10
from typing import SupportsFloat

_PLAIN = 1e-4, 1e9  # the sizes between which a number is written out
_MOST_DIGITS = 15  # that a float is sure to hold
_TYPED_DIGITS = 12  # so that 100 * 0.9999 is 99.99
_LEAST_PERCENT = 1e-5  # a share that is this near to none or all is said to be so


def _spelled(value: float, digits: int) -> str:
    """Write so many significant digits, less any zeros at the end of a fraction."""
    if not isfinite(value):
        return str(float(value))
    rounded = Decimal(f"{value:z.{digits - 1}e}").normalize()
    if not rounded or _PLAIN[0] <= abs(float(rounded)) < _PLAIN[1]:
        return f"{rounded:,f}"
    return f"{rounded:e}".replace("e+", "e")


def _digits(value: float, error: float) -> int:
    if value and error > 0 and isfinite(value) and isfinite(error):
        return min(max(3, floor(log10(abs(value))) - floor(log10(error)) + 2), _MOST_DIGITS)
    return 3


def number(value: float, error: float = 0.0) -> str:
    """Write 3 significant digits, or as many as resolve `error` to 2."""
    return _spelled(value, _digits(value, error))


def together(values: Sequence[float], error: float) -> list[str]:
    """Write some values to the same decimal place: the one that `number` gives the largest.

    A far smaller value keeps 2 significant digits.
    """
    largest = max(map(abs, values))
    if not (all(map(isfinite, values)) and _PLAIN[0] <= largest < _PLAIN[1]):
        return [number(value, error) for value in values]
    places = _digits(largest, error) - 1 - floor(log10(largest))
    return [
        decimals(round(value, places), max(places, 0))
        if abs(value) >= max(10.0 ** (1 - places), _PLAIN[0])
        else rough(value)
        for value in values
    ]


def rough(value: float) -> str:
    """Write 2 significant digits, as for an error or a ratio."""
    return _spelled(value, 2)


def exact(value: float) -> str:
    """Write a value that a user gave, such as a threshold, with all of its digits."""
    return _spelled(value, _TYPED_DIGITS)


def setting(value: float | str) -> str:
    """Write what a user set an input to: a number, a name, or true or false."""
    return str(value) if isinstance(value, str | bool) else exact(value)


def coordinate(value: float) -> str:
    """Write a place along an axis. It may be a year, so four digits have no comma."""
    return exact(value).replace(",", "") if abs(value) < 1e4 else exact(value)


def decimals(value: float, places: int) -> str:
    """Write a statistic whose scale is fixed, such as a correlation, to so many places."""
    return f"{value:z,.{places}f}"


def probability(p: float) -> str:
    """Write 2 significant digits, or near 1 as many as keep it from being rounded to that."""
    return _spelled(p, 1 - floor(log10(1 - p)) if 0.99 < p < 1 - 1e-12 else 2)


def percent(share: float) -> str:
    """Write a share with 2 significant digits, as `4.9%`. Nearly all is never `100%`."""
    if 0 < share < _LEAST_PERCENT:
        return f"under {percent(_LEAST_PERCENT)}"
    if 1 - _LEAST_PERCENT < share < 1 - 1e-12:
        return f"over {exact(100 * (1 - _LEAST_PERCENT))}%"
    return f"{exact(100 * float(probability(share).replace(',', '')))}%"


def whole_percent(share: float) -> str:
    """Write a share that is known to about a hundredth, as `5%`."""
    return f"{decimals(100 * share, 0)}%"


def bracketed(ends: Iterable[SupportsFloat], spell: Callable[[float], str]) -> str:
    """Write `(value, low, high)` as `2 (1 to 3)`, or the value alone if the ends look alike."""
    value, low, high = (spell(float(end)) for end in ends)
    return value if low == high else f"{value} ({low} to {high})"


def interval(value: float, low: float, high: float, error: float) -> str:
    """Write a value and its interval `together`, or the value alone if the ends look alike."""
    middle, least, most = together([value, low, high], error)
    return number(value, error) if least == most else f"{middle} ({least} to {most})"


def estimate(value: float, low: float, high: float, *, scale: float | None = None) -> str:
    """Write a value with its interval, as `1.23 (1.10 to 1.40)`.

    No digit is shown that is finer than a thousandth of `scale`, the size of a difference that
    matters. With no scale, six digits are shown at most, or three decimals if that is more.
    """
    value, low, high = float(value), float(low), float(high)
    finest = scale / 100 if scale else min(abs(value) * 1e-4, 0.01)
    width = max(high - low, finest)
    if 0 < high - low < finest / 10:
        bound = 10.0 ** (floor(log10(finest)) - 1)
        nearest = number(round(value / bound) * bound, width)
        return f"{nearest} (± under {rough(bound if high - low < bound else 10 * bound)})"
    return interval(value, low, high, width)


def chance(value: float, low: float, high: float) -> str:
    """Write a probability with its interval. One that was never seen has only its bound."""
    if value == low == 0 < high:
        return f"under {probability(high)}"
    if low < high == value == 1:
        return f"over {probability(low)}"
    return bracketed((value, low, high), probability)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{decimals(seconds / size, int(seconds < 10 * size))} {unit}"
    return f"{number(seconds) if seconds >= 10 else rough(seconds)} s"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return `1 run`, or `1,200 runs`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def amount(value: str, unit: str) -> str:
    """Put a unit after a value, as `300 MPa`."""
    return f"{value} {unit}" if unit else value


def with_unit(name: str, unit: str) -> str:
    """Label an axis or a row, as `stress (MPa)`."""
    return f"{name} ({unit})" if unit else name


def listing(names: Sequence[str], most: int = 8) -> str:
    """Join names as `a, b and c`, counting those beyond `most`."""
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
