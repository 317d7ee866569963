"""Whether rare inputs change an output's spread, and which runs would settle that."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.lookahead import Acquisition, stakes_removed
from uqcore.analysis.adaptive.tails import Spread, widened_scores
from uqcore.arrays import Array, Indices, Mask
from uqcore.sampling.populations import systematic
from uqcore.stages.base import Job, Problem
from uqcore.stages.search.belief import Belief, extreme_name
from uqcore.stages.search.predictions import Predicted, predicted_points
from uqcore.stages.search.question import UNKNOWN, Measure, Notes, Question, Standing
from uqcore.stages.search.scouts import edge_scouts, retreats, unreached_ends
from uqcore.stages.search.testing import Tests
from uqcore.stages.summary import percent

REACH = 3.3
"""The normal score at which each input is tried. One case in 2,000 lies beyond it."""
SD, ERROR = "sd:", "error:"
"""The notes on each emulated number, before its name."""
_FAR = 3.0  # a score between that of a scout and that of its retreat, which is not followed again
_USUAL = 2.2  # the most for a scout's other scores, so that a surprise is its own input's doing
_SAMPLE = 1800  # weighted points, of which several lie beyond each end even with 20 inputs
_CANDIDATES = 300  # whose joint covariance costs their square
_TRIES = 30  # settings of the other inputs, for one at which an end is allowed
_WORST = 4  # outputs that a wave is aimed at, as each costs such a covariance
_LARGE = 0.5  # of the output's sd: such an error in 1 case in 200 moves the sd by about 1%


def is_large(runs: Predicted) -> Mask:
    return abs(runs.y - runs.mean) > _LARGE * runs.spread


def scouts_in(problem: Problem) -> int:
    """Count the ends of the inputs."""
    return 2 * sum(not item.levels for item in problem.space.inputs)


class TailSample:
    """A weighted sample of the inputs, and each output's spread over it.

    An array is watched through its largest and its smallest value.
    """

    def __init__(self, job: Job, belief: Belief) -> None:
        self._job, self._belief, space = job, belief, job.problem.space
        u, weights = widened_scores(_SAMPLE, len(space), job.rng("sample"))
        self.u, self.x = u, space.from_scores(u)
        weights = weights * self.is_usable(self.x) + 1e-300
        belief.emulators(_scalars(job.problem))
        self.spreads = {
            extreme_name(name, sign) if output.dims else name: Spread(
                belief.extreme(name, sign), self.x, weights / weights.sum(), job.rng("draws", name)
            )
            for name, output in job.problem.outputs.items()
            for sign in ((1, -1) if output.dims else (1,))
        }
        self.worst = sorted(self.spreads, key=lambda name: -self.spreads[name].error)[:_WORST]

    def is_usable(self, x: Array) -> Mask:
        return self._job.problem.space.allows(x) & self._belief.failures.safe(x)

    @cached_property
    def _stakes(self) -> Array:
        worst = [self.spreads[name] for name in self.worst]
        return np.array([(each.error**2 + 1e-12) * each.stakes for each in worst]) + 1e-300

    def drawn(self, count: int) -> Indices:
        """Draw rows at random, as often as they add to the error of the variances."""
        rng, shares = self._job.rng("drawn", self._job.size), self._stakes.sum(0)
        order = rng.permutation(len(shares))
        return rng.permutation(order[systematic(shares[order] / shares.sum(), count, rng)])

    def scouts(self) -> Array:
        """Return a point at each end that no run has reached, and one short of any that crashed."""
        job, space = self._job, self._job.problem.space
        taken = np.vstack([job.x, predicted_points(job, job.notes)])
        ends, crashed = unreached_ends(space, taken, REACH), job.own.x[~job.own.succeeded]
        nearer = retreats(space, crashed[abs(space.marginal_scores(crashed)).max(1) > _FAR])
        nearer = nearer[is_new(nearer, taken) & self.is_usable(nearer)]
        others = self.u[self.drawn(max(_TRIES, len(ends)))] if ends else self.u[:0]
        return np.vstack(
            [edge_scouts(space, ends, others.clip(-_USUAL, _USUAL), REACH, self.is_usable), nearer]
        )

    def acquisition(self, count: int, leading: Array) -> Acquisition:
        rows, repeats = np.unique(self.drawn(max(_CANDIDATES, count)), return_counts=True)
        stakes = self._stakes[:, rows] / self._stakes[:, rows].sum(0) * repeats
        emulators = [self.spreads[name].emulator for name in self.worst]
        return Acquisition(self.x[rows], emulators, stakes_removed(stakes), leading)


@dataclass(frozen=True)
class RareInputs(Question):
    """Its first tests are at the inputs' ends. Its error is that of the least known sd."""

    tolerance: float

    def batch(self, problem: Problem, runs: int) -> int:
        return max(super().batch(problem, 0), len(problem.space) // 2)

    def usual_runs(self, problem: Problem) -> int:
        return 2 * scouts_in(problem)

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return _scalars(problem)

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        sample, tests = TailSample(job, belief), Tests.of(job, is_large)
        error, scouts = sample.spreads[sample.worst[0]].error, sample.scouts()
        followed = retreats(job.problem.space, tests.surprises) if tests.are_last else job.x[:0]
        notes = {SD + name: np.array(each.sd) for name, each in sample.spreads.items()}
        notes |= {ERROR + name: np.array(each.error) for name, each in sample.spreads.items()}
        return Standing(
            f"the sd of {sample.worst[0]} is known to {percent(error)}",
            Measure(0.0 if len(scouts) else error / self.tolerance),
            lambda count: [sample.acquisition(count, followed)],
            before=UNKNOWN if len(scouts) else None,
            tests=lambda count: scouts if len(scouts) else sample.x[sample.drawn(count)],
            matters=is_large,
            tests_wanted=lambda: len(scouts),
            notes=notes,
        )


def _scalars(problem: Problem) -> list[str]:
    return [name for name, output in problem.outputs.items() if not output.dims]
