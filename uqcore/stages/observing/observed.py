"""A study's observations beside its emulators, as the stages that compare the two need them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uqcore.analysis.sensitivity.given_draws import as_constrained
from uqcore.arrays import Array
from uqcore.errors import SettingError
from uqcore.inference.calibration.discrepancy import Axes
from uqcore.inference.calibration.interpolation import Cells
from uqcore.inference.calibration.sites import pool_replicates
from uqcore.inference.observations.scales import Scale
from uqcore.space import Space
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.randomness import failure_model, require_deterministic
from uqcore.stages.summary import Summary
from uqcore.wording import amount, number, percent, whole_percent

MOST_SITES = 4000
_MOSTLY_FAILING = 0.5  # more of the answer is then guessed than is known
_OFTEN_FAILING = 0.2  # by judgement: enough to move an interval, though most of it is known
_PROBES = 2000
_MOST_INSTRUMENTS = 100  # each is one more column of every likelihood
_KINDS = {
    "relative": "relative errors",
    "side": "readings beyond a limit",
    "series": "`correlated` errors",
    "instrument": "`shared` errors",
    "specimen": "specimens (`per`)",
}
UNOBSERVED = "'{}' is not an observed output"


def prior_of(problem: Problem) -> Space:
    return problem.space.subset(problem.space.parameters)


def shown_prior(problem: Problem) -> Space:
    """Return the prior with each input's own distribution, as any constraints leave it."""
    return as_constrained(prior_of(problem))


def axis_names(problem: Problem, name: str) -> list[str]:
    """Name what an output's discrepancy can depend on: the controls, then its coordinates."""
    return [*problem.space.subset(problem.space.controls).names, *problem.outputs[name].dims]


def axis_values(problem: Problem, name: str, axis: int, values: Array) -> Any:
    """Return positions along one of `axis_names` as the study file writes them."""
    controls = problem.space.controls
    if axis >= len(controls):
        return list(problem.outputs[name].axes.values())[axis - len(controls)].shown(values)
    item = problem.space.inputs[controls[axis]]
    return [item.typed(value) for value in values] if item.levels else values


def axes_of(problem: Problem, name: str) -> Axes:
    controls = problem.space.subset(problem.space.controls).inputs
    plain = [False] * len(problem.outputs[name].dims)
    return Axes(
        np.array([bool(item.levels) for item in controls] + plain, bool),
        np.array([item.logarithmic for item in controls] + plain, bool),
        tuple(len(controls) + k for k, named in enumerate(problem.outputs[name].named) if named),
    )


def extent(problem: Problem, name: str) -> Array:
    """Return the ends of each axis in the simulator, as two places."""
    controls = problem.space.subset(problem.space.controls)
    bounded = [
        [0.0, 1.0] if np.isfinite(c.distribution.ppf([1e-300, 1.0])).all() else [0.01, 0.99]
        for c in controls.inputs
    ]
    grids = [[grid.min(), grid.max()] for grid in problem.outputs[name].grids.values()]
    ends = controls.quantiles(np.reshape(bounded, (-1, 2)).T)
    return np.hstack([ends, np.reshape(grids, (-1, 2)).T])


def cells_of(problem: Problem, name: str) -> Cells:
    axes = problem.outputs[name].axes.values()
    return Cells([axis.grid for axis in axes], [axis.edges for axis in axes])


def error_size(size: float, scale: Scale, unit: str) -> str:
    """Write an error that is on a scale. In logarithms it is about a share of the value."""
    return percent(size) if scale.is_logarithmic else amount(number(size), unit)


def left_out(count: int, name: str) -> str:
    which = "observation of {} lies" if count == 1 else "observations of {} lie"
    return (
        f"{count} {which.format(name)} where the simulator gives no value, and "
        f"{'was' if count == 1 else 'were'} left out."
    )


def failure_probability(job: Job, theta: Array) -> float:
    """Return the mean chance that a run fails, over these parameters and the observed settings."""
    if not len(theta):
        return 0.0
    space, rng = job.problem.space, job.rng("failures")
    settings = np.vstack([rows.controls for rows in job.problem.observations.values()])
    x = np.empty((_PROBES, len(space)))
    x[:, space.parameters], x[:, space.controls] = (
        part[rng.integers(len(part), size=_PROBES)] for part in (theta, settings)
    )
    return float(failure_model(job).probability(x).mean())


def _failing(probability: float, where: str) -> Doubt:
    return Doubt(
        Kind.FAILED_RUNS,
        f"About {whole_percent(probability)} of runs within {where} would fail, and where they do "
        "the emulator only guesses.",
        "Mend the simulator where it fails, or narrow the inputs' ranges.",
    )


def failure_doubts(probability: float, where: str) -> Iterator[Doubt]:
    if probability > _MOSTLY_FAILING:
        yield _failing(probability, where)


def summarise_failures(probability: float, where: str) -> Summary:
    is_notable = _OFTEN_FAILING < probability <= _MOSTLY_FAILING
    return Summary(warnings=[str(_failing(probability, where))] if is_notable else [])


def check_observations(problem: Problem, key: str, most: int = MOST_SITES) -> None:
    """Refuse a study whose observations the stage `key` cannot compare with the simulator."""
    require_deterministic(
        problem, key, "the simulator is stochastic, so it has no likelihood. Use `abc`."
    )
    if not problem.observations:
        raise SettingError(key, "there is nothing to compare with. Add an `observations` section.")
    for name, observed in problem.observations.items():
        if (count := len(set(observed.instrument))) > _MOST_INSTRUMENTS:
            reason = f"{name} has {count:,} instruments, and the limit is {_MOST_INSTRUMENTS}."
            raise SettingError("observations.shared", reason)
        if observed.has("series") and 0 < np.isnan(observed.sd).sum() < len(observed):
            reason = f"give an sd for all the observations of {name}, or for none."
            raise SettingError("observations.correlated", reason)
        if not problem.space.per and (count := len(pool_replicates(observed))) > most:
            raise SettingError(
                key,
                f"{name} is observed at {count:,} distinct places, and the limit is "
                f"{most:,}. Average or thin them; replicates at one place count once.",
            )


def refuse_kinds(problem: Problem, key: str, *fields: str) -> None:
    """Refuse observations that differ from plain readings in these fields of `Observed`."""
    for name, rows in problem.observations.items():
        for kind in (_KINDS[field] for field in fields if rows.has(field)):
            raise SettingError(
                key, f"this cannot use {kind}, which the observations of {name} have."
            )


def check_parameters(problem: Problem, key: str) -> None:
    if not problem.space.parameters:
        raise SettingError(key, "every input is a control or fixed, so there is none to learn.")
