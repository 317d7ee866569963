"""How much the emulator's error widens the posterior, which runs would mend that, and test it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.observed import at_observed_sites
from uqcore.emulators.base import Emulator
from uqcore.stages.budget import Purpose, demands
from uqcore.stages.calibration.result import Updates
from uqcore.stages.calibration.testing import Located, PosteriorTests, candidates
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Measure, Notes, Question, Standing
from uqcore.wording import number

_NEGLIGIBLE = 0.03  # a posterior that is this much wider is within its own sampling error
_STALLED = 0.8  # of the widening before: a batch that leaves more has taught next to nothing
TESTS = 4  # runs: a fault over half of the posterior then escapes one time in sixteen
_SPARE = 4  # candidates for each test, as some may have been run or be likely to fail


@dataclass(frozen=True)
class Sharpness(Question):
    """Without `refine` it only tests the posterior, and aims runs only after a surprise."""

    locate: Callable[[Job, Mapping[str, Emulator], np.random.Generator], Located]

    def batch(self, problem: Problem, runs: int) -> int:
        batches = (demand.batch for demand in demands(problem, Purpose.REFINE).values())
        return min(batches, default=TESTS)

    def usual_runs(self, problem: Problem) -> int:
        return TESTS + 2 * len(problem.space) * _refines(problem)

    def waits_for(self, problem: Problem) -> Collection[str]:
        return demands(problem, Purpose.REFINE)  # since it has the runs that they leave

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return problem.observations if _refines(problem) else ()

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing | None:
        tests, refines = PosteriorTests.of(job), _refines(job.problem)
        has_passed = tests.are_last and tests.runs > 0 and not tests.surprises
        if not refines and (has_passed or _was_finished(job)):
            return None
        rng, fitted = job.rng("wave", len(job.notes)), belief.emulators([*job.problem.observations])
        found = self.locate(job, fitted, rng)
        # What looks like noise in the runs may be detail that they miss, so it too gets a batch.
        to_mend = found.widening
        batch = self.batch(job.problem, job.size)
        if not refines or (job.runs_left or 0) <= batch:  # the last runs are kept for the test
            to_mend = 1.0
        elif found.widening > _STALLED * before.get("widening", np.inf):
            to_mend = min(to_mend, max(found.reducible, float(before["reducible"])))

        def acquisitions(count: int) -> list[Acquisition]:
            tolerances = list(map(np.add, found.noise, found.discrepancy))
            return [at_observed_sites(found.responses, tolerances, found.theta, count, rng)]

        x, predictions = candidates(job, found, _SPARE * batch, rng)
        is_borne_out = not tests.surprises and tests.cover(job, found.theta)
        return Standing(
            f"the emulator widens the posterior {number(found.widening)} times",
            Measure((to_mend - 1) / _NEGLIGIBLE),
            acquisitions,
            passes_test=lambda: is_borne_out or not (tests.are_last and tests.runs),
            tests=lambda count: x[:count],
            matters=lambda runs: np.zeros(len(runs.y), bool),  # arrays too are judged above
            notes={
                "widening": np.array(found.widening),
                "reducible": np.array(found.reducible),
                **predictions,
            },
        )


def _refines(problem: Problem) -> bool:
    return bool(demands(problem, Purpose.REFINE))


def _was_finished(job: Job) -> bool:
    """Say whether a stored result had all these runs. New observations then cost no run."""
    if job.previous is not None and "population" in job.previous.children:
        return bool(job.previous["population"].attrs["runs"] >= job.ok.size)
    if job.previous is None or "history" not in job.previous.children:
        return False
    return bool(Updates.read(job.previous["history"]).runs[-1] >= job.ok.size)
