"""Outputs that vary only by the rounding of floating-point arithmetic."""

import numpy as np

from uqcore.arrays import Array, Mask

_LAST_PLACES = 64 * np.finfo(float).eps  # what a chain of a few thousand operations may gather
_FEW_BITS = 16  # a true value has no more than these once in 2^37 times, unless it is round
_FEWEST_RUNS = 5  # fewer may all be round numbers by chance
_TINY, _MOST_TINY = 1e-9, 1e-3  # over `size`, and outright: what leaves about 20 of the 53 bits
_MINUTE, _MOST_MINUTE = 1e-13, 1e-9  # the same, for the weaker sign: a few hundred last places
_ZEROS = 0.1  # the share of runs at exactly 0, which a true value on both sides of it seldom has


def only_rounding(y: Array, size: float) -> Mask:
    """Flag the cells of `(n, k)` runs that vary, but only by rounding. Failed runs are NaN.

    Either the runs differ in their last places, or they are what is left when numbers of up to
    `size` cancel. Being tiny does not show that, since units are the user's. But such a remainder
    has lost nearly all of its 53 bits, or, once rescaled, falls on 0 and on both sides of it.
    """
    low, high = np.fmin.reduce(y, initial=np.inf), np.fmax.reduce(y, initial=-np.inf)
    largest, varies = np.maximum(abs(low), abs(high)), low < high
    found = varies & (high - low <= _LAST_PLACES * largest)
    tiny = np.flatnonzero(varies & (largest < min(_TINY * max(size, 1), _MOST_TINY)))
    cells = y[:, tiny]
    runs = np.isfinite(cells).sum(0)
    short = (np.frexp(cells)[0] * 2**_FEW_BITS % 1 == 0).sum(0) == runs
    straddles = (low[tiny] < 0) & (high[tiny] > 0) & ((cells == 0).sum(0) >= runs * _ZEROS)
    straddles &= largest[tiny] < min(_MINUTE * max(size, 1), _MOST_MINUTE)
    found[tiny] |= (runs >= _FEWEST_RUNS) & (short | straddles)
    return found
