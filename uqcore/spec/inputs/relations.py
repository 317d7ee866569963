"""Checking the study's formulas and constraints, and putting them in working order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from uqcore.errors import SettingError
from uqcore.formulas import Formula
from uqcore.simulators.outputs import Output
from uqcore.space import LEAST_SHARE, Space, batch_size
from uqcore.stages.problem import Problem

_PER_PROBE = 16  # of a batch: formulas are tried at 512 points, or at fewer if those are long


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingError(key, str(error)) from None


def _in_order(section: str, texts: Mapping[str, str | None]) -> dict[str, Formula]:
    """Return the formulas so that each follows those that it uses."""
    formulas = {name: Formula(text) for name, text in texts.items() if text is not None}
    uses = {}
    for name, formula in formulas.items():
        with _at(f"{section}.{name}.formula"):
            uses[name] = sorted(formula.names & formulas.keys())
    try:
        return {name: formulas[name] for name in TopologicalSorter(uses).static_order()}
    except CycleError as error:
        circle = error.args[1]
        reason = f"it depends on itself: {' uses '.join(reversed(circle))}"
        raise SettingError(f"{section}.{circle[0]}.formula", reason) from None


def with_relations(
    space: Space, formulas: Mapping[str, str | None], constraints: Sequence[str]
) -> Space:
    """Return the inputs with those that are worked out from them, and with their constraints."""
    derived = _in_order("inputs", formulas)
    if not (derived or constraints):
        return space
    columns = space.operands(space.sample(2, rng=0))
    for name, formula in derived.items():
        with _at(f"inputs.{name}.formula"):
            columns[name] = formula(columns).astype(float)
            if columns[name].shape[1] > 1:
                raise ValueError("it must give one number: take the sum, mean, max or min")
    conditions = tuple(map(Formula, constraints))
    for condition in conditions:
        with _at("constraints"):
            condition.holds(columns)
    space = replace(space, derived=derived, constraints=conditions)
    if space.share < LEAST_SHARE:
        raise SettingError(
            "constraints",
            f"fewer than 1 in {1 / LEAST_SHARE:,.0f} points of the inputs meet them. Narrow the "
            "inputs' ranges, or for an equation, give one input a `formula`.",
        )
    if not derived:
        return space
    x = space.sample(batch_size(len(space)) // _PER_PROBE, rng=0)
    for name, values in space.operands(x).items():
        if name in derived and not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            said = (
                f"{space.inputs[i].name} = {x[row, i]:.4g}" for i in space.sources(derived[name])
            )
            raise SettingError(
                f"inputs.{name}.formula",
                f"it is not finite at {', '.join(said):.200}. Rule that out under `constraints`.",
            )
    return space


def with_formulas(outputs: Mapping[str, Output], space: Space) -> dict[str, Output]:
    """Return the outputs, where each formula has its arrays' `coords` and follows what it uses."""
    formulas = _in_order("outputs", {name: output.formula for name, output in outputs.items()})
    found = {name: output for name, output in outputs.items() if name not in formulas}
    if not formulas:
        return found
    if not found:
        raise SettingError("outputs", "at least one must come from the simulator")
    columns = space.operands(space.sample(1, rng=0))
    columns |= {name: np.broadcast_to(1.0, (1, output.size)) for name, output in found.items()}
    for name, formula in formulas.items():
        with _at(f"outputs.{name}.formula"):
            arrays = [found[n] for n in sorted(formula.unreduced()) if n in found and found[n].dims]
            if len({array.dims for array in arrays}) > 1:
                raise ValueError("the arrays in it must have the same `coords`, in the same order")
            coords, units = (arrays[0].coords, arrays[0].coord_units) if arrays else ({}, {})
            kept = outputs[name].model_dump(include={"unit", "valid", "period"})
            found[name] = Output.model_validate(kept | {"coords": coords, "coord_units": units})
            columns[name] = formula(columns).astype(float)
            if columns[name].shape[1] != found[name].size:
                raise ValueError("take the sum, mean, max or min of a vector input")
            found[name] = found[name].model_copy(update={"formula": formula.text})
    return found


def check_constraints(problem: Problem) -> None:
    """Refuse constraints that a scenario or the observed experiments leave no meaning."""
    space = problem.space
    for name, settings in problem.scenarios.items():
        if space.at(settings).share < LEAST_SHARE:
            raise SettingError(f"scenarios.{name}", "these settings break the `constraints`")
    for constraint in space.constraints if problem.observations else ():
        if len({space.inputs[i].control for i in space.sources(constraint)}) > 1:
            raise SettingError(
                "constraints",
                f"'{constraint.text}' ties a control to an input that is calibrated. Put the "
                "most extreme setting of the experiments in the control's place.",
            )
