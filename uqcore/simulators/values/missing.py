"""Numbers that stand for "no value", such as -9999."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from uqcore.arrays import Array, Mask

# Nines, huge powers of ten, the ends of the number types, netCDF's default fill, loggers' codes.
_USUAL = re.compile(
    r"-99|-?9{3,}(\.9+)?|-?99\.9+|-?1e\+([2-9]\d|\d{3})|-?9\.9+e\+[2-9]\d|-3276[78]"
    r"|-2\.147484e\+09|-?3\.402823e\+38|9\.96921e\+36|-([67]999|7777|8888)"
)
_HUGE = 1e20
_SMALL = 100


def is_code(values: Array, codes: Iterable[float]) -> Mask:
    """Flag the values that are among the codes, if only in single precision."""
    found = np.zeros(np.shape(values), bool)
    for code in codes:
        found |= (values == code) | (values == np.float32(np.clip(code, -3e38, 3e38)))
    return found


def likely_codes(values: Array) -> list[float]:
    """Return the usual codes for "no value" that stand apart from all the other values.

    Apart means further from them than they are from one another, or on the other side of 0.
    """
    rest, ends = values[np.isfinite(values)], list[float]()
    while rest.size and (usual := [x for x in (rest.min(), rest.max()) if _is_usual(x)]):
        ends.append(float(usual[0]))
        rest = rest[rest != usual[0]]
    if not rest.size:
        return [code for code in ends if code < 0 or code >= _HUGE]
    low, high = rest.min(), rest.max()
    return [c for c in ends if max(low - c, c - high) > high - low or c < 0 <= low]


def likely_codes_among(runs: Sequence[Array]) -> list[float]:
    """Return the `likely_codes` of all runs together. Large arrays are joined only if need be."""
    if runs[0].size > _SMALL:
        ends = (f.reduce(v, axis=None) for v in runs if v.size for f in (np.fmin, np.fmax))
        if not any(map(_is_usual, ends)):
            return []
    return likely_codes(np.concatenate([np.ravel(values) for values in runs]))


def _is_usual(value: float) -> bool:
    return bool(_USUAL.fullmatch(f"{value:.7g}"))


def remedy(code: float, section: str) -> str:
    return (
        f"{code:.7g} looks like a code for no value. If it is, give `{section}` "
        f"`missing: [{code:.7g}]`, and if it is a real value, `missing: []`."
    )
