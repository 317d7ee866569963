"""Seeking the optimum of a deterministic output, or of a statistic of a random one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from uqcore.analysis.adaptive.candidates import without_repeats
from uqcore.analysis.adaptive.objectives import (
    Emulated,
    Objective,
    Sampled,
    deciding_batch,
    find_optimum,
)
from uqcore.analysis.adaptive.optimisation import Domain, next_runs
from uqcore.arrays import Array, Mask
from uqcore.designs import maximin_latin_hypercube
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.stages.base import Job, Problem, Wave, labels
from uqcore.stages.budget import Purpose, allowed
from uqcore.stages.density.stage import FEWEST, density_fitter
from uqcore.stages.emulator.stage import FEWEST_RUNS, emulators, fit_emulators
from uqcore.stages.optimise.result import BestInputs, Goal, SearchPath, slices_through
from uqcore.stages.result import tree
from uqcore.stages.shared.functional import Functional, describe, statistic
from uqcore.stages.shared.levels import at_best_levels, first_at_levels, spread
from uqcore.stages.shared.randomness import failure_model, first_runs, repeats_are_wasted

_ENDS = (0.025, 0.975)


@dataclass(frozen=True)
class Seeker(ABC):
    """A search for the least of `sign` times an output."""

    output: str
    sign: float
    functional: Functional = field(default="mean", kw_only=True)
    """What is optimised of an output that is random."""

    effort: ClassVar[int] = 1
    """How many times the usual runs it takes."""
    most_runs: ClassVar[int] = MOST_RUNS

    @property
    def subject(self) -> str:
        """What is optimised, in words."""
        return self.output

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def propose(self, job: Job, room: int, batch: int | None) -> Wave | None:
        """Return the next batch, of at most `room` runs."""

    @abstractmethod
    def result(self, job: Job) -> xr.DataTree: ...

    def about(self, job: Job, spread: float) -> dict[str, Any]:
        """Return the attributes of `BestInputs` that every search has."""
        return {
            "output": self.output,
            "subject": self.subject,
            "goal": Goal.MINIMUM if self.sign > 0 else Goal.MAXIMUM,
            "added": job.own.size,
            "batches": len(job.notes),
            "spread": spread,
            "unitless": statistic(self.functional).name in ("variance", "above", "below"),
            "failures": bool(failure_model(job).regions),
        }

    def path(self, job: Job, feasible: Mask | None = None) -> SearchPath:
        own, y = job.runs["run_stage"].values == job.name, job.y(self.output)
        return SearchPath(run=job.runs["run"].values, result=y, own=own, feasible=feasible)

    def from_posterior(self, job: Job, objective: Objective) -> xr.DataTree:
        """Return the result of a search with no limits, from joint draws of its objective."""
        ok, domain, sign = job.ok, domain_of(job), self.sign
        y, optimum = ok.y(self.output), find_optimum(objective, domain, ok.x, job.rng("optimum"))
        low, high = np.quantile(optimum.places, _ENDS, axis=0, method="nearest")
        value, same = sign * optimum.value, (ok.x == optimum.x).all(1)
        if isinstance(objective, Emulated) and not objective.emulator.noise_variance and same.any():
            value = y[same][:1]
        value_low, value_high = np.quantile(value, _ENDS)
        inside, best = np.flatnonzero(domain.holds(ok.x)), None
        if repeats_are_wasted(job.problem) and inside.size:
            best = inside[np.argmin(sign * y[inside])]
        spread = float(objective.moments(ok.x[:500])[0].std()) if np.ptp(y) else 0.0
        root = BestInputs(
            input=labels(job.problem.space.names),
            location=optimum.x,
            location_low=np.minimum(low, optimum.x),
            location_high=np.maximum(high, optimum.x),
            location_draws=optimum.places,
            value=value.mean(),
            value_low=value_low,
            value_high=value_high,
            regret=float(np.quantile(optimum.value - optimum.lowest, 0.95)),
            best_run_location=None if best is None else ok.x[best],
            best_run_value=None if best is None else y[best],
            **self.about(job, spread),
        )

        def band(x: Array) -> Array:
            draws = sign * objective.draws(x)
            return np.array([draws.mean(0), *np.quantile(draws, _ENDS, axis=0)])

        return tree(root, progress=self.path(job), slices=slices_through(optimum.x, domain, band))


@dataclass(frozen=True)
class ImprovementSeeker(Seeker):
    """Batches by expected improvement, until none is expected to gain `tolerance`."""

    tolerance: float

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def result(self, job: Job) -> xr.DataTree:
        emulator = emulators(job)[self.output]
        assert isinstance(emulator, ScalarEmulator)
        objective = Emulated(emulator, self.sign, job.rng("objective", job.size))
        return self.from_posterior(job, objective)

    def propose(self, job: Job, room: int, batch: int | None) -> Wave | None:
        if not allowed(job.problem, Purpose.SPREAD) and (
            wave := first_wave(job, room, 2 * len(job.problem.space) + 2)
        ):
            return wave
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
        before = job.notes[-1].get("gain", [np.inf])[0] if job.notes else np.inf
        if not len(x) or max(before, gain / scale) < self.tolerance:
            return None
        return at_best_levels(job, [emulator], x, {"gain": np.array([gain / scale])})


@dataclass(frozen=True)
class StatisticSeeker(Seeker):
    """Spreads the first three tenths of the runs evenly, and the rest where the optimum may be."""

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

    def result(self, job: Job) -> xr.DataTree:
        searched = _searched(job)
        return self.from_posterior(searched, self.objective(searched))

    def propose(self, job: Job, room: int, batch: int | None) -> Wave:
        designs, space = self._designs(_searched(job), room, batch), job.problem.space
        x = space.sample(len(designs), rng=job.rng("random inputs", job.size))
        x[:, space.controls or slice(None)] = designs
        return Wave(x[space.allows(x)])

    def _designs(self, job: Job, room: int, batch: int | None) -> Array:
        domain, rng = domain_of(job), job.rng("batch", job.size)
        space, batch = domain.space, batch or ceil((job.own.size + room) / 10)
        missing = max(FEWEST - job.ok.size, (job.size + room) * 3 // 10 - job.size)
        if missing > 0:
            size, old = min(max(missing, batch), room), space.to_unit(job.x)
            u = maximin_latin_hypercube(size, len(space), rng=rng, existing=old)
            return space.from_unit(u)
        return deciding_batch(self.objective(job), domain, job.ok.x, min(batch, room), rng)


def _searched(job: Job) -> Job:
    """Return a job that sees only the controls, if there are any. Other inputs are then noise."""
    space = job.problem.space
    if not space.controls:
        return job
    return replace(job, problem=replace(job.problem, space=space.subset(space.controls)))


def first_wave(job: Job, room: int, count: int) -> Wave | None:
    """Return a spread of runs, unless `count` have succeeded already."""
    count = (count + 1) // 2 if job.cheaper_runs else count
    if (missing := max(count, FEWEST_RUNS) - job.ok.size) <= 0:
        return None
    space, rng = job.problem.space, job.rng("first", job.size)
    if job.cheaper_runs:
        return first_at_levels(job, spread(job, 3 * missing), costly=min(missing, room))
    u = maximin_latin_hypercube(
        min(missing, room), len(space), rng=rng, existing=space.to_unit(job.x)
    )
    return Wave(without_repeats(space, space.from_unit(u), job.x, rng=rng))


def domain_of(job: Job) -> Domain:
    return Domain(replace(job.problem.space, correlation=None), failure_model(job))
