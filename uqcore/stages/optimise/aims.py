"""What a study asks to be made small or large, and the limits that a design must keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, model_validator

from uqcore.stages.averaging.statistics import Functional, describe, statistic
from uqcore.stages.problem import Problem
from uqcore.stages.search.limits import Band, Bounds, Limit, limits_of

_WITHIN = 1e-3  # of an equality's value, by default: about the last digit that a drawing gives


class Requirement(Bounds):
    """What an output must keep to. For an array, every value must."""

    equals: float | None = None
    """The output has this value, in place of `above` and `below`."""
    within: float | None = Field(None, gt=0)
    """How far it may be from `equals`: by default a thousandth of that."""
    probability: float | None = Field(None, ge=0.5, le=1 - 1e-8)
    """With random inputs or a stochastic simulator, the probability with which each bound must
    hold. With `equals`, that of both together."""

    @model_validator(mode="after")
    def _has_a_side(self) -> Self:
        has_side = self.above is not None or self.below is not None
        if has_side == (self.equals is not None):
            raise ValueError("expected `above` or `below`, as in {below: 300}, or else `equals`")
        if has_side and self.within:
            raise ValueError("`within` goes with `equals`")
        if self.equals == 0 and not self.within:
            raise ValueError("say how near to 0 it must be, as in {equals: 0, within: 0.001}")
        if has_side and self.above == self.below:
            raise ValueError(f"no run can hit one value. Use {{equals: {self.above}, within: …}}")
        return self

    def limits(self, output: str) -> list[Limit]:
        """An equality is a limit on each side, unless the two have one probability."""
        if self.equals is None:
            return limits_of({output: self}, required=True)
        within = self.within or _WITHIN * abs(self.equals)
        band = Band(output, 1, self.equals + within, self.equals - within)
        return [band] if self.probability else band.sides[::-1]


def required(section: Mapping[str, Requirement]) -> list[Limit]:
    return [limit for name, each in section.items() for limit in each.limits(name)]


def _form(value: object) -> str:
    """One statistic has a number under its key, where those by output have names or keys."""
    by_output = isinstance(value, dict) and not all(
        isinstance(v, int | float) for v in value.values()
    )
    return "ByOutput" if by_output else "One"


Statistics = Annotated[
    Annotated[Functional, Tag("One")] | Annotated[dict[str, Functional], Tag("ByOutput")],
    Discriminator(_form),
]


@dataclass(frozen=True)
class Aim:
    """The least of `sign` times an output or a searched input."""

    name: str
    sign: float
    functional: Functional | None = None
    """What is optimised of it, if it is random."""

    @property
    def subject(self) -> str:
        return describe(self.functional, self.name) if self.functional else self.name

    @property
    def phrase(self) -> str:
        return f"the {self.subject}" if self.functional else self.name

    @property
    def is_unitless(self) -> bool:
        """Whether what is optimised lacks the output's unit."""
        return statistic(self.functional or "mean").name in ("variance", "above", "below")

    @property
    def best(self) -> str:
        return f"{'least' if self.sign > 0 else 'greatest'} {self.subject}"

    @property
    def event(self) -> Limit | None:
        """If it is a probability, the limit that a design should break seldom."""
        which = statistic(self.functional or "mean")
        side = {"above": 1.0, "below": -1.0}.get(which.name)
        return Limit(self.name, side * self.sign, which.at) if side else None

    def unit(self, problem: Problem) -> str:
        if self.name not in problem.outputs:
            return problem.space.inputs[problem.space.names.index(self.name)].unit
        return "" if self.is_unitless else problem.outputs[self.name].unit
