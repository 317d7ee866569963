"""The figures of a calibration."""

from itertools import combinations

import numpy as np
import xarray as xr
from scipy import stats

from uqcore.inputs import Input
from uqcore.stages.calibration.result import LearntInputs, Updates
from uqcore.stages.design.input_figures import marginal, panel_over, scatter_matrix
from uqcore.stages.observing.observed import prior_of, shown_prior
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Figure, Panel, Points, ribbon

_MOST_MARGINALS, _MOST_PAIRS = 12, 5
_SAME_CORRELATION = 0.1  # about two standard errors of a correlation among 400 effective draws


def _best_learnt(result: xr.DataTree, problem: Problem, most: int) -> list[Input]:
    order = np.argsort(-LearntInputs.read(result["inputs"]).learnt, kind="stable")
    return [shown_prior(problem).inputs[k] for k in np.sort(order[:most])]


def marginals(result: xr.DataTree, problem: Problem) -> Figure:
    shown = _best_learnt(result, problem, _MOST_MARGINALS)
    panels = [marginal(item, result["posterior"][item.name].to_numpy().ravel()) for item in shown]
    return Figure(
        "Prior and posterior",
        panels,
        "If the two have one shape, the observations did not narrow that input.",
    )


def pairs(result: xr.DataTree, problem: Problem) -> Figure | None:
    shown = _best_learnt(result, problem, _MOST_PAIRS)
    draws = np.column_stack([result["posterior"][item.name].to_numpy().ravel() for item in shown])
    caption = (
        "Each dot is a set of inputs that fits the observations. Along a narrow ridge, one input "
        "makes up for the other."
    )
    return scatter_matrix("The posterior, in pairs", shown, draws, caption)


def correlations(result: xr.DataTree, problem: Problem) -> list[tuple[str, str, float]]:
    """Return the rank correlations between inputs that the prior does not have, largest first."""
    prior = shown_prior(problem)
    draws = np.stack([result["posterior"][name].to_numpy().ravel() for name in prior.names])
    ranks = stats.zscore(
        stats.rankdata(draws, axis=1) + 1e-3 * (np.arange(draws.shape[1]) % 2), axis=1
    )
    after = ranks @ ranks.T / draws.shape[1]
    before = np.zeros_like(after) if prior.correlation is None else prior.correlation
    if prior.constraints:
        before = np.corrcoef(
            stats.rankdata(prior_of(problem).sample(4096, rng=0).T, axis=1)
        ).reshape(after.shape)
    found = [
        (prior.names[i], prior.names[j], float(after[i, j]))
        for i, j in combinations(range(len(prior)), 2)
        if abs(after[i, j] - before[i, j]) > _SAME_CORRELATION
    ]
    return sorted(found, key=lambda pair: -abs(pair[2]))


def history(result: xr.DataTree, problem: Problem) -> Figure | None:
    past = Updates.read(result["history"])
    if len(past.time) < 2:
        return None
    x, panels = 1 + np.arange(len(past.time)), []
    for item in _best_learnt(result, problem, _MOST_MARGINALS - 1):
        k = list(past.input).index(item.name)
        marks = ribbon(x, past.median[:, k], past.low[:, k], past.high[:, k])
        panels.append(panel_over(marks, "update", item))
    panels.append(Panel([Points(x, past.observations, colour="black")], "update", "observations"))
    return Figure(
        "How the posterior has moved", panels, "The median and 95% interval after each update."
    )
