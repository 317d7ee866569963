"""The figures of how a simulator fits one output's observations."""

import numpy as np
from scipy import special

from uqcore.arrays import Array
from uqcore.simulators.outputs import Output
from uqcore.stages.base import Problem
from uqcore.stages.observing.fits import OutputFit, curve_axis
from uqcore.stages.observing.observed import axes_of
from uqcore.stages.summary import Band, Colour, Figure, Line, Mark, Panel, Points, Rule, number


def prediction(name: str, node: OutputFit, problem: Problem) -> Figure:
    unit = problem.outputs[name].unit
    label = f"{name} ({unit})" if unit else name
    panels: list[Panel] = []
    for curve in np.unique(node.curve):
        panels += _along_curve(name, node, curve, label, problem)
    k = curve_axis(axes_of(problem, name))
    others = np.arange(len(node.axes)) != k
    drawn = set(map(tuple, node.curve_at[:, others]))
    if not panels or not drawn.issuperset(map(tuple, node.site_at[:, others])):
        panels += _at_sites(node, label)
    return Figure(
        f"{name}: the calibrated prediction",
        panels,
        "Bands hold 95%. In the second panel of each pair, the calibrated simulator's mean is "
        "subtracted, so that what it gets wrong stands out.",
        columns=2,
    )


def _along_curve(
    name: str, node: OutputFit, curve: int, label: str, problem: Problem
) -> list[Panel]:
    along, k = node.curve == curve, curve_axis(axes_of(problem, name))
    first, spec = node.curve_at[along][0], problem.outputs[name]
    here = np.delete(node.site_at == first, k, axis=1).all(1)
    x, at = (
        _shown(spec, node.axes[k], a) for a in (node.curve_at[along, k], node.site_at[here, k])
    )
    y = node.site_value[here]
    prior, simulator, _, real = node.on_curves[..., along]
    exact = not node.kernel
    whole: list[Mark] = [Band(x, prior[2], prior[3], "simulator before calibration", "grey")]
    if not exact:
        whole.append(Line(x, simulator[0], "calibrated simulator", 1, dashed=True))
    whole += [*_ribbon(x, real, "real system", 0), Points(at, y, "observed", "black")]
    miss, error = y - node.at_sites[1, 0, here], 1.96 * node.site_sd[here]
    bars = {"low": miss - error, "high": miss + error} if len(y) <= 80 else {}
    gaps: list[Mark] = [Rule("y", 0, colour=1)]
    gaps += [
        *_ribbon(x, real - simulator[0], "real system", 0),
        Points(at, miss, "observed", "black", **bars),
    ]
    axes = node.axes
    where = _where(name, axes, first, k, problem)
    log = bool(axes_of(problem, name).logarithmic[k])
    return [
        Panel(whole, axes[k], label, where or "Prediction", log_x=log),
        Panel(gaps, axes[k], label, "Difference from the calibrated simulator", log_x=log),
    ]


def _shown(spec: Output, axis: str, at: Array) -> Array:
    return spec.axes[axis].shown(at) if axis in spec.axes else at


def _ribbon(x: Array, statistics: Array, label: str, colour: Colour) -> list[Mark]:
    return [
        Band(x, statistics[2], statistics[3], label, colour),
        Line(x, statistics[0], "", colour),
    ]


def _at_sites(node: OutputFit, label: str) -> list[Panel]:
    y = node.site_value
    prior, simulator, _, real = node.at_sites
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


def discrepancy(name: str, node: OutputFit, problem: Problem) -> Figure | None:
    if not node.kernel or not node.axes:
        return None
    curve, panels = node.curve, []
    spec, along = problem.outputs[name], curve_axis(axes_of(problem, name))
    log = bool(axes_of(problem, name).logarithmic[along])
    for k in np.unique(curve):
        at, bands = (
            node.curve_at[curve == k],
            node.on_curves[2][:, curve == k],
        )
        marks: list[Mark] = [
            Rule("y", 0),
            *_ribbon(_shown(spec, node.axes[along], at[:, along]), bands, "", 2),
        ]
        panels.append(
            Panel(
                marks,
                node.axes[along],
                name,
                _where(name, node.axes, at[0], along, problem),
                log_x=log,
            )
        )
    if not panels:
        mean, _, low, high = node.at_sites[2]
        for axis, at in zip(node.axes[:6], node.site_at.T, strict=False):
            panels.append(
                Panel(
                    [Rule("y", 0), Points(_shown(spec, axis, at), mean, "", 2, low, high)],
                    axis,
                    name,
                )
            )
    caption = (
        "Reality minus the simulator, with 95% bands. They are wider than those of the real system "
        "because other inputs would leave another discrepancy."
    )
    return Figure(f"{name}: the discrepancy", panels, caption)


def _where(name: str, axes: list[str], place: Array, along: int, problem: Problem) -> str:
    """Say where a curve lies on the axes that it does not run along."""
    whole = {item.name: item.typed for item in problem.space.inputs if item.discrete}
    spell = whole | {dim: axis.label for dim, axis in problem.outputs[name].axes.items()}
    pairs = (pair for k, pair in enumerate(zip(axes, place, strict=True)) if k != along)
    return ", ".join(f"{axis} = {spell.get(axis, number)(x)}" for axis, x in pairs)


def left_out(name: str, node: OutputFit) -> Figure | None:
    y, score = node.site_value, node.left_out_score
    if len(y) < 4:
        return None
    marks: list[Mark] = [
        Rule("y", 0),
        Points(y, y - node.left_out_simulator, "simulator alone", 1),
    ]
    if node.kernel:
        marks.append(Points(y, y - node.left_out, "corrected"))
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
        "In the second panel, points steeper than the line mean that the bands are too narrow.",
        columns=2,
    )
