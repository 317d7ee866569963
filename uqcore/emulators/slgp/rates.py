"""The trend of a count: a negative binomial regression, whose distribution the field then corrects.

With mean μ and dispersion r, the count k has a probability proportional to
Γ(k + r) / k! (μ / (μ + r))^k. A large r gives Poisson's. Where μ is small, large counts are
then all but impossible, which a field with a smooth prior cannot make them.
"""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from uqcore.arrays import Array
from uqcore.emulators.slgp.distributions import IMPOSSIBLE
from uqcore.emulators.slgp.location_scale import Regression, RunSites, Tuning, regress

_DISPERSIONS = np.geomspace(0.1, 1e4, 26)  # five to a decade, from very clumped to Poisson
_STEPS, _TUNE_EVERY = 8, 3  # tuning the hyperparameters is the slow part of a step
_LONGEST_STEP = 2  # in log μ: where μ is small, the working response overshoots
_LEAST_LOG_MEAN = -20  # so that no count is quite impossible


def fit_rate(
    sites: RunSites, counts: Array, start: Tuning, *, tune: bool
) -> tuple[Regression, float]:
    """Return the regression of log μ, by iteratively reweighted least squares, and r."""
    level, dispersion = np.full(len(counts), np.log(counts.mean())), _DISPERSIONS[-1]
    for step in range(_STEPS):
        # The working response is log μ + (k - μ) / μ, and its precision is μ² / Var k.
        mean = np.exp(level)
        target, precision = level + counts / mean - 1, mean / (1 + mean / dispersion)
        fit = regress(sites, target, precision, start, tune=tune and step % _TUNE_EVERY == 0)
        start, level = fit.tuning, _near(fit(sites.u)[sites.of_run], level)
        left_out, r = np.exp(_near(fit.left_out, level)), _DISPERSIONS[:, None]
        dispersion = _DISPERSIONS[
            stats.nbinom.logpmf(counts, r, r / (r + left_out)).sum(1).argmax()
        ]
    return fit, float(dispersion)


def _near(new: Array, old: Array) -> Array:
    return new.clip(old - _LONGEST_STEP, old + _LONGEST_STEP)


def untilted(counts: Array, dispersion: float) -> Array:
    """Return the part of each count's log probability that is the same for every mean."""
    k = counts.clip(0)
    # Less k log r, which `tilt` restores, so that both parts stay small in single precision.
    part = gammaln(k + dispersion) - gammaln(dispersion) - k * np.log(dispersion) - gammaln(k + 1)
    return np.where(counts < 0, IMPOSSIBLE, part - part.max())


def tilt(log_mean: Array, dispersion: float) -> Array:
    """Return what each further count adds to the log probability: log(r μ / (μ + r))."""
    return -np.logaddexp(-log_mean.clip(_LEAST_LOG_MEAN), -np.log(dispersion))
