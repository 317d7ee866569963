"""The emulator of one number at a level of fidelity, given the emulator of the level below."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqcore.arrays import Array, Mask, Seed, blocks
from uqcore.emulators.base import Draws, Prediction, ScalarEmulator, State
from uqcore.emulators.fidelity.link import LinkPoints, Links
from uqcore.emulators.limits import Limits
from uqcore.emulators.naming import Naming
from uqcore.errors import InputError

_FREQUENCIES = 128
_FAINT = 0.005  # a noise below this share of the spread is fine detail


class StudentPrediction(Prediction):
    """Student-t errors with these moments, cut back to the limits."""

    def __init__(self, mean: Array, variance: Array, dof: float, limits: Limits) -> None:
        self._centre, self._dof, self._limits = mean, dof, limits
        self._scale = np.sqrt(variance * (1 - 2 / dof)) + 1e-300
        self.mean, self.variance = np.clip(mean, *limits), variance

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        half = self._scale * special.stdtrit(self._dof, (1 + level) / 2)
        low, high = np.clip([self._centre - half, self._centre + half], *self._limits)
        return low, high

    def cdf(self, y: Array) -> Array:
        with np.errstate(over="ignore"):
            p = special.stdtr(self._dof, (y - self._centre) / self._scale)
        return np.where(y >= self._limits[1], 1, np.where(y < self._limits[0], 0, p))


@dataclass(frozen=True)
class Frame:
    """The scales of the inputs and outputs. A categorical input gets a column for each level."""

    logarithmic: Mask
    levels: Array  # (d,), how many each input has, or 0
    low: Array
    span: Array
    centre: float
    """Of the level below."""
    offset: float
    """The typical difference of this level from that."""
    spread: float

    def unit(self, x: Array) -> Array:
        scaled = (
            np.where(self.logarithmic, np.log(np.maximum(x, 1e-300)), x) - self.low
        ) / self.span
        marks = [(x[..., [j]] == np.arange(n)) / 2**0.5 for j, n in enumerate(self.levels) if n]
        return np.concatenate([scaled[..., self.levels == 0], *marks], axis=-1)

    def sites(self, x: Array, below: ScalarEmulator) -> LinkPoints:
        p = below.predict(flat := x.reshape(-1, x.shape[-1]))
        sd = np.sqrt(np.maximum(p.variance - below.noise_at(flat), 0))
        parts = ((p.mean - self.centre) / self.spread, sd / self.spread)
        return LinkPoints(self.unit(x), *(part.reshape(x.shape[:-1]) for part in parts))

    def scaled(self, y: Array) -> Array:
        return (y - self.centre - self.offset) / self.spread


@dataclass(eq=False)
class LevelEmulator(ScalarEmulator):
    """A mixture of links to the level below and, with weight 1 - `trust`, these runs alone."""

    below: ScalarEmulator
    alone: ScalarEmulator | None
    """None if the level below is plainly related, or the runs are too few to stand alone."""
    trust: float
    links: Links
    frame: Frame
    x: Array
    y: Array
    naming: Naming
    limits: Limits
    inflation: float = 1.0

    @property
    def dof(self) -> float:
        return min(2.0 + len(self.y), 12.0)

    @cached_property
    def noise_variance(self) -> float:  # type: ignore[override]
        noise = float(np.median(self.links.sd("noise")))
        return (noise * self.frame.spread) ** 2 if noise > _FAINT else 0.0

    def noise_at(self, x: Array) -> Array:
        return np.full(len(self._points(x)), self.noise_variance)

    @cached_property
    def _runs(self) -> LinkPoints:
        return self.frame.sites(self.x, self.below)

    @cached_property
    def _whitener(self) -> Array:
        """L⁻¹ for each link's covariance of the runs, L L'."""
        return np.asarray(np.linalg.inv(self.links.factor(self._runs)), float)

    @cached_property
    def _white(self) -> Array:
        return self._whitener @ (self.frame.scaled(self.y) - self.links.prior_mean(self._runs))

    def _points(self, x: Array, *, sets: bool = False) -> Array:
        x = np.asarray(self.naming.matrix(x), float)
        if x.shape[-1:] != self.x.shape[1:] or (x.ndim != 2 and not sets):
            raise InputError(f"Expected points with {self.x.shape[1]} inputs, not {x.shape}.")
        return x

    def _given_runs(self, at: LinkPoints) -> tuple[Array, Array]:
        """Return each link's mean, and V = K(x, runs) L⁻ᵀ, whose V V' the covariance loses."""
        shape = (len(self._white), *(1,) * (at.mean.ndim - 1), len(self.y), -1)
        v = self.links.covariance(at, self._runs) @ self._whitener.mT.reshape(shape)
        return self.links.prior_mean(at) + (v @ self._white.reshape(shape))[..., 0], v

    def _moments(self, x: Array) -> tuple[Array, Array]:
        """Return the noise-free mean and variance of the links together."""
        mean, variance = np.empty((2, len(x)))
        for rows in blocks(len(x), 8 * len(self._white) * (len(self.y) + x.shape[1])):
            means, v = self._given_runs(at := self.frame.sites(x[rows], self.below))
            within = np.maximum(self.links.variance(at) - (v**2).sum(-1), 0)
            mean[rows], variance[rows] = means.mean(0), within.mean(0) + means.var(0)
        return self._unscaled(mean), self.inflation * self.frame.spread**2 * variance

    def _unscaled(self, y: Array) -> Array:
        return self.frame.centre + self.frame.offset + self.frame.spread * y

    def _mixed(self, mean: Array, variance: Array, other: Prediction | None) -> Prediction:
        if other is not None:  # the distribution of total variance over the two parts
            between = self.trust * (1 - self.trust) * (mean - other.mean) ** 2
            variance = self.trust * variance + (1 - self.trust) * other.variance + between
            mean = self.trust * mean + (1 - self.trust) * other.mean
        return StudentPrediction(mean, variance, self.dof, self.limits)

    def predict(self, x: Array) -> Prediction:
        mean, variance = self._moments(x := self._points(x))
        other = self.alone.predict(x) if self.alone else None
        return self._mixed(mean, variance + self.noise_variance, other)

    def mean(self, x: Array) -> Array:
        return self.predict(x).mean

    def joint(self, x: Array) -> tuple[Array, Array]:
        x = self._points(x, sets=True)
        *shape, n, d = x.shape
        sets = x.reshape(int(np.prod(shape)), n, d)
        mean, covariance = np.empty((len(sets), n)), np.empty((len(sets), n, n))
        for some in blocks(len(sets), 8 * len(self._white) * n * max(n, len(self.y), d)):
            means, v = self._given_runs(at := self.frame.sites(sets[some], self.below))
            apart = np.moveaxis(means - means.mean(0), 0, -1)
            within = (self.links.covariance(at, at) - v @ v.mT).mean(0)
            mean[some], covariance[some] = means.mean(0), within + apart @ apart.mT / len(means)
        mean, covariance = self._unscaled(mean), self.inflation * self.frame.spread**2 * covariance
        if self.alone:
            other, its = self.alone.joint(sets)
            apart = (mean - other)[..., None] * np.sqrt(self.trust * (1 - self.trust))
            covariance = self.trust * covariance + (1 - self.trust) * its + apart @ apart.mT
            mean = self.trust * mean + (1 - self.trust) * other
        return np.clip(mean, *self.limits).reshape(*shape, n), covariance.reshape(*shape, n, n)

    def draws(self, count: int, *, rng: Seed) -> Draws:
        """Draw each link's prior by Fourier features, and correct it by Matheron's rule."""
        rng = np.random.default_rng(rng)
        linked = round(self.trust * count) if self.alone else count
        others = None
        if self.alone and linked < count:
            others = self.alone.draws(count - linked, rng=rng)
            if not linked:
                return others
        k, (n, d) = len(self._white), self._runs.unit.shape
        each, order = -(-linked // k), rng.permutation(count)
        prior = _prior_draws(self.links, self._runs, each, rng)
        noise = self.links.sd("noise")[:, None, None] * rng.standard_normal((k, n, each))
        misses = self._whitener @ (prior(self._runs) + noise)

        def evaluate(x: Array) -> Array:
            values = np.empty((count, len(x := self._points(x))))
            for rows in blocks(len(x), 4 * k * (_FREQUENCIES + each + n + d)):
                means, v = self._given_runs(at := self.frame.sites(x[rows], self.below))
                paths = means[..., None] + prior(at) - v @ misses
                paths = means.mean(0)[:, None] + self.inflation**0.5 * (
                    paths - means.mean(0)[:, None]
                )
                values[:linked, rows] = self._unscaled(
                    paths.transpose(2, 0, 1).reshape(k * each, -1)[:linked]
                )
            if others:
                values[linked:] = others(x)
            return np.clip(values[order], *self.limits)

        return evaluate

    def leave_one_out(self) -> Prediction:
        """With P the inverse covariance, run i is missed by (P r)_i / P_ii, of variance 1/P_ii."""
        precision = (self._whitener**2).sum(1)
        misses = (self._whitener.mT @ self._white[..., None])[..., 0] / precision
        variance = self.inflation * self.frame.spread**2 * ((1 / precision).mean(0) + misses.var(0))
        mean = self.y - self.frame.spread * misses.mean(0)
        return self._mixed(mean, variance, self.alone.leave_one_out() if self.alone else None)

    def cheaper_shares(self, x: Array) -> Array:
        inherited = self.links.inherited(self.frame.sites(x := self._points(x), self.below))
        share = (
            self.trust * (self.frame.spread * inherited) ** 2 / (self.predict(x).variance + 1e-300)
        )
        share = np.minimum(share, 1)
        return np.vstack([share * self.below.cheaper_shares(x), share])

    def outside(self, x: Array) -> Mask:
        beyond = self.below.outside(x := self._points(x))
        return self.alone.outside(x) if self.alone and self.trust < 0.5 else beyond

    def state(self) -> State:
        return {
            "kind": "level",
            "below": self.below.state(),
            "alone": self.alone and self.alone.state(),
            "links": vars(self.links),
            "frame": vars(self.frame),
            "naming": {"names": self.naming.names, "levels": dict(self.naming.levels)},
            "limits": list(self.limits),
            **{name: getattr(self, name) for name in ("trust", "x", "y", "inflation")},
        }


def restore_level(state: State, scalar: Callable[[State], ScalarEmulator]) -> LevelEmulator:
    """Return the emulator whose `state()` this is, with its parts rebuilt by `scalar`."""
    return LevelEmulator(
        scalar(state["below"]),
        state["alone"] and scalar(state["alone"]),
        state["trust"],
        Links(**state["links"]),
        Frame(**state["frame"]),
        state["x"],
        state["y"],
        Naming(**state["naming"]),
        (state["limits"][0], state["limits"][1]),
        state["inflation"],
    )


def _prior_draws(
    links: Links, runs: LinkPoints, count: int, rng: np.random.Generator
) -> Callable[[LinkPoints], Array]:
    """Return `count` functions for each of the k links, which give `(k, n, count)` values."""
    k, d = len(links.scores), runs.unit.shape[1]
    # A Matérn 5/2 process has Student-t frequencies with 5 degrees of freedom.
    frequencies = rng.standard_normal((2, k, d, _FREQUENCIES))
    frequencies /= np.sqrt(rng.chisquare(5, (2, k, 1, _FREQUENCIES)) / 5)
    smooth, rough = frequencies[0] / links.lengths[..., None], frequencies[1] / links.spacing
    phases = rng.uniform(0, 2 * np.pi, (k, 1, _FREQUENCIES))
    weights = rng.standard_normal((3, k, _FREQUENCIES, count)) * np.sqrt(2 / _FREQUENCIES)
    coefficients = rng.standard_normal((k, links.features(runs).shape[-1], count))

    def evaluate(at: LinkPoints) -> Array:
        waves, amplitudes = np.cos(at.unit @ smooth + phases), links.amplitudes(at)
        values = amplitudes[..., :1] * (waves @ weights[0]) + amplitudes[..., 1:] * (
            waves @ weights[1]
        )
        values += links.inherited(at)[:, None] * (np.cos(at.unit @ rough + phases) @ weights[2])
        return values + links.features(at) @ coefficients

    return evaluate
