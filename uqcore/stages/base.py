"""What a stage is, and what it is given.

A study has two phases. First, each stage in turn may propose waves of points, which are run.
Then each stage computes its result from all the runs and from the results that it needs.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import takewhile
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from uqcore.angles import Circle
from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.observations.rows import Observed
from uqcore.inputs import Value
from uqcore.progress import OnProgress, counting, silent
from uqcore.settings import Settings, digest
from uqcore.simulators.outputs import Output, simulated
from uqcore.simulators.values.accounts import Account
from uqcore.space import Space
from uqcore.stages.budget import Demand, allowance
from uqcore.stages.doubts import Doubt
from uqcore.stages.nearby import CARRIED, Nearby
from uqcore.stages.reading import query
from uqcore.stages.summary import Summary
from uqcore.status import Status

if TYPE_CHECKING:
    import pandas as pd

    from uqcore.stages.search.question import Question

S = TypeVar("S", bound="Stage")
T = TypeVar("T")
Labels = NDArray[np.object_]
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Trait(Enum):
    """What a stage may need to know of the others, without knowing which they are."""

    EMULATES = auto()
    """It fits a stand-in for the simulator, which answers where no run succeeded."""
    DIAGNOSTIC = auto()
    """It serves the stages that answer a question, so the report folds it away."""
    GIVES_POSTERIOR = auto()
    """Its result has the group `posterior`, with draws of the inputs that are not controls."""
    ACCOMPANIES = auto()
    """It makes no runs, and says what the others rest on. If on by default, `only` keeps it."""
    BY_RUNS_ALONE = auto()
    """It spends the runs itself, so the study has no emulator over the prior unless it asks."""
    CHOOSES_FIRST_RUNS = auto()
    """It can start from no runs, so that under `only` the study needs no design."""
    GIVEN_POINTS = auto()
    """It runs the user's own points, so validation adds none unless it is asked to."""
    SAMPLES = auto()
    """Its runs are spread as the inputs are, whatever other runs gave."""
    AVERAGES_PRIOR = auto()
    """It averages an emulator over the inputs' own distribution, tails and all."""
    TESTS_TAILS = auto()
    """It makes runs at each end of each input, which take the place of some of the design's."""
    NEEDS_PRIOR_DRAWS = auto()
    """It counts the runs of non-adaptive stages as draws from the inputs' distribution."""


class Mesh(Enum):
    """What a job's emulators describe, if the levels of fidelity have sizes."""

    LIMIT = auto()
    """A mesh of size 0, with the error of extrapolating to it."""
    CERTAIN_LIMIT = auto()
    """The same without that error."""
    FINEST = auto()
    """The last level, which runs can test."""


@dataclass(frozen=True)
class Problem:
    """All that the study file says, as the stages see it."""

    seed: int
    space: Space
    outputs: Mapping[str, Output]
    observations: Mapping[str, Observed] = field(default_factory=dict)
    stochastic: bool = False
    executable: bool = True
    """False for a table, which can make no new run."""
    budget: int | None = None
    hurry: bool = False
    stages: Mapping[str, "Stage"] = field(default_factory=dict)
    unrun: Mapping[str, "Stage"] = field(default_factory=dict)
    """The emulator's settings if `only` leaves that stage out, as a search still fits by them."""
    scenarios: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    """Settings of the controls, by name. `Space.at` gives the inputs in one of them."""
    missing: Sequence[float] | None = None
    """The simulator's codes for no result, if they are declared."""
    accounts: Sequence[Account] = ()
    """How the files of the inputs and the observations were read."""
    circles: Mapping[str, Circle] = field(default_factory=dict)
    """In a job: where the runs lie of each output that has a `period`."""
    plan: Plan | None = None
    """The target and the candidates of `next_experiment`."""

    @property
    def simulated(self) -> dict[str, Output]:
        """The outputs that are not formulas."""
        return simulated(self.outputs)

    @query(Trait)
    def having(self, trait: Trait) -> list[str]:
        """Name the study's stages that have a trait, in order."""
        return [name for name, stage in self.stages.items() if stage.has(trait, self)]

    @query()
    def searching(self) -> list[str]:
        """Name the stages that have a question for the search."""
        return [name for name, stage in self.stages.items() if stage.question(self)]

    def before(self, stage: "Stage") -> list["Stage"]:
        """Return the stages that come before one of them."""
        return list(takewhile(lambda other: other.name != stage.name, self.stages.values()))

    def stage(self, kind: type[S]) -> S:
        """Return a stage's settings, or its defaults if they have no bearing on the study."""
        found = self.stages.get(kind.name) or self.unrun.get(kind.name)
        return found if isinstance(found, kind) else kind()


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


