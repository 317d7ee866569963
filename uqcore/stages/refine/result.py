"""What the `refine` stage stores."""

from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array, Indices
from uqcore.stages.result import Group, over


class Refinement(Group):
    """The root. `run_count` is the number of runs before each batch, and at the end."""

    run_count: Indices = over("run_count")
    added: int
    failed: int
    batches: int
    exhausted: bool


class RefinedOutput(Group):
    """An output's error over its spread, as the runs grew."""

    error: Array = over("run_count")
    target: float
    met: bool
    verdict: Verdict
