"""The `fidelity` section: what cheaper levels saved, and how far the finest mesh is from exact."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.errors import SettingError
from uqcore.stages.base import Stage
from uqcore.stages.doubts import Doubt
from uqcore.stages.emulator.stage import FEWEST_RUNS, fewest_runs, require_runs
from uqcore.stages.fidelity.meshes import mesh_doubts, mesh_error
from uqcore.stages.fidelity.result import LevelRuns
from uqcore.stages.fidelity.saving import compared
from uqcore.stages.fidelity.summary import summarise_levels
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.result import together, tree
from uqcore.stages.summary import Summary

_MOST_COMPARED = 6  # outputs, each of which takes a learning curve


class Levels(Stage):
    """What the cheaper levels of a `fidelity` input were worth, and how its mesh converges."""

    name = "fidelity"
    title = "Levels of fidelity"
    version = 2
    usual = True
    traits = (Trait.ACCOMPANIES,)

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        return problem.space.fidelity is not None

    def check(self, problem: Problem) -> None:
        if not (fidelity := problem.space.fidelity):
            raise SettingError(self.name, "this needs an input with `fidelity`")
        require_deterministic(
            problem, f"inputs.{fidelity.name}", "this needs a deterministic simulator"
        )

    def compute(self, job: Job) -> xr.DataTree:
        names, is_sized = list(job.problem.outputs), job.problem.space.is_extrapolated
        fidelity = job.problem.space.fidelity
        assert fidelity
        cheaper = zip(fidelity.levels, job.levels[:-1], strict=False)
        unused = [str(level) for level, at in cheaper if at.with_alike.ok.size < FEWEST_RUNS]
        has_cheap = len(unused) < len(job.cheaper_runs)
        runs, lacking = np.array([at.size for at in job.levels]), is_sized and not has_cheap
        root = LevelRuns(
            runs=runs, cost=np.array(job.costs), unextrapolated=lacking, unused=unused or None
        )
        if job.ok.size < fewest_runs(job) or not has_cheap:
            return tree(root)
        ok, groups = require_runs(job), {"/": root.dataset()}
        for name in names if is_sized else names[:_MOST_COMPARED]:
            pairs = compared(ok, name) if name in names[:_MOST_COMPARED] else None
            found = [pairs, mesh_error(ok, name) if is_sized else None]
            if any(found):
                groups[name] = together(*filter(None, found))
        return xr.DataTree.from_dict(groups)

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
        return mesh_doubts(result, problem)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_levels(result, problem)
