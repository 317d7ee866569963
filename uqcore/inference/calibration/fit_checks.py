"""Whether the simulator, and the model of its errors, can explain the observations."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from uqcore.arrays import Array, Indices
from uqcore.inference.calibration.discrepancy import Axes, ErrorPriors
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import Gaussians
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.observations.rows import missed

_EMULATOR_SD, _ERROR_SD = 3, 4  # margins; an error passes the second once in 30,000 sites
_SITES_PER_DOF = 2.5  # a rough allowance: more raises fewer false alarms, and misses more misfits
_FEWEST_FOR_PATTERN = 8  # sites; with fewer, a sum of products is too far from normal
_TWOFOLD = 2  # among values that differ by less, relative and absolute errors are much the same


@dataclass(frozen=True)
class Attainable:
    """How the observations lie against all that the simulator can give."""

    beyond: int
    """How many sites lie outside its range there by more than four error sd."""
    far: bool
    """Whether one lies outside by more than the simulator's whole range."""
    value: float
    """The observation furthest outside, and the simulator's range at its site."""
    low: float
    high: float


def reach(output: Likelihood, tried: Gaussians, noise: float) -> Attainable:
    """Compare each site with the range over the parameters `tried`, plus the emulator's error.

    An estimated noise is capped at the output's spread, since it grows to excuse any miss.
    """
    y, margin = output.sites.values, _EMULATOR_SD * np.sqrt(tried.variances)
    low, high = (tried.means - margin).min(0), (tried.means + margin).max(0)
    sd = np.sqrt(output.sites.variance(np.array([min(noise, output.spread)]))[0])
    sd, side = np.hypot(sd, np.linalg.norm(output.sites.offsets, axis=1)), output.sites.side
    outside = abs(missed(y - y.clip(low, high), side))
    gap = outside - _ERROR_SD * sd - 1e-6 * output.spread
    worst = int(gap.argmax())
    shown = np.array([y[worst], tried.means[:, worst].min(), tried.means[:, worst].max()])
    far = gap[worst] > high.max() - low.min()
    return Attainable(int(np.sum(gap > 0)), bool(far), *output.scale.invert(shown).tolist())


@dataclass(frozen=True)
class Misfit:
    """Tests of the model of the errors. Each small p-value speaks against it."""

    size: float
    """Of the left-out errors being no larger than predicted."""
    pattern: float
    """Of the errors at neighbouring sites being uncorrelated, where the model says so."""
    replicates: float
    """Of the replicates scattering no more than their stated error."""
    growing: float
    shrinking: float
    """Of an estimated error being no larger, or no smaller, where the values are larger."""


def misfit(sites: Sites, priors: ErrorPriors, levels: Array, left_out: Array) -> Misfit:
    """Test each site's `left_out` score. `levels` are the fitted values, in the output's unit."""
    # A limit that is kept says next to nothing of the errors.
    telling = np.flatnonzero((sites.side == 0) | (abs(left_out) > 1))
    scores, m = left_out[telling], len(telling)
    is_independent = priors.kernel is None and sites.correlation is None
    scatter, spare = sites.replicates(estimated=False)
    testable = priors.kernel is None and m >= _FEWEST_FOR_PATTERN and len(priors.axes)
    estimated = (sites.share > 0) & (sites.side == 0)
    return Misfit(
        size_test(scores, is_independent=is_independent),
        _pattern(priors.axes, sites.places[telling], scores) if testable else 1.0,
        float(stats.chi2.sf(scatter, spare)) if spare else 1.0,
        *trend_tests(levels[estimated], left_out[estimated]),
    )


def size_test(scores: Array, *, is_independent: bool) -> float:
    """Left-out errors of a smooth process are correlated, which costs degrees of freedom."""
    dof = len(scores) if is_independent else max(len(scores) / _SITES_PER_DOF, 1)
    return float(stats.chi2.sf(np.mean(scores**2) * dof, dof)) if len(scores) else 1.0


def trend_tests(levels: Array, scores: Array) -> tuple[float, float]:
    """Test the rank correlation between the sizes of the errors and of the values, each way."""
    if len(scores) < _FEWEST_FOR_PATTERN or not (
        np.ptp(scores) and abs(levels).max() > _TWOFOLD * abs(levels).min()
    ):
        return 1.0, 1.0
    growing = float(stats.spearmanr(abs(levels), abs(scores), alternative="greater").pvalue)
    return growing, 1 - growing


def neighbour_test(scores: Array, pairs: Indices) -> float:
    """Test the products of errors at `(k, 2)` pairs of neighbours, as in Moran's statistic."""
    if not len(pairs):
        return 1.0
    products = scores[pairs].prod(1) / max(np.mean(scores**2), 1e-300)
    return float(stats.norm.sf(products.sum() / np.sqrt(len(pairs))))


def _pattern(axes: Axes, places: Array, scores: Array) -> float:
    points = axes.scaled(places)
    pairs = np.unique(np.sort(KDTree(points).query(points, k=2)[1], axis=1), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    for k in axes.named:
        pairs = pairs[places[pairs[:, 0], k] == places[pairs[:, 1], k]]
    return neighbour_test(scores, pairs)


def surprise(replicas: Array, observed: Array) -> tuple[int, float]:
    """Count new observations outside the 95% band of joint `(n, k)` replicas; give a p-value.

    The p-value is twice the smaller of two tail shares among the replicas: that of the count,
    and that of the largest standardised error. It thus allows for the 5% that are expected
    outside, and for their coming in runs when the errors are correlated.
    """
    low, centre, high = np.quantile(replicas, [0.025, 0.5, 0.975], axis=0)
    every = np.vstack([observed, replicas])
    scaled = np.abs(every - centre) / np.maximum(high - low, 1e-300)
    counts, largest = ((every < low) | (every > high)).sum(1), scaled.max(1)
    shares = np.mean(counts >= counts[0]), np.mean(largest >= largest[0])
    return int(counts[0]), float(min(2 * min(shares), 1))
