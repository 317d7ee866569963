"""What any kind of calibration must foresee for this stage, and what the kinds share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.observations.rows import Names, numbered
from uqcore.stages.next_experiment.candidates import place_words
from uqcore.stages.observing.observed import axes_of, prior_of
from uqcore.stages.problem import Problem

MOST_SITES = 2000
"""Beyond these, the observations that were made are not valued: each version costs their cube."""
_FEW_VALUES = 12  # along an axis, so that the observations at each can be listed as a group
_LARGE = (0.96, 0.975, 0.99)  # quantiles of the errors' size, which stand for its top twentieth

Unobserved = Callable[[str, float], tuple[ErrorPriors, Errors]]
"""The discrepancy of an output that no calibration has compared, given its name and its spread."""


@dataclass(frozen=True)
class Tangents:
    """Linear models of the observations made and the target, as `data_worth` takes them."""

    typical: Sequence[Array]
    large: Sequence[Array]
    """Those in which the errors are as large as the data allow, if their size is uncertain."""
    groups: Mapping[str, Indices]
    variance: float
    """That of the target's draws, on the scale of these models."""


@dataclass(frozen=True)
class Predictive:
    """n joint draws of the target and of the candidates' true values, in the study's units."""

    theta: Array  # (n, d)
    target: Array  # (n,)
    values: Mapping[str, Array]  # by output, (copies, n, k)
    model_share: float
    """The variance of the emulator's or the linear model's error at the target, over its own."""
    tangents: Tangents | None = None
    scatter: float = 0.0
    """The further variance among the specimens of a population, whose mean `target` then is."""
    members: int | None = None
    weights: Array | None = None
    """Of the draws, if they were tilted towards large errors."""


def large_errors(errors: Mapping[str, Errors], target: str) -> Indices:
    """Return a few draws with large errors: the target's if it was observed, or else all."""
    own = [errors[target]] if target in errors else errors.values()
    sizes = np.sum([np.log(np.hypot(each.sd, each.noise) + 1e-300) for each in own], axis=0)
    ranks = np.multiply(_LARGE if np.ptp(sizes) else (), len(sizes)).astype(int)
    return np.argsort(sizes, kind="stable")[ranks]


def spread_of(values: Array) -> float:
    """Return the sd of an output over draws from the prior, and over places that may lack it."""
    return float(np.nanstd(values)) if np.isfinite(values).any() else 0.0


def split(
    problem: Problem, plan: Plan, theta: Array, wanted: Mapping[str, Array]
) -> tuple[Array, dict[str, Array]]:
    """Turn `(n, k)` draws of all that is wanted into the target's and the candidates'."""
    prior, wanted = prior_of(problem), dict(wanted)
    for name in wanted:
        if valid := problem.outputs[name].valid:
            wanted[name] = wanted[name].clip(*valid)
    values = {name: wanted[name][None, :, : len(rows)] for name, rows in plan.rows.items()}
    if plan.at is None:
        return prior.gathered(theta)[:, prior.names.index(plan.target)], values
    return wanted[plan.target][:, -1], values


def groups_of(
    problem: Problem, sites: Mapping[str, Sites], specimens: Names | None = None
) -> dict[str, Indices]:
    """Group the sites, numbered through all outputs: by output, and then by specimen, by a
    coordinate of names, or else along the axis that has the fewest values."""
    groups, start = {}, 0
    for name, own in sites.items():
        rows, start = start + np.arange(len(own)), start + len(own)
        counts = np.array([len(np.unique(column)) for column in own.places.T])
        few = [k for k in np.argsort(counts).tolist() if 1 < counts[k] <= _FEW_VALUES]
        axes = [] if specimens is not None else [*axes_of(problem, name).named, *few][:1]
        if len(sites) > 1 or not axes:
            groups[f"all of {name}"] = rows
        for k in axes:
            for value in np.unique(own.places[:, k]):
                at = np.flatnonzero(own.places[:, k] == value)
                groups[place_words(problem, name, own.places[at[0]], axes)] = rows[at]
    if specimens is not None:
        names, numbers = numbered(specimens)
        groups |= {
            f"{problem.space.per} {s}": np.flatnonzero(numbers == k) for k, s in enumerate(names)
        }
    return groups


def target_last(covariance: Array, position: int) -> Array:
    order = np.append(np.delete(np.arange(len(covariance)), position), position)
    return covariance[np.ix_(order, order)]
