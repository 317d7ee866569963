"""What a stage wants to learn. The search alone decides which runs are made, and when to stop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from uqcore.analysis.adaptive.candidates import without_repeats
from uqcore.analysis.adaptive.lookahead import Acquisition
from uqcore.arrays import Array
from uqcore.designs import maximin_latin_hypercube
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem

if TYPE_CHECKING:
    from uqcore.stages.search.belief import Belief
    from uqcore.stages.search.testing import Matters

Notes = Mapping[str, Array]
SLACK = 2.0
"""A settled question stays so up to this error, as further runs and samples move it a little."""
_BEFORE = 2.0  # the error that the look before may have had: a last batch can well halve it
_FEWEST_IN_A_BATCH = 4
_GROWTH = 10  # a batch is a tenth of the runs so far, as each further run teaches less


@dataclass(frozen=True)
class Measure:
    """How good an answer is, in units of its tolerance. An `error` of 1 is small enough."""

    error: float
    estimate: Array = field(default_factory=lambda: np.zeros(0))
    """The answer itself, if two looks must agree on it."""

    def is_settled(self, before: "Measure", slack: float = 1.0) -> bool:
        """Say whether the error is small, and the last runs bore out the look `before` them."""
        if not (self.error <= slack and before.error <= _BEFORE * slack):
            return False
        now, then = self.estimate, before.estimate
        return now.shape == then.shape and bool(np.all(abs(now - then) <= slack))


UNKNOWN = Measure(np.inf)


@dataclass(frozen=True)
class Standing:
    """What the runs so far say to a question."""

    answer: str
    """In a few words, for those who watch the search."""
    measure: Measure
    acquisitions: Callable[[int], Sequence[Acquisition]]
    """Given how many runs are wanted, the candidates for them. Several share the runs evenly."""
    before: Measure | None = None
    """That of the look before, if one look alone may not settle the question."""
    passes_test: Callable[[], bool] = lambda: True
    """A further condition, which is looked into only once the error is small."""
    tests: Callable[[int], Array] | None = None
    """Given a count, random points where the answer comes from, and some where nothing is thought
    to happen. Once the error is small they are run, and must bear the answer out."""
    matters: "Matters | None" = None
    """Which errors of those runs bear on the answer. By default, any that a user would notice."""
    tests_wanted: Callable[[], int] = lambda: 0
    """How many runs a test takes, if not its usual batch."""
    notes: Notes = field(default_factory=dict)
    """What to store with the runs that are chosen now. `Job.notes` has them back."""

    def is_settled(self) -> bool:
        """With `tests`, the error was small when they were chosen, and may have grown a little."""
        now, before = self.measure, self.before or self.measure
        if self.tests:
            now, before = before, now
        return now.is_settled(before) and self.passes_test()


def over_tolerance(error: float, tolerance: float) -> float:
    """A tolerance of 0 is never met."""
    return error / tolerance if tolerance else np.inf


def runs_seen(job: Job) -> int:
    return sum(level.size for level in job.levels)


def look_before(job: Job, batch: int) -> Notes:
    """Return the notes of the latest look whose runs have all ended, or `batch` runs since it."""
    seen = runs_seen(job)
    for notes in reversed(job.notes):
        if seen >= min(notes.get("planned", 0), notes.get("seen", 0) + batch):
            return notes
    return {}


class Question(ABC):
    """Only `assess` has no default."""

    @abstractmethod
    def assess(self, job: Job, belief: "Belief", before: Notes) -> Standing | None:
        """Judge the answer from the finished runs, or return None if no run could improve it.

        `before` are the notes of the last look that was a batch of runs ago, if there was one.
        `job.runs_left` is how many more runs this question may have.
        """

    def batch(self, problem: Problem, runs: int) -> int:
        """Return how many runs it takes in a round, when there are so many `runs`."""
        return max(_FEWEST_IN_A_BATCH, runs // _GROWTH)

    def usual_runs(self, problem: Problem) -> int:
        """Return about how many runs it takes on a smooth output, for `uqflow check`."""
        return 12 + 4 * len(problem.space)

    @property
    def seeks_crashes(self) -> bool:
        """Whether a crash is an answer to it, so that its runs may go where the solver fails."""
        return False

    def waits_for(self, problem: Problem) -> Collection[str]:
        """Name the stages whose questions must be settled first."""
        return ()

    def needs_in_full(self, problem: Problem) -> Collection[str]:
        """Name the outputs for which a quick emulator will not do, but only the study's own."""
        return ()

    def lacks(self, problem: Problem, succeeded: int, own: int) -> int:
        """Return how many runs must be `spread` before a first look, given those that there are."""
        return 0 if problem.space.fidelity else len(problem.space) + 2 - succeeded

    def spread(self, job: Job, belief: "Belief", count: int, taken: Array) -> Array:
        """Return points that need no emulator, away from those `taken`."""
        space, rng = job.problem.space, job.rng("first", len(taken))
        u = maximin_latin_hypercube(count, len(space), rng=rng, existing=space.to_unit(taken))
        return without_repeats(space, space.from_unit(u), taken, rng=rng)
