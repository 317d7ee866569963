"""The figures of a calibration."""

from itertools import combinations

import numpy as np
import xarray as xr
from scipy import special, stats

from uqcore.arrays import Array
from uqcore.space import Input
from uqcore.stages.base import Problem
from uqcore.stages.shared.input_figures import marginal, scatter_matrix
from uqcore.stages.shared.observed import axes_of, prior_of
from uqcore.stages.summary import (
    Band,
    Colour,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    number,
)

_MOST_MARGINALS, _MOST_PAIRS = 12, 5


def prediction(name: str, tree: xr.DataTree, problem: Problem) -> Figure:
    node, unit = tree.to_dataset(), problem.outputs[name].unit
    label = f"{name} ({unit})" if unit else name
    panels: list[Panel] = []
    for curve in np.unique(node["curve"]):
        panels += _along_curve(name, node.isel(point=node["curve"].values == curve), label, problem)
    on_curves = np.isin(node["site_at"].values[:, :-1], node["curve_at"].values[:, :-1]).all(1)
    if not panels or not on_curves.all():
        panels += _at_sites(node, label)
    return Figure(
        f"{name}: the calibrated prediction",
        panels,
        "Bands hold 95%. On the right, the calibrated simulator's mean is subtracted, so that "
        "what it gets wrong stands out.",
        columns=2,
    )


def _along_curve(name: str, node: xr.Dataset, label: str, problem: Problem) -> list[Panel]:
    x, others = node["curve_at"].values[:, -1], node["curve_at"].values[0, :-1]
    here = node.isel(site=(node["site_at"].values[:, :-1] == others).all(1))
    at, y = here["site_at"].values[:, -1], here["site_value"].values
    prior, simulator, _, real = node["on_curves"].values
    exact = not node.attrs["kernel"]
    whole: list[Mark] = [Band(x, prior[2], prior[3], "simulator before calibration", "grey")]
    if not exact:
        whole.append(Line(x, simulator[0], "calibrated simulator", 1, dashed=True))
    whole += [*_ribbon(x, real, "real system", 0), Points(at, y, "observed", "black")]
    miss, error = y - here["at_sites"].values[1, 0], 1.96 * here["site_sd"].values
    bars = {"low": miss - error, "high": miss + error} if len(y) <= 80 else {}
    gaps: list[Mark] = [Rule("y", 0, colour=1)]
    gaps += [
        *_ribbon(x, real - simulator[0], "real system", 0),
        Points(at, miss, "observed", "black", **bars),
    ]
    axes = node.attrs["axes"]
    where = _where(axes, others, problem)
    log = bool(axes_of(problem, name).logarithmic[-1])
    return [
        Panel(whole, axes[-1], label, where or "Prediction", log_x=log),
        Panel(gaps, axes[-1], label, "Difference from the calibrated simulator", log_x=log),
    ]


def _ribbon(x: Array, statistics: Array, label: str, colour: Colour) -> list[Mark]:
    return [
        Band(x, statistics[2], statistics[3], label, colour),
        Line(x, statistics[0], "", colour),
    ]


def _at_sites(node: xr.Dataset, label: str) -> list[Panel]:
    y = node["site_value"].values
    prior, simulator, _, real = node["at_sites"].values
    x, few = 1.0 + np.argsort(np.argsort(simulator[0])), len(y) <= 80

    def dots(shift: float, statistics: Array, text: str, colour: Colour) -> Points:
        low, high = statistics[2:] if few else (None, None)
        return Points(x + shift, statistics[0], text, colour, low, high)

    whole = [
        dots(-0.3, prior, "simulator before calibration", "grey"),
        dots(-0.1, simulator, "calibrated simulator", 1),
        Points(x + 0.3, y, "observed", "black"),
        dots(0.1, real, "real system", 0),
    ]
    gaps: list[Mark] = [
        Rule("y", 0, colour=1),
        Points(x + 0.3, y - simulator[0], "observed", "black"),
    ]
    gaps += [dots(0.1, real - simulator[0], "real system", 0)]
    order = "observed places, in order of the simulator's value"
    return [
        Panel(whole, order, label, "Prediction"),
        Panel(gaps, order, label, "Difference from the calibrated simulator"),
    ]


