"""Seeking the optimum of a deterministic output, or of a statistic of a random one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar

import numpy as np

from uqcore.analysis.adaptive.objectives import (
    Emulated,
    Objective,
    Sampled,
    deciding_batch,
)
from uqcore.analysis.adaptive.optimisation import Domain, next_runs
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.stages.base import Job, Problem, Wave
from uqcore.stages.density.stage import FEWEST, density_fitter
from uqcore.stages.emulator.stage import FEWEST_RUNS, emulators, fit_emulators
from uqcore.stages.shared.functional import Functional, describe, statistic
from uqcore.stages.shared.randomness import failure_model, first_runs


@dataclass(frozen=True)
class Seeker(ABC):
    """A search for the least of `sign` times an output."""

    output: str
    sign: float

    effort: ClassVar[int]
    """How many times the usual runs it takes."""
    most_runs: ClassVar[int]

    @property
    def subject(self) -> str:
        """What is optimised, in words."""
        return self.output

    @abstractmethod
    def needs(self, problem: Problem) -> tuple[str, ...]: ...

    @abstractmethod
    def objective(self, job: Job) -> Objective: ...

    @abstractmethod
    def propose(self, job: Job, room: int, batch: int | None) -> Wave | None:
        """Return the next batch, of at most `room` runs."""


@dataclass(frozen=True)
class ImprovementSeeker(Seeker):
    """Batches by expected improvement, until none is expected to gain `tolerance`."""

    tolerance: float

    effort = 1
    most_runs = MOST_RUNS

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def objective(self, job: Job) -> Emulated:
        emulator = emulators(job)[self.output]
        assert isinstance(emulator, ScalarEmulator)
        return Emulated(emulator, self.sign, job.rng("objective", job.size))

    def propose(self, job: Job, room: int, batch: int | None) -> Wave | None:
        name, rng = self.output, job.rng("batch", job.size)
        room, batch = min(room, MOST_RUNS - job.ok.size), batch or 4
        if job.ok.size < FEWEST_RUNS or room <= 0 or not np.ptp(job.ok.y(name)):
            return None
        emulator, scale = fit_emulators(job, [name])[name], job.ok.y(name).std()
        assert isinstance(emulator, ScalarEmulator)
        exploit = batch > 1 or room <= batch
        x, gain = next_runs(
            emulator, self.sign, domain_of(job), min(batch, room), exploit=exploit, rng=rng
        )
        before = job.notes[-1]["gain"][0] if job.notes else np.inf
        if not len(x) or max(before, gain / scale) < self.tolerance:
            return None
        return Wave(x, {"gain": np.array([gain / scale])})


@dataclass(frozen=True)
class StatisticSeeker(Seeker):
    """Spreads the first three tenths of the runs evenly, and the rest where the optimum may be."""

    functional: Functional

    effort = 10
    most_runs = 100_000

    @property
    def subject(self) -> str:
        return describe(self.functional, self.output)

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return first_runs(problem)

    def objective(self, job: Job) -> Sampled:
        rng, which = job.rng("objective", job.size), statistic(self.functional)
        density = density_fitter(job)(job.ok.x, job.ok.y(self.output), rng=rng)
        return Sampled(density, density.draws(which), density.draws(which, 48, rng=rng), self.sign)

    def propose(self, job: Job, room: int, batch: int | None) -> Wave:
        domain, rng = domain_of(job), job.rng("batch", job.size)
        space, batch = domain.space, batch or ceil((job.own.size + room) / 10)
        missing = max(FEWEST - job.ok.size, (job.size + room) * 3 // 10 - job.size)
        if missing > 0:
            size, old = min(max(missing, batch), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return Wave(space.from_unit(u))
        return Wave(deciding_batch(self.objective(job), domain, job.ok.x, min(batch, room), rng))


def domain_of(job: Job) -> Domain:
    return Domain(replace(job.problem.space, correlation=None), failure_model(job))
