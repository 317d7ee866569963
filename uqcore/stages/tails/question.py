"""Whether rare inputs change an output's spread, and which runs would settle that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.arrays import Array, Mask
from uqcore.inputs import Value
from uqcore.space import Space
from uqcore.space_filling import farthest
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.predictions import Predicted, predicted_points
from uqcore.stages.search.question import UNKNOWN, Measure, Notes, Question, Standing
from uqcore.stages.search.scouts import REACH, End, ends_of, retreats
from uqcore.stages.search.testing import Tests
from uqcore.stages.tails.sample import TailSample
from uqcore.wording import percent

SD, ERROR = "sd:", "error:"
"""The notes on each emulated number, before its name."""
_FAR = 3.0  # a score between that of a scout and that of its retreat, which is not followed again
_LARGE = 0.5  # of the output's sd: such an error in 1 case in 200 moves the sd by about 1%
_MOST_SCENARIOS = 3  # whose ends are tried: each costs two runs per input


def is_large(job: Job, runs: Predicted) -> Mask:
    """The sd is that before any run in the tails, and within scenarios."""
    sd = job.notes[0].get(SD + runs.subject, runs.spread)
    return abs(runs.y - runs.mean) > _LARGE * sd


def tried_scenarios(problem: Problem) -> list[Mapping[str, Value]]:
    """Return the settings of the scenarios, or of the few that are farthest apart."""
    space, scenarios = problem.space, list(problem.scenarios.values()) or [{}]
    middles = [space.at(each).quantiles(np.full(len(space), 0.5)) for each in scenarios]
    p = space.probabilities(np.array(middles))
    rows = farthest(p, min(len(p), _MOST_SCENARIOS), p.mean(0, keepdims=True))
    return [scenarios[row] for row in sorted(rows)]


def tried_ends(problem: Problem) -> list[tuple[Space, End]]:
    """Return the ends that are to be tried, each with the inputs in its scenario."""
    spaces = map(problem.space.at, tried_scenarios(problem))
    return [(space, end) for space in spaces for end in ends_of(space, REACH)]


def samples_of(job: Job, belief: Belief) -> list[TailSample]:
    belief.emulators(_scalars(job.problem))
    return [TailSample(job, belief, settings) for settings in tried_scenarios(job.problem)]


def spreads_over(samples: Sequence[TailSample]) -> dict[str, tuple[float, float]]:
    """Return each number's sd within the scenarios, and its largest relative error in any."""
    found = {}
    for name in samples[0].spreads:
        sds, errors = np.transpose([(s.spreads[name].sd, s.spreads[name].error) for s in samples])
        found[name] = float(np.sqrt(np.mean(sds**2))), float(errors.max())
    return found


@dataclass(frozen=True)
class RareInputs(Question):
    """Its first tests are at the inputs' ends. Its error is that of the least known sd."""

    tolerance: float

    def batch(self, problem: Problem, runs: int) -> int:
        return max(super().batch(problem, 0), len(problem.space) // 2)

    def usual_runs(self, problem: Problem) -> int:
        return 2 * len(tried_ends(problem))

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        return _scalars(problem)

    def assess(self, job: Job, belief: Belief, before: Notes) -> Standing:
        samples, matters = samples_of(job, belief), partial(is_large, job)
        worst = max(samples, key=lambda sample: sample.error)
        scouts, tests = _scouts(job, samples), Tests.of(job, matters)

        def acquisitions(count: int) -> list[Acquisition]:
            followed = retreats(job.problem.space, tests.surprises) if tests.are_last else None
            return [replace(worst.acquisition(count), leading=followed)]

        notes: dict[str, Array] = {}
        for name, (sd, error) in spreads_over(samples).items():
            notes |= {SD + name: np.array(sd), ERROR + name: np.array(error)}
        return Standing(
            f"the sd of {worst.worst[0]} is known to {percent(worst.error)}",
            Measure(0.0 if len(scouts) else worst.error / self.tolerance),
            acquisitions,
            before=UNKNOWN if len(scouts) else None,
            tests=lambda count: scouts if len(scouts) else worst.x[worst.drawn(count)],
            matters=matters,
            tests_wanted=lambda: len(scouts),
            notes=notes,
        )


def _scouts(job: Job, samples: Sequence[TailSample]) -> Array:
    """Return a point at each end that no run has reached, and one short of any that crashed."""
    space = job.problem.space
    taken = np.vstack([job.with_alike.asked, predicted_points(job, job.notes)])
    crashed = job.own.x[~job.own.succeeded]
    nearer = retreats(space, crashed[abs(space.marginal_scores(crashed)).max(1) > _FAR])
    nearer = nearer[is_new(nearer, taken) & samples[0].is_usable(nearer)]
    return np.vstack([*(sample.scouts(taken) for sample in samples), nearer])


def _scalars(problem: Problem) -> list[str]:
    return [name for name, output in problem.outputs.items() if not output.dims]
