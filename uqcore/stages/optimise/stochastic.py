"""Seeking the best designs for statistics of a stochastic simulator."""

from abc import abstractmethod
from dataclasses import replace
from math import ceil

import numpy as np
import xarray as xr
from scipy.special import ndtri

from uqcore.analysis.adaptive.constrained import SURE
from uqcore.analysis.adaptive.objectives import (
    Objective,
    Optimum,
    Sampled,
    best_point,
    deciding_batch,
    optimum_at,
)
from uqcore.analysis.adaptive.optimisation import NEAREST_NOISY
from uqcore.analysis.fronts.evolution import Criterion, FrontSearch
from uqcore.analysis.fronts.recalibration import ranks_of, recalibrated
from uqcore.analysis.fronts.uncertain import Outlook, designs_wanted
from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import Draws
from uqcore.emulators.known import Known
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.emulators.slgp.distributions import Statistic
from uqcore.stages.averaging.statistics import statistic
from uqcore.stages.base import Job, Problem, Wave
from uqcore.stages.density.stage import FEWEST, density_fitter
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.front.result import front_of_statistics
from uqcore.stages.optimise.result import Kept
from uqcore.stages.optimise.searches import Optimiser, domain_of, searched_space
from uqcore.stages.optimise.trust import UNSURE, spanning
from uqcore.stages.randomness import first_runs
from uqcore.stages.search.limits import Limit

_EXPLORING = 0.3  # of a random simulator's runs: more miss fewer basins, and leave fewer to decide
_BATCHES = 10  # for a random simulator: more adapt better, but each refits its density
_TESTING = 0.5  # of the runs, which test a design: fewer are more local, and give wider intervals
_MOST_TESTING = 2000  # which give a probability to 0.01; more cost time, and add little
_GUIDING_DRAWS = 48  # which give the objective's sd to a tenth
_GENERATIONS, _CHILDREN = 6, 96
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

    def estimate(self, aim: Aim, design: Array) -> Array:
        """Return an objective at a design, with an interval that its nearest runs bear out.

        It spans the density's own, and that of the density as those runs recalibrate it.
        """
        ok, space = self._job.ok, self._job.problem.space
        if not aim.functional:
            return np.full(3, design[space.names.index(aim.name)])
        density, which = self.of(aim.name), statistic(aim.functional)
        distances = ((density.box(ok.x) - density.box(design[None])) ** 2).sum(1)
        near = np.argsort(distances)[: min(ceil(_TESTING * ok.size), _MOST_TESTING)]
        ranks = ranks_of(density, ok.x[near], ok.y(aim.name)[near], self._rng)
        drawn = density.distributions(design[None])
        both = drawn, recalibrated(drawn, ranks, self._rng)
        return spanning(*(np.quantile(each.statistic(which), _ESTIMATE) for each in both))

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


