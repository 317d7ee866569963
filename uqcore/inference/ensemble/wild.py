"""Members whose solver blew up, and yet ended well."""

import numpy as np

from uqcore.arrays import Array, Mask

_FEWEST = 8  # members of a wave, for quartiles that one of them cannot move
# Times the usual miss, and the same in logarithms: a normal member lies 50 and 10 sd off by then.
_WILD, _WILD_IN_LOGS = 40, 8


def are_wild(y: Array, observed: Array) -> Mask:
    """Flag the rows of one wave's `(n, m)` values that lie far from the others and from the data.

    Values of one sign may well span decades, so those must be far off in their logarithms too.
    """
    if len(y) < _FEWEST or not y.size:
        return np.zeros(len(y), bool)
    is_far = _distances(y, observed) > _WILD
    signed = y * np.sign(np.median(y, axis=0))
    if (has_logs := np.quantile(signed, 0.1, axis=0) > 0).any():
        logs = np.log(np.maximum(signed[:, has_logs], 1e-300))
        is_far[:, has_logs] &= _distances(logs, np.median(logs, axis=0)) > _WILD_IN_LOGS
    return np.asarray(is_far.any(1))


def _distances(y: Array, observed: Array) -> Array:
    """Return each value's distance from its median, over the usual spread or miss of the data."""
    low, median, high = np.quantile(y, [0.25, 0.5, 0.75], axis=0)
    usual = np.maximum(high - low, abs(observed - median))
    return abs(y - median) / (np.maximum(usual, np.quantile(usual, 0.9)) + 1e-300)
