"""How a simulator and its errors fit one output's observations, for the stages that infer them."""

from dataclasses import asdict

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.inference.calibration.discrepancy import Axes, Errors
from uqcore.inference.calibration.fit_checks import misfit
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.real_system import STATISTICS, forecast, leave_one_out, simulated
from uqcore.inference.observations.scales import Scale
from uqcore.stages.observing.observed import axis_names, extent
from uqcore.stages.problem import Problem
from uqcore.stages.result import Group, Labels, labels, over

QUANTITIES = ("prior", "simulator", "discrepancy", "real")
_MOST_CURVES = 60  # the observations of any further series are drawn together, in one panel
_CURVE_POINTS, _CONTROL_POINTS = 300, 60
_ALL_POINTS = 1200  # shared among the curves, as each is a prediction from every posterior draw


class Scaled(Group):
    """A fit, whose errors and discrepancy are on its `scale`."""

    knee: float | None = None
    """That of its `Scale`, if it is compared in logarithms."""

    @property
    def scale(self) -> Scale:
        return Scale(self.knee)


class OutputFit(Scaled):
    """Predictions at the observed sites and along curves through them, and checks of them."""

    quantity: Labels = over("quantity")
    statistic: Labels = over("statistic")
    site_at: Array = over("site", "axis")
    site_value: Array = over("site")
    site_sd: Array = over("site")
    site_side: Array | None = over("site", optional=True)
    """-1 or 1 where the value is a limit, below or above which the reading lay."""
    at_sites: Array = over("quantity", "statistic", "site")
    left_out: Array = over("site")
    left_out_simulator: Array = over("site")
    left_out_score: Array = over("site")
    curve: Indices = over("point")
    curve_at: Array = over("point", "axis")
    on_curves: Array = over("quantity", "statistic", "point")
    kernel: DiscrepancyKernel | None
    axes: list[str]
    misfit: dict[str, float]

    @property
    def side(self) -> Array:
        return np.zeros(len(self.site_value)) if self.site_side is None else self.site_side


def describe_fit(
    problem: Problem, name: str, output: Likelihood, theta: Array, errors: Errors, before: Array
) -> OutputFit:
    """Return the predictions at the sites and along curves through them, and the checks."""
    sites, code = output.sites, output.response.code
    curve, along = _curves(problem, name, output)
    at_points = np.zeros((len(along), sites.spans.shape[1]))  # curves are not averaged
    wanted = np.block([[sites.places, sites.spans], [along, at_points]])
    places, where = np.unique(wanted, axis=0, return_inverse=True)
    controls, coords, spans = np.hsplit(places, [sites.controls.shape[1], along.shape[1]])
    found = forecast(output, theta, errors, controls, coords, spans)
    prior = simulated(code, before[: len(theta)], code.cells(controls, coords, spans))
    scale, values = output.scale, output.scale.invert(sites.values)
    simulators = [each.statistics(scale) for each in (prior, found.simulator)]
    gap = found.discrepancy.statistics(Scale())
    bands = np.stack([*simulators, gap, found.real.statistics(scale)])
    at, on_curves = np.split(where, [len(sites)])
    noise, left_out = output.noise(errors), leave_one_out(output, theta, errors)
    levels = scale.invert(left_out.corrected)
    return OutputFit(
        quantity=labels(QUANTITIES),
        statistic=labels(STATISTICS),
        site_at=sites.places,
        site_value=values,
        site_sd=np.sqrt(np.median(noise, axis=0)) / scale.slope(values),
        site_side=sites.side if sites.side.any() else None,
        at_sites=bands[..., at],
        left_out=levels,
        left_out_simulator=scale.invert(left_out.simulator),
        left_out_score=left_out.score,
        curve=curve,
        curve_at=along,
        on_curves=bands[..., on_curves],
        kernel=output.priors.kernel,
        axes=axis_names(problem, name),
        misfit=asdict(misfit(sites, output.priors, levels, left_out.score)),
        knee=scale.knee,
    )


def curve_axis(axes: Axes) -> int:
    """Return the axis along which curves are drawn: the last that does not hold names."""
    return max(set(range(len(axes))) - set(axes.named), default=-1)


def _curves(problem: Problem, name: str, output: Likelihood) -> tuple[np.ndarray, Array]:
    """Return places along the curves' axis, one curve for each observed series.

    Each place comes with the number of its curve. Scattered observations have no curves.
    """
    places, axes = output.sites.places, output.priors.axes
    k, controls = curve_axis(axes), problem.space.controls
    if k < 0 or axes.unordered[k]:
        return np.empty(0, int), places[:0]
    others, counts = np.unique(np.delete(places, k, axis=1), axis=0, return_counts=True)
    best = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CURVES])
    is_series = len(others) == 1 or len(axes.named) == len(axes) - 1
    others = others[best[counts[best] >= (1 if is_series else 4)]]
    if not len(others):
        return np.empty(0, int), places[:0]
    most = min(_CURVE_POINTS, _ALL_POINTS // len(others))
    if k >= len(controls):
        grid = list(problem.outputs[name].grids.values())[k - len(controls)]
        values = np.sort(grid)[:: -(-len(grid) // most)]
        seen = np.unique(places[:, k])
        values = np.union1d(values, seen if len(seen) <= most else [grid.min(), grid.max()])
    else:
        spacing = np.geomspace if axes.logarithmic[k] else np.linspace
        low, high = extent(problem, name)[:, k]
        values = spacing(low, high, min(most, _CONTROL_POINTS))
        whole = problem.space.inputs[controls[k]].integer
        values = np.unique(values.round()) if whole else values
    curve = np.repeat(np.arange(len(others)), len(values))
    return curve, np.insert(others[curve], k, np.tile(values, len(others)), axis=1)
