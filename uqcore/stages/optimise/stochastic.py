"""Seeking the best designs for statistics of a stochastic simulator."""

from abc import abstractmethod
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.constrained import SURE
from uqcore.analysis.adaptive.objectives import (
    NoisyOptimum,
    Objective,
    Sampled,
    best_point,
    deciding_batch,
    optimum_at,
)
from uqcore.analysis.adaptive.optimisation import NEAREST_NOISY
from uqcore.analysis.fronts.evolution import Criterion, FrontSearch
from uqcore.analysis.fronts.uncertain import Outlook, designs_wanted
from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.stages.density.stage import FEWEST
from uqcore.stages.job import Job, Wave
from uqcore.stages.optimise.densities import Densities
from uqcore.stages.optimise.front.result import front_of_statistics
from uqcore.stages.optimise.result import Kept
from uqcore.stages.optimise.searches import Optimiser, domain_of, searched_space
from uqcore.stages.optimise.trust import UNSURE, spanning
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import first_runs

_EXPLORING = 0.3  # of a random simulator's runs: more miss fewer basins, and leave fewer to decide
_BATCHES = 10  # for a random simulator: more adapt better, but each refits its density
_CONFIRMING = 0.15  # of a search's runs, the last: fewer leave a sharp optimum smoothed over
_FEWEST_CONFIRMING = 8  # by judgement: fewer give so wide an interval that they test nothing
_TESTING = 0.5  # of the runs, which test a front's design: fewer are more local, and less precise
_SLIGHT = 0.1  # of the objective's spread: a smaller gain is not worth giving up a tested design
_GENERATIONS, _CHILDREN = 6, 96


