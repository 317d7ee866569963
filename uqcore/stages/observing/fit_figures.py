"""The figures of how a simulator fits one output's observations."""

import numpy as np
from scipy import special

from uqcore.arrays import Array
from uqcore.simulators.outputs import Output
from uqcore.stages.observing.fits import OutputFit, curve_axis
from uqcore.stages.observing.observed import axes_of
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Band, Colour, Figure, Line, Mark, Panel, Points, Rule
from uqcore.wording import number, with_unit

_FEW = 80  # readings: the intervals of more would hide each other


def prediction(name: str, node: OutputFit, problem: Problem) -> Figure:
    label = with_unit(name, problem.outputs[name].unit)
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
        "Bands are 95% intervals, and a dot is the mean of any readings at one place. In the "
        "second panel of each pair, the calibrated simulator is subtracted,"
        " so that what it gets wrong stands out.",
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
        whole.append(Line(x, simulator[0], "the simulator itself, calibrated", 1, dashed=True))
    side, scale = node.side[here], node.scale
    whole += [*_ribbon(x, real, "the real system, as inferred", 0), *readings(at, y, side)]
    miss = scale(y) - scale(node.at_sites[1, 0, here])
    error = 1.96 * node.site_sd[here] * scale.slope(y)
    gaps: list[Mark] = [Rule("y", 0, colour=1)]
    gaps += [
        *_ribbon(x, scale(real) - scale(simulator[0]), "the real system, as inferred", 0),
        *readings(at[side == 0], miss[side == 0], side[side == 0], error[side == 0]),
    ]
    axes = [_axis_label(axis, problem) for axis in node.axes]
    where = _where(name, node.axes, first, k, problem)
    log = bool(axes_of(problem, name).logarithmic[k])
    return [
        Panel(whole, axes[k], label, where or "Prediction", log_x=log, log_y=_is_log(node)),
        Panel(
            gaps,
            axes[k],
            _gap_label(node, label),
            "Difference from the calibrated simulator",
            log_x=log,
        ),
    ]


def readings(at: Array, y: Array, side: Array, error: Array | None = None) -> list[Mark]:
    """Draw the exact readings, with their `error` if they are few, and each kind of limit."""
    exact = side == 0
    bars = () if error is None or len(y) > _FEW else ((y - error)[exact], (y + error)[exact])
    limits = ((side < 0, "below this limit", 3), (side > 0, "above this limit", 4))
    marks: list[Mark] = [Points(at[exact], y[exact], "observed", "black", *bars)]
    return marks + [Points(at[rows], y[rows], *look) for rows, *look in limits if rows.any()]  # type: ignore[arg-type]


def _axis_label(axis: str, problem: Problem) -> str:
    """Label a control, which has a unit, or a coordinate."""
    return with_unit(axis, next((i.unit for i in problem.space.inputs if i.name == axis), ""))


def _is_log(node: OutputFit) -> bool:
    drawn = (node.site_value, node.at_sites[[0, 1, 3]], node.on_curves[[0, 1, 3]])
    return node.scale.is_logarithmic and all(np.nanmin(each, initial=1) > 0 for each in drawn)


def _gap_label(node: OutputFit, label: str) -> str:
    return "logarithm of the ratio" if node.scale.is_logarithmic else label


def _shown(spec: Output, axis: str, at: Array) -> Array:
    return spec.axes[axis].shown(at) if axis in spec.axes else at


def _ribbon(x: Array, statistics: Array, label: str, colour: Colour) -> list[Mark]:
    return [
        Band(x, statistics[2], statistics[3], colour=colour),
        Line(x, statistics[0], label, colour),
    ]


def _at_sites(node: OutputFit, label: str) -> list[Panel]:
    y = node.site_value
    prior, simulator, _, real = node.at_sites
    x, few = 1.0 + np.argsort(np.argsort(simulator[0])), len(y) <= _FEW

    def dots(shift: float, statistics: Array, text: str, colour: Colour) -> Points:
        low, high = statistics[2:] if few else (None, None)
        return Points(x + shift, statistics[0], text, colour, low, high)

    whole = [
        dots(-0.3, prior, "simulator before calibration", "grey"),
        dots(-0.1, simulator, "the simulator itself, calibrated", 1),
        *readings(x + 0.3, y, node.side),
        dots(0.1, real, "the real system, as inferred", 0),
    ]
    level = node.scale(simulator[0])
    gaps: list[Mark] = [
        Rule("y", 0, colour=1),
        *readings(x + 0.3, node.scale(y) - level, node.side),
    ]
    gaps += [dots(0.1, node.scale(real) - level, "the real system, as inferred", 0)]
    order = "observed places, in order of the simulator's value"
    return [
        Panel(whole, order, label, "Prediction", log_y=_is_log(node)),
        Panel(gaps, order, _gap_label(node, label), "Difference from the calibrated simulator"),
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
                _axis_label(node.axes[along], problem),
                _gap_label(node, with_unit(name, spec.unit)),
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
                    _gap_label(node, with_unit(name, spec.unit)),
                )
            )
    caption = (
        "Reality minus the simulator, with 95% bands, which allow for the true inputs being "
        "uncertain. The figure of the calibrated prediction holds the simulator at its calibrated "
        "curve, so the band there shows only how well reality is known."
    )
    return Figure(f"{name}: the discrepancy", panels, caption)


def _where(name: str, axes: list[str], place: Array, along: int, problem: Problem) -> str:
    """Say where a curve lies on the axes that it does not run along."""
    whole = {item.name: item.typed for item in problem.space.inputs if item.discrete}
    spell = whole | {dim: axis.worded for dim, axis in problem.outputs[name].axes.items()}
    pairs = (pair for k, pair in enumerate(zip(axes, place, strict=True)) if k != along)
    return ", ".join(f"{axis} = {spell.get(axis, number)(x)}" for axis, x in pairs)


def left_out(name: str, node: OutputFit, unit: str) -> Figure | None:
    exact, scale = node.side == 0, node.scale
    y, score = node.site_value[exact], node.left_out_score[exact]
    if len(y) < 4:
        return None
    marks: list[Mark] = [
        Rule("y", 0),
        Points(y, scale(y) - scale(node.left_out_simulator[exact]), "simulator alone", 1),
    ]
    if node.kernel:
        marks.append(Points(y, scale(y) - scale(node.left_out[exact]), "corrected"))
    expected = special.ndtri((np.arange(len(y)) + 0.5) / len(y))
    return Figure(
        f"{name}: each observed value, predicted from the others",
        [
            Panel(
                marks,
                f"observed {with_unit(name, unit)}",
                _gap_label(node, with_unit("observed minus predicted", unit)),
                log_x=_is_log(node),
            ),
            Panel(
                [Line(expected, expected, colour="grey"), Points(expected, np.sort(score))],
                "miss expected by chance (sd)",
                "miss found (sd)",
            ),
        ],
        "The second panel sorts the misses. If they rise more steeply than the line, the "
        "intervals are too narrow.",
        columns=2,
    )
