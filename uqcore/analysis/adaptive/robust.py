"""Choose controls that are best over the random inputs, with limits kept at given probabilities.

A limit holds with probability p if the p quantile of its excess is at most 0. For the design in
hand, that quantile is found by importance sampling, and one point of the random inputs is made to
stand for it. The design is then optimised with those points held, and the two steps repeat, as in
Du and Chen's (2004) sequential method. No limit is taken to be flat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.adaptive.programmes import Solution, solve
from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.analysis.reliability.sampling import cover
from uqcore.arrays import Array
from uqcore.designs import sobol
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.sampling.populations import systematic
from uqcore.space import Space

_CYCLES = 3
_OUTCOMES = 128  # of the random inputs, over which the objective is taken during the search
_TAIL_SAMPLE = 4096
_WIDTHS = np.array([1.0, 1.7, 2.5])  # of the normal laws from which a quantile is first guessed


@dataclass(frozen=True)
class Tail:
    """A limit's excess at one design: its quantile, and the points of the random inputs near it."""

    quantile: float
    scores: Array  # (n, d), by their share of the doubt about the quantile
    witness: Array  # (d,), the likeliest scores beyond the quantile
    doubt: float  # the emulator's sd there


@dataclass(frozen=True)
class RobustSearch:
    space: Space
    from_scores: Callable[[Array], Array]
    """Maps `(n, dimension)` independent standard normal scores to the inputs."""
    dimension: int
    domain: Domain
    """Of the controls alone."""
    objective: EmulatedLimit
    """Its emulator, and the `sign` that makes lower better."""
    statistic: Statistic
    limits: Sequence[tuple[EmulatedLimit, float]]
    """Each with the probability that it must hold."""
    rng: np.random.Generator

    def points(self, designs: Array, u: Array) -> Array:
        """Return `(n, m, d)` points: each of n designs with each of m random inputs' scores."""
        x = np.repeat(self.from_scores(u)[None], len(designs), axis=0)
        x[:, :, self.space.controls] = designs[:, None]
        return x

    def outcomes(self, count: int) -> Array:
        """Return evenly spread scores. Each comes with its mirror image, to cancel any slope."""
        half = ndtri(sobol(count // 2, self.dimension, rng=0).clip(1e-9, 1 - 1e-9))
        return np.vstack([half, -half])

    @cached_property
    def _outcomes(self) -> Array:
        return self.outcomes(_OUTCOMES)

    def values(self, designs: Array, u: Array | None = None) -> Array:
        """Return the statistic of the emulator's mean at each design."""
        x = self.points(designs, self._outcomes if u is None else u)
        flat = x.reshape(-1, len(self.space))
        y = np.where(self.space.allows(flat), self.objective.emulator.mean(flat), np.nan)
        return statistic_of(self.statistic, y.reshape(x.shape[:2]), smooth=u is None)

    def tail(self, limit: EmulatedLimit, p: float, design: Array, caution: float) -> Tail:
        def points(u: Array) -> Array:
            return self.points(design[None], u)[0]

        def quantile(u: Array, weights: Array, caution: float) -> tuple[float, Array]:
            excess = limit.excess(x := points(u), caution)
            weights = weights * self.space.allows(x) / allowed
            order = np.argsort(-excess)
            place = min(int(np.searchsorted(np.cumsum(weights[order]), 1 - p)), len(u) - 1)
            return float(excess[order[place]]), excess

        d, rng = self.dimension, self.rng
        allowed = max(self.space.allows(points(self._outcomes)).mean(), 1 / _OUTCOMES)
        u = rng.standard_normal((1500, d)) * np.resize(_WIDTHS, 1500)[:, None]
        # φ(u) / q(u), where q is the even mixture of N(0, s²) over the widths s.
        ratios = np.exp((u**2).sum(1, keepdims=True) * (1 - _WIDTHS**-2) / 2) / _WIDTHS**d
        level = quantile(u, 1 / ratios.mean(1) / len(u), 0)[0]
        centres = cover(lambda u: np.maximum(level - limit.excess(points(u), 0), 0), d, rng)
        u, weights = centres.sample(_TAIL_SAMPLE, rng)
        level, excess = quantile(u, weights, caution)
        beyond = np.flatnonzero(excess >= level)
        witness = u[beyond[np.argmin((u[beyond] ** 2).sum(1))]]
        x = points(u[:1000])
        sd = np.maximum(limit.excess(x, 1) - limit.excess(x, 0), 1e-12)
        near = weights[:1000] * np.exp(-np.minimum(((excess[:1000] - level) / sd) ** 2 / 2, 30))
        rows = np.unique(systematic(near, 50, rng))
        return Tail(level, u[rows[np.argsort(-sd[rows])]], witness, float(sd[rows].mean()))

    def optimum(
        self, caution: float, starts: Array, *, scattered: int = 128, cycles: int = _CYCLES
    ) -> tuple[Solution, list[Tail]]:
        """Return the best design with `caution` sd counted against each limit, and its tails."""
        scale = float(np.nanstd(self.values(self.domain.space.sample(32, rng=0)))) or 1.0
        witnesses = np.zeros((len(self.limits), self.dimension))
        offsets, tails = np.zeros(len(self.limits)), list[Tail]()

        def held(designs: Array) -> Array:
            x = self.points(designs, witnesses)
            excess = [limit.excess(x[:, k], caution) for k, (limit, _) in enumerate(self.limits)]
            return np.reshape(excess, (len(self.limits), len(designs))).T

        def programme(designs: Array) -> Array:
            cost = np.nan_to_num(self.objective.sign * self.values(designs) / scale, nan=1e6)
            return np.column_stack([cost, held(designs) + offsets])

        found = (
            solve(programme, self.domain, starts, self.rng, scattered=scattered)
            if scattered
            else None
        )
        design = starts[0] if found is None else found.x
        for cycle in range(cycles if self.limits or found is None else 0):
            tails = [self.tail(limit, p, design, caution) for limit, p in self.limits]
            witnesses = np.reshape([tail.witness for tail in tails], witnesses.shape)
            offsets = np.array([tail.quantile for tail in tails]) - held(design[None])[0]
            wide = scattered if cycle == 0 else 0
            found = solve(programme, self.domain, design[None], self.rng, scattered=wide, climbs=2)
            design = found.x
        assert found is not None
        return Solution(design, float(self.values(design[None])[0]), found.violation), tails

    def value_draws(self, designs: Array, outcomes: int = 512) -> Array:
        """Return `(count, n)` draws of the statistic, with the emulator's error in them."""
        x = self.points(designs, self.outcomes(outcomes))
        flat = x.reshape(-1, len(self.space))
        y = np.where(
            self.space.allows(flat), self.objective.emulator.draws(100, rng=self.rng)(flat), np.nan
        )
        return statistic_of(self.statistic, y.reshape(len(y), *x.shape[:2]), smooth=False)

    def objective_doubt(self, designs: Array) -> tuple[Array, Array]:
        """Return the emulator's typical sd at each design, and the point where it matters most."""
        x = self.points(designs, self._outcomes)
        flat = x.reshape(-1, len(self.space))
        sd = (self.objective.excess(flat, 1) - self.objective.excess(flat, 0)) * self.space.allows(
            flat
        )
        sd = sd.reshape(x.shape[:2]) * self.objective.scale
        return sd.mean(1), x[np.arange(len(x)), sd.argmax(1)]


def statistic_of(which: Statistic, y: Array, *, smooth: bool) -> Array:
    """Reduce the last axis, in which NaN is left out. A `smooth` probability has a slope."""
    match which.name:
        case "mean":
            return np.nanmean(y, axis=-1)
        case "variance":
            return np.nanvar(y, axis=-1)
        case "sd":
            return np.nanstd(y, axis=-1)
        case "median" | "quantile":
            return np.nanquantile(y, 0.5 if which.name == "median" else which.at, axis=-1)
    width = np.nanstd(y, axis=-1, keepdims=True) * (0.2 if smooth else 1e-9) + 1e-300
    return np.nanmean(ndtr((y - which.at) / width * (1 if which.name == "above" else -1)), axis=-1)