def discrepancy(name: str, node: xr.DataTree, problem: Problem) -> Figure | None:
    if not node.attrs["kernel"] or not node.attrs["axes"]:
        return None
    curve, panels = node["curve"].to_numpy(), []
    log = bool(axes_of(problem, name).logarithmic[-1])
    for k in np.unique(curve):
        at, bands = (
            node["curve_at"].to_numpy()[curve == k],
            node["on_curves"].to_numpy()[2][:, curve == k],
        )
        marks: list[Mark] = [Rule("y", 0), *_ribbon(at[:, -1], bands, "", 2)]
        panels.append(
            Panel(
                marks,
                node.attrs["axes"][-1],
                name,
                _where(node.attrs["axes"], at[0, :-1], problem),
                log_x=log,
            )
        )
    if not panels:
        mean, _, low, high = node["at_sites"].to_numpy()[2]
        for axis, at in zip(node.attrs["axes"][:6], node["site_at"].to_numpy().T, strict=False):
            panels.append(Panel([Rule("y", 0), Points(at, mean, "", 2, low, high)], axis, name))
    caption = (
        "Reality minus the simulator, with 95% bands. They are wider than those of the real system "
        "because other inputs would leave another discrepancy."
    )
    return Figure(f"{name}: the discrepancy", panels, caption)


def _where(axes: list[str], values: Array, problem: Problem) -> str:
    whole = {item.name: item for item in problem.space.inputs if item.discrete}
    pairs = zip(axes, values, strict=False)
    return ", ".join(f"{a} = {whole[a].typed(x) if a in whole else number(x)}" for a, x in pairs)


def _best_learnt(result: xr.DataTree, problem: Problem, most: int) -> list[Input]:
    order = np.argsort(-result["inputs"]["learnt"].to_numpy(), kind="stable")
    return [prior_of(problem).inputs[k] for k in np.sort(order[:most])]


def marginals(result: xr.DataTree, problem: Problem) -> Figure:
    shown = _best_learnt(result, problem, _MOST_MARGINALS)
    panels = [marginal(item, result["posterior"][item.name].to_numpy().ravel()) for item in shown]
    return Figure(
        "Prior and posterior", panels, "Where the two agree, the observations taught nothing."
    )


def pairs(result: xr.DataTree, problem: Problem) -> Figure | None:
    shown = _best_learnt(result, problem, _MOST_PAIRS)
    draws = np.column_stack([result["posterior"][item.name].to_numpy().ravel() for item in shown])
    caption = "A narrow ridge is a combination that the observations fix better than either input."
    return scatter_matrix("The posterior, in pairs", shown, draws, caption)


def correlations(result: xr.DataTree, problem: Problem) -> list[tuple[str, str, float]]:
    """Return the rank correlations between inputs that the prior does not have, largest first."""
    prior = prior_of(problem)
    draws = np.stack([result["posterior"][name].to_numpy().ravel() for name in prior.names])
    ranks = stats.zscore(
        stats.rankdata(draws, axis=1) + 1e-3 * (np.arange(draws.shape[1]) % 2), axis=1
    )
    after = ranks @ ranks.T / draws.shape[1]
    before = np.zeros_like(after) if prior.correlation is None else prior.correlation
    found = [
        (prior.names[i], prior.names[j], float(after[i, j]))
        for i, j in combinations(range(len(prior)), 2)
        if abs(after[i, j] - before[i, j]) > 0.1
    ]
    return sorted(found, key=lambda pair: -abs(pair[2]))


def left_out(name: str, node: xr.DataTree) -> Figure | None:
    y, score = node["site_value"].to_numpy(), node["left_out_score"].to_numpy()
    if len(y) < 4:
        return None
    marks: list[Mark] = [
        Rule("y", 0),
        Points(y, y - node["left_out_simulator"].to_numpy(), "simulator alone", 1),
    ]
    if node.attrs["kernel"]:
        marks.append(Points(y, y - node["left_out"].to_numpy(), "corrected"))
    expected = special.ndtri((np.arange(len(y)) + 0.5) / len(y))
    return Figure(
        f"{name}: each observed value, predicted from the others",
        [
            Panel(marks, f"observed {name}", "observed minus predicted"),
            Panel(
                [Line(expected, expected, colour="grey"), Points(expected, np.sort(score))],
                "normal quantile",
                "standardised error",
            ),
        ],
        "On the right, points steeper than the line mean that the bands are too narrow.",
        columns=2,
    )


def history(result: xr.DataTree, problem: Problem) -> Figure | None:
    past = result["history"].to_dataset()
    if past.sizes["update"] < 2:
        return None
    x, panels = 1 + np.arange(past.sizes["update"]), []
    for item in _best_learnt(result, problem, _MOST_MARGINALS - 1):
        one = past.sel(input=item.name)
        marks: list[Mark] = [
            Band(x, one["low"].values, one["high"].values),
            Line(x, one["median"].values),
        ]
        panels.append(Panel(marks, "update", item.name, log_y=item.logarithmic))
    panels.append(
        Panel([Points(x, past["observations"].values, colour="black")], "update", "observations")
    )
    return Figure(
        "How the posterior has moved", panels, "The median and 95% interval after each update."
    )
