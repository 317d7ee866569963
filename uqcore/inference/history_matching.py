"""History matching: rule out the parameters at which the simulator cannot match the observations.

The implausibility of θ is the largest over the sites of |y - E f(θ)| / sqrt(Var f(θ) + tolerance),
where the tolerance is the variance of the observation plus that of the discrepancy (Craig et
al., 1997; Vernon, Goldstein and Bower, 2010).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from uqcore.arrays import Array, Seed, blocks
from uqcore.inference.calibration.response import Response
from uqcore.inference.observations.rows import missed
from uqcore.progress import OnProgress, silent
from uqcore.sampling.subsets import descend
from uqcore.sampling.tempering import FIRST_STEP, Particles, Target, move
from uqcore.space import Space

_KEPT_SHARE = 0.2  # at each level: less needs fewer levels, but leaves fewer distinct points
_MOST_LEVELS = 60  # only a guard: they reach a volume of 1e-42
_SETTLED = 0.02  # the kept points' spread over their distance from the cutoff, at a minimum


@dataclass(frozen=True)
class Comparison:
    """One output's observations, and the variance `(m,)` by which a right θ may miss them."""

    response: Response
    values: Array
    tolerance: Array
    side: Array | float = 0.0
    """As in `Observed`. A limit is missed only from one side."""

    def misses(self, mean: Array) -> Array:
        return abs(missed(self.values - mean, self.side))


@dataclass(frozen=True)
class Match:
    prior: Space
    outputs: Sequence[Comparison]
    misses: int = 0
    """How many of each output's worst sites are ignored."""

    def by_output(self, theta: Array) -> Array:
        """Return the implausibilities `(n, outputs)`."""
        found = np.empty((len(theta), len(self.outputs)))
        for k, output in enumerate(self.outputs):
            rank = max(len(output.values) - 1 - self.misses, 0)
            for rows in blocks(len(theta), len(output.values), elements=2**20):
                mean, variance = output.response.marginals(theta[rows])
                errors = output.misses(mean) / np.sqrt(variance + output.tolerance)
                found[rows, k] = np.partition(errors, rank, axis=1)[:, rank]
        return found

    def emulator_share(self, theta: Array, *, with_mesh: bool = True) -> float:
        """Return the emulator's variance over the tolerance, typically, at the worst site."""
        each = [(o.response if with_mesh else o.response.of_runs, o) for o in self.outputs]
        shares = [(response.marginals(theta)[1] / o.tolerance).max(1) for response, o in each]
        return float(np.median(np.max(shares, axis=0)))

    def slack(self, theta: Array, cutoff: float) -> Array:
        """Return the further sd of discrepancy, by output, that would keep the one point θ in."""
        needed = []
        for output in self.outputs:
            mean, variance = output.response.marginals(theta[None])
            lacking = (output.misses(mean[0]) / cutoff) ** 2 - variance[0] - output.tolerance
            needed.append(np.sort(lacking)[max(len(lacking) - 1 - self.misses, 0)])
        return np.sqrt(np.maximum(needed, 0))


def three_sigma(sites: int) -> float:
    """Return the cutoff that keeps the true θ as surely over all sites as 3 sd does over one."""
    return float(-ndtri(ndtr(-3.0) / sites))


@dataclass(frozen=True)
class Region:
    """The parameters not ruled out or, if there are none, the least implausible ones found."""

    theta: Array
    implausibility: Array
    volume: float
    """Its prior probability."""
    error: float
    """The standard error of the volume's logarithm."""


def find_region(
    match: Match, cutoff: float, count: int, *, rng: Seed, progress: OnProgress = silent
) -> Region:
    """Sample the prior within the region by subset simulation.

    The cutoff is lowered in steps that each keep a fifth of the points, so the cost grows with
    the logarithm of the volume. The region is empty if the implausibility settles above it.
    """
    rng, d = np.random.default_rng(rng), len(match.prior)

    def score(z: Array, level: float) -> Array:
        theta = match.prior.unconstrained.from_unit(ndtr(z))
        found = match.by_output(theta).max(1)
        return np.where((found <= level) & match.prior.allows(theta), -found, -np.inf)

    length = FIRST_STEP

    def wander(z: Array, found: Array, level: float) -> tuple[Array, Array]:
        nonlocal length
        # At a vanishing power the score counts only where it is infinite.
        target, start = Target(partial(score, level=level), d), Particles(z, -found, length, 0)
        moved = move(target, start, 1e-100, rng)
        length = moved.step
        return moved.z, -moved.log_likelihood

    z = match.prior.allowed_scores(rng.standard_normal((count, d)))
    subsets = descend(
        z, -score(z, np.inf), wander, goal=cutoff, kept=_KEPT_SHARE, count=count, rng=rng
    )
    volume, variance = 1.0, 0.0
    for step, subset in enumerate(subsets):
        progress("ruling inputs out", step, None)
        z, found, level, share = subset.z, subset.values, subset.level, subset.share
        settled = level - found.min() <= _SETTLED * (level - cutoff)
        settled &= share > _KEPT_SHARE / 2  # not just the few below a plateau
        if found.min() > cutoff and (step >= _MOST_LEVELS or (settled and step > 1)):
            volume = 0.0
            break
        volume *= share
        # Var log(share) = 1 / kept - 1 / count, doubled once moves have correlated the points.
        variance += (1 / share - 1) / count * (2 if step else 1)
        if level == cutoff or step >= _MOST_LEVELS:
            if share < 1:
                z, found = subset.narrowed(count, wander, rng)
            break
    return Region(match.prior.from_unit(ndtr(z)), found, volume, float(np.sqrt(variance)))
