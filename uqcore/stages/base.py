"""What a stage is.

A study has two phases. First, each stage in turn may propose waves of points, which are run.
Then each stage computes its result from all the runs and from the results that it needs.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import xarray as xr

from uqcore.settings import Settings
from uqcore.simulators.values.accounts import Account
from uqcore.stages.budget import Demand, allowance
from uqcore.stages.doubts import Doubt
from uqcore.stages.job import Job, Wave
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

    from uqcore.stages.search.question import Question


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
