"""Whether the simulator, and the model of its errors, can explain the observations."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from uqcore.arrays import Array
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import Gaussians, LeftOut

_EMULATOR_SD, _ERROR_SD = 3, 4  # margins; an error passes the second once in 30,000 sites
_SITES_PER_DOF = 2.5  # a rough allowance: more raises fewer false alarms, and misses more misfits
_FEWEST_FOR_PATTERN = 8  # sites; with fewer, a sum of products is too far from normal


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
    gap = np.maximum(low - y, y - high) - _ERROR_SD * sd - 1e-6 * output.spread
    worst = int(gap.argmax())
    ends = tried.means[:, worst].min(), tried.means[:, worst].max()
    far = gap[worst] > high.max() - low.min()
    return Attainable(int(np.sum(gap > 0)), bool(far), float(y[worst]), *map(float, ends))


@dataclass(frozen=True)
class Misfit:
    """Three tests of the model of the errors. Each small p-value speaks against it."""

    size: float
    """Of the left-out errors being no larger than predicted."""
    pattern: float
    """Of the errors at neighbouring sites being uncorrelated, where the model says so."""
    replicates: float
    """Of the replicates scattering no more than their stated error."""


def misfit(output: Likelihood, left_out: LeftOut) -> Misfit:
    m = len(output.sites)
    # Left-out errors of a smooth process are correlated, which costs degrees of freedom.
    dof = m if output.priors.kernel is None else max(m / _SITES_PER_DOF, 1)
    size = stats.chi2.sf(np.mean(left_out.score**2) * dof, dof)
    scatter, spare = output.sites.replicates(estimated=False)
    replicates = stats.chi2.sf(scatter, spare) if spare else 1.0
    testable = output.priors.kernel is None and m >= _FEWEST_FOR_PATTERN and len(output.priors.axes)
    pattern = _pattern(output, left_out.score) if testable else 1.0
    return Misfit(float(size), pattern, float(replicates))


def _pattern(output: Likelihood, scores: Array) -> float:
    """Test the products of errors at nearest neighbours, as in Moran's statistic."""
    axes, places = output.priors.axes, output.sites.places
    spans = axes.spans(places)
    points = axes.warp(places) / np.where(spans > 0, spans, 1)
    pairs = np.unique(np.sort(KDTree(points).query(points, k=2)[1], axis=1), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    for k in axes.named:
        pairs = pairs[places[pairs[:, 0], k] == places[pairs[:, 1], k]]
    if not len(pairs):
        return 1.0
    products = scores[pairs].prod(1) / max(np.mean(scores**2), 1e-300)
    return float(stats.norm.sf(products.sum() / np.sqrt(len(pairs))))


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
