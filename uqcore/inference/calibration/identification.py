"""What a posterior owes to the data, the priors, the discrepancy and the emulator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, ndimage
from scipy.special import ndtr

from uqcore.arrays import Array, Indices, blocks
from uqcore.inference.calibration.discrepancy import Errors, is_uncertain
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.posterior import Posterior
from uqcore.inference.observations.outliers import Misses
from uqcore.inputs import Input
from uqcore.sampling.populations import truncated
from uqcore.space import Space

_STEP, _DISCRETE_STEP = 0.02, 0.7  # in normal scores: clear of rounding, or on to another value
_PILED = 0.2  # the median's share of the prior from a bound, and the 5% point's share of that
_OUTERMOST = 0.005  # of an unbounded prior: a right one puts a median there once in 100 times
_BINS, _SMOOTHING = 60, 1.5  # of a histogram, and in bins: they part peaks a tenth of it apart
_LEAST_PEAK = 0.004  # of the draws in a bin, so that a few in a tail are no mode


@dataclass(frozen=True)
class Widening:
    """By what factor each source of error widens the posterior, in a linearised model."""

    discrepancy: Array  # (d,), of each parameter's sd
    emulator: float
    """In the direction most affected."""
    reducible: float
    """The same, for the part of the emulator's error that more runs would remove."""


def stepped(prior: Space, z: Array) -> tuple[Array, Array]:
    """Return each θ and then d steps from it, `(n, 1 + d, d)`, and their `(n, d, 1)` lengths."""
    d = len(prior)
    steps = np.where([item.discrete for item in prior.inputs], _DISCRETE_STEP, _STEP)
    steps = np.where(z[:, :d] > 0, -steps, steps)[:, :, None]
    shifts = np.concatenate([np.zeros((len(z), 1, d)), steps * np.eye(d)], axis=1)
    return prior.unconstrained.from_unit(ndtr(z[:, None, :d] + shifts)), steps


def _slopes(output: Likelihood, theta: Array, steps: Array) -> Array:
    """Return those of the emulator's mean in the scores of θ, as `(n, d, m)`."""
    n, points, d = theta.shape
    means = output.response.mean(theta.reshape(n * points, d)).reshape(n, points, -1)
    return (means[:, 1:] - means[:, :1]) / steps


def tangent_misses(
    posterior: Posterior, z: Array, output: Likelihood, errors: Errors, rows: Indices
) -> Misses:
    """Return the distribution of the sites of `output` under the prior, by the tangent at each z.

    The misses of the tangent's value at the prior's centre have the covariance K + J J'.
    """
    theta, steps = stepped(posterior.prior, z)
    side = output.sites.side  # a limit is compared as it is, and not by a stand-in
    output = replace(output, sites=replace(output.sites, side=np.zeros_like(side)))
    slopes, moments = _slopes(output, theta, steps), output.moments(theta[:, 0], errors)
    misses = moments.values - moments.mean + (z[:, None, : theta.shape[2]] @ slopes)[:, 0]
    signal = slopes.mT @ slopes
    covariances = moments.covariance() + signal * (1 + 1e-11 * np.eye(len(rows)))
    return Misses(rows, misses, covariances, moments.mean[0], side)


def widening(posterior: Posterior, z: Array) -> Widening:
    """Compare the precisions I + J' K⁻¹ J at some draws, with and without parts of K.

    J is the slope of the emulator's mean in the scores of θ, taken at each draw so that it holds
    on a curved ridge and in each of several modes.
    """
    n, d = len(z), len(posterior.prior)
    theta, steps = stepped(posterior.prior, z)
    # (4, n, d, d): with all of K, without the discrepancy, without any of the emulator's error,
    # and without the part of it that runs would remove.
    precisions = np.tile(np.eye(d), (4, n, 1, 1))
    for output, errors in zip(posterior.outputs, posterior.errors(z), strict=True):
        for rows in blocks(n, len(output.sites) * (len(output.sites) + d)):
            slopes = _slopes(output, theta[rows], steps[rows])
            full = output.moments(theta[rows, 0], errors[rows])
            exact = replace(full, emulator=0 * full.emulator)
            cases = (
                full,
                replace(full, discrepancy=exact.emulator),
                replace(exact, fixed=0 * full.fixed),
                exact,
            )
            for precision, case in zip(precisions, cases, strict=True):
                factors = np.linalg.cholesky(case.covariance())
                white = linalg.solve_triangular(factors, slopes.swapaxes(1, 2), lower=True)
                precision[rows] += white.mT @ white
    precisions *= 1 + 1e-12 * np.eye(d)
    gradients = (theta[:, 1:] - theta[:, :1]) / steps
    # The variance of a parameter with gradient g in the scores is g' P⁻¹ g: (2, n, d).
    variances = (gradients * np.linalg.solve(precisions[:2], gradients)).sum(2) + 1e-300
    # The largest ratio of variances over directions is the top eigenvalue of P⁻¹ P_without.
    ratios = np.linalg.eigvals(np.linalg.solve(precisions[0], precisions[2:])).real.max(2)
    emulator, reducible = np.sqrt(np.maximum(np.median(ratios, axis=1), 1))
    return Widening(np.sqrt(np.median(variances[0] / variances[1], axis=0)), emulator, reducible)


