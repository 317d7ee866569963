"""What the `fidelity` stage stores."""

from uqcore.arrays import Array, Indices
from uqcore.stages.result import Group, over


class LevelRuns(Group):
    """The root: each level's runs, and the cost of one over that of the last level."""

    runs: Indices = over("fidelity_level")
    cost: Array = over("fidelity_level")


class LevelPairs(Group):
    """An output's group: the last level's runs, beside the level below at the same points."""

    costly: Array = over("run")
    cheap: Array = over("run")
    trust: float
    """The weight that the emulator gives the level below."""
    error: float
    """Its typical error, as a share of the output's spread."""
    runs_alone: int
    """About how many runs of the last level alone would be as accurate."""
    at_least: bool
