"""The posterior of a function to minimise, and of its minimum."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.optimisation import STARTS, Domain
from uqcore.arrays import Array
from uqcore.emulators.base import Draws, ScalarEmulator
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.inference.abc.lookahead import choose_points, squared_error

_DRAWS = 1000  # of the objective: 25 lie beyond each end of an interval
_RIVALS = 500  # points at which it is drawn jointly, at a cubic cost
_CONTENDERS = 40  # minima of draws: a basin with a tenth of the probability is missed once in 70
_SITES = 10  # in a batch; each is chosen by a pass over all the candidates
_NEAREST = 0.03  # of the ranges: a noisy run any nearer a contender is as good as a replicate


class Objective(ABC):
    """A posterior over a function of the inputs, with the sign that makes lower better."""

    caution: ClassVar[float] = 0.0
    """The standard deviations that are added to the mean in choosing the best point."""

    @abstractmethod
    def moments(self, x: Array) -> tuple[Array, Array]:
        """Return the mean and the variance at each point."""

    @abstractmethod
    def draws(self, x: Array) -> Array:
        """Return `(count, n)` joint draws at a few hundred points."""


@dataclass(frozen=True)
class Emulated(Objective):
    emulator: ScalarEmulator
    sign: float
    rng: np.random.Generator

    def moments(self, x: Array) -> tuple[Array, Array]:
        p = self.emulator.predict(x)
        return self.sign * p.mean, np.maximum(p.variance - self.emulator.noise_at(x), 0)

    def draws(self, x: Array) -> Array:
        mean, covariance = self.emulator.joint(x)
        values, vectors = np.linalg.eigh(covariance)
        # A Student-t draw with covariance V diag(λ) V' is sqrt((ν - 2) / χ²(ν)) V sqrt(λ) z.
        normal = self.rng.standard_normal((_DRAWS, len(x))) * np.sqrt(np.maximum(values, 0))
        dof = max(self.emulator.dof, 3.0)
        scale = np.sqrt((dof - 2) / self.rng.chisquare(dof, (_DRAWS, 1)))
        return self.sign * mean + scale * (normal @ vectors.T)


@dataclass(frozen=True)
class Sampled(Objective):
    caution = 1.0  # or a few lucky runs in a noisy place would win

    density: DensityEmulator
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


def find_optimum(
    objective: Objective, domain: Domain, runs: Array, rng: np.random.Generator
) -> Optimum:
    """Minimise the posterior mean, then each of many draws, over the points that could be best."""
    starts = _best_runs(objective, runs)

    def merit(x: Array) -> Array:
        mean, variance = objective.moments(x)
        return -mean - objective.caution * np.sqrt(variance)

    best = domain.search(merit, starts, rng)[0][:1]
    x = np.vstack([best, rivals(objective, domain, np.vstack([best, starts]), rng)])
    x = x[is_new(x, x[:0])]
    draws = objective.draws(x)
    return Optimum(best[0], draws[:, 0], x[draws.argmin(1)], draws.min(1))


def _best_runs(objective: Objective, runs: Array) -> Array:
    return runs[np.argsort(objective.moments(runs)[0])[:STARTS]]


def rivals(objective: Objective, domain: Domain, starts: Array, rng: np.random.Generator) -> Array:
    """Return a sample of the points that could be the minimum."""

    def optimistic(x: Array) -> Array:
        mean, variance = objective.moments(x)
        return 2 * np.sqrt(variance) - mean

    x = domain.search(optimistic, starts, rng)[0]
    mean, variance = objective.moments(x)
    sd = np.sqrt(variance)
    # Those whose 3 sd interval reaches below the lowest of the intervals' tops.
    could = mean - 3 * sd <= (mean + 3 * sd).min()
    return rng.permutation(x[could])[:_RIVALS]


def deciding_batch(
    objective: Sampled, domain: Domain, runs: Array, size: int, rng: np.random.Generator
) -> Array:
    """Choose runs of a random simulator that best tell the possible minima apart.

    The contenders are the minima of posterior draws. Runs go where they most reduce the variance
    of the differences between them: at each of several basins, or on the flanks of a single one.
    """
    x = rivals(objective, domain, _best_runs(objective, runs), rng)
    draws = objective.draws(x)
    contenders = rng.choice(draws.argmin(1), _CONTENDERS)
    differences = draws[:, contenders] - draws[:, contenders].mean(1, keepdims=True)
    near = domain.around(x[contenders], _CONTENDERS, rng, _NEAREST)
    x = np.vstack([x[np.unique(contenders)[::2]], near[domain.failures.safe(near)]])
    sites = min(size, _SITES)
    loss = squared_error(differences)
    chosen = choose_points(
        objective.density, x, loss, count=sites, replicates=size // sites, rng=rng
    )
    return x[np.resize(chosen, size)]
