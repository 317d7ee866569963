"""The `fidelity` of an input: cheaper and dearer versions of the simulator."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field, PositiveFloat

from uqcore.inputs import Fidelity, Value
from uqcore.settings import Duration, Settings


class LevelNeeds(Settings):
    """One level of fidelity. A bare number is its `cost`."""

    cost: PositiveFloat | None = None
    """The cost of a run, in any unit. If no level has one, they are measured."""
    cores: int | None = Field(None, ge=1, le=10_000)
    """In place of `cluster.cores`."""
    memory: Annotated[ByteSize, Field(ge=10**6)] | None = None
    """In place of `cluster.memory`."""
    timeout: Duration | None = None
    """In place of `simulator.timeout`."""


def _in_full(given: object) -> object:
    return {"cost": given} if isinstance(given, int | float) else given or {}


Level = Annotated[
    LevelNeeds, BeforeValidator(_in_full, json_schema_input_type=LevelNeeds | float | None)
]


def fidelity_of(name: str, given: Sequence[Value] | Mapping[Value, LevelNeeds]) -> Fidelity:
    levels = tuple(given)
    if not 2 <= len(levels) == len(set(levels)) <= 4:
        raise ValueError(
            "expected 2 to 4 different levels, from the cheapest to the one that counts"
        )
    costs = (
        [needs.cost for needs in given.values() if needs.cost] if isinstance(given, Mapping) else []
    )
    if not costs:
        return Fidelity(name, levels)
    if len(costs) < len(levels):
        raise ValueError("give a cost to every level, or to none")
    if costs != sorted(costs):
        raise ValueError("list the levels from the cheapest to the one that counts")
    return Fidelity(name, levels, tuple(cost / costs[-1] for cost in costs))
