"""The inputs that an analysis averages over: before or after calibration, in each scenario."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.uncertainty.integration import REPLICATES, Sampler
from uqcore.arrays import Array
from uqcore.inputs import Value
from uqcore.space import Space
from uqcore.stages.averaging.extrapolation import (
    PROBES,
    Extrapolation,
    ExtrapolationMap,
    extrapolation_map,
)
from uqcore.stages.job import Job
from uqcore.stages.observing.posteriors import at_draws, calibrator, stored_draws
from uqcore.stages.problem import Problem
from uqcore.stages.reading import query
from uqcore.wording import amount, listing, setting

_MOST_SETTINGS = 2  # more would bury the finding


@dataclass(frozen=True)
class ScenarioSample:
    """The inputs in one scenario. Scenarios share their samples, but for the controls."""

    space: Space
    """The inputs before any calibration, with the scenario's controls held."""
    samples: Sequence[Array]
    """Independent samples. From a posterior, they are successive parts of the chains."""
    extrapolation: ExtrapolationMap
    """At the first points of the first sample."""
    prior: Array | None
    """A sample from before calibration, if the others are from after it."""


def scenarios_of(problem: Problem) -> Mapping[str, Mapping[str, Value]]:
    """Return the settings of each scenario. A study without any has one, named ''."""
    return problem.scenarios or {"": {}}


def scenario_settings(problem: Problem, name: str) -> str:
    """Word what a scenario sets, as `depth = 70 mm`."""
    units, words = {item.name: item.unit for item in problem.space.inputs}, []
    for key, value in problem.scenarios[name].items():
        words.append(f"{key} = {amount(setting(value), units.get(key, ''))}")
    return listing(words)


def named_scenario(problem: Problem, name: str) -> str:
    """Name a scenario for the start of a finding, with its settings unless they are many."""
    is_brief = 0 < len(problem.scenarios[name]) <= _MOST_SETTINGS
    return f"scenario {name}" + f" ({scenario_settings(problem, name)})" * is_brief


def held(space: Space, settings: Mapping[str, Value], x: Array) -> Array:
    """Return the points with a scenario's controls set."""
    columns, x = [space.names.index(name) for name in settings], x.copy()
    seed = x[:1].flatten().view(np.uint64)
    x[:, columns] = space.at(settings).quantiles(np.full(len(space), 0.5))[columns]
    if len(x) and any(set(columns) & set(space.sources(each)) for each in space.constraints):
        # Other inputs depend on these settings: the controls, and any that are tied to them.
        tied = any(
            len({space.inputs[i].control for i in space.sources(c)}) > 1 for c in space.constraints
        )
        again = slice(None) if tied else space.controls
        fresh = space.at(settings).sample(len(x), rng=np.random.default_rng(seed))
        x[:, again] = fresh[:, again]
    return x


def scenario_samples(job: Job, size: int, *, posterior: bool) -> dict[str, ScenarioSample]:
    """Return `REPLICATES` samples of `size` points for each scenario."""
    space, rng = job.problem.space, job.rng("samples")
    sampler = Sampler(size, np.arange(len(space)), rng)
    samples = [space.from_unit(sampler.points(1)[0]) for _ in range(REPLICATES)]
    prior = np.concatenate(samples[:2]) if posterior else None
    if posterior:
        result = job.results[calibrator(job.problem) or ""]
        parts = np.array_split(stored_draws(result, space.subset(space.parameters)), REPLICATES)
        samples = [at_draws(space, x, part, rng) for x, part in zip(samples, parts, strict=True)]
    found = {}
    for name, settings in scenarios_of(job.problem).items():
        own = [held(space, settings, x) for x in samples]
        before = None if prior is None else held(space, settings, prior)
        found[name] = ScenarioSample(
            space.at(settings), own, extrapolation_map(job, own[0][:PROBES]), before
        )
    return found


def worst_extrapolation(cases: Mapping[str, ScenarioSample]) -> Extrapolation:
    """Return that of the scenario of which the runs show the least."""
    shares = (case.extrapolation.shares for case in cases.values())
    return max(shares, key=lambda each: (each.unsupported, each.failing))


def averaged_controls(problem: Problem) -> list[int]:
    """Return the controls that some scenario leaves to their distribution."""
    names, settings = problem.space.names, scenarios_of(problem).values()
    return [j for j in problem.space.controls if any(names[j] not in each for each in settings)]


@query()
def held_controls(problem: Problem) -> list[str]:
    """Name the controls that every scenario sets. Other values of them then refit nothing."""
    averaged = averaged_controls(problem)
    return [problem.space.names[j] for j in problem.space.controls if j not in averaged]


def averaging(problem: Problem) -> str:
    """Return a clause for the end of a finding that averages over controls, or else nothing."""
    names = [problem.space.names[j] for j in averaged_controls(problem)]
    return f", averaged over the settings of {listing(names)}" if names else ""


def scenario_advice(problem: Problem) -> list[str]:
    names = listing([problem.space.names[j] for j in averaged_controls(problem)])
    return [f"Set {names} under `scenarios`, to get an answer for each decision."] if names else []
