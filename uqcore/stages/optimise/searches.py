"""What all optimisers share, and the one for a statistic of a stochastic simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.objectives import (
    Objective,
    Optimum,
    Sampled,
    best_point,
    deciding_batch,
    optimum_at,
)
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.validation.failures import FailureModel
from uqcore.arrays import Array, Mask
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.stages.averaging.statistics import Functional, describe, statistic
from uqcore.stages.base import Job, Problem, Wave, labels
from uqcore.stages.density.stage import FEWEST, density_fitter
from uqcore.stages.optimise.result import BestInputs, Goal, SearchPath, slices_through
from uqcore.stages.optimise.trust import errors_that_matter, widening
from uqcore.stages.randomness import failure_model, first_runs
from uqcore.stages.result import tree
from uqcore.stages.search.choice import CHEAP_FIRST_RUNS
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.question import Measure, Notes, Question, Standing
from uqcore.stages.search.testing import Tests
from uqcore.stages.summary import number

_ENDS = (0.025, 0.975)
_BATCH = 4  # the optima that an acquisition leads with, and one more
_WORTH_TESTING = 30  # runs; a shorter search would give up over a tenth of them to a batch of tests
_EXPLORING = 0.3  # of a random simulator's runs: more miss fewer basins, and leave fewer to decide
_BATCHES = 10  # for a random simulator: more adapt better, but each refits its density
_GUIDING_DRAWS = 48  # which give the objective's sd to a tenth
_SPREAD_RUNS = 500  # which give the objective's spread to 3%


@dataclass(frozen=True)
class Optimiser(ABC):
    """A search for the least of `sign` times an output."""

    output: str
    sign: float
    functional: Functional = field(default="mean", kw_only=True)
    """What is optimised of an output that is random."""
    size: int | None = field(default=None, kw_only=True)
    """The runs in a batch, if the study sets that."""

    effort: ClassVar[int] = 1
    """How many times the usual runs it takes."""
    most_runs: ClassVar[int] = MOST_RUNS

    @property
    def subject(self) -> str:
        """What is optimised, in words."""
        return self.output

    @property
    def is_unitless(self) -> bool:
        """Whether what is optimised lacks the output's unit."""
        return statistic(self.functional).name in ("variance", "above", "below")

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def result(self, job: Job) -> xr.DataTree: ...

    def about(self, job: Job, spread: float) -> dict[str, Any]:
        """Return the attributes of `BestInputs` that every search has."""
        return {
            "output": self.output,
            "subject": self.subject,
            "goal": Goal.MINIMUM if self.sign > 0 else Goal.MAXIMUM,
            "added": job.own.size,
            "batches": len(job.notes),
            "spread": spread,
            "unitless": self.is_unitless,
            "failures": bool(failure_model(job).regions),
        }

    def path(self, job: Job, feasible: Mask | None = None) -> SearchPath:
        own, y = job.runs["run_stage"].values == job.name, job.y(self.output)
        return SearchPath(run=job.runs["run"].values, result=y, own=own, feasible=feasible)

    def from_posterior(
        self, job: Job, objective: Objective, optimum: Optimum, **more: Any
    ) -> xr.DataTree:
        """Return the result of a search with no limits, from joint draws of its objective."""
        ok, domain, sign = job.ok, domain_of(job), self.sign
        low, high = np.quantile(optimum.places, _ENDS, axis=0, method="nearest")
        value_low, value_high = np.quantile(sign * optimum.value, _ENDS)
        spread = objective.moments(ok.x[:_SPREAD_RUNS])[0].std() if np.ptp(ok.y(self.output)) else 0
        answer = {
            "location": optimum.x,
            "location_low": np.minimum(low, optimum.x),
            "location_high": np.maximum(high, optimum.x),
            "location_draws": optimum.places,
            "value": sign * optimum.value.mean(),
            "value_low": value_low,
            "value_high": value_high,
            "regret": optimum.regret,
        }
        about = self.about(job, float(spread))
        root = BestInputs(input=labels(job.problem.space.names), **answer | more, **about)

        def band(x: Array) -> Array:
            draws = sign * objective.draws(x)
            return np.array([draws.mean(0), *np.quantile(draws, _ENDS, axis=0)])

        return tree(root, progress=self.path(job), slices=slices_through(optimum.x, domain, band))