def labels(names: Iterable[str]) -> Labels:
    """Return names as a result holds them."""
    return np.array(list(names), object)


class Stage(Settings):
    """A section of the study file, with the work that it asks for.

    Every subclass in this package that sets `name` is part of the study file's schema, the flow
    and the report.
    """

    name: ClassVar[str]
    """Its key in the study file and its group in the results."""
    title: ClassVar[str]
    soundness: ClassVar[str] = ""
    """What is known of a result that has no doubt, as a sentence."""
    version: ClassVar[int] = 1
    """Raised when a change to the code should redo stored results."""
    adaptive: ClassVar[bool] = True
    """False if `propose` reads no output, so that it need not wait for earlier runs to end."""
    usual: ClassVar[bool] = False
    """Whether a deterministic study runs it unasked. A stochastic one runs only what it names."""
    capacity: ClassVar[float] = np.inf
    """The most runs that it can be computed from."""
    traits: ClassVar[tuple[Trait, ...]] = ()

    @classmethod
    def by_default(cls, problem: Problem) -> bool:
        """Say whether a study that does not mention this stage runs it."""
        return cls.usual and not problem.stochastic

    @classmethod
    def supports(cls, problem: Problem) -> bool:
        """Say whether it joins the stages that a study has, unless it is switched off."""
        return False

    def has(self, trait: Trait, problem: Problem) -> bool:
        """Say whether it has a trait in this study. Most stages always have their `traits`."""
        return trait in self.traits

    def settled(self, problem: Problem) -> Self:
        """Return the stage with the defaults filled in that depend on the study's other stages."""
        return self

    def needs(self, problem: Problem) -> tuple[str, ...]:
        """Name the earlier stages that must run first. Their results are in `Job.results`."""
        return ()

    def check(self, problem: Problem) -> None:
        """Raise a `SettingError` if the stage cannot work, before any run is spent."""

    def takes_as_absolute(self, output: str) -> bool:
        """Say whether it gives an output's errors in that output's own unit.

        The output is then compared in logarithms only if its errors are said to be relative.
        """
        return False

    def accounts(self) -> list[Account]:
        """Say how any files that the stage names were read, once it has been checked."""
        return []

    def reads_a_sample(self, problem: Problem) -> bool:
        """Say whether it only reads the runs, and so may take them for draws of the inputs.

        It then gets a design without asking, and none of the runs that a stage aimed somewhere.
        """
        return not (self.traits or self.needs(problem) or self.demand(problem).runs)

    def other_studies(self) -> Sequence[Path]:
        """Return the study files whose runs this stage reads through `Job.others`."""
        return ()

    def demand(self, problem: Problem) -> Demand:
        """Return the runs that the stage would like. `budget.room` says how many it may add."""
        return Demand()

    def most_runs(self, problem: Problem) -> int:
        """Return how many runs its `demand` is allowed. With 0, `propose` is never called."""
        return allowance(problem, self.demand(problem))

    def already_spent(self, job: Job) -> int:
        """Return how much of its allowance the runs of earlier questions take the place of."""
        return 0

    def scheme(self) -> object:
        """Return the settings, as JSON-like data, whose change discards the earlier waves."""
        return None

    def question(self, problem: Problem) -> "Question | None":
        """Return what the stage wants the search to learn. `propose` is then never called."""
        return None

    def propose(self, job: Job) -> Wave | None:
        """Return the next points to run, or None when there are enough.

        `job.runs` holds the runs of earlier stages and of this stage's earlier waves. Waves are
        stored, and outlast changes of settings: count what exists before asking for more.
        """
        return None

    @abstractmethod
    def compute(self, job: Job) -> xr.DataTree:
        """Return the result. Attributes must be JSON-like, and text arrays `labels`."""

    def doubts(self, result: xr.DataTree, problem: Problem) -> Iterable[Doubt]:
        """State the reasons not to trust a new result. It inherits those of what it `needs`."""
        return ()

    @abstractmethod
    def summarise(self, result: xr.DataTree, problem: Problem) -> Summary:
        """Describe a stored result, with no further computation to speak of."""

    def predict(self, job: Job, result: xr.DataTree, points: "pd.DataFrame") -> "pd.DataFrame":
        """Return the table of `uqflow predict`, if this stage's result can predict."""
        raise NotImplementedError
