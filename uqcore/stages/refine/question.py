"""How far the emulators are from their targets, and which runs would bring them there."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from uqcore.analysis.adaptive.candidates import candidates
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.refinement import ErrorMap, where_errors_are
from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import settled_points
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Measure, Notes, Question, Standing
from uqcore.stages.validation.examination import examine, typical_spread
from uqcore.wording import percent

_POOL = 2048  # points over which the error is averaged, which gives it to about 2%


@dataclass(frozen=True)
class Accuracy(Question):
    targets: Mapping[str, float]
    size: int

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size

    def usual_runs(self, problem: Problem) -> int:
        return 2 * self.size

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return self.targets

    def maps(self, job: Job, belief: Belief) -> dict[str, ErrorMap]:
        """Map each output's error over the points that are new and likely to succeed, if any."""
        space, ok = job.problem.space, job.ok
        pool = candidates(space, _POOL, settled_points(job), rng=job.rng("pool", job.size))
        if not len(pool := pool[belief.failures.safe(pool)]):
            return {}
        fitted = belief.emulators(list(self.targets))
        return {name: ErrorMap(e, space, ok.x, ok.y(name), pool) for name, e in fitted.items()}

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing | None:
        if not (maps := self.maps(job, belief)):
            return None
        errors = {name: relative_error(found, job) for name, found in maps.items()}
        excess = np.array([errors[name] / target for name, target in self.targets.items()])

        @cache
        def not_valid() -> Array:
            found = examine(job)
            return np.array([found.verdict(name) is not Verdict.VALID for name in maps], float)

        def acquisitions(count: int) -> list[Acquisition]:
            weights = excess if excess.max() > 1 else not_valid()
            return [
                where_errors_are(list(maps.values()), weights, count, job.rng("batch", job.size))
            ]

        notes = {f"error_{name}": np.array([error]) for name, error in errors.items()}
        worst = list(errors)[excess.argmax()]
        return Standing(
            f"the emulator of {worst} errs by {percent(errors[worst])} of its spread",
            Measure(float(excess.max())),
            acquisitions,
            passes_test=lambda: not not_valid().any(),
            notes=notes | {"runs": np.array([job.size], float)},
        )


def relative_error(found: ErrorMap, job: Job) -> float:
    """Return the error over the output's spread. Of a random output, it is that of the mean."""
    scale = typical_spread(job.ok, found.y, found.emulator)
    error = float(np.sqrt(found.variance.mean())) if job.problem.stochastic else found.rms_error()
    return error / scale if scale else 0.0
