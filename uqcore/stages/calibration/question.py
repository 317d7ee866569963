"""How much the emulator's error widens the posterior, and which runs would mend that."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.analysis.adaptive.observed import at_observed_sites
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration.identification import widening
from uqcore.inference.calibration.posterior import Posterior
from uqcore.inference.calibration.real_system import spaced
from uqcore.sampling.tempering import temper
from uqcore.stages.base import Job, Problem
from uqcore.stages.budget import Purpose, demands
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.question import Measure, Notes, Question, Standing

_NEGLIGIBLE = 0.03  # a posterior that is this much wider is within its own sampling error
_STALLED = 0.8  # of the widening before: a batch that leaves more has taught next to nothing
_DRAWS = 64  # of the posterior, at which the widening is found


@dataclass(frozen=True)
class Sharpness(Question):
    posterior: Callable[[Job, Mapping[str, Emulator]], Posterior]
    particles: int

    def batch(self, problem: Problem, runs: int) -> int:
        return min(demand.batch for demand in demands(problem, Purpose.REFINE).values())

    def usual_runs(self, problem: Problem) -> int:
        return 2 * len(problem.space)

    def waits_for(self, problem: Problem) -> Collection[str]:
        return demands(problem, Purpose.REFINE)  # since it has the runs that they leave

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return problem.observations

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        rng = job.rng("wave", len(job.notes))
        posterior = self.posterior(job, belief.emulators(list(job.problem.observations)))
        z = temper(posterior.target, self.particles, rng=rng, progress=job.progress).z
        z, most = rng.permutation(z), max(len(output.sites) for output in posterior.outputs)
        found = widening(posterior, z[spaced(len(z), _DRAWS, most)])
        # What looks like noise in the runs may be detail that they miss, so it too gets a batch.
        to_mend = found.emulator
        if found.emulator > _STALLED * before.get("widening", np.inf):
            to_mend = min(to_mend, max(found.reducible, float(before["reducible"])))

        def acquisitions(count: int) -> list[Acquisition]:
            outputs = zip(posterior.outputs, posterior.errors(z), strict=True)
            tolerances = [np.median(o.noise(e) + e.sd[:, None] ** 2, axis=0) for o, e in outputs]
            responses = [output.response for output in posterior.outputs]
            return [at_observed_sites(responses, tolerances, posterior.theta(z), count, rng)]

        return Standing(
            f"the emulator widens the posterior {found.emulator:.3g} times",
            Measure((to_mend - 1) / _NEGLIGIBLE),
            acquisitions,
            notes={"widening": np.array(found.emulator), "reducible": np.array(found.reducible)},
        )
