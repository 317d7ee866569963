"""What the `morris` stage stores."""

from uqcore.arrays import Array
from uqcore.stages.result import Group, Labels, over


class Screening(Group):
    """An output's group: each input's mean absolute effect, its 95% interval, and their sd."""

    input: Labels = over("input")
    mu_star: Array = over("input")
    mu_star_low: Array = over("input")
    mu_star_high: Array = over("input")
    sigma: Array = over("input")
