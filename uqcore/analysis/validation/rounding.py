"""Outputs that vary only by the rounding of floating-point arithmetic."""

import numpy as np

from uqcore.arrays import Array, Mask

_LAST_PLACES = 64 * np.finfo(float).eps  # what a chain of a few thousand operations may gather
_FEW_BITS = 16
_FEWEST_RUNS = 5


def only_rounding(y: Array, size: float) -> Mask:
    """Flag the cells of `(n, k)` runs that vary, but only by rounding. Failed runs are NaN.

    Either the runs differ in their last places, or they are what is left when numbers of up to
    `size` cancel. Being tiny does not show that, since units are the user's. But such a remainder
    has lost nearly all of its 53 bits, or, once rescaled, falls on 0 and on both sides of it.
    """
    low, high = np.fmin.reduce(y, initial=np.inf), np.fmax.reduce(y, initial=-np.inf)
    largest, varies = np.maximum(abs(low), abs(high)), low < high
    found = varies & (high - low <= _LAST_PLACES * largest)
    tiny = np.flatnonzero(varies & (largest < min(1e-9 * max(size, 1), 1e-3)))
    cells = y[:, tiny]
    runs = np.isfinite(cells).sum(0)
    short = (np.frexp(cells)[0] * 2**_FEW_BITS % 1 == 0).sum(0) == runs
    straddles = (low[tiny] < 0) & (high[tiny] > 0) & ((cells == 0).sum(0) >= runs / 10)
    straddles &= largest[tiny] < min(1e-13 * max(size, 1), 1e-9)
    found[tiny] |= (runs >= _FEWEST_RUNS) & (short | straddles)
    return found