class DeterministicOptimiser(Optimiser, Question):
    """It is a question of the search. Its error is the most that other inputs may yet gain."""

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size or _BATCH

    def usual_runs(self, problem: Problem) -> int:
        # A rough guide, for `check` to plan with.
        return (16 + 4 * len(problem.space)) * self.effort

    def first_runs(self, d: int) -> int:
        """Return how many runs a first look needs, for d inputs: twice those that fix a plane."""
        return 2 * d + 2

    def lacks(self, problem: Problem, succeeded: int, own: int) -> int:
        count = self.first_runs(len(problem.space))
        if not problem.space.fidelity:
            return count - succeeded
        # Cheaper runs stand in for half, and several are made for each at the last level.
        return CHEAP_FIRST_RUNS * ((count + 1) // 2 - succeeded)

    @property
    def required(self) -> Sequence[Limit]:
        return ()

    def subjects(self, job: Job) -> list[str]:
        """Name the emulated numbers: the objective's output, then each limit's."""
        return [self.output, *(limit.subject(job.problem) for limit in self.required)]

    def widened(self, job: Job, margins: Sequence[Margin]) -> list[Margin]:
        """Widen the emulators of those numbers by what their latest errors ask for."""
        each = zip(margins, self.subjects(job), [None, *self.required], strict=True)
        return [
            replace(margin, widening=widening(job, name, limit)) for margin, name, limit in each
        ]

    def standing(
        self,
        job: Job,
        value: float,
        gap: float,
        before: Notes,
        acquisitions: Callable[[int], Sequence[Acquisition]],
        tests: Callable[[int], Array],
    ) -> Standing:
        """Return the standing of a search whose optimality gap, over its tolerance, is `gap`."""
        goal = "least" if self.sign > 0 else "greatest"
        answer = f"the {goal} {self.subject} is {number(value)}"
        # An answer that the budget cuts short is tested too, with at least one whole batch.
        is_last = (job.runs_left or np.inf) < 2 * self.batch(job.problem, job.size)
        must_test = is_last and job.own.size >= _WORTH_TESTING and np.isfinite(value)
        return Standing(
            answer if np.isfinite(value) else "no design keeps the limits",
            Measure(min(gap, 1) if must_test else gap),
            acquisitions,
            before=Measure(float(before.get("gap", np.inf))),
            tests=tests,
            matters=errors_that_matter(job.problem, self.output, self.required),
            notes={"gap": np.array(gap)},
        )

    def about(self, job: Job, spread: float) -> dict[str, Any]:
        tests = Tests.of(job, errors_that_matter(job.problem, self.output, self.required))
        if not (tests.are_last and tests.ended):
            return super().about(job, spread)
        return super().about(job, spread) | {
            "tests": tests.record(),
            "surprised": not tests.passed,
        }


@dataclass(frozen=True)
class StatisticOptimiser(Optimiser):
    """Spreads the first three tenths of the runs evenly, and the rest where the optimum may be."""

    effort = 10  # a statistic needs many runs where a value needs one
    most_runs = 100_000

    @property
    def subject(self) -> str:
        return describe(self.functional, self.output)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem)

    def objective(self, job: Job) -> Sampled:
        rng, which = job.rng("objective", job.size), statistic(self.functional)
        density = density_fitter(job)(job.ok.x, job.ok.y(self.output), rng=rng)
        return Sampled(
            density, density.draws(which), density.draws(which, _GUIDING_DRAWS, rng=rng), self.sign
        )

    def result(self, job: Job) -> xr.DataTree:
        searched = _searched(job)
        objective, domain, x = self.objective(searched), domain_of(searched), searched.ok.x
        best = best_point(objective, domain, x, rng := job.rng("optimum"))
        return self.from_posterior(searched, objective, optimum_at(best, objective, domain, x, rng))

    def propose(self, job: Job, room: int) -> Wave:
        designs, space = self._designs(_searched(job), room, self.size), job.problem.space
        x = space.sample(len(designs), rng=job.rng("random inputs", job.size))
        x[:, space.controls or slice(None)] = designs
        return Wave(x[space.allows(x)])

    def _designs(self, job: Job, room: int, batch: int | None) -> Array:
        domain, rng = domain_of(job), job.rng("batch", job.size)
        space, batch = domain.space, batch or ceil((job.own.size + room) / _BATCHES)
        missing = max(FEWEST - job.ok.size, int((job.size + room) * _EXPLORING) - job.size)
        if missing > 0:
            size, old = min(max(missing, batch), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return space.from_unit(u)
        return deciding_batch(self.objective(job), domain, job.ok.x, min(batch, room), rng)


def withheld(answer: dict[str, Any]) -> dict[str, Any]:
    """Return NaN in the shape of each value. With no feasible design, there is no answer."""
    return {name: np.full(np.shape(value), np.nan)[()] for name, value in answer.items()}


def _searched(job: Job) -> Job:
    """Return a job that sees only the controls, if there are any. Other inputs are then noise."""
    space = job.problem.space
    if not space.controls:
        return job
    return replace(job, problem=replace(job.problem, space=space.subset(space.controls)))


def domain_of(job: Job, failures: FailureModel | None = None) -> Domain:
    return Domain(replace(job.problem.space, correlation=None), failures or failure_model(job))
