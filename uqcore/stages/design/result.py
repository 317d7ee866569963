"""What the `design` stage stores."""

from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
import xarray as xr

from uqcore.analysis.validation.design_quality import quality
from uqcore.arrays import Array, Indices
from uqcore.designs import random, sobol
from uqcore.stages.job import Job
from uqcore.stages.nearby import EARLIER
from uqcore.stages.randomness import failure_model
from uqcore.stages.result import Group, Labels, labels, over
from uqcore.status import Status

_SHOWN = 1000


class RunMap(Group):
    """The root: a sample of the runs that succeeded and of those that did not, and counts."""

    run: Indices = over("run")
    input: Labels = over("input")
    points: Array = over("run", "input")
    status: Labels = over("run")
    origin: Labels = over("run")
    runs: int
    design_runs: int
    proposed: int
    failed: int
    timed_out: int
    method: str
    carried: int = 0


class Evenness(Group):
    """`quality`: the measures of `Quality`, for the study's design and for random points."""

    design: Labels = over("design")
    separation: Array = over("design")
    covering_radius: Array = over("design")
    discrepancy: Array = over("design")
    correlation: Array = over("design")
    widest_gap: Array = over("design")
    points: int
    sampled: bool


class NamedRegion(TypedDict):
    words: str
    runs: int
    failed: int
    share: float
    cuts: list[list[Any]]


class Failures(Group):
    """`failures`: the regions where runs fail, their input probability, and that of a failure."""

    regions: list[NamedRegion]
    share: float
    probability: float


def describe_design(job: Job, method: str) -> xr.DataTree:
    stage, status = (job.runs[key].values for key in ("run_stage", "run_status"))
    origins = job.name, "import", "table", EARLIER
    *cheaper, first = (at.where(np.isin(at.runs["run_stage"].values, origins)) for at in job.levels)
    order, ok = job.rng("shown").permutation(job.size), job.succeeded
    shown = np.sort(np.append(order[ok[order]][:_SHOWN], order[~ok[order]][:_SHOWN]))
    root = RunMap(
        run=job.runs["run"].values[shown],
        input=labels(job.problem.space.names),
        points=job.x[shown],
        status=status[shown].astype(object),
        origin=stage[shown].astype(object),
        runs=job.size,
        design_runs=sum(at.size for at in (*cheaper, first)),
        proposed=job.made,
        failed=int(np.sum(status == Status.FAILED)),
        timed_out=int(np.sum(status == Status.TIMEOUT)),
        method=method,
        carried=int(job.carried.sum()),
    )
    groups = {"/": root.dataset()}
    if first.size:
        groups["quality"] = _quality(first, np.vstack([at.x for at in (*cheaper, first)])).dataset()
    if not job.with_alike.succeeded.all():
        groups["failures"] = _failures(job.with_alike).dataset()
    return xr.DataTree.from_dict(groups)


def _quality(job: Job, points: Array) -> Evenness:
    """Measure the design, and as many random points of the same inputs."""
    space, x = job.problem.space, np.unique(points, axis=0)
    chance = space.from_unit(random(*x.shape, rng=job.rng("chance")))
    own, other = (asdict(quality(space.to_unit(each))) for each in (x, chance))
    sampled = own.pop("sampled")
    pairs = {key: np.array([value, other[key]]) for key, value in own.items()}
    return Evenness(design=labels(["study", "random"]), points=len(x), sampled=sampled, **pairs)


def _failures(job: Job) -> Failures:
    """Name the failing regions, and weigh them by the inputs' distribution."""
    space, model, x = job.problem.space, failure_model(job), job.x
    failed = ~job.succeeded
    probes = space.from_unit(sobol(4096, len(space), rng=job.rng("probes")))
    left, unclaimed = np.ones(len(x), bool), np.ones(len(probes), bool)
    regions: list[NamedRegion] = []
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
    probability = float(model.probability(probes).mean())
    return Failures(regions=regions, share=float(1 - unclaimed.mean()), probability=probability)
