"""What the `next_experiment` stage stores."""

from uqcore.arrays import Array, Indices
from uqcore.stages.result import Group, Labels, over


class Choice(Group):
    """The root. An sd after measuring is the root of the variance that is expected then."""

    target: str
    unit: str
    sd_now: float = over()
    label: Labels = over("candidate")
    cost: Array | None = over("candidate", optional=True)
    sd_after: Array = over("candidate")
    chosen: Indices = over("step")
    """Positions along `candidate`, from 0."""
    sd_chosen: Array = over("step")
    """After each of those and all before it."""
    scatter: float
    """The sd among specimens, which no measurement removes."""
    model_share: float
    """As in `Predictive`."""
    effective_draws: float
    """How many draws the target's variance in effect rests on."""
    sd_if_large: float
    """The target's sd if the errors are as large as the data allow, and `sd_now` if no larger."""
    beyond_design: list[str]
    """The target and the chosen candidates, where the emulator extrapolates."""
    exact: list[str]
    """The chosen outputs that were taken to have no discrepancy, though no data have shown that."""
    not_given: int
    """The readings at which the simulator gives no value."""
    cost_unit: str = ""
    members: int | None = None
    tail_counted: bool = False
    """Whether the draws reach errors as large as the data allow, so that `sd_now` counts them."""


class Readings(Group):
    """`readings`: what each candidate measures. A place is NaN along axes that it lacks."""

    of_candidate: Indices = over("reading")
    output: Labels = over("reading")
    axis: Labels = over("axis")
    at: Array = over("reading", "axis")
    sd: Array = over("reading")
    relative_sd: Array = over("reading")


class Worth(Group):
    """`observations`: the target's sd without each group of them, and with that group alone."""

    group: Labels = over("group")
    sd_without: Array = over("group")
    sd_alone: Array = over("group")
