"""The `design` section: the first runs, spread over the inputs, and a map of all the runs."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from uqcore.analysis.adaptive.candidates import with_every_level, without_repeats
from uqcore.analysis.validation.design_quality import quality
from uqcore.analysis.validation.failures import FailureModel, fit_failures
from uqcore.arrays import Array
from uqcore.designs import METHODS, Method, random, sobol
from uqcore.errors import InputError
from uqcore.stages.base import Job, Problem, Stage, Wave, labels
from uqcore.stages.design.summary import summarise_design
from uqcore.stages.summary import Summary

MOST_RUNS = 1_000_000
_SHOWN = 1000


class Design(Stage):
    """The first runs, spread over the inputs' distributions."""

    name = "design"
    title = "Design"
    position = 10
    adaptive = False

    size: int | None = Field(None, ge=1, le=MOST_RUNS)
    """The number of points, counting any that were imported. By default 10 per input, or fewer
    to leave the later stages a part of the `budget`. Raising it keeps the runs and adds more."""
    method: Method = "maximin_latin_hypercube"
    """How the points are placed. Changing it starts a new design."""
    replicates: int = Field(1, ge=1, le=MOST_RUNS)
    """For a stochastic simulator, the number of runs at each point."""

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        return not problem.stochastic

    def check(self, problem: Problem) -> None:
        if not problem.executable and (given := sorted(self.model_fields_set)):
            raise InputError(f"design.{given[0]}: a table makes no new runs. Remove it.")
        if self.replicates > 1 and not problem.stochastic:
            raise InputError(
                "design.replicates: a deterministic simulator would repeat itself. Remove this, "
                "or set `simulator.stochastic: true`."
            )
        if (runs := self.most_runs(problem)) > MOST_RUNS:
            raise InputError(
                f"design.replicates: that makes {runs:,} runs. The limit is {MOST_RUNS:,}."
            )

    def points(self, problem: Problem) -> int:
        """Return the number of points that the design is to have."""
        if self.size is not None:
            return self.size
        usual = 10 * len(problem.space)
        if problem.budget is None:
            return usual
        room = problem.budget
        if validation := problem.stages.get("validation"):
            room -= min(validation.most_runs(problem), problem.budget // 3)
        if problem.adaptive:
            room -= room // 3
        return max(1, min(usual, room // self.replicates))

    def most_runs(self, problem: Problem) -> int:
        return self.points(problem) * self.replicates if problem.executable else 0

    def scheme(self) -> object:
        return self.method

    def propose(self, job: Job) -> Wave | None:
        problem, space = job.problem, job.problem.space
        discrete = all(item.discrete for item in space.inputs)
        if discrete and problem.stochastic:  # a repeated point is a replicate, and no waste
            old, short = job.x[:: self.replicates], job.x[:0]
        else:
            old, short = np.unique(job.x, axis=0), self._missing_replicates(job)
        n = self.points(problem) - len(old)
        if job.runs_left is not None:
            n = min(n, -((len(short) - job.runs_left) // self.replicates))
        if n <= 0:
            return Wave(short) if len(short) else None
        u = METHODS[self.method](n, len(space), rng=job.rng(), existing=space.to_unit(old))
        x = space.from_unit(u)
        if "abc" not in problem.stages:  # which counts the design's runs as draws from the prior
            x = with_every_level(space, x, old, rng=job.rng("levels", len(old)))
        if discrete and not problem.stochastic:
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


def failure_model(job: Job) -> FailureModel:
    """Return the probability of failure that a job's runs imply, for a stage that proposes."""
    failed = job.runs["run_status"].values != "ok"
    return fit_failures(job.problem.space, job.x, failed, repeatable=not job.problem.stochastic)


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
