"""The stored result of `optimise`."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np

from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.arrays import Array, Indices, Mask
from uqcore.inputs import Value
from uqcore.space import Space
from uqcore.stages.result import Group, Labels, over
from uqcore.wording import rough

_STEPS = 61
_SLICES = 9


class Goal(StrEnum):
    MINIMUM = "minimum"
    MAXIMUM = "maximum"


class Searched(Group):
    """What the root holds after any search."""

    added: int
    batches: int
    failures: bool
    feasible: bool = True
    """False if nothing was found that keeps the limits. There is then no answer."""
    nearest: dict[str, Value] | None = None
    """The searched inputs of the design that then comes nearest."""
    broken: list[int] | None = None
    """The positions of the limits that `nearest` breaks, the worst first."""
    unsure: bool = False
    """Whether a limit may well be broken more often than is allowed, though it probably is not."""
    crashing: float | None = None
    """The share of the random inputs at which a design crashes the solver, if that matters."""
    noise: dict[str, float] | None = None
    """The sd at the optimum of any noise in a deterministic simulator's outputs."""
    tests: dict[str, Any] | None = None
    """The record of the fresh runs that tested it, if those were the search's last."""
    confirming: int = 0
    """How many of a stochastic search's last runs were made at its answer, to test it."""
    confirmed: float | None = None
    """The objective as those runs alone give it."""
    surprised: bool = False
    """Whether one of its latest tests was far from its prediction, and was not followed up."""
    discrepancy: list[str] | None = None
    """How a calibration's discrepancy would change the answer, if it would."""

    @property
    def unsettled(self) -> str | None:
        """A sentence, if so much may be left to gain that the answer is in doubt."""
        raise NotImplementedError


class BestInputs(Searched):
    """The root. Ends are those of 95% intervals; only a deterministic study has a best run."""

    input: Labels = over("input")
    location: Array = over("input")
    location_low: Array = over("input")
    location_high: Array = over("input")
    location_draws: Array = over("draw", "input")
    value: float = over()
    value_low: float = over()
    value_high: float = over()
    regret: float = over()
    best_run_location: Array | None = over("input", optional=True)
    best_run_value: float | None = over(optional=True)
    output: str
    subject: str
    goal: Goal
    spread: float
    unitless: bool = False
    """Whether the objective is a variance or a probability, and so not in the output's unit."""

    @property
    def of_statistic(self) -> bool:
        """Whether it is a statistic of a random output that was optimised."""
        return self.subject != self.output

    @property
    def unsettled(self) -> str | None:
        if not self.regret > self.spread > 0:  # else it may be no better than random inputs
            return None
        return f"The optimum is not settled: other inputs may be better by {rough(self.regret)}."


def nearest_miss(space: Space, x: Array, excess: Array) -> dict[str, Any]:
    """Return the fields of `Searched` for a design that breaks limits by these amounts."""
    broken = np.argsort(-excess)[: max(1, np.count_nonzero(excess > 0))]
    nearest = {item.name: item.typed(at) for item, at in zip(space.inputs, x, strict=True)}
    return {"feasible": False, "nearest": nearest, "broken": broken.tolist()}


def without_answer(space: Space, answer: dict[str, Any], excess: Array) -> dict[str, Any]:
    """Put NaN for each value of an answer whose `location` breaks its limits."""
    blank = {name: np.full(np.shape(value), np.nan)[()] for name, value in answer.items()}
    return blank | nearest_miss(space, answer["location"], excess)


class SearchPath(Group):
    """`progress`: each run's result, and whether the search chose it."""

    run: Indices = over("run")
    result: Array = over("run")
    own: Mask = over("run")
    feasible: Mask | None = over("run", optional=True)


class Kept(Group):
    """`limits`: each limit's output at the answer, or with random inputs its chance of holding."""

    value: Array = over("limit")
    value_low: Array | None = over("limit", optional=True)
    value_high: Array | None = over("limit", optional=True)

    @classmethod
    def of_risks(cls, risks: Array) -> "Kept":
        """From the probability of breaking each limit and its interval, as `(limits, 3)`."""
        value, high, low = 1 - np.reshape(risks, (-1, 3)).T
        return cls(value=value, value_low=low, value_high=high)


class Slices(Group):
    """`slices`: the objective along each of some inputs, through the optimum."""

    column: Indices = over("column")
    at: Array = over("column", "step")
    mean: Array = over("column", "step")
    low: Array = over("column", "step")
    high: Array = over("column", "step")
    excess: Array | None = over("column", "step", optional=True)
    """With limits, that of the worst one, which is positive where it is expected to be broken."""
    failing: Mask | None = over("column", "step", optional=True)
    """Where runs are likely to fail, so that the search keeps out."""


def slices_through(
    point: Array,
    domain: Domain,
    band: Callable[[Array], Array],
    excesses: Callable[[Array], Array] | None = None,
    steps: int = _STEPS,
) -> Slices:
    """Move one input at a time from a point, for those that change the objective most.

    `band` gives the objective's middle, low and high at `(n, d)` points, as `(3, n)`.
    `excesses` gives those of any limits, as `(limits, n)`.
    """
    d = len(point)
    grid = domain.points(np.tile(np.linspace(0, 1, steps)[:, None], d))
    x = np.tile(point, (d, steps, 1))
    x[np.arange(d), :, np.arange(d)] = grid.T
    shown = np.arange(d)
    if d > _SLICES:
        changes = [np.ptp(band(line[:: steps // 6])[0]) for line in x]
        shown = np.sort(np.argsort(np.negative(changes))[:_SLICES])
    mean, low, high = np.swapaxes([band(x[k]) for k in shown], 0, 1)
    excess = np.array([excesses(x[k]).max(0) for k in shown]) if excesses else None
    failing = ~np.array([domain.failures.safe(x[k]) for k in shown])
    ends = {"mean": mean, "low": low, "high": high}
    return Slices(column=shown, at=grid.T[shown], **ends, excess=excess, failing=failing)
