"""From a study file to a Study, or to one message that names the mistake."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from uqcore.errors import InputError
from uqcore.simulators.base import Executable
from uqcore.spec.inputs import build_space
from uqcore.spec.messages import explain
from uqcore.spec.observations import read_observations
from uqcore.spec.schema import StudyFile, stage_kinds, study_model
from uqcore.spec.source import Source, study_file
from uqcore.stages.base import Problem, Stage
from uqcore.study.study import Study

MAX_NUMBERS = 500_000_000  # in all runs together, which are held in memory

_RESERVED = re.compile(r"run|run_.*|input|chain|draw")
_UNSTORABLE = re.compile(r"\s*|\.+|__.*|zarr\.json|.*[/\\\x00-\x1f].*|.{101,}", re.DOTALL)


def load_study(path: str | Path) -> Study:
    """Read and check a study file, or raise `InputError`. Nothing is run or written."""
    study = _load(study_file(Path(path)))
    for stage in study.problem.stages.values():
        for other in stage.other_studies():
            study.others[other] = _load(other)
            if stage.name not in study.others[other].problem.stages:
                raise InputError(f"{other}: {path} needs it to have the section `{stage.name}`.")
    folders = [each.folder.path for each in (study, *study.others.values())]
    if shared := [folder for folder in folders if folders.count(folder) > 1]:
        raise InputError(f"{path}: two of the studies that it runs have one folder, {shared[0]}.")
    return study


def _load(path: Path) -> Study:
    source, model = Source(path), study_model()
    inputs = source.data.get("inputs")
    names = list(inputs) if isinstance(inputs, dict) else []
    try:
        context = {"folder": path.parent.resolve(), "inputs": names}
        settings = model.model_validate(source.data, context=context)
    except ValidationError as error:
        raise explain(error, model, source) from None
    _check_names(settings, source)
    try:
        problem = _problem(settings)
    except InputError as error:
        key, _, reason = str(error).partition(": ")
        if key.split(".")[0] not in model.model_fields:
            raise
        raise source.error(key.split("."), reason) from None
    source.folder.exists()
    return Study(source, settings, problem)


def _check_names(settings: StudyFile, source: Source) -> None:
    places = [["inputs", name] for name in settings.inputs]
    places += [["outputs", name] for name in settings.outputs]
    grids: dict[str, np.ndarray] = {}
    for output_name, output in settings.outputs.items():
        for name, grid in output.grids.items():
            place = ["outputs", output_name, "coords", name]
            if name not in grids:
                places.append(place)
            if not np.array_equal(grids.setdefault(name, grid), grid):
                raise source.error(place, "outputs that share a coordinate must share its values")
    # Each name becomes a folder in the results, so the disk decides whether case tells two apart.
    swapped = source.path.with_name(source.path.name.swapcase())
    caseless = swapped != source.path and swapped.exists()
    taken: dict[str, list[str]] = {}
    for place in places:
        name = place[-1]
        if _RESERVED.fullmatch(name):
            reserved = "run, run_*, input, chain and draw"
            raise source.error(place, f"this name is reserved, as are all of {reserved}")
        if _UNSTORABLE.fullmatch(name):
            raise source.error(place, "a name has 1 to 100 characters, no slash and no leading __")
        if (first := taken.setdefault(name.lower() if caseless else name, place)) is not place:
            raise source.error(place, f"this name is already used, by {'.'.join(first)}")


def _problem(settings: StudyFile) -> Problem:
    space = build_space(settings.inputs, settings.correlations)
    settings.simulator.check(list(settings.inputs), settings.outputs)
    settings.simulator.rehearse(space)
    problem = Problem(
        settings.seed,
        space,
        settings.outputs,
        read_observations(settings.observations, space, settings.outputs),
        settings.simulator.stochastic,
        isinstance(settings.simulator, Executable),
        settings.budget,
    )
    problem = _with_stages(problem, settings)
    for stage in problem.stages.values():
        stage.check(problem)
    runs = sum(stage.most_runs(problem) for stage in problem.stages.values())
    cells = sum(output.size for output in settings.outputs.values())
    if cells * min(runs, runs if problem.budget is None else problem.budget) > MAX_NUMBERS:
        raise InputError(
            f"outputs: {runs:,} runs of {cells:,} values are more than the {MAX_NUMBERS:,} "
            "numbers that a study can hold"
        )
    return problem


def _with_stages(problem: Problem, settings: StudyFile) -> Problem:
    """Add the stages that are named, those that are on by default, and all that they need."""
    kinds = stage_kinds()
    sections = {name: getattr(settings, name) for name in kinds}
    named = {name: section for name, section in sections.items() if section}
    problem = replace(problem, stages=named)
    chosen: dict[str, Stage] = {
        name: named.get(name) or kind()
        for name, kind in kinds.items()
        if name in named or (sections[name] is None and kind.by_default(problem))
    }
    off = {name for name, section in sections.items() if section is False}
    while True:
        problem = replace(problem, stages={name: chosen[name] for name in kinds if name in chosen})
        unmet = [
            (n, need) for n in chosen for need in chosen[n].needs(problem) if need not in chosen
        ]
        if not unmet:
            break
        name, need = unmet[0]
        if need not in off:
            chosen[need] = kinds[need]()
        elif name in named:
            raise InputError(f"{name}: this needs `{need}`, which is switched off")
        else:
            off.add(chosen.pop(name).name)
    if not chosen:
        raise InputError(
            "simulator: this study has nothing to do. A stochastic one runs only the stages "
            "that it names, such as `density: {}`, `abc: {budget: 1000}` or `design: {size: 100}`"
        )
    return problem
