"""The trend of a count: a negative binomial regression, whose distribution the field then corrects.

With mean μ and dispersion r, the count k has a probability proportional to
Γ(k + r) / k! (μ / (μ + r))^k. A large r gives Poisson's. Where μ is small, large counts are
then all but impossible, which a field with a smooth prior cannot make them.
"""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from uqcore.arrays import Array
from uqcore.emulators.slgp.location_scale import Regression, RunSites, Tuning, regress

_DISPERSIONS = np.geomspace(0.1, 1e4, 26)
_STEPS = 8


def fit_rate(
    sites: RunSites, counts: Array, start: Tuning, *, tune: bool
) -> tuple[Regression, float]:
    """Return the regression of log μ, by iteratively reweighted least squares, and r."""
    level, dispersion = np.full(len(counts), np.log(counts.mean())), _DISPERSIONS[-1]
    for step in range(_STEPS):
        # The working response is log μ + (k - μ) / μ, and its precision is μ² / Var k.
        mean = np.exp(level)
        target, precision = level + counts / mean - 1, mean / (1 + mean / dispersion)
        fit = regress(sites, target, precision, start, tune=tune and step % 3 == 0)
        start, level = fit.tuning, fit(sites.u)[sites.of_run].clip(level - 2, level + 2)
        left_out, r = np.exp(fit.left_out.clip(level - 2, level + 2)), _DISPERSIONS[:, None]
        dispersion = _DISPERSIONS[
            stats.nbinom.logpmf(counts, r, r / (r + left_out)).sum(1).argmax()
        ]
    return fit, float(dispersion)


def untilted(counts: Array, dispersion: float) -> Array:
    """Return the part of each count's log probability that is the same for every mean."""
    k = counts.clip(0)
    # Less k log r, which `tilt` restores, so that both parts stay small in single precision.
    part = gammaln(k + dispersion) - gammaln(dispersion) - k * np.log(dispersion) - gammaln(k + 1)
    return np.where(counts < 0, -600, part - part.max())


def tilt(log_mean: Array, dispersion: float) -> Array:
    """Return what each further count adds to the log probability: log(r μ / (μ + r))."""
    return -np.logaddexp(-log_mean.clip(-20), -np.log(dispersion))
