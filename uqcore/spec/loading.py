"""From a study file to its settings and its Problem, or to one message that names the mistake."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from uqcore.errors import SettingError, suggest
from uqcore.simulators.base import Executable
from uqcore.simulators.outputs import Output, coordinate_units, simulated
from uqcore.simulators.values.accounts import Account
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.spec.inputs.relations import check_constraints, with_formulas, with_relations
from uqcore.spec.inputs.scenarios import read_scenarios
from uqcore.spec.inputs.settings import build_space
from uqcore.spec.messages import explain
from uqcore.spec.observations.candidates import read_plan
from uqcore.spec.observations.reading import read_observations
from uqcore.spec.schema import StudyFile, study_model
from uqcore.spec.selection import with_stages
from uqcore.spec.source import Source
from uqcore.spec.titles import with_titled_coords
from uqcore.stages.base import Stage
from uqcore.stages.budget import most_runs
from uqcore.stages.emulator.stage import Emulation
from uqcore.stages.next_experiment.stage import NextExperiment
from uqcore.stages.problem import Problem

MAX_NUMBERS = 500_000_000  # in all runs together, which are held in memory
_FEWEST_RUNS = 3

_RESERVED = re.compile(r"run|run_.*|input|chain|draw")
_UNSTORABLE = re.compile(r"\s*|\.+|__.*|zarr\.json|.*[/\\\x00-\x1f].*|.{101,}", re.DOTALL)


def read_study(source: Source) -> tuple[StudyFile, Problem]:
    """Check all that a study says, or raise `InputError`. Nothing is run or written."""
    model = study_model()
    inputs = source.data.get("inputs")
    names = list(inputs) if isinstance(inputs, dict) else []
    accounts: list[Account] = []
    try:
        context = {"folder": source.directory, "inputs": names, "spellings": source.spellings}
        context |= {"outputs": source.data.get("outputs"), "accounts": accounts}
        settings = model.model_validate(source.data, context=context)
    except ValidationError as error:
        raise explain(error, model, source) from None
    try:
        known = [*settings.inputs, *settings.outputs]
        outputs = {
            name: with_titled_coords(name, output, settings.simulator, known)
            for name, output in settings.outputs.items()
        }
        settings = settings.model_copy(update={"outputs": _sharing_units(outputs)})
        _check_size(sum(output.size for output in outputs.values()), _FEWEST_RUNS)
        _check_names(settings, source)
        problem = _problem(settings, accounts)
    except SettingError as error:
        raise source.error(error.key.split("."), error.reason) from None
    source.folder.exists()
    return settings, problem


def _sharing_units(outputs: dict[str, Output]) -> dict[str, Output]:
    """Give each output the units that any output states for its coordinates."""
    units = coordinate_units(outputs)
    for name, output in outputs.items():
        for dim, unit in output.coord_units.items():
            key = f"outputs.{name}.coord_units.{dim}"
            if output.formula is not None:
                raise SettingError(
                    key, "a formula has the coordinates of its arrays, units and all"
                )
            if dim not in output.coords:
                raise SettingError(key, f"it is not among `coords`. {suggest(dim, output.coords)}")
            if (axis := Coordinate.of(output.coords[dim])).kind is not Along.NUMBERS or axis.clock:
                raise SettingError(key, "only a coordinate of plain numbers can have a unit")
            if unit != units[dim]:
                raise SettingError(key, f"another output has this coordinate in {units[dim]}")
    return {
        name: each.model_copy(
            update={"coord_units": {d: units[d] for d in units.keys() & each.dims}}
        )
        for name, each in outputs.items()
    }


def _check_names(settings: StudyFile, source: Source) -> None:
    places = [["inputs", name] for name in settings.inputs]
    places += [["outputs", name] for name in settings.outputs]
    grids: dict[str, Any] = {
        f"{name}_index": range(spec.elements)
        for name, spec in settings.inputs.items()
        if spec.elements
    }
    for output_name, output in settings.outputs.items():
        for name, grid in output.coords.items():
            place = ["outputs", output_name, "coords", name]
            if name not in grids:
                places.append(place)
            if (shared := grids.setdefault(name, grid)) != grid and not np.array_equal(
                Coordinate.of(shared).labels, Coordinate.of(grid).labels
            ):
                raise source.error(place, "outputs that share a coordinate must share its values")
    per = {spec.per: name for name, spec in settings.inputs.items() if spec.per}
    if len(per) > 1:
        raise source.error(["inputs", [*per.values()][1], "per"], "every `per` must be the same")
    # Each name becomes a folder in the results, so the disk decides whether case tells two apart.
    swapped = source.path.with_name(source.path.name.swapcase())
    caseless = swapped != source.path and swapped.exists()
    taken: dict[str, list[str]] = {}
    named = [(place, place[-1]) for place in places]
    for place, name in [*named, *((["inputs", of, "per"], name) for name, of in per.items())]:
        if _RESERVED.fullmatch(name):
            reserved = "run, run_*, input, chain and draw"
            raise source.error(place, f"this name is reserved, as are all of {reserved}")
        if _UNSTORABLE.fullmatch(name):
            raise source.error(place, "a name has 1 to 100 characters, no slash and no leading __")
        if (first := taken.setdefault(name.lower() if caseless else name, place)) is not place:
            raise source.error(place, f"this name is already used, by {'.'.join(first)}")


def _problem(settings: StudyFile, accounts: list[Account]) -> Problem:
    space = build_space(settings.inputs, settings.correlations)
    formulas = {name: spec.formula for name, spec in settings.inputs.items()}
    space = with_relations(space, formulas, settings.constraints)
    outputs = with_formulas(settings.outputs, space)
    settings.simulator.check(list(settings.inputs), simulated(outputs))
    settings.simulator.rehearse(space)
    accounts += [account for spec in settings.inputs.values() for account in spec.accounts]
    stages = [value for value in vars(settings).values() if isinstance(value, Stage)]
    absolute = [name for name in outputs if any(s.takes_as_absolute(name) for s in stages)]
    problem = Problem(
        settings.seed,
        space,
        outputs,
        read_observations(settings.observations, space, outputs, accounts, absolute),
        settings.simulator.stochastic,
        isinstance(settings.simulator, Executable),
        settings.budget,
        settings.hurry,
        scenarios=read_scenarios(settings.scenarios, space),
        missing=settings.simulator.missing,
        accounts=accounts,
    )
    check_constraints(problem)
    problem = with_stages(problem, settings)
    if isinstance(planning := problem.stages.get(NextExperiment.name), NextExperiment):
        plan = read_plan(planning, problem, settings.observations, accounts)
        problem = replace(problem, plan=plan)
    for stage in problem.stages.values():
        stage.check(problem)
    if Emulation.name in problem.unrun and problem.searching():
        problem.stage(Emulation).check_options(problem)
    runs = most_runs(problem)
    cells = sum(output.size for output in outputs.values())
    cells += sum(map(len, space.arrays.values()))
    _check_size(cells, runs)
    return problem


def _check_size(cells: int, runs: int) -> None:
    if cells * runs > MAX_NUMBERS:
        raise SettingError(
            "outputs",
            f"{runs:,} runs of {cells:,} values are more than the {MAX_NUMBERS:,} "
            "numbers that a study can hold",
        )
