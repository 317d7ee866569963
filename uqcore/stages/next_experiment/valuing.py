"""From joint draws to the stored result."""

import numpy as np
import xarray as xr

from uqcore.arrays import Indices
from uqcore.errors import UqflowError
from uqcore.inference.calibration.real_system import spaced
from uqcore.inference.experiments.joint import data_worth, variance_left
from uqcore.inference.experiments.plan import Plan
from uqcore.inference.experiments.preposterior import Outcomes
from uqcore.inference.experiments.selection import best_set
from uqcore.progress import counting
from uqcore.stages.emulator.stage import Emulation, emulators
from uqcore.stages.job import Job
from uqcore.stages.next_experiment.candidates import in_errors, place_words
from uqcore.stages.next_experiment.predictive import Predictive, Tangents
from uqcore.stages.next_experiment.result import Choice, Readings, Worth
from uqcore.stages.observing.observed import axis_names, prior_of
from uqcore.stages.problem import Problem
from uqcore.stages.result import Group, labels, tree
from uqcore.wording import counted, listing

_VOTES = 15  # draws, most of which must lie beyond the design for a setting to count as that


def value(job: Job, plan: Plan, found: Predictive, size: int, exact: list[str]) -> xr.DataTree:
    """`exact` names the outputs whose discrepancy is neither learnt nor stated."""
    problem, readings, count = job.problem, _readings(job.problem, plan), len(plan.names)
    target = place_words(problem, plan.target, plan.at.places[0]) if plan.at else plan.target
    if not np.isfinite(found.target).all():
        raise UqflowError(f"The simulator gives no value of the target, {target}.")
    signal = [in_errors(rows, found.values[name]) for name, rows in plan.rows.items()]
    rows = [np.flatnonzero(readings.of_candidate == c) for c in range(count)]
    outcomes = Outcomes.of(
        found.target, np.concatenate(signal, axis=1), rows, job.rng("noise"), found.weights
    )
    each = (outcomes.variance([c]) for c in range(count))
    after = np.array(list(counting(each, count, "valuing candidates", job.progress)))
    chosen = best_set(outcomes, np.ones(count) if plan.costs is None else plan.costs, size)
    now, in_turn = outcomes.variance([]), [outcomes.variance(chosen[: k + 1]) for k in range(size)]
    names, squares = _labels(problem, plan, rows), outcomes.weights * outcomes.target**2
    unit = problem.outputs[plan.target].unit if plan.at else _input_unit(problem, plan.target)
    measured = readings.output[np.isin(readings.of_candidate, chosen)]
    sd_now = float(np.sqrt(now + found.scatter))
    # An emulator's chains do for a target with no discrepancy, whose variance its prior bounds.
    is_bounded = not found.members and plan.target not in problem.observations
    root = Choice(
        target=target,
        unit=unit,
        sd_now=sd_now,
        label=labels(names),
        cost=plan.costs,
        cost_unit=plan.cost_unit,
        # Sampling error aside, no reading can raise the expected variance.
        sd_after=np.sqrt(after.clip(0, now) + found.scatter),
        chosen=np.array(chosen),
        sd_chosen=np.sqrt(np.minimum.accumulate(in_turn).clip(0, now) + found.scatter),
        scatter=float(np.sqrt(found.scatter)),
        model_share=found.model_share,
        effective_draws=float(1 / np.sum((squares / squares.sum()) ** 2)) if now else len(squares),
        sd_if_large=sd_now * _widening(found.tangents),
        beyond_design=_beyond_design(job, plan, found, chosen),
        exact=[name for name in exact if name in measured],
        not_given=sum(int(np.isnan(values[0, 0]).sum()) for values in found.values.values()),
        members=found.members,
        tail_counted=found.weights is not None or is_bounded,
    )
    groups: dict[str, Group] = {"readings": readings}
    if made := found.tangents:
        gains = np.array(data_worth(made.typical, list(made.groups.values())))
        without, alone = sd_now * np.sqrt(1 + gains.clip(0) / (made.variance + 1e-300))
        groups["observations"] = Worth(
            group=labels(made.groups), sd_without=without, sd_alone=alone
        )
    return tree(root, **groups)


def _widening(made: Tangents | None) -> float:
    """Return the factor on the target's sd under large errors. What typical tangents add to its
    variance is their own fault, so it does not count."""
    if not (made and made.large):
        return 1.0
    typical, large = ([*map(variance_left, some)] for some in (made.typical, made.large))
    now = max(made.variance, float(np.median(typical)), 1e-300)
    return float(np.sqrt(max(np.mean(large) / now, 1)))


def _input_unit(problem: Problem, name: str) -> str:
    prior = prior_of(problem)
    return prior.inputs[prior.names.index(name)].unit


def _readings(problem: Problem, plan: Plan) -> Readings:
    axes = list(dict.fromkeys(axis for name in plan.rows for axis in axis_names(problem, name)))
    output = labels(name for name, rows in plan.rows.items() for _ in range(len(rows)))
    at = np.full((len(output), len(axes)), np.nan)
    for name, rows in plan.rows.items():
        at[np.ix_(output == name, [axes.index(a) for a in axis_names(problem, name)])] = rows.places
    return Readings(
        of_candidate=np.concatenate([plan.candidate[name] for name in plan.rows]),
        output=output,
        axis=labels(axes),
        at=at,
        sd=np.concatenate([rows.sd for rows in plan.rows.values()]),
        relative_sd=np.concatenate([rows.relative for rows in plan.rows.values()]),
    )


def _labels(problem: Problem, plan: Plan, rows: list[Indices]) -> list[str]:
    every = [(name, place) for name, own in plan.rows.items() for place in own.places]
    found = []
    for name, own in zip(plan.names, rows, strict=True):
        if len(own) == 1:
            words = place_words(problem, *every[own[0]])
        else:
            outputs = list(dict.fromkeys(every[k][0] for k in own))
            words = f"{counted(len(own), 'reading')} of {listing(outputs)}"
        found.append(f"{name} ({words})" if name else words)
    return found


def _beyond_design(job: Job, plan: Plan, found: Predictive, chosen: list[int]) -> list[str]:
    if Emulation.name not in job.results or found.members:
        return []
    space, theta = job.problem.space, found.theta[spaced(len(found.theta), _VOTES)]
    asked = [
        (name, rows.take(np.isin(plan.candidate[name], chosen))) for name, rows in plan.rows.items()
    ]
    x, beyond = np.empty((len(theta), len(space))), []
    for name, rows in [(plan.target, plan.at), *asked] if plan.at else asked:
        for place in rows.places:
            x[:, space.parameters], x[:, space.controls] = theta, place[: len(space.controls)]
            if emulators(job)[name].outside(x).mean() > 0.5:
                beyond.append(
                    place_words(job.problem, name, place, list(range(len(space.controls))))
                )
    return list(dict.fromkeys(beyond))
