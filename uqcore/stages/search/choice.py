"""One look of the search: which questions are settled, and which runs the others get."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.arrays import Array, Mask
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.stages.emulator.stage import FEWEST_RUNS
from uqcore.stages.fidelity.levels import (
    best_runs,
    checks_of_wild_runs,
    first_at_levels,
    joined,
    positions,
)
from uqcore.stages.job import Job, Wave
from uqcore.stages.randomness import knows_all, settled_points
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.predictions import predictions
from uqcore.stages.search.question import SLACK, Question, Standing, look_before, runs_seen
from uqcore.stages.search.testing import TEST, Tests, stamp
from uqcore.wording import rough

CHEAP_FIRST_RUNS = 3  # for each one at the last level of fidelity
_SPARE_TESTS = 8  # times as many are drawn again, where some were run before or would crash


@dataclass(frozen=True)
class Asker:
    """A question, with what the study holds for it."""

    question: Question
    job: Job
    """With the runs that have ended."""
    room: int
    """How many more runs it may have."""
    budget: int
    """How many it may have in all."""
    pending: int = 0
    """How many of its own are under way."""
    has_rested: bool = False
    """Whether it was settled at an earlier look, since when more runs have ended."""

    @property
    def batch(self) -> int:
        return self.question.batch(self.job.problem, self.job.size)


@dataclass
class Choice:
    waves: dict[str, Wave] = field(default_factory=dict)
    """By stage. A question that is not here wants no run now."""
    standings: dict[str, str] = field(default_factory=dict)
    """Each question's answer and error, in words."""
    settled: set[str] = field(default_factory=set)
    """The stages that want no more runs at all."""


@dataclass(frozen=True)
class _Want:
    asker: Asker
    runs: int
    standing: Standing | None
    """None while it is too early for a look."""
    is_testing: bool = False


def choose(
    askers: Sequence[Asker], belief: Belief, pending: Wave, workers: int | None = None
) -> Choice:
    """Give each open question its batch, or else its share of the runs for some free `workers`.

    Each run is chosen as if those that are `pending`, or were chosen before it, had been made.
    """
    choice, wants = Choice(), []
    for asker in askers:
        if want := _want(asker, belief, len(pending.x), choice):
            wants.append(want)
    counts, earlier = _shares(wants, workers), len(pending.x)
    for want, count in zip(wants, counts, strict=True):
        job = want.asker.job
        if count > 0 and len((wave := _wave(want, belief, pending, count)).x):
            # `look_before` goes by these. A run may yet be dropped, so only one of them counts.
            seen, planned = runs_seen(job), runs_seen(job) + earlier + 1
            counted = {"seen": np.array(seen, float), "planned": np.array(planned, float)}
            choice.waves[job.name] = replace(wave, notes={**wave.notes, **counted})
            pending = joined(job, pending, wave)
        elif count > 0 and not want.asker.pending:
            choice.settled.add(job.name)  # no point is left that it could use
    return choice


def _want(asker: Asker, belief: Belief, pending: int, choice: Choice) -> _Want | None:
    question, job = asker.question, asker.job
    if asker.room <= 0 or job.ok.size >= MOST_RUNS or knows_all(job.ok):
        choice.settled |= set() if asker.pending else {job.name}
        return None
    # Runs that are like its own spare it the first ones, but for a few to read answers off.
    made = job.ok.size if job.ok.size < FEWEST_RUNS else job.with_alike.ok.size
    if _lacks(asker, made, 0) > 0:
        choice.standings[job.name] = "making its first runs"
        return _Want(asker, max(0, _lacks(asker, made + pending, asker.pending)), None)
    own = replace(job, runs_left=asker.room)
    standing = question.assess(own, belief, look_before(job, asker.batch))
    if standing is None:
        choice.settled.add(job.name)
        return None
    measure, tests = standing.measure, Tests.of(job, standing.matters)
    if asker.has_rested:
        is_settled = measure.is_settled(standing.before or measure, SLACK)
    else:
        is_settled = standing.is_settled()
    is_testing = False
    if standing.tests:
        is_waiting = tests.are_last and asker.pending > 0 and tests.ended < asker.batch
        is_settled = is_settled and tests.passed and not is_waiting
        is_reopened = tests.are_last and len(tests.surprises) > 0
        is_last_chance = asker.room < 2 * asker.batch
        is_small = measure.error <= (SLACK if is_waiting or is_last_chance else 1)
        is_testing = is_small and not (is_settled or is_reopened) and standing.passes_test()
    state = f"error {rough(measure.error)} times the tolerance".replace("inf", "many")
    state = "settled" if is_settled else "testing it" if is_testing else state
    choice.standings[job.name] = f"{standing.answer}; {state}"
    if is_settled:
        choice.settled.add(job.name)
        return None
    runs = (is_testing and standing.tests_wanted()) or asker.batch
    return _Want(asker, runs, standing, is_testing)


