"""The posterior of a function to minimise, and of its minimum."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.descent import lines_through, with_own_minima
from uqcore.analysis.adaptive.lookahead import Acquisition, Lookahead
from uqcore.analysis.adaptive.optimisation import NEAREST_NOISY, STARTS, Domain
from uqcore.arrays import Array
from uqcore.emulators.base import Draws, ScalarEmulator
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.inference.abc.lookahead import choose_points, squared_error

_DRAWS = 600  # of the objective: 15 lie beyond each end of an interval, and each adds a point
_RIVALS = 500  # points at which it is drawn jointly, at a cubic cost
_FLANKS = 300  # candidates around the contenders, whose lookahead costs their square
_JITTERS = 10.0 ** np.arange(-9, 0)  # of each variance, of which the least that factorises is added
_CONTENDERS = 40  # minima of draws: a basin with a tenth of the probability is missed once in 70
_SITES = 10  # in a batch; each is chosen by a pass over all the candidates


class Objective(ABC):
    """A posterior over a function of the inputs, with the sign that makes lower better."""

    caution: ClassVar[float] = 0.0
    """The standard deviations that are added to the mean in choosing the best point."""

    @abstractmethod
    def moments(self, x: Array) -> tuple[Array, Array]:
        """Return the mean and the variance at each point."""

    @abstractmethod
    def draws(self, x: Array) -> Array:
        """Return `(count, n)` joint draws. Further points leave those at the first as they were."""

    def optimistic(self, x: Array) -> Array:
        """Return the low end of a 95% interval."""
        mean, variance = self.moments(x)
        return mean - 2 * np.sqrt(variance)


@dataclass(frozen=True)
class Emulated(Objective):
    emulator: ScalarEmulator
    sign: float
    seed: int
    widening: float = 1.0
    """The factor on the emulator's sd."""

    def moments(self, x: Array) -> tuple[Array, Array]:
        p = self.emulator.predict(x)
        variance = np.maximum(p.variance - self.emulator.noise_at(x), 0)
        return self.sign * p.mean, self.widening**2 * variance

    def draws(self, x: Array) -> Array:
        mean, covariance = self.emulator.joint(x)
        rng, dof = np.random.default_rng(self.seed), max(self.emulator.dof, 3.0)
        # A Student-t draw with covariance L L' is sqrt((ν - 2) / χ²(ν)) L z.
        scale = self.widening * np.sqrt((dof - 2) / rng.chisquare(dof, _DRAWS))
        errors = _cholesky(covariance) @ rng.standard_normal((len(x), _DRAWS))
        return self.sign * mean + (scale * errors).T


def _cholesky(covariance: Array) -> Array:
    """Factorise a covariance that rounding may have left short of positive definite."""
    variance = abs(covariance.diagonal()) + 1e-300
    for jitter in _JITTERS:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(covariance + np.diag(jitter * variance))
    return np.diag(np.sqrt(variance))


@dataclass(frozen=True)
class Sampled(Objective):
    caution = 1.0  # or a few lucky runs in a noisy place would win

    functions: Draws
    few: Draws
    """Fewer of the same, which are enough to guide a search."""
    sign: float

    def moments(self, x: Array) -> tuple[Array, Array]:
        values = self.sign * self.few(x)
        return values.mean(0), values.var(0)

    def draws(self, x: Array) -> Array:
        return self.sign * self.functions(x)


@dataclass(frozen=True)
class Optimum:
    """The point with the best posterior mean, and draws of what is uncertain about it."""

    x: Array  # (d,)
    value: Array  # (count,), the objective at x
    places: Array  # (count, d), where each draw has its minimum
    lowest: Array  # (count,), that minimum

    @property
    def regret(self) -> float:
        """With 95% probability, no point is better than x by more than this."""
        return float(np.quantile(self.value - self.lowest, 0.95))

    @property
    def ends(self) -> Array:
        """The 95% interval of the objective at x."""
        return np.quantile(self.value, (0.025, 0.975))


@dataclass(frozen=True)
class NoisyOptimum(Optimum):
    """An optimum of random runs, which cannot show that the objective is as smooth as its draws."""

    borne: Array
    """Values at x that the runs near it leave open, whatever the draws say."""

    @property
    def ends(self) -> Array:
        every = np.append(super().ends, self.borne)
        return np.array([every.min(), every.max()])

    @property
    def regret(self) -> float:
        """Smooth draws gain far less by a step than a cusp does, so add the interval's width.

        None is added if the minimum is surely at x itself.
        """
        return super().regret + float(np.ptp(self.ends)) if super().regret else 0.0