class StatisticOptimiser(Optimiser):
    """Spreads the first three tenths of the runs evenly, and the rest where the answer may be."""

    effort = 10  # a statistic needs many runs where a value needs one
    most_runs = 100_000

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem)

    @abstractmethod
    def deciding(self, job: Job, densities: Densities, size: int) -> Array:
        """Return designs that tell the possible answers apart. The job sees only those inputs."""

    def reserved(self, job: Job, room: int) -> int:
        """Return how many of its last runs the search keeps for a test of its answer."""
        return 0

    def later(self, job: Job, batch: int, room: int) -> Wave:
        """Return a batch that follows the evenly spread runs."""
        size = min(batch, room - self.reserved(job, room))
        return Wave(self.deciding(job, Densities(job), size))

    def propose(self, job: Job, room: int) -> Wave:
        designs, space = self._designs(_searched(job), room, self.size), job.problem.space
        x = space.sample(len(designs.x), rng=job.rng("random inputs", job.size))
        x[:, space.controls or slice(None)] = designs.x
        return replace(designs, x=x[space.allows(x)])

    def _designs(self, job: Job, room: int, batch: int | None) -> Wave:
        space, rng = replace(job.problem.space, correlation=None), job.rng("batch", job.size)
        batch = batch or ceil((job.own.size + room) / _BATCHES)
        missing = max(FEWEST - job.ok.size, int((job.size + room) * _EXPLORING) - job.size)
        if missing > 0:
            free = room - self.reserved(job, room)
            size, old = min(max(missing, min(batch, free)), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return Wave(space.from_unit(u))
        return self.later(job, batch, room)


class _SingleAim(StatisticOptimiser):
    """It makes its last runs at the answer.

    Those that decide where an optimum lies are on its flanks, and a density that is fitted to them
    alone rounds its tip off.
    """

    @abstractmethod
    def best(self, job: Job, densities: Densities) -> Array:
        """Return the design that looks best."""

    def reserved(self, job: Job, room: int) -> int:
        return ceil(_CONFIRMING * (job.own.size + room))

    def later(self, job: Job, batch: int, room: int) -> Wave:
        if room > self.reserved(job, room):
            return super().later(job, batch, room)
        x = np.tile(self.answer(job, Densities(job)), (min(batch, room), 1))
        return Wave(x, {"confirming": np.array(True)})

    def answer(self, job: Job, densities: Densities) -> Array:
        """Return the design that the last runs were made at, unless they have told against it."""
        best, domain = self.best(job, densities), domain_of(job)
        if not (job.notes and "confirming" in job.notes[-1] and job.own.size):
            return best
        tried, objective = job.own.x[-1:], densities.objective(self.aim)
        values = objective.draws(np.vstack([tried, best]))
        slight = _SLIGHT * self.objective_sd(job, objective)
        is_beaten = np.quantile(values[:, 1], 0.975) + slight < np.quantile(values[:, 0], 0.025)
        [risks] = densities.risks_at(self.limits, tried)
        is_safe = all(risks[:, 0] <= self.allowed) and all(risks[:, 2] <= UNSURE * self.allowed)
        is_usable = domain.holds(tried) & domain.failures.safe(tried)
        return tried[0] if is_usable[0] and is_safe and not is_beaten else best

    def confirming(self, job: Job, design: Array) -> int:
        """Count the runs that were made to test a design and succeeded, if they are enough."""
        waves = [k for k, notes in enumerate(job.notes) if "confirming" in notes]
        own = job.own.ok
        is_testing = np.isin(own.runs["run_wave"].values, waves)
        count = int(np.sum(is_testing & (own.x == design).all(1)))
        return count if count >= _FEWEST_CONFIRMING else 0

    def borne(self, job: Job, densities: Densities, design: Array) -> tuple[Array, dict[str, Any]]:
        """Return the objective's intervals by the runs at a design, or else by those nearest.

        With them come the result's fields that tell of that test.
        """
        made = self.confirming(job, design)
        count = max(made or ceil(_CONFIRMING * job.ok.size), _FEWEST_CONFIRMING)
        found = densities.estimates(self.aim, design, count)
        test = {"confirming": made, "confirmed": float(found[1, 0])} if made else {}
        return self.sign * found.ravel(), test


class OneStatistic(_SingleAim):
    """For one aim, with no limits."""

    def deciding(self, job: Job, densities: Densities, size: int) -> Array:
        objective, density = densities.objective(self.aim), densities.of(self.output)
        rng = job.rng("batch", job.size)
        return deciding_batch(objective, density, domain_of(job), job.ok.x, size, rng)

    def best(self, job: Job, densities: Densities) -> Array:
        objective = densities.objective(self.aim)
        return best_point(objective, domain_of(job), job.ok.x, job.rng("optimum"))

    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        x, objective = self.answer(job, densities := Densities(job)), densities.objective(self.aim)
        found = optimum_at(x, objective, domain_of(job), job.ok.x, job.rng("rivals"))
        borne, test = self.borne(job, densities, x)
        return self.from_posterior(job, objective, NoisyOptimum(**vars(found), borne=borne), **test)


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

    def deciding(self, job: Job, densities: Densities, size: int) -> Array:
        """Share the runs among the front and its rivals by their errors. Half go to the flanks."""
        search, rng = self._parts(job, densities)[2], job.rng("batch", job.size)
        designs, stakes = Outlook(search, job.ok.x[-_CHILDREN:]).stakes()
        shares = stakes.sum(1) + 1e-300
        x = rng.choice(designs, size, p=shares / shares.sum())
        flanks = search.domain.around(x, size, rng, NEAREST_NOISY)
        is_taken = search.domain.holds(flanks) & search.domain.failures.safe(flanks)
        return np.where((is_taken & (np.arange(size) % 2 == 1))[:, None], flanks, x)

    def _chosen(self, search: FrontSearch, starts: Array) -> Array:
        """Return the designs that are best less any luck."""
        m = len(self.aims)
        caution = np.repeat([Sampled.caution, SURE], [m, len(self.limits)])
        return replace(search, caution=caution).front(starts, designs_wanted(m)).x


class LimitedStatistic(_Weighing, _SingleAim):
    """For one aim, with limits."""

    def best(self, job: Job, densities: Densities) -> Array:
        search = self._parts(job, densities)[2]
        return self._chosen(search, Outlook(search, job.ok.x[-_CHILDREN:]).pool.x)[0]

    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        best = self.answer(job, densities := Densities(job))
        [objective], risks, search = self._parts(job, densities)
        [risk] = densities.risks_at(self.limits, best[None])
        x = np.vstack([best, Outlook(search, job.ok.x[-_CHILDREN:]).pool.x])
        is_kept = np.all(
            [r.draws(x) <= p for r, p in zip(risks, self.allowed, strict=True)], axis=0
        )
        is_kept[:, 0] = True  # each draw's own optimum is the best of what keeps that draw's limits
        values = np.where(is_kept, objective.draws(x), np.inf)
        borne, test = self.borne(job, densities, best)
        optimum = NoisyOptimum(best, values[:, 0], x[values.argmin(1)], values.min(1), borne)
        unsure = bool(np.any(risk[:, 2] > UNSURE * self.allowed))
        excess = risk[:, 0] / self.allowed - 1

        def excesses(x: Array) -> Array:
            return np.median([each.draws(x) for each in risks], axis=1) - self.allowed[:, None]

        result = self.from_posterior(
            job, objective, optimum, excess, excesses, unsure=unsure, **test
        )
        result["limits"] = Kept.of_risks(risk).dataset()
        return result


class StochasticFront(_Weighing):
    def result(self, job: Job) -> xr.DataTree:
        job = _searched(job)
        search = self._parts(job, densities := Densities(job))[2]
        outlook = Outlook(search, job.ok.x[-_CHILDREN:])
        x = self._chosen(search, outlook.front.x)
        risk, near = densities.risks_at(self.limits, x), ceil(_TESTING * job.ok.size)

        def estimates(design: Array) -> tuple[Array, Array]:
            each = (densities.estimates(aim, design, near) for aim in self.aims)
            values = np.array([spanning(*both) for both in each])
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
