"""What the `history_matching` stage stores."""

from uqcore.arrays import Array
from uqcore.stages.observing.outliers import Outlier
from uqcore.stages.result import Group, Labels, over


class Matched(Group):
    """The root. The group `region` holds draws from what is left, with a variable per input."""

    empty: bool
    volume: float
    volume_low: float
    volume_high: float
    cutoff: float
    emulator_share: float
    failure_probability: float
    runs_added: int
    share_with_mesh: float = 0.0
    """The same as `emulator_share`, with the error of extrapolating a mesh."""
    best_beyond_runs: list[str] | None = None
    outliers: list[Outlier] | None = None


class Volumes(Group):
    """`waves`: the prior probability left before each wave and at the end, with its log's error."""

    volume: Array = over("wave")
    error: Array = over("wave")
    runs: Array = over("wave")


class RuledOut(Group):
    """`outputs`: what each rules out alone, its least implausibility, and the sd that it lacks."""

    output: Labels = over("output")
    ruled_out: Array = over("output")
    least: Array = over("output")
    slack: Array = over("output")


class Implausibilities(Group):
    """`points`: draws from the prior and from the region, and the best of them."""

    input: Labels = over("input")
    theta: Array = over("point", "input")
    implausibility: Array = over("point")
    best: Array = over("input")
