"""The `design` section: the first runs, spread over the inputs, and a map of all the runs."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.candidates import with_every_level, without_repeats
from uqcore.analysis.validation.design_quality import quality
from uqcore.arrays import Array
from uqcore.designs import METHODS, Method, random, sobol
from uqcore.errors import InputError
from uqcore.stages.base import Job, Problem, Stage, Trait, Wave, labels
from uqcore.stages.budget import Demand, Purpose
from uqcore.stages.design.summary import summarise_design
from uqcore.stages.shared.randomness import failure_model, repeats_are_wasted
from uqcore.stages.summary import Summary

MOST_RUNS = 1_000_000
_SHOWN = 1000


class Design(Stage):
    """The first runs, spread over the inputs' distributions."""

    name = "design"
    title = "Design"
    position = 10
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
            raise InputError(f"design.{given[0]}: a table makes no new runs. Remove it.")
        if self.replicates > 1 and repeats_are_wasted(problem):
            raise InputError(
                "design.replicates: a deterministic simulator would repeat itself. Remove this, "
                "or set `simulator.stochastic: true`."
            )
        if (runs := self.most_runs(problem)) > MOST_RUNS:
            raise InputError(
                f"design.replicates: that makes {runs:,} runs. The limit is {MOST_RUNS:,}."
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
        stage, status = (job.runs[key].values for key in ("run_stage", "run_status"))
        first = job.where(np.isin(stage, (self.name, "import", "table")))
        x, names = job.x, labels(job.problem.space.names)
        order, ok = job.rng("shown").permutation(job.size), status == "ok"
        shown = np.sort(np.append(order[ok[order]][:_SHOWN], order[~ok[order]][:_SHOWN]))
        variables = {
            "points": (("run", "input"), x[shown]),
            "status": ("run", status[shown].astype(object)),
            "origin": ("run", stage[shown].astype(object)),
        }
        attrs = {
            "runs": job.size,
            "design_runs": first.size,
            "proposed": job.own.size,
            "failed": int(np.sum(status == "failed")),
            "timed_out": int(np.sum(status == "timeout")),
        }
        coords = {"run": job.runs["run"].values[shown], "input": names}
        groups = {"/": xr.Dataset(variables, coords, attrs | {"method": self.method})}
        if first.size:
            groups["quality"] = _quality(first)
        if not ok.all():
            groups["failures"] = _failures(job)
        return xr.DataTree.from_dict(groups)

    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        return summarise_design(result, problem)


def _quality(job: Job) -> xr.Dataset:
    """Measure the design, and as many random points of the same inputs."""
    space, x = job.problem.space, np.unique(job.x, axis=0)
    chance = space.from_unit(random(*x.shape, rng=job.rng("chance")))
    own, other = (asdict(quality(space.to_unit(points))) for points in (x, chance))
    attrs = {"points": len(x), "sampled": own.pop("sampled")}
    variables = {key: ("design", [value, other[key]]) for key, value in own.items()}
    return xr.Dataset(variables, {"design": np.array(["study", "random"], object)}, attrs)


def _failures(job: Job) -> xr.Dataset:
    """Name the failing regions, and weigh them by the inputs' distribution."""
    space, model, x = job.problem.space, failure_model(job), job.x
    failed = job.runs["run_status"].values != "ok"
    probes = space.from_unit(sobol(4096, len(space), rng=job.rng("probes")))
    left, unclaimed = np.ones(len(x), bool), np.ones(len(probes), bool)
    regions: list[dict[str, Any]] = []
    for region in model.regions:
        inside, claimed = left & region.holds(x), unclaimed & region.holds(probes)
        regions.append(
            {
                "words": region.words(space),
                "runs": int(inside.sum()),
                "failed": int(failed[inside].sum()),
                "share": float(claimed.mean()),
                "cuts": [[c.column, float(c.value)] for c in region.conditions],
            }
        )
        left, unclaimed = left & ~inside, unclaimed & ~claimed
    attrs = {
        "regions": regions,
        "share": float(1 - unclaimed.mean()),
        "probability": float(model.probability(probes).mean()),
    }
    return xr.Dataset(attrs=attrs)
