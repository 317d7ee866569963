"""Fresh runs that test a probability of failure, and what their errors do to it."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.analysis.reliability.unseen import probing_points
from uqcore.arrays import Array, Mask
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.reliability.estimate import NEGLIGIBLE, Risk
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.limits import Limit
from uqcore.stages.search.predictions import Predicted, predicted_runs
from uqcore.stages.search.testing import is_material, widening

_AMONG_FAILURES = 3  # runs for each scenario: enough to show errors of three times the stated size
_FEWEST_PROBES = 4  # that a scenario may have where it is thought safe, and else one for each input
_OF_THE_MARGIN = 1 / 3  # an error that takes less of it leaves a safe point well clear of the limit
_RECENT = 2  # waves: the test and the one before, whose emulators were much like the last
_NEAR = (
    0.5  # of the runs' sd: within this of the limit, an error tells of those that set the answer
)


def test_points(job: Job, risks: Sequence[Risk], count: int) -> Array:
    """Return random failures in each scenario, and points that are thought safe.

    There may be more than `count`. The two kinds take turns, so that any first few have both.
    """
    parts, each = [], ceil(count / len(risks))
    most = max(_FEWEST_PROBES, len(job.problem.space) // len(risks))
    for position, risk in enumerate(risks):
        rng, probability = job.rng("tests", job.size, position), max(risk.probability, NEGLIGIBLE)
        probes = probing_points(risk.sample, probability, job.x, most, rng)
        parts += [risk.sample.failures(max(_AMONG_FAILURES, each - len(probes)), rng), probes]
    turns = np.concatenate([np.arange(len(part)) for part in parts])
    return np.vstack(parts)[np.argsort(turns, kind="stable")]


def moves_the_margin(limits: Sequence[Limit], problem: Problem, runs: Predicted) -> Mask:
    """Flag the errors that took a run a good part of its way towards a limit, from either side."""
    found = np.zeros(len(runs.y), bool)
    for limit in (limit for limit in limits if limit.subject(problem) == runs.subject):
        gap = limit.level(problem) - runs.mean
        found |= (runs.y - runs.mean) * np.sign(gap) >= _OF_THE_MARGIN * abs(gap)
    return found & is_material(runs)


def widened(limit: Limit, job: Job, belief: Belief) -> EmulatedLimit:
    """Return a limit's emulator, with errors as large as those of the latest runs near it."""
    emulated = limit.emulated(belief)
    for runs in predicted_runs(job, job.notes[-_RECENT:]):
        if runs.subject == limit.subject(job.problem):
            is_near = abs(runs.mean - emulated.threshold) < _NEAR * runs.spread
            return replace(emulated, widening=widening(runs.misses[is_near]))
    return emulated
