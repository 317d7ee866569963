"""The `refine` section: add runs where they most reduce the emulator's error."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.emulators.gp.options import MOST_RUNS
from uqcore.errors import SettingError
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand, Purpose
from uqcore.stages.checks import check_names
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.refine.question import Accuracy, relative_error
from uqcore.stages.refine.result import RefinedOutput, Refinement
from uqcore.stages.refine.summary import summarise_refinement
from uqcore.stages.search.belief import Belief
from uqcore.stages.summary import Summary
from uqcore.stages.validation.result import Judgement

Share = Annotated[float, Field(gt=0, lt=1)]


class Refine(Stage):
    """Further batches of runs, until the emulator is valid and accurate or the budget is spent."""

    name = "refine"
    title = "Refinement"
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

    def question(self, problem: Problem) -> Accuracy:
        return Accuracy(self.targets(problem), self.demand(problem).batch)

    def compute(self, job: Job) -> xr.DataTree:
        maps, groups = self.question(job.problem).maps(job, Belief(job, certain=True)), {}
        runs = [int(notes["runs"][0]) for notes in job.notes] + [job.size]
        for name, target in self.targets(job.problem).items():
            before = [notes.get(f"error_{name}", [np.nan])[0] for notes in job.notes]
            error = relative_error(maps[name], job) if maps else 0.0
            verdict = Judgement.read(job.results["validation"][name]).verdict
            groups[name] = RefinedOutput(
                error=np.array([*before, error]),
                target=target,
                met=error <= target,
                verdict=verdict,
            ).dataset()
        root = Refinement(
            run_count=np.array(runs),
            added=job.made,
            failed=job.made - sum(level.own.ok.size for level in job.levels),
            batches=len(job.notes),
            exhausted=not maps,
        )
        return xr.DataTree.from_dict({"/": root.dataset()} | groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_refinement(result, problem)
