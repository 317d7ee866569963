"""All that a folder of an earlier release needs, so that an upgrade spends no run on it.

Its results need nothing: they open as they are, and the next run redoes them. Two things were
known by narrower digests then: the simulator, and a stage's word that it wants no more runs.
"""

from typing import TYPE_CHECKING

import numpy as np

from uqcore.settings import Settings, digest
from uqcore.simulators.base import Inputs
from uqcore.simulators.command.shell import quoting
from uqcore.simulators.command.simulator import CommandSimulator
from uqcore.simulators.command.templates import Renderer
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.simulators.spelling import as_typed
from uqcore.space import Space
from uqcore.stages.base import Stage
from uqcore.stages.observing.posteriors import calibrator
from uqcore.stages.randomness import stand_in
from uqcore.store.versions import data_files, definitions
from uqcore.store.versions.definitions import Parts

if TYPE_CHECKING:
    from uqcore.study.study import Study


def narrow_definition(study: "Study") -> Parts | None:
    """Return the simulator's parts as version 0.1 had them, or None if runs got other input."""
    if not isinstance(simulator := study.simulator, CommandSimulator):
        return data_files.without_data(study.definition)
    seed = {"seed": 1} if simulator.stochastic else {}
    if any(
        _was_spelt_otherwise(simulator, inputs | seed) for inputs in _levels(study.problem.space)
    ):
        return None
    return simulator.named_parts()


def take_on(study: "Study", identity: str) -> None:
    """File this simulator with its runs of version 0.1, if it has any that nothing has claimed."""
    folder, simulator = study.folder, study.simulator
    if not (waiting := definitions.narrow_versions(folder)):
        return
    if (narrow := narrow_definition(study)) is None or narrow not in waiting:
        return
    if isinstance(simulator, PythonSimulator):
        data_files.note_present(folder, study.definition, simulator.named_files(), study.directory)
    if isinstance(simulator, CommandSimulator):
        for kept in folder.runs.glob("[!.]*/"):
            simulator.renew(kept)
    definitions.register(folder, study.definition, identity)
    definitions.widen(folder, narrow)


def _levels(space: Space) -> list[Inputs]:
    """Return points in the middle of the inputs, at which every level has its turn."""
    rows = max(len(item.levels) or 1 for item in space.inputs)
    given = space.columns(space.quantiles(np.full((rows, len(space)), 0.5)))
    for item in space.inputs:
        if item.levels:
            given[item.name][: len(item.levels)] = item.levels
    return [{name: column[row] for name, column in given.items()} for row in range(rows)]


def _was_spelt_otherwise(deck: CommandSimulator, inputs: Inputs) -> bool:
    typed = as_typed(inputs, deck._spellings)
    if deck.dakota:
        now, then = (deck.dakota.parameters(given, {}, 1, "") for given in (typed, inputs))
        if now != then or deck.dakota.format == "aprepro" or deck._names_dakota_files():
            return True
    ours, plain = (Renderer(given, 1, deck.delimiters) for given in (typed, inputs))
    if any(ours.render(text) != plain.render(text) for _, text in deck._sources()):
        return True
    return quoting.is_nested(deck._joined([ours.shell(text) for text in deck._commands()]))


def closure_digest(study: "Study", stage: Stage, runs: str) -> str:
    """Return that of a closure which does not list what was read, as stages then declared it."""
    problem = study.problem
    posterior = [name for name in stage.needs(problem) if name == calibrator(problem)]
    followed = {
        "density": ["design"],
        "calibration": ["emulator", "refine"] if stage.needs(problem) else [],
        "optimise": [stand_in(problem), *posterior],
        "reliability": ["emulator", *posterior],
    } | {name: ["emulator"] for name in ("validation", "refine", "history_matching")}
    others = (problem.stages.get(name, Settings()) for name in followed.get(stage.name, ()))
    observing = ("history_matching", "calibration", "abc", "optimise", "reliability")
    observed = problem.observations if stage.name in observing else {}
    scenarios = problem.scenarios if stage.name in ("reliability", "uncertainty") else {}
    state = digest(
        [each.model_dump(mode="json", exclude_defaults=True) for each in (stage, *others)],
        [(name, rows.facts()) for name, rows in observed.items()],
        study.layout,
        runs,
        *scenarios.items(),
    )
    return digest(state, (problem.budget, stage.most_runs(problem)))
