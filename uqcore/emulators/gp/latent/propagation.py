"""Expectation propagation (Minka, 2001): evidence of any kind, as normal pseudo-observations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from uqcore.arrays import Array

Tilt = Callable[[Array, Array], tuple[Array, Array, Array]]
"""From the mean and variance of each value without its own evidence: the log probability of that
evidence, its slope in the mean, and minus its curvature."""

_DAMPING = 0.6  # all sites move at once, so those that say the same thing would overshoot
_SWEEPS = 40  # a bound on the time, as expectation propagation need not converge
_VAGUE = 10  # sites start with this many times the prior variance, and so say little
_SETTLED = 0.02  # in sds of a value: less than would show in a prediction
_FAINTEST = 1e-6  # the least share of a value's variance that a site removes, to keep it finite


class Sites(NamedTuple):
    """A normal observation of each value, which stands for the evidence about it."""

    values: Array
    variances: Array


class Approximation(NamedTuple):
    sites: Sites
    evidence: float
    """The log probability of all the evidence."""
    inverse: Array
    """B = (K + diag(variances))⁻¹."""


def invert(covariance: Array, variances: Array) -> tuple[Array, float]:
    """Return (K + diag(variances))⁻¹, and half of the log determinant of that sum."""
    factor, failed = lapack.dpotrf(covariance + np.diag(variances), lower=True)
    if failed:
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    whitener = lapack.dtrtri(factor, lower=True)[0]
    return whitener.T @ whitener, float(np.log(factor.diagonal()).sum())


def matching(mean: Array, variance: Array, slope: Array, curvature: Array) -> Sites:
    """Return sites that move each mean by variance * slope, and take variance² * curvature away."""
    total = variance / np.clip(variance * curvature, _FAINTEST, 1 - _FAINTEST)
    return Sites(mean + slope * total, total - variance)


def propagate(covariance: Array, tilt: Tilt, start: Sites | None = None) -> Approximation:
    """Approximate the posterior of values that are N(0, K) before the evidence."""
    prior = covariance.diagonal()
    sites = start or Sites(np.zeros(len(prior)), _VAGUE * prior)
    for sweep in range(_SWEEPS + 1):
        inverse, half_log_det = invert(covariance, sites.variances)
        alpha, precisions = inverse @ sites.values, inverse.diagonal()
        # Each value given the other sites, by the formulae of leave-one-out.
        mean = sites.values - alpha / precisions
        variance = np.maximum(1 / precisions - sites.variances, 1e-12 * prior)
        log_z, slope, curvature = tilt(mean, variance)
        wanted = matching(mean, variance, slope, curvature)
        total = variance + wanted.variances
        change = abs(slope - alpha) * np.sqrt(variance) + abs(1 / total - precisions) * variance
        if change.max() < _SETTLED or sweep == _SWEEPS:
            break
        new, old = _DAMPING / wanted.variances, (1 - _DAMPING) / sites.variances
        sites = Sites((new * wanted.values + old * sites.values) / (new + old), 1 / (new + old))
    # log Z = log N(values | 0, K + Σ) + Σ_i [log Z_i - log N(value_i | the other sites)].
    own = log_z - np.log(precisions) / 2 + alpha**2 / precisions / 2
    return Approximation(sites, float(own.sum() - half_log_det - alpha @ sites.values / 2), inverse)


def beyond(signs: Array, edges: Array | float = 0.0) -> Tilt:
    """Return the evidence that each value is above its edge (sign 1) or below it (sign -1)."""

    def tilt(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        sd = np.sqrt(variance)
        z = signs * (mean - edges) / sd
        ratio = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))  # φ(z) / Φ(z)
        return special.log_ndtr(z), signs * ratio / sd, ratio * (z + ratio) / variance

    return tilt
