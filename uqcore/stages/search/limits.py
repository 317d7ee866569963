"""The study file's way to put a limit on an output, and the emulators of such limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import model_validator

from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.angles import nearest
from uqcore.arrays import Array
from uqcore.settings import Settings
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.belief import Belief, extreme_name, extreme_values
from uqcore.wording import number


class Bounds(Settings):
    """A threshold on an output. For an array it is on the largest value, or on the smallest."""

    above: float | None = None
    """The output is above this."""
    below: float | None = None
    """The output is below this."""

    @model_validator(mode="after")
    def _has_a_side(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("expected `above` or `below`, as in {above: 300}")
        return self


@dataclass(frozen=True)
class Limit:
    """It is broken by an output above the threshold if `sign` is 1, or below it if `sign` is -1."""

    output: str
    sign: float
    threshold: float

    @property
    def sides(self) -> list["Limit"]:
        return [self]

    def level(self, problem: Problem) -> float:
        """Return the threshold, in the turn of the runs if its output wraps."""
        circle = problem.circles.get(self.output)
        return circle.unwrapped(self.threshold).item() if circle else self.threshold

    def beside(self, values: Array, problem: Problem) -> Self:
        """Return it at that `level`, for a summary, which has only the runs' stored `values`."""
        if not (period := problem.outputs[self.output].period):
            return self
        middle = (np.nanmin(values) + np.nanmax(values)) / 2
        return replace(self, threshold=float(nearest(self.threshold, middle, period)))

    def values(self, job: Job) -> Array:
        """Return each run's output, or of an array its worst value."""
        return extreme_values(job, self.output, self.sign)

    def excess(self, job: Job) -> Array:
        """Return by how much each run breaks the limit. It is NaN for one that gave no result."""
        return self.sign * (self.values(job) - self.level(job.problem))

    def subject(self, problem: Problem) -> str:
        if not problem.outputs[self.output].dims:
            return self.output
        return extreme_name(self.output, self.sign)

    def words(self, problem: Problem, *, kept: bool = False) -> str:
        """Say what breaks it, as `stress above 300 MPa`, or with `kept` what does not."""
        side = "above" if (self.sign > 0) != kept else "below"
        threshold = number(self.threshold, abs(self.threshold) * 1e-4).removesuffix(".0")
        unit = problem.outputs[self.output].unit
        return f"{self.subject(problem)} {side} {threshold} {unit}".strip()

    def emulated(self, belief: Belief) -> EmulatedLimit:
        emulator = belief.extreme(self.output, self.sign)
        scale = float(self.values(belief.ok).std()) or 1.0
        return EmulatedLimit(emulator, self.sign, self.level(belief.ok.problem), scale)


@dataclass(frozen=True)
class Band(Limit):
    """An upper limit that is also broken below `low`, for a risk that counts both sides."""

    low: float

    @property
    def sides(self) -> list[Limit]:
        return [Limit(self.output, 1, self.threshold), Limit(self.output, -1, self.low)]

    def excess(self, job: Job) -> Array:
        return np.maximum(*(side.excess(job) for side in self.sides))

    def words(self, problem: Problem, *, kept: bool = False) -> str:
        upper, lower = (side.words(problem, kept=kept) for side in self.sides)
        return f"{lower} {'and' if kept else 'or'}{upper.removeprefix(self.output)}"


def limits_of(section: Mapping[str, Bounds], *, required: bool) -> list[Limit]:
    """Return the limits of a section that says what is a failure, or else what is `required`."""
    flip = -1.0 if required else 1.0
    return [
        Limit(name, flip * sign, threshold)
        for name, bounds in section.items()
        for sign, threshold in ((1.0, bounds.above), (-1.0, bounds.below))
        if threshold is not None
    ]
