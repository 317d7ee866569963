"""Seeking the optimum of a deterministic output, with no limits and no random inputs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.objectives import Emulated, best_point, deciding_runs, optimum_at
from uqcore.analysis.adaptive.optimisation import Improvement
from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator
from uqcore.stages.budget import Purpose, allowed
from uqcore.stages.emulator.stage import emulators
from uqcore.stages.job import Job
from uqcore.stages.optimise.searches import DeterministicOptimiser, domain_of
from uqcore.stages.optimise.trust import LUCK, RESOLVED, noise_in, widening
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Notes, Question, Standing, over_tolerance


@dataclass(frozen=True)
class ImprovementOptimiser(DeterministicOptimiser):
    """Batches by expected improvement, until none is expected to gain `tolerance`."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return [self.output]

    def lacks(self, problem: Problem, succeeded: int, own: int) -> int:
        kind = Question if allowed(problem, Purpose.SPREAD) else DeterministicOptimiser
        return kind.lacks(self, problem, succeeded, own)

    def _objective(self, job: Job, emulator: ScalarEmulator) -> Emulated:
        return Emulated(emulator, self.sign, int(job.rng("objective", job.size).integers(2**32)))

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing | None:
        if not np.ptp(y := job.ok.y(self.output)):
            return None
        emulator, rng = belief.scalar(self.output), job.rng("batch", job.size)
        objective, domain = self._objective(job, emulator), domain_of(job, belief.failures)
        if emulator.noise_variance:
            best = best_point(objective, domain, job.ok.x, rng)
            optimum = optimum_at(best, objective, domain, job.ok.x, rng)
            noise = np.sqrt(emulator.noise_at(best[None])[0])
            enough = self.tolerance and max(self.tolerance, RESOLVED * noise / y.std())
            value, gap = optimum.value.mean(), over_tolerance(optimum.regret / y.std(), enough)
        else:
            found = Improvement(emulator, self.sign, domain, rng)
            value, gap = found.best, over_tolerance(found.most / y.std(), self.tolerance)

        def acquisitions(count: int) -> list[Acquisition]:
            if emulator.noise_variance:
                return [deciding_runs(emulator, optimum, domain, rng)]
            exploit = self.batch(job.problem, job.size) > 1 or job.runs_left == 1
            return [found.acquisition(count, exploit=exploit)]

        def tests(count: int) -> Array:
            """The first is the answer itself."""
            answer = best_point(objective, domain, job.ok.x, rng)
            return np.vstack([answer, domain.tests(answer, objective.optimistic, count, rng)[1:]])

        return self.standing(job, self.answer(self.sign * value), gap, before, acquisitions, tests)

    def result(self, job: Job) -> xr.DataTree:
        ok, domain, rng = job.ok, domain_of(job), job.rng("optimum")
        emulator = emulators(job)[self.output]
        assert isinstance(emulator, ScalarEmulator)
        objective = replace(self._objective(job, emulator), widening=widening(job, self.output))
        best, y = best_point(objective, domain, ok.x, rng), ok.y(self.output)
        # What each run shows the objective to be at most, even if it was lucky.
        remainder = emulator.mean(ok.x) - emulator.of_runs.mean(ok.x)
        shown = self.sign * (y + remainder) + LUCK * np.sqrt(emulator.noise_at(ok.x))
        shown[~domain.holds(ok.x)] = np.inf
        mean, variance = objective.moments(best[None])
        if not emulator.noise_variance and shown.min() < mean[0] - LUCK * np.sqrt(variance[0]):
            best = ok.x[shown.argmin()]
        optimum = optimum_at(best, objective, domain, ok.x, rng)
        more: dict[str, Any] = {"noise": noise_in({self.output: emulator}, best)}
        value = optimum.value.mean()
        is_exact = not (emulator.noise_variance or job.problem.space.is_extrapolated)
        if is_exact and (same := (ok.x == best).all(1)).any():
            value = self.sign * y[same][0]
            more |= dict.fromkeys(("value", "value_low", "value_high"), y[same][0])
        more["regret"] = max(optimum.regret, value - shown.min())
        if (inside := np.flatnonzero(np.isfinite(shown))).size:
            run = inside[np.argmin(self.sign * y[inside])]
            more |= {"best_run_location": ok.x[run], "best_run_value": y[run]}
        return self.from_posterior(job, objective, optimum, **more)
