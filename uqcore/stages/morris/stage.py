"""The `morris` section: a cheap ranking of the inputs, with no emulator."""

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.sensitivity.morris import effects, stars
from uqcore.errors import SettingError
from uqcore.stages.base import Stage
from uqcore.stages.budget import Demand
from uqcore.stages.checks import check_room
from uqcore.stages.job import Job, Wave
from uqcore.stages.morris.result import Screening
from uqcore.stages.morris.summary import summarise_screening
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import require_deterministic
from uqcore.stages.result import labels
from uqcore.stages.summary import Summary


class Morris(Stage):
    """Screening by elementary effects, to find the inputs that can be fixed."""

    name = "morris"
    title = "Screening"
    version = 2
    adaptive = False

    repeats: int = Field(10, ge=2, le=1000)
    """The effects measured per input. Each repeat costs one run per input, and one more."""

    def check(self, problem: Problem) -> None:
        reason = "it needs a deterministic simulator that can make new runs"
        require_deterministic(problem, self.name, reason)
        if not problem.executable:
            raise SettingError(self.name, reason)
        if problem.space.correlation is not None:
            raise SettingError("morris", "it moves one input at a time, so none may be correlated")
        if problem.space.constraints:
            raise SettingError("morris", "it moves one input at a time, which `constraints` forbid")
        check_room(problem, self, 2 * (len(problem.space) + 1))

    def demand(self, problem: Problem) -> Demand:
        return Demand(self.repeats * (len(problem.space) + 1))

    def propose(self, job: Job) -> Wave | None:
        space = job.problem.space
        missing = self.repeats - -(-job.own.size // (len(space) + 1))
        if missing <= 0:
            return None
        return Wave(space.from_unit(stars(missing, len(space), rng=job.rng(job.own.size))))

    def compute(self, job: Job) -> xr.DataTree:
        ok, space = job.where(~job.carried).ok, job.problem.space
        u, groups = space.to_unit(ok.x), {}
        for name in job.problem.outputs:
            y = ok.y(name).reshape(ok.size, -1)
            y = y[:, np.isfinite(y).all(axis=0)]
            rows = [
                effects(u, y, i, ordered=not item.levels) for i, item in enumerate(space.inputs)
            ]
            columns = {key: np.array([vars(row)[key] for row in rows]) for key in vars(rows[0])}
            groups[name] = Screening(input=labels(space.names), **columns).dataset()
        return xr.DataTree.from_dict(groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        parts = (
            summarise_screening(name, Screening.read(group))
            for name, group in result.children.items()
        )
        return sum(parts, Summary())
