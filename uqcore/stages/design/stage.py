"""The `design` section: the first runs, spread over the inputs, and a map of all the runs."""

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.candidates import with_every_level, without_repeats
from uqcore.arrays import Array
from uqcore.designs import METHODS, Method
from uqcore.errors import SettingError
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave
from uqcore.stages.budget import Demand, Purpose
from uqcore.stages.design.result import describe_design
from uqcore.stages.design.summary import summarise_design
from uqcore.stages.shared.randomness import repeats_are_wasted
from uqcore.stages.summary import Summary

MOST_RUNS = 1_000_000


class Design(Stage):
    """The first runs, spread over the inputs' distributions."""

    name = "design"
    title = "Design"
    position = 10
    traits = (Trait.DIAGNOSTIC,)
    adaptive = False
    usual = True

    size: int | None = Field(None, ge=1, le=MOST_RUNS)
    """The number of points, counting any that were imported. By default 10 per input, or fewer
    to leave the later stages a part of the `budget`. Raising it keeps the runs and adds more."""
    method: Method = "maximin_latin_hypercube"
    """How the points are placed. Changing it starts a new design."""
    replicates: int = Field(1, ge=1, le=MOST_RUNS)
    """For a stochastic simulator, the number of runs at each point."""

    def check(self, problem: Problem) -> None:
        if not problem.executable and (given := sorted(self.model_fields_set)):
            raise SettingError(f"design.{given[0]}", "a table makes no new runs. Remove it.")
        if self.replicates > 1 and repeats_are_wasted(problem):
            raise SettingError(
                "design.replicates",
                "a deterministic simulator would repeat itself. Remove this, "
                "or set `simulator.stochastic: true`.",
            )
        if (runs := self.most_runs(problem)) > MOST_RUNS:
            raise SettingError(
                "design.replicates", f"that makes {runs:,} runs. The limit is {MOST_RUNS:,}."
            )

    def demand(self, problem: Problem) -> Demand:
        runs = (self.size or 10 * len(problem.space)) * self.replicates
        return Demand(runs, Purpose.SPREAD, chosen=self.size is not None, batch=self.replicates)

    def scheme(self) -> object:
        return self.method

    def propose(self, job: Job) -> Wave | None:
        problem, space = job.problem, job.problem.space
        discrete = all(item.discrete for item in space.inputs)
        if discrete and not repeats_are_wasted(problem):
            old, short = job.x[:: self.replicates], job.x[:0]
        else:
            old, short = np.unique(job.x, axis=0), self._missing_replicates(job)
        n = self.most_runs(problem) // self.replicates - len(old)
        if job.runs_left is not None:
            n = min(n, -((len(short) - job.runs_left) // self.replicates))
        if n <= 0:
            return Wave(short) if len(short) else None
        u = METHODS[self.method](n, len(space), rng=job.rng(), existing=space.to_unit(old))
        x = space.from_unit(u)
        if not problem.having(Trait.NEEDS_PRIOR_DRAWS):
            x = with_every_level(space, x, old, rng=job.rng("levels", len(old)))
        if discrete and repeats_are_wasted(problem):
            x = without_repeats(space, x, old, rng=job.rng("spare", len(old)))
        x = np.vstack([short, np.repeat(x, self.replicates, axis=0)])
        return Wave(x) if len(x) else None

    def _missing_replicates(self, job: Job) -> Array:
        points, counts = np.unique(job.own.x, axis=0, return_counts=True)
        return np.repeat(points, np.maximum(self.replicates - counts, 0), axis=0)

    def compute(self, job: Job) -> xr.DataTree:
        return describe_design(job, self.method)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_design(result, problem)
