"""What the runs of a stochastic simulator say of each aim, and of each limit's risk."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.adaptive.objectives import (
    Sampled,
)
from uqcore.analysis.fronts.evolution import Criterion
from uqcore.analysis.fronts.recalibration import ranks_of, recalibrated
from uqcore.arrays import Array
from uqcore.emulators.base import Draws
from uqcore.emulators.known import Known
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.stages.averaging.statistics import statistic
from uqcore.stages.density.stage import density_fitter
from uqcore.stages.job import Job
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.search.limits import Limit

_MOST_TESTING = 2000  # which give a probability to 0.01; more cost time, and add little
_GUIDING_DRAWS = 48  # which give the objective's sd to a tenth
_ESTIMATE = (0.5, 0.025, 0.975)
_FAR_OFF = 10  # so that this outweighs the scatter of scores whose risks are all but 1
_SUREST = 1e-12  # the nearest to 0 or 1 that a probability may come, to have a normal score


class Densities:
    """The posterior of each aim and each limit's risk. An output's density is fitted once."""

    def __init__(self, job: Job) -> None:
        self._job, self._rng = job, job.rng("objective", job.size)
        self._fitted: dict[str, DensityEmulator] = {}

    def of(self, output: str) -> DensityEmulator:
        if output not in self._fitted:
            ok = self._job.ok
            self._fitted[output] = density_fitter(self._job)(ok.x, ok.y(output), rng=self._rng)
        return self._fitted[output]

    def _sampled(self, output: str, which: Statistic, sign: float) -> Sampled:
        density = self.of(output)
        few = density.draws(which, _GUIDING_DRAWS, rng=self._rng)
        return Sampled(density.draws(which), few, sign)

    def objective(self, aim: Aim) -> Sampled:
        if aim.functional:
            return self._sampled(aim.name, statistic(aim.functional), aim.sign)
        control = Known(self._job.problem.space.names.index(aim.name), self._job.ok.x)
        values = control.draws(1, rng=0)
        return Sampled(values, values, aim.sign)

    def estimates(self, aim: Aim, design: Array, count: int) -> Array:
        """Return `(2, 3)` estimates of an objective at a design, each with its interval.

        The first is the density's own. In the second, so many of the nearest runs recalibrate it.
        """
        ok, space = self._job.ok, self._job.problem.space
        if not aim.functional:
            return np.full((2, 3), design[space.names.index(aim.name)])
        density, which = self.of(aim.name), statistic(aim.functional)
        distances = ((density.box(ok.x) - density.box(design[None])) ** 2).sum(1)
        # Of runs at one design, the latest come first: they had no say in choosing it.
        near = np.lexsort((-np.arange(ok.size), distances))[: min(count, _MOST_TESTING)]
        ranks = ranks_of(density, ok.x[near], ok.y(aim.name)[near], self._rng)
        drawn = density.distributions(design[None])
        both = drawn, recalibrated(drawn, ranks, self._rng)
        return np.array([np.quantile(each.statistic(which), _ESTIMATE) for each in both])

    def risk(self, limit: Limit) -> Sampled:
        """Return the probability of breaking it on any side."""
        sides = [
            Statistic("above" if side.sign > 0 else "below", side.level(self._job.problem))
            for side in limit.sides
        ]

        def summed(density: DensityEmulator) -> Draws:
            return lambda x: density.over(
                x, lambda at, _: np.sum([at.statistic(s) for s in sides], 0)
            )

        density = self.of(limit.output)
        few = density.subset(self._rng.permutation(density.count)[:_GUIDING_DRAWS])
        return Sampled(summed(density), summed(few), 1)

    def risks_at(self, limits: Sequence[Limit], x: Array) -> Array:
        """Return the risks of some designs, with their intervals, as `(n, limits, 3)`."""
        ends = [np.quantile(self.risk(limit).draws(x), _ESTIMATE, axis=0) for limit in limits]
        return np.reshape(ends, (len(limits), 3, len(x))).transpose(2, 0, 1)

    def criterion(self, limit: Limit, risk: Sampled, allowed: float) -> Criterion:
        """Compare risks by their normal scores, which are nearer to normal than they are.

        A risk near 1 has no slope, so by how many sd the median breaks the limit is added.
        """
        median, problem = self._sampled(limit.output, Statistic("median"), 1), self._job.problem
        scale = self._job.ok.y(limit.output).std() or 1.0

        def criterion(x: Array) -> tuple[Array, Array]:
            scores, middle = (
                ndtri(risk.few(x).astype(float).clip(_SUREST, 1 - _SUREST)),
                median.moments(x)[0],
            )
            beyond = np.max(
                [0 * middle, *(s.sign * (middle - s.level(problem)) for s in limit.sides)], axis=0
            )
            return scores.mean(0) - ndtri(allowed) + _FAR_OFF * beyond / scale, scores.std(0)

        return criterion
