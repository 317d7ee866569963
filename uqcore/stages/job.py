"""What a stage is given in one call, and the points that it may ask for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import ceil
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Indices, Mask
from uqcore.progress import OnProgress, counting, silent
from uqcore.settings import digest
from uqcore.stages.nearby import CARRIED, Nearby
from uqcore.stages.problem import Problem
from uqcore.status import Status

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Mesh(Enum):
    """What a job's emulators describe, if the levels of fidelity have sizes."""

    LIMIT = auto()
    """A mesh of size 0, with the error of extrapolating to it."""
    CERTAIN_LIMIT = auto()
    """The same without that error."""
    FINEST = auto()
    """The last level, which runs can test."""


@dataclass(frozen=True)
class Wave:
    """Points to run, and what their stage wants to remember about choosing them."""

    x: Array
    notes: Mapping[str, Array] = field(default_factory=dict)
    levels: Indices | None = None
    """The position of each run's level of fidelity. By default, the last."""


def _no_interim(stage: str) -> xr.DataTree:
    raise LookupError(
        f"The result of {stage} is in `Job.results`, as no points are being proposed."
    )


@dataclass(frozen=True)
class Job:
    """One call of a stage."""

    problem: Problem
    name: str
    runs: xr.Dataset
    """Over `run`: inputs, outputs (NaN unless ok), `run_status`, `run_stage`, `run_wave`, ..."""
    results: Mapping[str, xr.DataTree] = field(default_factory=dict)
    """The results of the stages in `needs`. Empty while points are being proposed."""
    notes: Sequence[Mapping[str, Array]] = ()
    """The notes of this stage's waves so far, by `run_wave`."""
    previous: xr.DataTree | None = None
    """The result that this call will replace."""
    runs_left: int | None = None
    """What remains of the study's budget. A larger wave is cut to this size."""
    others: Mapping[str, "Job"] = field(default_factory=dict)
    """This stage's job in each of `Stage.other_studies`, by file name, with all its runs made."""
    map: Mapper = map
    """Applies a picklable function to independent items, on the cluster where that pays."""
    progress: OnProgress = silent
    """Told `(what, done, total)` as a long computation goes on. It is never sent to a worker."""
    interim: Callable[[str], xr.DataTree] = _no_interim
    """While points are being proposed, computes a stage's result from the runs so far."""
    cheaper_runs: Sequence[xr.Dataset] = ()
    """The runs at each cheaper level of fidelity. `runs` holds only those at the last."""
    costs: Sequence[float] = (1.0,)
    """Of a run at each level, over that at the last."""
    mesh: Mesh = Mesh.LIMIT
    nearby: Sequence[Nearby] = ()
    """At each level, the runs of earlier questions that are no points of these inputs, if any."""
    own_before: int = 0
    """How many of the runs from earlier questions this stage made itself."""
    unrounded: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By `run_key`, the inputs that a template rounded, as they were proposed."""
    stream: str | None = None
    """The name that seeds `rng` in place of the stage's, for work that several stages share."""

    def each(self, what: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Return `function` of each item through `map`, and report how many are done."""
        return list(counting(self.map(function, items), len(items), what, self.progress))

    def rng(self, *key: str | int) -> np.random.Generator:
        """Return the random stream of the study's seed, this stage and `key`."""
        seed = digest(self.problem.seed, self.stream or self.name, key)
        return np.random.default_rng(int(seed, 16))

    def where(self, chosen: Any) -> "Job":
        """Return this job with only some of its runs, chosen by a mask or by position."""
        return replace(self, runs=self.runs.isel(run=np.asarray(chosen)))

    @property
    def levels(self) -> list["Job"]:
        """This job with the runs of each level of fidelity in turn, the cheapest first."""
        every = [*self.cheaper_runs, self.runs]
        return [
            replace(self, runs=runs, cheaper_runs=every[:k], nearby=self.nearby[: k + 1])
            for k, runs in enumerate(every)
        ]

    @property
    def with_alike(self) -> "Job":
        """This job with the nearby runs that stand for its own, to judge what the runs cover.

        Their outputs are not quite those at their points, so no answer may be read off them.
        """
        if not self.nearby:
            return self
        every = zip([*self.cheaper_runs, self.runs], self.nearby, strict=True)
        *cheaper, last = (
            xr.concat([runs, near.runs.isel(run=near.is_alike)], "run") for runs, near in every
        )
        return replace(self, runs=last, cheaper_runs=cheaper, nearby=())

    @property
    def carried(self) -> Mask:
        """Flag the runs that were made for an earlier question."""
        return np.isin(self.runs["run_stage"].values, CARRIED)

    @property
    def inherited(self) -> int:
        """How many runs it has from earlier questions, at any level and nearby too."""
        nearby = sum(len(each.offsets) for each in self.nearby)
        return nearby + sum(int(level.carried.sum()) for level in self.levels)

    @property
    def spent(self) -> int:
        """How much of the budget this stage's own runs have taken."""
        sizes = [level.own.size for level in self.levels]
        return ceil(np.dot(sizes, self.costs[: len(sizes)]) - 1e-9)

    @property
    def made(self) -> int:
        """How many runs this stage has made, at all the levels of fidelity."""
        return sum(level.own.size for level in self.levels)

    @property
    def own(self) -> "Job":
        """This job with only the runs that its stage proposed, in the order proposed."""
        return self.where(self.runs["run_stage"].values == self.name)

    @property
    def ok(self) -> "Job":
        """This job with only the runs that succeeded."""
        return self.where(self.succeeded)

    @property
    def aimed(self) -> Mask:
        """Flag the runs that a search or an earlier question chose. They are no sample."""
        return self.carried | np.isin(self.runs["run_stage"].values, self.problem.searching())

    @property
    def succeeded(self) -> Mask:
        return np.asarray(self.runs["run_status"].values == Status.OK)

    @property
    def size(self) -> int:
        return self.runs.sizes["run"]

    @property
    def x(self) -> Array:
        return self.problem.space.matrix(self.runs)

    @property
    def asked(self) -> Array:
        """The points as they were proposed, by which a run is found. `x` is what the solver saw."""
        x, columns = self.x, {name: j for j, name in enumerate(self.problem.space.names)}
        for row, key in enumerate(self.runs["run_key"].values if self.unrounded else ()):
            for name, value in self.unrounded.get(key, {}).items():
                x[row, columns[name]] = value
        return x

    def y(self, output: str) -> Array:
        """Return an output or an input as `(n,)`, or an array output flattened to `(n, k)`."""
        values, spec = self.runs[output].values, self.problem.outputs.get(output)
        return values.reshape(self.size, spec.size) if spec and spec.dims else values