def _lacks(asker: Asker, succeeded: int, pending: int) -> int:
    own = asker.job.made + pending
    return max(asker.question.lacks(asker.job.problem, succeeded, own), FEWEST_RUNS - succeeded)


def _shares(wants: Sequence[_Want], workers: int | None) -> list[int]:
    """Scale what the questions want to the free workers, and to what the budget leaves."""
    if not wants:
        return []
    runs = np.array([want.runs for want in wants], float)
    if workers is not None:
        weights = np.array([want.asker.batch for want in wants])
        is_first = np.array([want.standing is None for want in wants])
        shares = np.ceil(workers * weights / weights.sum())
        # Half of its budget is kept for runs that are chosen with the first half known.
        most = [min(ceil(w.asker.budget / 2) - w.asker.pending, _unreserved(w)) for w in wants]
        runs = np.maximum(runs * is_first, np.minimum(shares, most))
    job = wants[0].asker.job
    runs = np.minimum(runs, [want.asker.room for want in wants])
    left = min(MOST_RUNS - job.size, np.inf if job.runs_left is None else job.runs_left)
    return [ceil(each * min(1, left / max(runs.sum(), 1))) for each in runs]


def _unreserved(want: _Want) -> int:
    """Keep a last batch to bear out the answer, while more than one is under way."""
    asker, standing = want.asker, want.standing
    needs_two_looks = standing and (standing.before or standing.tests) and not want.is_testing
    return asker.room - asker.batch * bool(needs_two_looks and asker.pending > asker.batch)


def _distinct(x: Array) -> Array:
    return x[np.sort(np.unique(x, axis=0, return_index=True)[1])]


def _wave(want: _Want, belief: Belief, pending: Wave, count: int) -> Wave:
    question, job, standing = want.asker.question, want.asker.job, want.standing
    x, wave = job.x[:0], Wave(job.x[:0])

    def is_usable(points: Array) -> Mask:
        taken = np.vstack([settled_points(job), pending.x, x])
        return is_new(points, taken) & job.problem.space.allows(points)

    def is_promising(points: Array) -> Mask:
        return is_usable(points) & (question.seeks_crashes or belief.failures.safe(points))

    if standing is None:
        costly = max(min(count, FEWEST_RUNS), count // CHEAP_FIRST_RUNS)
        first = question.spread(job, belief, count, np.vstack([job.levels[0].x, pending.x]))
        return first_at_levels(job, first[is_usable(first)], belief.kept, costly=costly)
    if want.is_testing and standing.tests:  # at the last level of fidelity, which is the default
        for drawn in (count, _SPARE_TESTS * count):
            if len(x) < count:
                points = _distinct(standing.tests(drawn))
                x = np.vstack([x, points[is_promising(points)]])[:count]
        notes = {**standing.notes, **belief.kept, **predictions(belief, x), TEST: stamp(job)}
        return Wave(x, notes)
    acquisitions = standing.acquisitions(count)[:count]
    if (checks := checks_of_wild_runs(job)) and is_new(checks.x, pending.x).all():
        x = (wave := checks).x
    for position, offer in enumerate(acquisitions):
        spent = int(np.sum(np.take(job.costs, positions(job, wave))) / sum(job.costs) + 0.5)
        if (share := ceil((count - spent) / (len(acquisitions) - position))) <= 0:
            break
        if offer.leading is not None:  # which may be sent to find where the crashes begin
            leading = _distinct(offer.leading)
            offer = replace(offer, leading=leading[is_usable(leading)])
        more = best_runs(job, offer, is_promising(offer.x), joined(job, pending, wave), share)
        x = (wave := joined(job, wave, more)).x
    costly = x[positions(job, wave) == len(job.costs) - 1]
    return replace(wave, notes={**standing.notes, **belief.kept, **predictions(belief, costly)})
