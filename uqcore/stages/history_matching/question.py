"""How much the emulator's error keeps inputs in that runs could rule out."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.observed import at_observed_sites
from uqcore.emulators.base import Emulator
from uqcore.inference.history_matching import Match, Region
from uqcore.stages.history_matching.summary import RESOLVED
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Measure, Notes, Question, Standing
from uqcore.wording import rough

JUDGED = 200
"""How many points of the region give the emulator's typical share of the variance there."""


@dataclass(frozen=True)
class Plausibility(Question):
    search: Callable[[Job, Mapping[str, Emulator]], tuple[Match, float, Region]]
    size: int
    waves: int

    def batch(self, problem: Problem, runs: int) -> int:
        return self.size

    def usual_runs(self, problem: Problem) -> int:
        return 2 * self.size

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return problem.observations

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing | None:
        if len(job.notes) >= self.waves and not job.problem.hurry:
            return None
        match, _, region = self.search(job, belief.emulators(list(job.problem.observations)))
        # An empty region gets one batch at its nearest misses, in case the emulator is wrong there.
        error = 0.0 if before.get("volume") == 0 else np.inf
        if region.volume:
            error = match.emulator_share(region.theta[:JUDGED]) / RESOLVED

        def acquisitions(count: int) -> list[Acquisition]:
            responses = [output.response for output in match.outputs]
            tolerances = [output.tolerance for output in match.outputs]
            rng = job.rng("wave", len(job.notes))
            return [at_observed_sites(responses, tolerances, region.theta, count, rng)]

        notes = {"volume": region.volume, "error": region.error, "runs": job.ok.size}
        return Standing(
            f"a share of {rough(region.volume)} of the inputs is not ruled out",
            Measure(error),
            acquisitions,
            notes={key: np.array(value) for key, value in notes.items()},
        )
