"""Densities of scalar outputs, and covariances between outputs, from their sampled values."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from uqcore.analysis.uncertainty.integration import Estimate, Integral
from uqcore.arrays import Array

BINS = 200  # of a density: enough to draw a smooth curve
_POOLED = 8  # draws beside the mean, so that the range holds the emulator's error too
_SHOWN = (0.0005, 0.9995)  # of the probability; the extremes would let one point set the scale


def extent(best: Array, drawn: Array) -> tuple[float, float]:
    """Return the ends between which a density is worth drawing."""
    low, high = np.quantile(np.append(best, drawn[:_POOLED]), _SHOWN)
    return low, high


def density(
    best: Array, drawn: Array, ends: tuple[float, float], *, rng: np.random.Generator
) -> tuple[Array, Estimate]:
    """Return a grid and a kernel density on it, from the rows of `Evaluations` in output units.

    The band shows noise but not smoothing, so a large sample is undersmoothed. The kernel is
    reflected at the ends of the range, so that a bounded output keeps its edges.
    """
    (low, high), (q1, q3) = ends, np.quantile(np.append(best, drawn[:_POOLED]), [0.25, 0.75])
    if not low < high:
        return np.full(BINS, low), Estimate(*np.full((3, BINS), np.nan))
    width = (high - low) / BINS
    # 1.7 min(sd, quartile range / 1.35) n^(-1/3), in bins. That is Silverman's, which falls only
    # as n^(-1/5), at about 100 values, and half of his at 20,000.
    bandwidth = 1.7 * min(best.std(), (q3 - q1) / 1.35) * best.size ** (-1 / 3) / width

    def smoothed(rows: Array) -> Array:
        counts = [np.histogram((row - low) / width, BINS, (0, BINS))[0] for row in rows]
        return gaussian_filter1d(np.array(counts) / (rows.shape[1] * width), max(bandwidth, 1))

    versions = Integral(smoothed(best), smoothed(drawn)).versions(rng, expected=True)
    return low + width * (np.arange(BINS) + 0.5), Estimate.of(versions.T.clip(0))


def covariances(best: Array, drawn: Array, *, rng: np.random.Generator) -> Array:
    """Return the `(m, m, versions)` covariances of m scalars, given as `(rows, n, m)` values."""
    centre = best[0, 0] + (best - best[0, 0]).mean((0, 1))

    def products(values: Array) -> Array:
        return values.swapaxes(1, 2) @ values / values.shape[1]

    shifts = (drawn - best[0]).mean(1, keepdims=True)
    integral = Integral(products(best - centre), products(drawn - centre - shifts))
    return np.moveaxis(integral.versions(rng, expected=True), 0, -1)


def correlations(covariance: Array) -> Array:
    """Scale `(m, m, versions)` covariances to correlations, which are 0 for a constant."""
    sd = np.sqrt(np.einsum("iiv->iv", covariance).clip(0))
    sd = np.where(sd > 0, sd, np.inf)
    return (covariance / sd[:, None] / sd[None]).clip(-1, 1)


def loadings(bases: Sequence[Array], scores: Sequence[Array]) -> list[Array]:
    """Return a `(k, f)` matrix per output, from its basis and its `(n, r)` scores on one sample.

    The covariance of any two cells, of one output or of two, is the dot product of their rows.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(np.hstack(scores).T)))
    kept = variances >= 1e-9 * variances[-1]
    root = (axes[:, kept] * np.sqrt(variances[kept]))[:, ::-1]
    rows = np.split(root, np.cumsum([basis.shape[1] for basis in bases])[:-1])
    return [basis @ part for basis, part in zip(bases, rows, strict=True)]