def best_point(
    objective: Objective, domain: Domain, runs: Array, rng: np.random.Generator
) -> Array:
    """Minimise the posterior mean."""

    def merit(x: Array) -> Array:
        mean, variance = objective.moments(x)
        return -mean - objective.caution * np.sqrt(variance)

    return domain.search(merit, _best_runs(objective, runs), rng)[0][0]


def optimum_at(
    best: Array, objective: Objective, domain: Domain, runs: Array, rng: np.random.Generator
) -> Optimum:
    """Minimise each of many draws, both near `best` and over the points that could beat it."""
    moves = lines_through(best, lambda x: objective.moments(x)[0], domain)
    near = with_own_minima(best, moves, objective.draws, domain)
    starts = np.vstack([best, _best_runs(objective, runs)])
    x = np.vstack([near, rivals(objective, domain, starts, rng)])
    # Repeats on the lines keep their places, on which the draws depend.
    is_new_point = is_new(x, x[:0])
    kept = is_new_point | (np.arange(len(x)) <= moves[..., 0].size)
    x, draws = x[kept], objective.draws(x[kept])
    usable = is_new_point[kept] & domain.holds(x) & domain.failures.safe(x)
    usable[0] = True
    x, draws = x[usable], draws[:, usable]
    return Optimum(best, draws[:, 0], x[draws.argmin(1)], draws.min(1))


def _best_runs(objective: Objective, runs: Array) -> Array:
    return runs[np.argsort(objective.moments(runs)[0])[:STARTS]]


def rivals(objective: Objective, domain: Domain, starts: Array, rng: np.random.Generator) -> Array:
    """Return a sample of the points that could be the minimum."""
    x = domain.search(lambda x: -objective.optimistic(x), starts, rng)[0]
    mean, variance = objective.moments(x)
    sd = np.sqrt(variance)
    # Those whose 3 sd interval reaches below the lowest of the intervals' tops.
    could = mean - 3 * sd <= (mean + 3 * sd).min()
    return rng.permutation(x[could])[:_RIVALS]


def deciding_runs(
    emulator: ScalarEmulator, optimum: Optimum, domain: Domain, rng: np.random.Generator
) -> Acquisition:
    """Offer the runs that best tell the possible minima apart, where the runs are noisy.

    More runs at the best point only average its noise. Those on its flanks show where it lies.
    """
    contenders = np.vstack([optimum.x, optimum.places[:_CONTENDERS]])
    k = len(contenders)

    def gain(fields: Sequence[Lookahead]) -> Array:
        [field] = fields
        # A run at j takes cov(t, f_j)² / (var_j + noise) from the variance of a target t. The
        # targets are each contender's lead over the best, and the value of the best itself.
        best, leads = field.covariance[0], field.covariance[1:k] - field.covariance[0]
        return (best**2 + (leads**2).mean(0)) / (field.variance + field.noise)

    x = np.vstack([contenders, domain.around(contenders, _FLANKS, rng, NEAREST_NOISY)])
    return Acquisition(x, [emulator], gain, x[:1][domain.is_clear(x[:1], NEAREST_NOISY)])


def deciding_batch(
    objective: Sampled,
    density: DensityEmulator,
    domain: Domain,
    runs: Array,
    size: int,
    rng: np.random.Generator,
) -> Array:
    """Choose runs of a random simulator that best tell the possible minima apart.

    The contenders are the minima of posterior draws. Runs go where they most reduce the variance
    of the differences between them: at each of several basins, or on the flanks of a single one.
    """
    x = rivals(objective, domain, _best_runs(objective, runs), rng)
    draws = objective.draws(x)
    contenders = rng.choice(draws.argmin(1), _CONTENDERS)
    differences = draws[:, contenders] - draws[:, contenders].mean(1, keepdims=True)
    near = domain.around(x[contenders], _CONTENDERS, rng, NEAREST_NOISY)
    x = np.vstack([x[np.unique(contenders)[::2]], near[domain.failures.safe(near)]])
    sites = min(size, _SITES)
    loss = squared_error(differences)
    chosen = choose_points(density, x, loss, count=sites, replicates=size // sites, rng=rng)
    return x[np.resize(chosen, size)]
