"""Choose runs that find the minimum of an emulated function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from uqcore.analysis.adaptive.candidates import every_point, is_new
from uqcore.analysis.validation.failures import FailureModel
from uqcore.arrays import Array, Indices, Mask
from uqcore.designs import sobol
from uqcore.emulators.base import ScalarEmulator
from uqcore.space import Space

TAIL = 1e-3
"""The probability that is left out of the search at each unbounded end of an input."""

_SCATTERED = 1024
_ROUNDS = 5
_CHILDREN = 192
_SHORTLIST = 500


@dataclass(frozen=True)
class Domain:
    """The points to search: those within the inputs' ranges that are likely to succeed."""

    space: Space
    """The inputs, without their correlations."""
    failures: FailureModel

    def points(self, u: Array) -> Array:
        """Map the unit cube to the inputs, short of their unbounded tails."""
        ends = np.array([item.law.support() for item in self.space.inputs], float)
        low, high = np.where(np.isfinite(ends), 0, TAIL).T
        x = self.space.unconstrained.from_unit(np.clip(u, low, 1 - high))
        x = np.where((u <= 0) & (low == 0), ends[:, 0], x)
        return np.where((u >= 1) & (high == 0), ends[:, 1], x)

    def holds(self, x: Array) -> Mask:
        """Flag the points within the inputs' ranges and constraints. Imported runs need not be."""
        low, high = np.array([item.law.support() for item in self.space.inputs], float).T
        return ((low <= x) & (x <= high)).all(1) & self.space.allows(x)

    def around(self, x: Array, count: int, rng: np.random.Generator, finest: float) -> Array:
        """Return points near the rows of `x`, at every scale down to `finest` of the ranges."""
        u = self.space.to_unit(x)[rng.integers(len(x), size=count)]
        scale = np.exp(rng.uniform(np.log(finest), np.log(0.3), (count, 1)))
        moved = rng.random(u.shape) < rng.uniform(1 / u.shape[1], 1, (count, 1))
        u = u + moved * scale * rng.standard_normal(u.shape)
        for k, item in enumerate(self.space.inputs):
            if item.levels:
                u[:, k] = np.where(rng.random(count) < 0.2, rng.random(count), u[:, k])
        return self.points(u)

    def search(
        self, merit: Callable[[Array], Array], starts: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return different points and their merit, the best first, dense around its peaks.

        It scatters points, then breeds from the best in several rounds, which needs no gradient
        and so serves integer and categorical inputs too.
        """
        x = every_point(self.space, 4 * _SCATTERED)
        rounds = _ROUNDS + min(len(self.space), 20) // 2 if x is None else 0
        if x is None:
            x = self.points(1.06 * sobol(_SCATTERED, len(self.space), rng=rng) - 0.03)
            x = np.vstack(
                [x, starts[self.holds(starts)], self.around(starts, _CHILDREN, rng, 1e-3)]
            )
            if self.space.constraints:
                x = np.vstack([x[self.holds(x)], self.space.sample(_CHILDREN, rng=rng)])
            x = x[is_new(x, x[:0])]
        x = x[self.failures.safe(x)]
        value = merit(x)
        for step in range(rounds):
            parents = x[np.argsort(-value)[: max(2, 32 >> step)]]
            more = self.around(parents, _CHILDREN, rng, 1e-2 / (1 + step) ** 2)
            more = more[is_new(more, x) & self.space.allows(more)]
            if len(more := more[self.failures.safe(more)]):
                x, value = np.vstack([x, more]), np.append(value, merit(more))
        order = np.argsort(-value)
        return x[order], value[order]


def expected_improvement(mean: Array, variance: Array, best: float) -> Array:
    """Return E max(best - Y, 0) = s (z Phi(z) + phi(z)), where z = (best - m) / s."""
    sd = np.sqrt(np.maximum(variance, 1e-300))
    z = np.clip((best - mean) / sd, -30, 30)
    return np.maximum(sd * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)), best - mean)


def next_runs(
    emulator: ScalarEmulator,
    sign: float,
    domain: Domain,
    size: int,
    *,
    exploit: bool,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Return a batch that minimises `sign` times an output, and the most that one run may gain."""
    failures = domain.failures
    runs = failures.x[~failures.failed]
    values = sign * emulator.mean(runs)
    best = float(values[domain.holds(runs)].min(initial=values.max()))

    def gain(x: Array) -> Array:
        p = emulator.predict(x)
        variance = p.variance - emulator.noise_at(x)
        return expected_improvement(sign * p.mean, variance, best) * (1 - failures.probability(x))

    starts = runs[np.argsort(values)[:8]]
    x, gains = domain.search(gain, starts, rng)
    x = x[is_new(x, failures.x)]
    if len(x) > _SHORTLIST:  # the best crowd on one peak, so a batch needs lesser ones too
        x = x[np.unique(np.geomspace(1, len(x), 2 * (_SHORTLIST + size)).astype(int) - 1)]
    if exploit:
        lowest = domain.search(lambda x: -sign * emulator.mean(x), starts, rng)[0][:1]
        x = np.vstack([x, lowest[is_new(lowest, np.vstack([failures.x, x]))]])
    if not len(x):
        return x, 0.0
    mean, covariance = emulator.joint(x)
    success = 1 - failures.probability(x)
    chosen = improving_batch(sign * mean, covariance, best, success, size, exploit=exploit)
    return x[chosen], float(gains[0])


def improving_batch(
    mean: Array, covariance: Array, best: float, success: Array, size: int, *, exploit: bool
) -> Indices:
    """Choose points in turn by expected improvement, times their chance of `success`.

    Each is then taken to have given its mean (Ginsbourger et al., 2010), which lowers the variance
    around it and sends the next elsewhere. With `exploit`, the first is the lowest mean.
    """
    covariance, floor = covariance.copy(), 1e-9 * abs(covariance.diagonal()).max() + 1e-300
    chosen: list[int] = []
    for _ in range(min(size, len(mean))):
        gain = success * expected_improvement(mean, covariance.diagonal(), best)
        gain[chosen] = -1
        i = int(mean.argmin() if exploit and not chosen and mean.min() < best else gain.argmax())
        chosen.append(i)
        best = min(best, mean[i])
        # Conditioning on point i leaves C - c c' / C_ii, for its column c.
        column = covariance[i] / np.sqrt(abs(covariance[i, i]) + floor)
        covariance -= np.outer(column, column)
    return np.array(chosen, np.intp)
