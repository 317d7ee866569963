"""Widening an output's statistics for the inputs at which its value is unknown.

The value is unknown where runs fail, and in a gap that the runs leave. The best estimates stay as
they are. Their intervals grow to hold what follows if the unknown values are all low, or all high.
"""

from collections.abc import Sequence

import numpy as np

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array, Mask

Ends = tuple[Array | float, Array | float]


def bounded_by_runs(probability: Estimate, never: Mask, always: Mask, runs: float) -> Estimate:
    """Bound the probabilities of events that no run showed, or every run, by the runs alone.

    An event that n runs all miss can have the probability 1 - 0.025^(1/n), whatever an emulator
    makes of them: it may come from a corner in which the simulator behaves in another way.
    """
    bound = 1 - 0.025 ** (1 / runs)
    value, low, high = probability
    return Estimate(
        value,
        np.where(always, np.minimum(low, 1 - bound), low),
        np.where(never, np.maximum(high, bound), high),
    )


def with_unseen(mean: Estimate, sd: Estimate, variance: Array) -> tuple[Estimate, Estimate]:
    """Widen `(k,)` moments for an error of this mean square, whose root bounds their change."""
    error = np.sqrt(variance)
    return (
        Estimate(mean.value, mean.low - error, mean.high + error),
        Estimate(sd.value, (sd.low - error).clip(0), sd.high + error),
    )


def plausible(y: Array, valid: tuple[float, float]) -> Ends:
    """Return how far the value of a failed run is taken to reach, for a mean and an sd.

    These have no bound without some assumption. Ours is the range of the `(n, k)` values,
    with half as much again on either side.
    """
    low, high = y.min(0), y.max(0)
    return (low - (high - low) / 2).clip(*valid), (high + (high - low) / 2).clip(*valid)


def bounded_moments(
    mean: Estimate, sd: Estimate, y: Array, unknown: Array, ends: Ends
) -> tuple[Estimate, Estimate]:
    """Widen `(k,)` moments, if each of `(n, k)` values is `unknown` with some probability."""
    (least, most), share, known = ends, unknown.mean(), (1 - unknown) / len(y)
    guessed = unknown @ y / len(y)
    low, high = mean.low - (guessed - share * least), mean.high + (share * most - guessed)
    # The variance is at least that among the known values, and at most the mean square about any
    # one number, here the estimated mean.
    inner = known @ (y - known @ y / max(1 - share, 1e-12)) ** 2
    farthest = np.maximum(most - y.mean(0), y.mean(0) - least)
    outer = known @ (y - y.mean(0)) ** 2 + share * farthest**2
    return (
        Estimate(mean.value, np.minimum(low, mean.low), np.maximum(high, mean.high)),
        Estimate(
            sd.value,
            (sd.low + np.sqrt(inner) - y.std(0)).clip(0, sd.low),
            np.maximum(sd.high + np.sqrt(outer) - y.std(0), sd.high),
        ),
    )


def bounded_exceedance(
    probability: Estimate, y: Array, unknown: Array, thresholds: Sequence[float]
) -> Estimate:
    """Widen `(thresholds, k)` probabilities: no unknown value may be above, or all may be."""
    above = np.reshape([unknown @ (y > limit) / len(y) for limit in thresholds], (-1, y.shape[1]))
    value, low, high = probability
    return Estimate(value, (low - above).clip(0), (high + unknown.mean() - above).clip(max=1))


def bounded_quantiles(
    quantile: Estimate, y: Array, unknown: Array, levels: Sequence[float], valid: Ends
) -> Estimate:
    """Widen `(levels, k)` quantiles. One that may be an unknown value reaches the `valid` end."""
    order, (n, k) = np.argsort(y, axis=0), y.shape
    padded = np.vstack([np.take_along_axis(y, order, axis=0), np.full(k, np.inf)])
    below = np.cumsum(1 - unknown[order], axis=0) / n

    def at(level: float) -> Array:
        """Return the value under which the known ones have this share of all the probability."""
        return padded[(below < level).sum(0), np.arange(k)] if level > 0 else np.full(k, -np.inf)

    plain = padded[np.ceil(np.multiply(levels, n)).astype(int) - 1]
    down = np.array([at(level - unknown.mean()) for level in levels]) - plain
    up = np.array([at(level) for level in levels]) - plain
    value, low, high = quantile
    return Estimate(value, (low + down.clip(max=0)).clip(*valid), (high + up.clip(0)).clip(*valid))


def widened_difference(
    difference: Estimate, this: tuple[Estimate, Estimate], base: tuple[Estimate, Estimate]
) -> Estimate:
    """Widen `this` less `base` by as much as each was, given as its (plain, widened) estimates."""
    (plain, wide), (base_plain, base_wide) = this, base
    return Estimate(
        difference.value,
        difference.low - (plain.low - wide.low) - (base_wide.high - base_plain.high),
        difference.high + (wide.high - plain.high) + (base_plain.low - base_wide.low),
    )