def learnt(item: Input, draws: Array) -> float:
    """Return the largest gap between the prior's and the posterior's distribution functions."""
    values, counts = np.unique(draws, return_counts=True)
    after = counts.cumsum() / len(draws)
    cdf = item.distribution.cdf
    below = cdf(values - 1 if item.discrete else values) - (after - counts / len(draws))
    return float(max(np.abs(after - cdf(values)).max(), below.max()))


def pressed(item: Input, draws: Array) -> int:
    """Return -1 or 1 if the posterior piles up against the prior's lower or upper end, else 0.

    For a bounded input, its density is then near its highest at the bound. For an unbounded
    one, its median lies in the prior's outer 0.5%.
    """
    if item.levels or (item.period and np.ptp(item.distribution.support()) >= item.period):
        return 0
    for side, edge in ((-1, 0.0), (1, 1.0)):
        near, middle = np.quantile(np.abs(item.probability(draws) - edge), [0.05, 0.5])
        far, nearer, centre = item.distribution.ppf(np.abs(edge - np.array([1e-12, 1e-6, 0.5])))
        bounded = abs(far - nearer) <= 1e-3 * abs(far - centre)
        if item.integer:
            # Most of the draws, and twice the prior's probability there.
            piled = np.mean(draws == far) > max(0.5, 4 * abs(item.probability(far) - edge))
        else:
            piled = middle < _PILED and near < _PILED * middle if bounded else middle < _OUTERMOST
        if piled:
            return side
    return 0


def count_modes(item: Input, draws: Array) -> int:
    """Count the peaks of a marginal posterior that stand at least twice as high as a valley."""
    if item.discrete:
        return 1
    counts = np.histogram(np.log(draws) if item.logarithmic else draws, _BINS)[0]
    smooth = np.pad(ndimage.gaussian_filter1d(counts.astype(float), _SMOOTHING), 1)
    from scipy.signal import find_peaks  # slow to import, and every command would pay

    peaks, found = find_peaks(smooth, prominence=_LEAST_PEAK * len(draws))
    return max(int(np.sum(found["prominences"] > smooth[peaks] / 2)), 1)


PRIOR_CHANGES = (
    "its own prior made 30% narrower",
    "the discrepancy expected to be 3 times smaller",
    "the discrepancy expected to be 3 times larger",
    "the discrepancy expected to vary twice as fast",
    "the discrepancy expected to vary half as fast",
    "the measurement error expected to be 3 times smaller",
    "the measurement error expected to be 3 times larger",
)


def prior_sensitivity(posterior: Posterior, z: Array) -> tuple[Array, Array]:
    """Return each parameter's shift, in posterior sd, and the factor on its sd, per prior change.

    Both are `(len(PRIOR_CHANGES), d)`, by importance weights, and NaN where a change does not
    apply. The outputs' priors are changed one at a time, and the largest shift is kept.
    """
    theta = posterior.theta(z)
    scaled = (theta - theta.mean(0)) / np.where(np.ptp(theta, axis=0) > 0, theta.std(0), 1)
    shift, factor = np.full((2, len(PRIOR_CHANGES), theta.shape[1]), np.nan)
    for k, log_weights in _reweightings(posterior, z):
        weights = truncated(log_weights)
        mean = (weights * scaled).sum(0)
        sd = np.sqrt((weights * (scaled - mean) ** 2).sum(0))
        larger = ~(np.abs(shift[k]) >= np.abs(mean))
        shift[k, larger], factor[k, larger] = mean[larger], np.where(sd > 0, sd, 1)[larger]
    return shift, factor


def _reweightings(posterior: Posterior, z: Array) -> Iterator[tuple[int, Array]]:
    d, correlation = len(posterior.prior), posterior.prior.correlation
    scores = z[:, :d] if correlation is None else z[:, :d] @ posterior.prior.factor
    # The log of N(0, 0.7²) over N(0, 1), for a prior that is 30% narrower.
    yield 0, -(scores**2) * (1 / 0.7**2 - 1) / 2
    for output, errors in zip(posterior.outputs, posterior.errors(z), strict=True):
        priors = output.priors
        lengths = [
            p for p in zip(priors.lengths, errors.lengths.T, strict=False) if is_uncertain(p[0])
        ]
        lengths = lengths[: priors.free_lengths]
        # Each is its first row in `PRIOR_CHANGES`, a factor on its scale, and (prior, draws) pairs.
        groups = [
            (1, 3, [(priors.sd, errors.sd)]),
            (3, 2, lengths),
            (5, 3, [(priors.noise, errors.noise)]),
        ]
        for first, ratio, pairs in groups:
            if pairs := [(prior, x) for prior, x in pairs if is_uncertain(prior)]:
                for k, scale in enumerate((1 / ratio, ratio), first):
                    change = sum(prior.logpdf(x / scale) - prior.logpdf(x) for prior, x in pairs)
                    yield k, np.asarray(change)[:, None]
