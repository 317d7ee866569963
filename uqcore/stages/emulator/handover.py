"""A study's emulators, with what someone who lacks the study must know to use them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.stages.job import Job

UNTESTED = "not tested"
_BEST_FIRST = (Verdict.VALID, UNTESTED, Verdict.SUSPECT, Verdict.INVALID)


@dataclass(frozen=True)
class Handover:
    emulators: Mapping[str, Emulator]
    job: Job
    verdicts: Mapping[str, str]
    doubts: list[str]

    @cached_property
    def x(self) -> Array:
        """The points of the runs that succeeded, at any level of fidelity."""
        return np.vstack([level.ok.x for level in self.job.with_alike.levels])

    @property
    def ranges(self) -> Array:
        """The `(d, 2)` least and greatest values of the inputs among those runs."""
        return np.column_stack([self.x.min(0), self.x.max(0)])

    @property
    def verdict(self) -> str:
        """The worst of the outputs' verdicts."""
        return max(self.verdicts.values(), key=_BEST_FIRST.index)

    def extremes(self, output: str) -> tuple[Array, Array]:
        """Return the least and greatest value of each cell of an output, among the runs."""
        y = self.job.with_alike.ok.y(output)
        return np.fmin.reduce(y), np.fmax.reduce(y)

    def probes(self, count: int) -> Array:
        """Return points at which to compare a copy with the emulators: runs, and others."""
        rng = np.random.default_rng(0)
        # Each column is drawn apart from the others, which keeps levels whole and reaches corners.
        between = np.column_stack([rng.choice(column, count) for column in self.x.T])
        return np.vstack([rng.permutation(self.x)[:count], between])
