"""The error rates of the Bayes factor as a test, and priors that are tuned to them.

Power is measured against a fixed alternative. Under the very prior being tuned it would be
greatest for a huge variance, and such a prior validates a plainly wrong code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import stats

from uqcore.arrays import Array, blocks
from uqcore.inference.bayes_factor.local_factors import Alternative, LocalFactors

_SIMULATIONS = 4000  # which give a rate of 5% to 0.35%
# The candidates: tails from heavy to light, sd from well under the noise to far over it, and ranges
# from short to long.
_SHAPES = (1.0, 2.0, 4.0)
_MEDIAN_SD = np.geomspace(0.15, 30, 31)
_BETAS = ((1.0, 1.0), (1.0, 3.0), (1.0, 9.0), (2.0, 2.0), (2.0, 5.0), (3.0, 1.0))
_AS_POWERFUL = 0.01  # about the standard error of a simulated power


@dataclass(frozen=True)
class Rates:
    """How the test "the log factor exceeds `threshold`" does on simulated observations."""

    threshold: float
    type_one: float
    power: float


def tune(
    local: LocalFactors, level: float, sizes: tuple[float, float], rng: np.random.Generator
) -> Alternative:
    """Return the priors whose factor exceeds 1 for an exact code with probability at most `level`,
    and as often as possible for a discrepancy with an sd between `sizes` noise sd.

    Two standard errors are kept in hand, since the best of many candidates is also a lucky one.
    Of those within 1% of the best power, the one nearest the alternative itself is chosen.
    """
    variances = [(a, float(sd**2 / stats.invgamma.median(a))) for a in _SHAPES for sd in _MEDIAN_SD]
    null, wrong = (
        _simulate(local, variances, _BETAS, size, count, rng) > 0
        for size, count in (((0.0, 0.0), _SIMULATIONS), (sizes, _SIMULATIONS // 2))
    )
    alarms, power = null.mean(0), wrong.mean(0)
    allowed = alarms <= max(level - 2 * np.sqrt(level * (1 - level) / _SIMULATIONS), alarms.min())
    close = allowed & (power >= power[allowed].max() - _AS_POWERFUL)
    # In logarithms. The median sd counts most; an even and flat Ψ and a heavy tail break ties.
    distance = np.add.outer(
        [abs(np.log(c / d)) / 4 + np.log(c) / 8 for c, d in _BETAS],
        [
            abs(np.log(sd / np.mean(sizes))) + np.log(a) / 8
            for a, sd in product(_SHAPES, _MEDIAN_SD)
        ],
    )
    i, j = np.unravel_index(np.where(close, distance, np.inf).argmin(), distance.shape)
    return Alternative(*variances[j], *_BETAS[i])


def error_rates(
    local: LocalFactors,
    alternative: Alternative,
    level: float,
    sizes: tuple[float, float],
    rng: np.random.Generator,
) -> Rates:
    """Measure the test on fresh simulations.

    The threshold is a factor of 1 for tuned priors. For the intrinsic factor it is raised as
    far as is needed to hold the type I error at `level`.
    """
    variances, ranges = [(alternative.a, alternative.b)], [(alternative.c, alternative.d)]
    null, wrong = (
        _simulate(local, variances, ranges, size, count, rng).ravel()
        for size, count in (((0.0, 0.0), _SIMULATIONS), (sizes, _SIMULATIONS // 2))
    )
    threshold = 0.0 if alternative.a else max(float(np.quantile(null, 1 - level)), 0.0)
    return Rates(threshold, float(np.mean(null > threshold)), float(np.mean(wrong > threshold)))


def _simulate(
    local: LocalFactors,
    variances: Sequence[tuple[float | None, float]],
    ranges: Sequence[tuple[float, float]],
    sizes: tuple[float, float],
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Return log factors `(count, ranges, variances)` under each pair of priors, for observations
    with a discrepancy whose sd is uniform between `sizes` and whose Ψ is uniform."""
    values = rng.standard_normal((count, len(local.data.values)))
    node, sd = rng.choice(len(local.spectra), count, p=local.ranges[1]), rng.uniform(*sizes, count)
    for k, (eigenvalues, vectors) in enumerate(local.spectra if sizes[1] else []):
        stretched = values[node == k] * np.sqrt(1 + np.outer(sd[node == k] ** 2, eigenvalues))
        values[node == k] = stretched @ vectors.T
    scatter = 2 * rng.standard_gamma(local.data.spare / 2, count)
    left = np.exp([local.log_weights(Alternative(c=c, d=d))[0] for c, d in ranges])
    right = np.exp([local.log_weights(Alternative(a, b))[1] for a, b in variances])
    factors = np.empty((count, len(ranges), len(variances)))
    for rows in blocks(count, local.observed.size, elements=2**19):
        maps = local.of(values[rows], scatter[rows])
        top = maps.max((1, 2), keepdims=True)
        total = left @ np.exp(np.maximum(maps - top, -200)) @ np.maximum(right.T, 1e-100)
        factors[rows] = top + np.log(total)
    return factors - 1e-9  # a factor that is 1 but for rounding is no evidence
