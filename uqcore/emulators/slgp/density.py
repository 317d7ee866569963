"""The spatial logistic Gaussian process: an emulator of a whole output distribution."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from uqcore.arrays import Array, Indices, Mask, Seed, blocks
from uqcore.emulators.base import Draws, Prediction, State
from uqcore.emulators.naming import Naming, shaped
from uqcore.emulators.quantiles import bracket_quantile
from uqcore.emulators.slgp.distributions import Bins, Distributions, Statistic
from uqcore.emulators.slgp.fourier import Box, Fourier
from uqcore.emulators.slgp.location_scale import with_intercept
from uqcore.emulators.slgp.logistic import normalise, tilted
from uqcore.emulators.slgp.logistic_prior import Prior
from uqcore.emulators.slgp.rates import tilt
from uqcore.sampling.hamiltonian import CHAINS

_HALVINGS = 14  # which leave 1/16,000 of the spread among the draws' quantiles
_MONITORED = 4  # the coarsest cosines, which carry most of the shape


@dataclass(frozen=True)
class Curve:
    """Posterior draws of a function of the inputs, with the signal-to-noise ratio of its fit."""

    fourier: Fourier
    log_signal: float
    weights: Array  # (draws, features)

    def __call__(self, u: Array) -> Array:
        return self.weights @ with_intercept(self.fourier, u).T


@dataclass(frozen=True)
class Rate:
    """The log mean of a count, and its negative binomial dispersion."""

    curve: Curve
    dispersion: float


@dataclass(frozen=True)
class ResponseScale:
    """The output on the scale of the fit: (y or log y, less `shift`) over `unit`."""

    logarithm: bool
    shift: float
    unit: float
    floor: float = -np.inf
    ceiling: float = np.inf
    """The values at which the output is taken to be clipped."""

    def __call__(self, y: Array) -> Array:
        return ((np.log(y) if self.logarithm else y) - self.shift) / self.unit

    def clipped(self, y: Array) -> Array:
        """Return -1 for a run at the floor, 1 for one at the ceiling, and 0 for the others."""
        return (y >= self.ceiling).astype(float) - (y <= self.floor)

    def log_slope(self, y: Array) -> Array:
        """Return the log derivative of this scale in y."""
        return -np.log(self.unit) - (np.log(y) if self.logarithm else np.zeros(len(y)))


@dataclass(frozen=True)
class DensityEmulator:
    """Equally likely posterior draws of the output's distribution, as a function of the inputs.

    `fit_density` makes one. Inputs and outputs are in physical units.
    """

    box: Box
    response: ResponseScale
    trend: tuple[Curve, ...]
    """The mean and the log variance that standardise the response, if any do."""
    bins: Bins
    prior: Prior
    directions: Array
    weights: Array  # (draws, p, q), chain after chain
    naming: Naming = field(default_factory=Naming)
    rate: Rate | None = None
    """The trend of a count, if it has one."""

    @property
    def count(self) -> int:
        """The number of posterior draws."""
        return len(self.weights)

    def points(self, x: ArrayLike) -> Array:
        """Return `(n, d)` points, from an array or from a table with named columns."""
        return shaped(np.asarray(self.naming.matrix(x), float), len(self.box.levels))

    def distributions(self, x: Array) -> Distributions:
        """Return every draw's distribution at a few points. `over` takes any number."""
        u, response = self.box(self.points(x)), self.response
        coefficients = self.prior.features(u, self.directions) @ self.weights
        mean, log_variance = [c(u) for c in self.trend] or np.zeros((2, self.count, len(u)))
        base = self.bins.base
        if self.rate:
            base = tilted(base, tilt(self.rate.curve(u), self.rate.dispersion))
        return Distributions(
            self.bins,
            normalise(coefficients, base)[0],
            response.shift + response.unit * mean,
            response.unit * np.exp(log_variance / 2),
            response.logarithm,
            response.floor,
            response.ceiling,
        )

    def over(self, x: Array, measure: Callable[[Distributions, slice], Array]) -> Array:
        """Join `measure(drawn, rows)` along its last axis, over blocks of the points."""
        x = self.points(x)
        parts = blocks(len(x), self.count * len(self.bins.base), elements=2**20)
        return np.concatenate(
            [measure(self.distributions(x[b]), b) for b in [*parts] or [slice(0)]], -1
        )

    def subset(self, chosen: Indices) -> Self:
        """Return the emulator that has only these draws."""
        trend = tuple(replace(curve, weights=curve.weights[chosen]) for curve in self.trend)
        rate = self.rate
        if rate:
            rate = replace(rate, curve=replace(rate.curve, weights=rate.curve.weights[chosen]))
        return replace(self, trend=trend, rate=rate, weights=self.weights[chosen])

    def draws(self, statistic: Statistic, count: int | None = None, *, rng: Seed = None) -> Draws:
        """Return a functional as functions of the inputs: every draw in order, or `count` of them.

        Time is proportional to `count`. Draws repeat if it is more than the emulator holds.
        """
        chosen = self
        if count is not None:
            order = np.random.default_rng(rng).permutation(self.count)
            chosen = self.subset(np.resize(order, count))
        return lambda x: chosen.over(x, lambda drawn, _: drawn.statistic(statistic))

    def log_likelihood(self, x: Array, y: Array) -> Array:
        """Return the log density of each run under each draw, as `(draws, n)`."""
        return self.over(x, lambda drawn, rows: drawn.logpdf(np.asarray(y)[rows]))

    def log_score(self, x: Array, y: Array) -> Array:
        """Return the predictive log density of each run, as `(n,)`."""
        y = np.asarray(y, float)
        total = self.over(x, lambda drawn, rows: logsumexp(drawn.logpdf(y[rows]), axis=0))
        return np.where(np.isnan(y), np.nan, total - np.log(self.count))

    def sample(self, x: Array, *, rng: Seed) -> Array:
        """Return one imaginary run at each point from each draw, as `(draws, n)`."""
        rng = np.random.default_rng(rng)
        return self.over(x, lambda drawn, _: drawn.quantile(rng.random(drawn.location.shape)))

    def predict(self, x: Array) -> "DensityPrediction":
        """Predict a new run at each point, with the uncertainty of the fit in it."""
        return DensityPrediction(self, self.points(x))

    def outside(self, x: Array) -> Mask:
        """Flag the points that lie beyond the design."""
        return self.box.outside(self.points(x))

    def chains(self, x: Array) -> Array:
        """Return the field's leading coefficients at some points, as `(chains, draws, k)`."""
        latent = self.prior.features(self.box(x), self.directions) @ self.weights
        return latent[..., :_MONITORED].reshape(CHAINS, self.count // CHAINS, -1)

    def state(self) -> State:
        """Return what `restore_density` needs to rebuild this emulator, less its `naming`."""
        fitted = {name: part for name, part in asdict(self).items() if name != "naming"}
        return {"kind": "density"} | fitted


def restore_density(state: State) -> DensityEmulator:
    """Return the emulator whose `state()` this is."""
    prior, rate = state["prior"], state.get("rate")

    def curve(stored: State) -> Curve:
        return Curve(Fourier(**stored["fourier"]), stored["log_signal"], stored["weights"])

    return DensityEmulator(
        Box(**state["box"]),
        ResponseScale(**state["response"]),
        tuple(map(curve, state["trend"])),
        Bins(**state["bins"]),
        Prior(**prior | {"fourier": Fourier(**prior["fourier"])}),
        state["directions"],
        state["weights"],
        rate=Rate(curve(rate["curve"]), rate["dispersion"]) if rate else None,
    )


class DensityPrediction(Prediction):
    """The mixture, over the posterior draws, of the distributions at each point."""

    def __init__(self, emulator: DensityEmulator, x: Array) -> None:
        self._emulator, self._x = emulator, x

        def moments(drawn: Distributions, rows: slice) -> Array:
            mean, variance = drawn.moments()
            return np.stack([mean.mean(0), mean.var(0) + variance.mean(0)])

        self.mean, self.variance = emulator.over(x, moments)

    def logpdf(self, y: Array) -> Array:
        return self._emulator.log_score(self._x, np.broadcast_to(y, len(self._x)))

    def cdf(self, y: Array) -> Array:
        y = np.broadcast_to(y, len(self._x))
        return self._emulator.over(self._x, lambda drawn, rows: drawn.cdf(y[rows]).mean(0))

    def quantiles(self, levels: Array) -> Array:
        """Return `(levels, n)` quantiles, by bisection between those of the draws."""
        p = np.reshape(levels, (-1, 1, 1))

        def solve(drawn: Distributions, rows: slice) -> Array:
            each = drawn.quantile(p)
            low, high = each.min(1, keepdims=True), each.max(1, keepdims=True)
            _, high = bracket_quantile(
                lambda y: drawn.cdf(y).mean(1, keepdims=True), p, low, high, halvings=_HALVINGS
            )
            if drawn.bins.lattice:
                high = np.where(each <= high, each, -np.inf).max(1, keepdims=True)
            elif np.isfinite(drawn.floor):
                high = np.where(drawn.cdf(drawn.floor).mean(0) >= p, drawn.floor, high)
            return high[:, 0]

        return self._emulator.over(self._x, solve)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        low, high = self.quantiles(np.array([1 - level, 1 + level]) / 2)
        return low, high
