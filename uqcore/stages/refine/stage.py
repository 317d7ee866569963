"""The `refine` section: add runs where they most reduce the emulator's error."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.candidates import candidates
from uqcore.analysis.adaptive.refinement import ErrorMap, best_batch
from uqcore.analysis.validation.verdict import Verdict, spread
from uqcore.arrays import Array
from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.errors import SettingError
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave
from uqcore.stages.budget import Demand, Purpose, room
from uqcore.stages.emulator.stage import FEWEST_RUNS, fit_emulators
from uqcore.stages.refine.result import RefinedOutput, Refinement
from uqcore.stages.refine.summary import summarise_refinement
from uqcore.stages.shared.checks import check_names
from uqcore.stages.shared.examination import examine
from uqcore.stages.shared.levels import at_best_levels
from uqcore.stages.shared.randomness import failure_model, settled_points
from uqcore.stages.summary import Summary
from uqcore.stages.validation.result import Judgement

Share = Annotated[float, Field(gt=0, lt=1)]
_POOL = 2048


class Refine(Stage):
    """Further batches of runs, until the emulator is valid and accurate or the budget is spent."""

    name = "refine"
    title = "Refinement"
    position = 30
    traits = (Trait.DIAGNOSTIC,)

    target: Share | Annotated[dict[str, Share], Field(min_length=1)] = 0.02
    """The root mean square error to reach, as a share of the output's standard deviation. Given by
    output, as in `{peak: 0.01}`, only those outputs are refined."""
    batch: int | None = Field(None, ge=1, le=500)
    """How many runs to make at a time: by default 2 per input, from 4 to 50."""
    budget: int | None = Field(None, ge=1, le=MOST_RUNS)
    """The most runs to add. By default what the study's `budget` leaves, or else 20 per input."""

    def needs(self, problem: Problem) -> tuple[str, ...]:
        return ("validation",)

    def follows(self, problem: Problem) -> tuple[str, ...]:
        return ("emulator",)

    def check(self, problem: Problem) -> None:
        if not problem.executable:
            raise SettingError(
                "refine", "a table makes no new runs, so its emulator cannot be refined."
            )
        check_names("refine.target", self.targets(problem), problem.outputs)

    def targets(self, problem: Problem) -> dict[str, float]:
        """Return the relative error that each refined output is to reach."""
        target = self.target
        return target if isinstance(target, dict) else dict.fromkeys(problem.outputs, target)

    def demand(self, problem: Problem) -> Demand:
        runs = self.budget or min(problem.budget or 20 * len(problem.space), MOST_RUNS)
        batch = self.batch or int(np.clip(2 * len(problem.space), 4, 50))
        return Demand(runs, Purpose.REFINE, batch=batch)

    def propose(self, job: Job) -> Wave | None:
        size = min(self.demand(job.problem).batch, room(self, job), MOST_RUNS - job.ok.size)
        if size <= 0 or job.ok.size < FEWEST_RUNS:
            return None
        targets, maps = self.targets(job.problem), self._maps(job)
        if not maps:
            return None
        errors = {name: _relative_error(found, job) for name, found in maps.items()}
        excess = np.array([errors[name] / target for name, target in targets.items()])
        if excess.max() <= 1:
            found = examine(job)
            excess = np.array([found.verdict(name) is not Verdict.VALID for name in targets], float)
            if not excess.any():
                return None
        each = list(maps.values())
        chosen = best_batch(each, excess, size, rng=job.rng("batch", job.size))
        notes = {f"error_{name}": np.array([error]) for name, error in errors.items()}
        notes["runs"] = np.array([job.size], float)
        return at_best_levels(job, [one.emulator for one in each], each[0].pool[chosen], notes)

    def _maps(self, job: Job) -> dict[str, ErrorMap]:
        """Map each output's error over the points that are new and likely to succeed, if any."""
        space, ok = job.problem.space, job.ok
        pool = candidates(space, _POOL, settled_points(job), rng=job.rng("pool", job.size))
        pool = pool[failure_model(job).safe(pool)]
        if not len(pool):
            return {}
        fitted = fit_emulators(job, list(self.targets(job.problem)))
        return {name: ErrorMap(e, space, ok.x, ok.y(name), pool) for name, e in fitted.items()}

    def compute(self, job: Job) -> xr.DataTree:
        maps, groups = self._maps(job), {}
        runs = [int(notes["runs"][0]) for notes in job.notes] + [job.size]
        for name, target in self.targets(job.problem).items():
            before = [notes.get(f"error_{name}", [np.nan])[0] for notes in job.notes]
            error = _relative_error(maps[name], job) if maps else 0.0
            verdict = Judgement.read(job.results["validation"][name]).verdict
            groups[name] = RefinedOutput(
                error=np.array([*before, error]),
                target=target,
                met=error <= target,
                verdict=verdict,
            ).dataset()
        root = Refinement(
            run_count=np.array(runs),
            added=job.own.size,
            failed=job.own.size - job.own.ok.size,
            batches=len(job.notes),
            exhausted=not maps,
        )
        return xr.DataTree.from_dict({"/": root.dataset()} | groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_refinement(result, problem)


def _relative_error(found: ErrorMap, job: Job) -> float:
    """Return the error over the output's spread. Of a random output, it is that of the mean."""
    even: Array = found.y[job.ok.runs["run_stage"].values != Refine.name]
    scale = (spread(even) if len(even) else 0.0) or spread(found.y)
    error = float(np.sqrt(found.variance.mean())) if job.problem.stochastic else found.rms_error()
    return error / scale if scale else 0.0
