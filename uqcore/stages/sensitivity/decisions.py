"""The user's loss for each decision, and what learning each input is worth under it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.given_draws import marginals
from uqcore.analysis.sensitivity.information import value_of_information
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.arrays import Array
from uqcore.errors import SettingError, suggest
from uqcore.simulators.python.functions import UserFunction
from uqcore.space import Space
from uqcore.stages.averaging.grids import worded
from uqcore.stages.averaging.outputs import AnalysedOutput
from uqcore.stages.averaging.scenarios import ScenarioSample
from uqcore.stages.problem import Problem
from uqcore.stages.result import labels
from uqcore.stages.sensitivity.result import DECISION, INPUT, Worth
from uqcore.stages.summary import Bars, Figure, Panel, Summary, Table
from uqcore.wording import amount, listing, number, rough, with_unit


def wanted(loss: UserFunction, names: Sequence[str]) -> list[str]:
    """Return those of `names` that the function takes."""
    takes = dict(loss.parameters or [("**", False)])
    return [name for name in names if name in takes or "**" in takes]


def check_loss(loss: UserFunction, outputs: Sequence[str], problem: Problem) -> None:
    known = [*outputs, *problem.space.names, *problem.space.fixed]
    for name, required in loss.parameters or ():
        if required and name not in known:
            hint = suggest(name, known)
            raise SettingError(
                "sensitivity.loss", f"'{name}' of {loss} is no input or output. {hint}"
            )
    if DECISION in problem.outputs:
        raise SettingError("outputs", f"'{DECISION}' is where the results of sensitivity.loss go")


class _Loss:
    """Calls the user's function at one point at a time, so that it can be plain Python."""

    def __init__(
        self, loss: UserFunction, analysed: Sequence[AnalysedOutput], space: Space
    ) -> None:
        self.loss, self.analysed, self.space = loss, analysed, space
        self.decisions: list[Any] = []

    @cached_property
    def function(self) -> Callable[..., Any]:
        return self.loss.load()

    def __call__(self, x: Array, outputs: Callable[[int], Sequence[Any]], count: int) -> Array:
        """Return `(count, n, m)` losses, where `outputs(i)` has version i of each output."""
        columns = self.space.columns(x)
        inputs = {name: columns[name] for name in wanted(self.loss, list(columns))}
        names, losses = [*inputs, *(output.name for output in self.analysed)], []
        for version in range(count):
            rows = zip(range(len(x)), *inputs.values(), *outputs(version), strict=True)
            losses.append([self._at(dict(zip(names, row[1:], strict=True))) for row in rows])
        return np.array(losses)

    def _at(self, arguments: dict[str, Any]) -> list[float]:
        try:
            given = self.function(**arguments)
            if not isinstance(given, Mapping) or len(given) < 2:
                raise ValueError("expected {decision: loss} for two or more decisions")
            self.decisions = self.decisions or list(given)
            losses = [float(given[decision]) for decision in self.decisions]
            if len(given) != len(losses) or not all(map(isfinite, losses)):
                raise ValueError(f"expected a finite loss for each of {self.decisions}")
        except Exception as error:
            at = ", ".join(
                f"{k} = {number(v, abs(v) * 1e-4)}"
                for k, v in arguments.items()
                if isinstance(v, float)
            )
            raise SettingError(
                "sensitivity.loss", f"{self.loss} failed at ({at}): {type(error).__name__}: {error}"
            ) from error
        return losses


def decide(
    loss: UserFunction,
    analysed: Sequence[AnalysedOutput],
    case: ScenarioSample,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Return the expected loss of each decision, and the value of learning each input."""
    samples = () if case.prior is None else case.samples
    space = marginals(case.space, np.concatenate(samples)) if samples else case.space
    size, count = (256, 39) if sum(s.spec.size for s in analysed) > 5000 else (1024, 79)
    surrogates, evaluate = [s.surrogate(count, rng) for s in analysed], _Loss(loss, analysed, space)

    def losses(x: Array, scores: Sequence[Array], versions: int) -> Array:
        def outputs(version: int) -> list[Any]:
            return [
                _shaped(output, surrogate.centre + values[version] @ surrogate.basis.T)
                for output, surrogate, values in zip(analysed, surrogates, scores, strict=True)
            ]

        return evaluate(x, outputs, versions)

    found = value_of_information(
        lambda x: losses(x, [s.best(x) for s in surrogates], 1),
        lambda x: losses(x, [s.draws(x) for s in surrogates], count),
        space,
        Sampler(size, np.arange(len(space)), rng),
        samples,
    )
    loss_of, perfect, partial = found.loss, found.perfect, found.partial
    if case.extrapolation.beyond.any():
        loss_of = loss_of.within(-np.inf, np.inf)
        perfect, partial = perfect.within(0, np.inf), partial.within(0, np.inf)
    return xr.Dataset(
        Worth.loss.holding(loss_of) | Worth.evpi.holding(perfect) | Worth.evppi.holding(partial),
        {DECISION: labels(list(map(str, evaluate.decisions))), INPUT: labels(space.names)},
    )


def _shaped(output: AnalysedOutput, cells: Array) -> Any:
    return cells.reshape(-1, *output.spec.shape) if output.spec.dims else cells[:, 0].tolist()


def summarise_decision(node: xr.Dataset, where: str, unit: str) -> Summary:
    loss, perfect, partial = (each.estimate(node) for each in (Worth.loss, Worth.evpi, Worth.evppi))
    scale = float(np.ptp(loss.value) + perfect.value)
    decisions, best = node[DECISION].values, loss.value.argmin()
    order = np.argsort(-partial.value, kind="stable")[:20]
    names, partial = list(node[INPUT].values[order]), partial.at(order)

    def said(found: Estimate) -> str:
        return amount(worded(found, scale), unit)

    worth = [
        f"{said(partial.at(i))} for {name}"
        for i, name in enumerate(names[:3])
        if partial.value[i] > 0.01 * perfect.value
    ]
    second = np.argsort(loss.value, kind="stable")[1]
    findings = [
        f"The best decision now{where} is '{decisions[best]}': its expected loss is "
        f"{said(loss.at(best))}, against {said(loss.at(second))} for "
        f"'{decisions[second]}'.",
        f"Knowing one input exactly would cut the best expected loss by {listing(worth)}."
        if worth
        else "Measuring any one input alone would hardly ever change that decision.",
        f"Knowing every input would cut it by {said(perfect)}."
        + " Losses are in the unit of the study's own loss function." * (not unit),
    ]
    step = f"Choose '{decisions[best]}'{where}."
    if worth:
        step = (
            f"If {names[0]} can be measured precisely for less than "
            f"{amount(rough(partial.value[0]), unit or 'units of loss')}, do so, and run the study "
            f"again with its value. Otherwise choose '{decisions[best]}'{where}."
        )
    rows = [[name, worded(loss.at(i), scale)] for i, name in enumerate(decisions)]
    bars = Bars(names, partial.value, low=partial.low, high=partial.high)
    caption = "The fall in expected loss if the input were known exactly, with 95% intervals."
    return Summary(
        findings,
        headlines=findings[:2],
        advice=[step],
        tables=[
            Table(
                f"Expected loss of each decision{where}",
                ["decision", with_unit("expected loss", unit)],
                rows,
            )
        ],
        figures=[
            Figure(
                f"Value of learning each input{where}",
                [Panel([bars], with_unit("loss saved", unit))],
                caption,
                1,
            )
        ],
    )
