"""The trend and the spread of noisy runs, by Bayesian regression on Fourier features.

Time is linear in the distinct inputs, and replicates cost nothing more.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize
from scipy.special import log_ndtr, ndtri_exp

from uqcore.arrays import Array, Indices, Mask, blocks
from uqcore.emulators.slgp.fourier import LENGTH_BOUNDS, LENGTH_SD, Fourier

Tuning = tuple[Fourier, float]
"""Hyperparameters: the features, and the log ratio of their weights' variance to the noise's."""

_SEARCHED_SITES = 1000  # enough to set the few hyperparameters; a step's time is in proportion
_SIGNAL_SD = 4.0  # of the normal prior of the log signal-to-noise ratio, which is vague
_SIGNAL_BOUNDS = (-8, 18)  # from no trend to next to no noise
# The search ends after so many steps, or at a slope or a gain in log posterior too small to matter.
_STEPS, _FLAT, _LEAST_GAIN = 30, 0.3, 0.02
# Fixed counts in place of tests of convergence: the turns of fitting the mean and the spread, and
# the Newton steps of the spread in each.
_TURNS, _NEWTON_STEPS = 2, 2
# The imputations that warm up, of which only some tune, and those that are kept. Neighbours are
# alike, so these are worth about half a dozen. A refit that does not tune needs no bands.
_IMPUTATIONS, _REFIT_IMPUTATIONS, _TUNE_EVERY = (16, 24), (7, 1), 8
_FIRST_STEP = 4  # about, in log units: the gradient grows as the root of the runs
_MOST_LOG_WEIGHT = 12  # beside the median run's, so that a few runs cannot take all the weight
# For a standard normal e, the mean of log(e^2 + 0.1) and its slope in the log variance.
_OFFSET, _BIAS, _SLOPE = 0.1, -0.567, 0.6866


@dataclass(frozen=True)
class RunSites:
    """The distinct inputs of the runs, in the box, and the one at which each run was made."""

    u: Array
    of_run: Indices

    def total(self, values: Array) -> Array:
        return np.bincount(self.of_run, values, len(self.u)).astype(float)

    def of(self, runs: Mask) -> "RunSites":
        """Return the sites of some of the runs."""
        used, of_run = np.unique(self.of_run[runs], return_inverse=True)
        return RunSites(self.u[used], of_run)


@dataclass(frozen=True)
class Regression:
    """The normal posterior of an intercept and of the weights of Fourier features."""

    tuning: Tuning
    weights: Array
    root: Array
    """A square root of the covariance of the weights."""
    left_out: Array
    """The prediction of each run from all the others."""

    def __call__(self, u: Array) -> Array:
        fourier = self.tuning[0]
        parts = blocks(len(u), fourier.size)
        return np.concatenate([with_intercept(fourier, u[b]) @ self.weights for b in parts])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Return `(count, weights)` draws, in opposite pairs so that their mean is exact."""
        half = rng.normal(size=(-(-count // 2), len(self.weights))) @ self.root.T
        return self.weights + np.stack([half, -half], 1).reshape(-1, len(self.weights))[:count]


def with_intercept(fourier: Fourier, u: Array) -> Array:
    return np.column_stack([np.ones(len(u)), fourier(u)])


def _inverse_root(gram: Array, log_signal: float) -> Array:
    """Return R with R R' the inverse of the posterior precision. The intercept's prior is flat."""
    prior = np.full(len(gram), np.exp(-log_signal) + 1e-13 * gram[0, 0])
    prior[0] = 0
    return linalg.lapack.dtrtri(linalg.cholesky(gram + np.diag(prior)))[0]


def _tune(
    sites: RunSites, y: Array, precision: Array, fourier: Fourier, log_signal: float
) -> Tuning:
    """Maximise the marginal posterior of the hyperparameters, with the noise integrated out."""
    weight = sites.total(precision)
    mean = sites.total(precision * y) / weight
    within = sites.total(precision * (y - mean[sites.of_run]) ** 2)
    kept = slice(None, None, -(-len(weight) // _SEARCHED_SITES))
    u, weight, mean, spread = sites.u[kept], weight[kept], mean[kept], within[kept].sum() + 1e-300
    runs = sites.total(np.ones(len(y)))[kept].sum() - 1

    def objective(theta: Array) -> tuple[float, Array]:
        tried, signal = fourier.at(theta[1:]), np.exp(theta[0])
        basis = with_intercept(tried, u)
        weighted = basis * weight[:, None]
        # For basis B, (sites, p), and weights W: C = (B'WB + I / signal)⁻¹ and β = C B'W y.
        root = _inverse_root(basis.T @ weighted, theta[0])
        covariance = root @ root.T
        beta = covariance @ (mean @ weighted)
        error, size = mean - basis @ beta, beta[1:] @ beta[1:] / signal
        form = spread + weight @ error**2 + size
        # -2 log posterior = (n - 1) log(form) - log|C| + p log(signal) + the priors, where
        # form = within-site squares + e'We + β'β / signal.
        value = runs * np.log(form) - 2 * np.log(np.diag(root)).sum() + tried.size * theta[0]
        value += (theta[0] / _SIGNAL_SD) ** 2 + tried.surprise @ tried.surprise
        # Half its gradient in B is W B C - (n - 1) W e β' / form, (sites, p).
        by_basis = weighted @ covariance - runs / form * np.outer(weight * error, beta)
        by_length = tried.slope(u, basis[:, 1:], by_basis[:, 1:]) + tried.surprise / LENGTH_SD
        by_signal = tried.size - runs / form * size - np.trace(covariance[1:, 1:]) / signal
        return value / 2, np.append(by_signal / 2 + theta[0] / _SIGNAL_SD**2, by_length)

    start = np.append(log_signal, fourier.log_lengths)
    scale = np.sqrt(runs + 1) / _FIRST_STEP  # the first step is the gradient, so keep that moderate

    def scaled(theta: Array) -> tuple[float, Array]:
        value, gradient = objective(theta)
        return value / scale, gradient / scale

    size = abs(objective(start)[0]) + scale
    options = {"maxfun": _STEPS, "gtol": _FLAT / scale, "ftol": _LEAST_GAIN / size}
    bounds = [_SIGNAL_BOUNDS] + [LENGTH_BOUNDS] * (len(start) - 1)
    best = optimize.minimize(scaled, start, jac=True, bounds=bounds, options=options).x
    return fourier.at(best[1:]), float(best[0])


def regress(
    sites: RunSites, y: Array, precision: Array, start: Tuning, *, tune: bool
) -> Regression:
    """Regress runs whose noise variances are proportional to 1 / `precision`."""
    fourier, signal = _tune(sites, y, precision, *start) if tune else start
    weight, total = sites.total(precision), sites.total(precision * y)
    parts = list(blocks(len(weight), fourier.size))
    gram, moment = np.zeros((fourier.size + 1,) * 2), np.zeros(fourier.size + 1)
    for part in parts:
        basis = with_intercept(fourier, sites.u[part])
        gram += basis.T @ (basis * weight[part, None])
        moment += total[part] @ basis
    root = _inverse_root(gram, signal)
    beta = root @ (moment @ root)
    fitted, leverage = np.empty((2, len(weight)))
    for part in parts:
        basis = with_intercept(fourier, sites.u[part])
        fitted[part], leverage[part] = basis @ beta, ((basis @ root) ** 2).sum(1)
    error = y - fitted[sites.of_run]
    noise = (precision @ error**2 + beta[1:] @ beta[1:] * np.exp(-signal)) / (len(y) - 1)
    # A run's leave-one-out error is e / (1 - h), for leverage h = precision * b'Cb.
    left_out = y - error / np.maximum(1 - precision * leverage[sites.of_run], 1e-6)
    return Regression((fourier, signal), beta, root * np.sqrt(noise), left_out)


@dataclass(frozen=True)
class LocationScale:
    """The mean and the log variance of the runs, as functions of the inputs."""

    mean: Regression
    log_variance: Regression

    def standardise(self, y: Array) -> tuple[Array, Array]:
        """Return each run's residual and its log scale, both from the other runs alone."""
        log_scale = self.log_variance.left_out / 2
        return (y - self.mean.left_out) * np.exp(-log_scale), log_scale

    def log_score(self, y: Array) -> float:
        """Return the summed leave-one-out log density of a normal distribution with this trend."""
        z, log_scale = self.standardise(y)
        return float(-len(z) / 2 * np.log(2 * np.pi * np.e * np.mean(z**2)) - log_scale.sum())


def fit_trend(
    sites: RunSites, y: Array, of_mean: Tuning, of_spread: Tuning, *, tune: bool = True
) -> LocationScale:
    """Alternate a weighted regression of y with one of its log squared residuals.

    The second is an M-estimate: log(e^2 + 0.1) is nearly as efficient as e^2 for normal
    residuals e, and is not thrown by heavy tails.
    """
    precision = ones = np.ones(len(y))
    for sweep in range(_TURNS):
        mean = regress(sites, y, precision, of_mean, tune=tune)
        squares = (y - mean.left_out) ** 2 + 1e-20
        if sweep == 0:
            # A robust start, which the mean keeps above 0 where most residuals are.
            level = np.log(np.median(squares) + _OFFSET * squares.mean()) * ones
        for step in range(_NEWTON_STEPS):
            # One Newton step towards the log variance at which log(e² + 0.1) has its mean.
            target = level + (np.log(squares * np.exp(-level) + _OFFSET) - _BIAS) / _SLOPE
            spread = regress(sites, target, ones, of_spread, tune=tune and step == 0)
            level, of_spread = spread.left_out, spread.tuning
        log_weight = np.clip(np.median(level) - level, -_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT)
        precision, of_mean = np.exp(log_weight), mean.tuning
    return LocationScale(mean, spread)


def unclip(
    sites: RunSites,
    y: Array,
    side: Array,
    trend: LocationScale,
    *,
    tune: bool,
    rng: np.random.Generator,
) -> tuple[list[LocationScale], Array, Array]:
    """Extend the trend of the other runs to those clipped from below (`side` -1) or above (1).

    This is data augmentation (Tanner and Wong, 1987): draw a trend, then what each clipped run
    might have been, from the normal tail beyond it, and fit again. Returns the trends of several
    imputations, whose mixture is the posterior. With them come the last one's completed runs, and
    the log density with which each was drawn, which is 0 for those that were seen.
    """
    hidden, full, log_density = side != 0, y.copy(), np.zeros(len(y))
    u, sign = sites.u[sites.of_run[hidden]], side[hidden]
    (warm_up, kept), trends = _IMPUTATIONS if tune else _REFIT_IMPUTATIONS, []
    for sweep in range(1, warm_up + kept + 1):
        fits = [trend.mean, trend.log_variance]
        if sweep > warm_up:
            fits = [replace(fit, weights=fit.sample(1, rng)[0]) for fit in fits]
        mean, sd = fits[0](u), np.exp(fits[1](u) / 2)
        log_tail = log_ndtr(sign * (mean - y[hidden]) / sd)
        # Invert the normal tail at a uniform share of it, in logarithms.
        e = ndtri_exp(log_tail - rng.exponential(size=len(u)))
        full[hidden] = mean - sign * sd * e
        log_density[hidden] = -(e**2 + np.log(2 * np.pi)) / 2 - np.log(sd) - log_tail
        held = trend.mean.tuning, trend.log_variance.tuning
        tunes = tune and sweep <= warm_up and sweep % _TUNE_EVERY == 0
        trends.append(trend := fit_trend(sites, full, *held, tune=tunes))
    return trends[warm_up:], full, log_density
