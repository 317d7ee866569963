"""What all optimisers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.margins import Margin
from uqcore.analysis.adaptive.objectives import (
    Objective,
    Optimum,
)
from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.analysis.validation.failures import FailureModel
from uqcore.arrays import Array, Mask
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.space import Space
from uqcore.stages.fidelity.levels import FEWEST_COSTLY
from uqcore.stages.job import Job
from uqcore.stages.optimise.aims import Aim
from uqcore.stages.optimise.margins import emulated_constraint, emulated_objective
from uqcore.stages.optimise.result import (
    BestInputs,
    Goal,
    SearchPath,
    slices_through,
    without_answer,
)
from uqcore.stages.optimise.trust import errors_that_matter, widening
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import failure_model, knows_all
from uqcore.stages.result import labels, tree
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.choice import CHEAP_FIRST_RUNS
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.predictions import predicted_runs
from uqcore.stages.search.question import Measure, Notes, Question, Standing
from uqcore.stages.search.testing import Matters, Tests, is_surprise
from uqcore.wording import number

_ENDS = (0.025, 0.975)
_BATCH = 4  # the optima that an acquisition leads with, and one more
_CALM_WAVES = 2  # after a failed test: the first follows it up, and the second bears that out
_WORTH_TESTING = 30  # runs; a shorter search would give up over a tenth of them to a batch of tests
_SPREAD_RUNS = 500  # which give the objective's spread to 3%


@dataclass(frozen=True)
class Optimiser(ABC):
    """A search for the designs that serve some aims best, within some limits."""

    aims: Sequence[Aim]
    limits: Sequence[Limit]
    chances: Sequence[float]
    """With which each limit must hold, if its output is random."""
    tolerance: float
    size: int | None
    """The runs in a batch, if the study sets that."""
    calibrated: bool
    """Whether the random inputs follow the study's posterior, if it has one."""

    effort: ClassVar[int] = 1
    """How many times the usual runs it takes."""
    most_runs: ClassVar[int] = MOST_RUNS

    @property
    def aim(self) -> Aim:
        [only] = self.aims
        return only

    @property
    def output(self) -> str:
        return self.aim.name

    @property
    def sign(self) -> float:
        return self.aim.sign

    @property
    def allowed(self) -> Array:
        """The probability with which each limit may be broken."""
        return 1 - np.array(self.chances)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def result(self, job: Job) -> xr.DataTree: ...

    def searched(self, job: Job) -> dict[str, Any]:
        """Return the fields of `Searched` that every search has."""
        return {
            "added": job.made,
            "batches": len(job.notes),
            "failures": bool(failure_model(job).regions),
        }

    def about(self, job: Job, spread: float) -> dict[str, Any]:
        """Return those of `BestInputs`."""
        return self.searched(job) | {
            "input": labels(searched_space(job.problem).names),
            "output": self.output,
            "subject": self.aim.subject,
            "goal": Goal.MINIMUM if self.sign > 0 else Goal.MAXIMUM,
            "spread": spread,
            "unitless": self.aim.is_unitless,
        }

    def path(self, job: Job, feasible: Mask | None = None) -> SearchPath:
        own, y = job.runs["run_stage"].values == job.name, job.y(self.output)
        return SearchPath(run=job.runs["run"].values, result=y, own=own, feasible=feasible)

    def objective_sd(self, job: Job, objective: Objective) -> float:
        """Return the objective's sd among the runs."""
        if not np.ptp(job.ok.y(self.output)):
            return 0.0
        return float(objective.moments(job.ok.x[:_SPREAD_RUNS])[0].std())

    def from_posterior(
        self,
        job: Job,
        objective: Objective,
        optimum: Optimum,
        excess: Array | None = None,
        excesses: Callable[[Array], Array] | None = None,
        **more: Any,
    ) -> xr.DataTree:
        """Return a result from joint draws of the objective.

        `excess` is the optimum's over any limits, and `excesses` gives that of other points.
        """
        domain, sign = domain_of(job), self.sign
        low, high = np.quantile(optimum.places, _ENDS, axis=0, method="nearest")
        value_low, value_high = np.sort(sign * optimum.ends)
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
        if excess is not None and (excess > 0).any():
            answer = without_answer(domain.space, answer, excess)
        root = BestInputs(**answer | more, **self.about(job, self.objective_sd(job, objective)))

        def band(x: Array) -> Array:
            draws = sign * objective.draws(x)
            return np.array([draws.mean(0), *np.quantile(draws, _ENDS, axis=0)])

        slices = slices_through(optimum.x, domain, band, excesses)
        return tree(root, progress=self.path(job), slices=slices)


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
        # Cheaper runs stand in for most, and several are made for each at the last level.
        return CHEAP_FIRST_RUNS * (min((count + 1) // 2, FEWEST_COSTLY + 1) - succeeded)

    def subjects(self, job: Job) -> list[str]:
        """Name the emulated numbers: those of the aims, then each limit's."""
        names = [aim.name for aim in self.aims]
        return names + [limit.subject(job.problem) for limit in self.limits]

    @property
    def thresholds(self) -> list[Limit | None]:
        """For each of those numbers, the limit near which alone it counts, if there is one."""
        return [*(None for _ in self.aims), *self.limits]

    def margins(self, belief: Belief) -> list[Margin]:
        """Return the emulators of those numbers."""
        return [
            emulated_constraint(belief, at) if at else emulated_objective(belief, a.name, a.sign)
            for a, at in zip_longest(self.aims, self.thresholds)
        ]

    def matters(self, job: Job) -> Matters:
        each = zip(self.subjects(job), self.thresholds, strict=True)
        plain = [name for name, limit in each if not limit]
        return errors_that_matter(job.problem, plain, [*filter(None, self.thresholds)])

    def widened(self, job: Job, margins: Sequence[Margin]) -> list[Margin]:
        """Widen the emulators of those numbers by what their latest errors ask for."""
        each = zip(margins, self.subjects(job), self.thresholds, strict=True)
        return [
            replace(margin, widening=widening(job, name, limit)) for margin, name, limit in each
        ]

    def answer(self, value: float) -> str:
        """Word the objective's best value so far, if there is one."""
        return f"the {self.aim.best} is {number(value)}" if np.isfinite(value) else ""

    def standing(
        self,
        job: Job,
        answer: str,
        gap: float,
        before: Notes,
        acquisitions: Callable[[int], Sequence[Acquisition]],
        tests: Callable[[int], Array],
    ) -> Standing:
        """Return the standing of a search whose optimality gap, over its tolerance, is `gap`."""
        # An answer that the budget cuts short is tested too, with at least one whole batch.
        is_last = (job.runs_left or np.inf) < 2 * self.batch(job.problem, job.size)
        must_test = is_last and job.own.size >= _WORTH_TESTING and answer
        return Standing(
            answer or "no design keeps the limits",
            Measure(min(gap, 1) if must_test else gap),
            acquisitions,
            before=Measure(float(before.get("gap", np.inf))),
            tests=tests,
            matters=self.matters(job),
            notes={"gap": np.array(gap)},
        )

    def searched(self, job: Job) -> dict[str, Any]:
        tests = Tests.of(job, self.matters(job))
        if not (tests.are_last and tests.ended):
            return super().searched(job) | {"surprised": self._is_unresolved(job, tests)}
        return super().searched(job) | {"tests": tests.record(), "surprised": not tests.passed}

    def _is_unresolved(self, job: Job, tests: Tests) -> bool:
        """Say whether a test failed, and the latest waves have not since gone as predicted."""
        if not len(tests.surprises) or knows_all(job.ok):
            return False
        latest = predicted_runs(job, job.notes[-_CALM_WAVES:])
        return any(is_surprise(runs, self.matters(job)).any() for runs in latest)


def searched_space(problem: Problem) -> Space:
    """Return the inputs that are chosen: the controls, or all if none is a control."""
    return problem.space.subset(problem.space.controls or range(len(problem.space)))


def domain_of(job: Job, failures: FailureModel | None = None) -> Domain:
    return Domain(replace(job.problem.space, correlation=None), failures or failure_model(job))
