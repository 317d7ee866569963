"""What counts as a failure: some limits on outputs, how they combine, and perhaps a crash."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from uqcore.analysis.reliability.limits import Cuts, EmulatedLimit
from uqcore.arrays import Array, Mask
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import CRASH, Belief
from uqcore.stages.search.limits import Limit


@dataclass(frozen=True)
class Crash(Limit):
    """A limit on a number that is 1 for a run that gave no result, and else 0."""

    output: str = ""
    sign: float = 1.0
    threshold: float = 0.5

    def values(self, job: Job) -> Array:
        return np.where(job.succeeded, 0.0, 1.0)

    def subject(self, problem: Problem) -> str:
        return CRASH

    def words(self, problem: Problem, *, kept: bool = False) -> str:
        return self.subject(problem)

    def emulated(self, belief: Belief) -> EmulatedLimit:
        return EmulatedLimit(belief.crashing, self.sign, self.threshold, 1.0)


@dataclass(frozen=True)
class Event:
    on_outputs: Sequence[Limit]
    """An output's two sides are next to each other."""
    needs_all: bool
    counts_crashes: bool

    @property
    def limits(self) -> list[Limit]:
        return [*self.on_outputs, *[Crash()] * self.counts_crashes]

    @property
    def _sides(self) -> list[list[int]]:
        positions = range(len(self.on_outputs))
        return [list(each) for _, each in groupby(positions, lambda k: self.on_outputs[k].output)]

    @property
    def cuts(self) -> Cuts:
        """With `needs_all`, every output must break its limit on one side or the other."""
        count = len(self.on_outputs)
        cuts: Cuts = [[k] for k in range(count)]
        if self.needs_all and count:
            cuts = list(product(*self._sides))
        return [*cuts, *[[count]] * self.counts_crashes]

    def values(self, job: Job) -> Array:
        """Return each limit's value in each run, as `(limits, runs)`."""
        return np.array([limit.values(job) for limit in self.limits])

    def happened(self, values: Array, problem: Problem) -> Mask:
        """Flag the runs that are failures, given their `values`."""
        pairs = zip(self.limits, values, strict=True)
        broken = np.array([limit.sign * (y - limit.level(problem)) > 0 for limit, y in pairs])
        return np.any([broken[list(cut)].all(axis=0) for cut in self.cuts], axis=0)

    def words(self, problem: Problem) -> str:
        each = [" or ".join(self.limits[k].words(problem) for k in sides) for sides in self._sides]
        joined = (", together with " if self.needs_all else " or ").join(each)
        return ", or ".join(filter(None, [joined, CRASH * self.counts_crashes]))
