"""Quantiles of mixtures, whose distribution functions are cheap and may have steps."""

from collections.abc import Callable

import numpy as np

from uqcore.arrays import Array


def bracket_quantile(
    cdf: Callable[[Array], Array], p: Array | float, low: Array, high: Array, *, halvings: int
) -> tuple[Array, Array]:
    """Narrow, elementwise, the ends between which `cdf` first reaches `p`."""
    for _ in range(halvings):
        middle = (low + high) / 2
        below = cdf(middle) < p
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high