class StatisticOptimiser(Optimiser):
    """Spreads the first three tenths of the runs evenly, and the rest where the answer may be."""

    effort = 10  # a statistic needs many runs where a value needs one
    most_runs = 100_000

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem)

    @abstractmethod
    def deciding(self, job: Job, size: int, rng: np.random.Generator) -> Array:
        """Return the designs of a later batch, for a job that sees only the searched inputs."""

    def propose(self, job: Job, room: int) -> Wave:
        designs, space = self._designs(_searched(job), room, self.size), job.problem.space
        x = space.sample(len(designs), rng=job.rng("random inputs", job.size))
        x[:, space.controls or slice(None)] = designs
        return Wave(x[space.allows(x)])

    def _designs(self, job: Job, room: int, batch: int | None) -> Array:
        space, rng = replace(job.problem.space, correlation=None), job.rng("batch", job.size)
        batch = batch or ceil((job.own.size + room) / _BATCHES)
        missing = max(FEWEST - job.ok.size, int((job.size + room) * _EXPLORING) - job.size)
        if missing > 0:
            size, old = min(max(missing, batch), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return space.from_unit(u)
        return self.deciding(job, min(batch, room), rng)


class OneStatistic(StatisticOptimiser):
    """For one aim, with no limits."""

    def deciding(self, job: Job, size: int, rng: np.random.Generator) -> Array:
        objective = (densities := Densities(job)).objective(self.aim)
        density = densities.of(self.output)
        return deciding_batch(objective, density, domain_of(job), job.ok.x, size, rng)

    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        objective, domain, x = Densities(job).objective(self.aim), domain_of(job), job.ok.x
        best = best_point(objective, domain, x, rng := job.rng("optimum"))
        return self.from_posterior(job, objective, optimum_at(best, objective, domain, x, rng))


class _Weighing(StatisticOptimiser):
    """For several statistics at once, be they aims or the risks of limits."""

    def _parts(
        self, job: Job, densities: Densities
    ) -> tuple[list[Sampled], list[Sampled], FrontSearch]:
        objectives = [densities.objective(aim) for aim in self.aims]
        risks = [densities.risk(limit) for limit in self.limits]
        limits = list(map(densities.criterion, self.limits, risks, self.allowed))
        domain, rng = domain_of(job), job.rng("search", job.size)
        criteria = list(map(_criterion, objectives))
        return (
            objectives,
            risks,
            FrontSearch(criteria, limits, domain, rng, _GENERATIONS, _CHILDREN),
        )

    def deciding(self, job: Job, size: int, rng: np.random.Generator) -> Array:
        """Share the runs among the front and its rivals by their errors. Half go to the flanks."""
        search = self._parts(job, Densities(job))[2]
        designs, stakes = Outlook(search, job.ok.x[-_CHILDREN:]).stakes()
        shares = stakes.sum(1) + 1e-300
        x = rng.choice(designs, size, p=shares / shares.sum())
        flanks = search.domain.around(x, size, rng, NEAREST_NOISY)
        is_taken = search.domain.holds(flanks) & search.domain.failures.safe(flanks)
        return np.where((is_taken & (np.arange(size) % 2 == 1))[:, None], flanks, x)

    def _chosen(
        self, search: FrontSearch, risks: list[Sampled], starts: Array
    ) -> tuple[Array, Array]:
        """Return the designs that are best less any luck, and `(n, limits, 3)` their risks."""
        m = len(self.aims)
        caution = np.repeat([Sampled.caution, SURE], [m, len(risks)])
        x = replace(search, caution=caution).front(starts, designs_wanted(m)).x
        ends = [np.quantile(each.draws(x), _ESTIMATE, axis=0) for each in risks]
        return x, np.reshape(ends, (len(risks), 3, len(x))).transpose(2, 0, 1)


class LimitedStatistic(_Weighing):
    """For one aim, with limits."""

    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        [objective], risks, search = self._parts(job, Densities(job))
        pool = Outlook(search, job.ok.x[-_CHILDREN:]).pool.x
        [best], [risk] = self._chosen(search, risks, pool)
        x = np.vstack([best, pool])
        is_kept = np.all(
            [r.draws(x) <= p for r, p in zip(risks, self.allowed, strict=True)], axis=0
        )
        is_kept[:, 0] = True  # each draw's own optimum is the best of what keeps that draw's limits
        values = np.where(is_kept, objective.draws(x), np.inf)
        optimum = Optimum(best, values[:, 0], x[values.argmin(1)], values.min(1))
        unsure = bool(np.any(risk[:, 2] > UNSURE * self.allowed))
        excess = risk[:, 0] / self.allowed - 1

        def excesses(x: Array) -> Array:
            return np.median([each.draws(x) for each in risks], axis=1) - self.allowed[:, None]

        result = self.from_posterior(job, objective, optimum, excess, excesses, unsure=unsure)
        result["limits"] = Kept.of_risks(risk).dataset()
        return result


class StochasticFront(_Weighing):
    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        _, risks, search = self._parts(job, densities := Densities(job))
        outlook = Outlook(search, job.ok.x[-_CHILDREN:])
        x, risk = self._chosen(search, risks, outlook.front.x)

        def estimates(design: Array) -> tuple[Array, Array]:
            values = np.array([densities.estimate(aim, design) for aim in self.aims])
            return values, values[:, 0] * [aim.sign for aim in self.aims]

        about = self.searched(job) | {"room": outlook.room}
        return front_of_statistics(self, search.domain.space, x, risk, estimates, about)


def _criterion(objective: Objective) -> Criterion:
    def criterion(x: Array) -> tuple[Array, Array]:
        mean, variance = objective.moments(x)
        return mean, np.sqrt(variance)

    return criterion


def _searched(job: Job) -> Job:
    """Return a job that sees only the controls, if there are any. Other inputs are then noise."""
    if not job.problem.space.controls:
        return job
    return replace(job, problem=replace(job.problem, space=searched_space(job.problem)))
