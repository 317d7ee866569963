"""The `morris` section: a cheap ranking of the inputs, with no emulator."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from uqcore.analysis.sensitivity.morris import effects, stars
from uqcore.errors import InputError
from uqcore.stages.base import Job, Problem, Stage, Wave
from uqcore.stages.budget import Demand
from uqcore.stages.shared.checks import check_room
from uqcore.stages.summary import Bars, Figure, Panel, Summary, Table, listing

_NEGLIGIBLE = 0.05  # of the largest mean effect


class Morris(Stage):
    """Screening by elementary effects, to find the inputs that can be fixed."""

    name = "morris"
    title = "Screening"
    position = 15
    adaptive = False

    repeats: int = Field(10, ge=2, le=1000)
    """The effects measured per input. Each repeat costs one run per input, and one more."""

    def check(self, problem: Problem) -> None:
        if problem.stochastic or not problem.executable:
            raise InputError("morris: it needs a deterministic simulator that can make new runs")
        if problem.space.correlation is not None:
            raise InputError("morris: it moves one input at a time, so none may be correlated")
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
        ok, space = job.ok, job.problem.space
        u, groups = space.to_unit(ok.x), {}
        for name in job.problem.outputs:
            y = ok.y(name).reshape(ok.size, -1)
            y = y[:, np.isfinite(y).all(axis=0)]
            rows = [
                effects(u, y, i, ordered=not item.levels) for i, item in enumerate(space.inputs)
            ]
            table = pd.DataFrame(map(asdict, rows), pd.Index(space.names, object, name="input"))
            groups[name] = table.to_xarray()
        return xr.DataTree.from_dict(groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        parts = (_summary(name, group.to_dataset()) for name, group in result.children.items())
        return sum(parts, Summary())


def _summary(output: str, found: xr.Dataset) -> Summary:
    table = found.to_dataframe()[["mu_star", "mu_star_low", "mu_star_high", "sigma"]]
    table = table.sort_values("mu_star", ascending=False)
    mean, low, high, sigma = table.to_numpy().T
    names = list(table.index)
    unknown = list(table.index[np.isnan(mean)])
    warnings = [f"Too few runs succeeded to screen {listing(unknown)} for {output}."] * bool(
        unknown
    )
    if not mean[0] > 0:
        return Summary([f"No input was seen to change {output}."], warnings)
    finding = f"{output} responds most to {listing(list(table.index[mean > mean[0] / 3]))}."
    if idle := list(table.index[high < _NEGLIGIBLE * mean[0]]):
        finding += f" It hardly responds to {listing(idle)}, which can be fixed for it."
    bars = [Bars(names, mean, "mean size", 0, low, high), Bars(names, sigma, "sd", 1)]
    caption = "An sd near the mean size points to a curved effect, or to interactions."
    header = ["input", "mean size", "low", "high", "sd"]
    return Summary(
        [finding],
        warnings,
        tables=[Table(f"Effects on {output}", header, list(table.itertuples()))],
        figures=[Figure(f"Screening of {output}", [Panel(bars, f"change in {output}")], caption)],
    )
