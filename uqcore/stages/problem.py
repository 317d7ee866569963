"""A study as its stages see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from uqcore.angles import Circle
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.observations.rows import Observed
from uqcore.inputs import Value
from uqcore.simulators.outputs import Output, simulated
from uqcore.simulators.values.accounts import Account
from uqcore.space import Space
from uqcore.stages.reading import query

if TYPE_CHECKING:
    from uqcore.stages.base import Stage

S = TypeVar("S", bound="Stage")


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
