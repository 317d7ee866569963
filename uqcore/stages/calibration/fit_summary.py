"""How well a calibration explains each output's observations, in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from uqcore.arrays import Array
from uqcore.inference.observations.scales import Scale
from uqcore.stages.calibration.doubts import discrepancy_bridges, unreached
from uqcore.stages.calibration.result import ObservedOutput
from uqcore.stages.observing.observed import axes_of, error_size, left_out
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import estimate, listing, number, with_unit

MOST_OUTPUTS = 4
"""How many outputs get findings and figures of their own."""
_FEW = 4  # by judgement: fewer values show neither the size of an error nor a pattern in it
_REACHES_ZERO = 0.2  # a density that is flat near zero has its 5% point at 0.1 of its median
_PLAIN = Scale()


def summarise_fits(outputs: Mapping[str, ObservedOutput], problem: Problem) -> Summary:
    total = Summary(warnings=list(_cautions(outputs)), tables=[_errors_table(outputs, problem)])
    many = [name for name, node in outputs.items() if np.sum(node.side == 0) >= _FEW]
    for name in many[:MOST_OUTPUTS]:
        total += Summary(list(_findings(name, outputs[name], problem.outputs[name].unit)))
    return total


def error_estimate(draws: Array, scale: Scale = _PLAIN, unit: str = "") -> str:
    """Write the posterior of an error's size, with its interval."""
    factor, unit = (100, "%") if scale.is_logarithmic else (1, f" {unit}".rstrip())
    low, middle, high = factor * np.quantile(draws, [0.025, 0.5, 0.975])
    return (number(middle) if low == high else estimate(middle, low, high)) + unit


def _findings(name: str, node: ObservedOutput, unit: str) -> Iterator[str]:
    exact, scale = node.side == 0, node.scale
    inside = int((abs(node.left_out_score[exact]) < 1.96).sum())
    misses = (scale(node.site_value) - scale(y) for y in (node.left_out_simulator, node.left_out))
    alone, corrected = (error_size(np.sqrt(np.mean(e[exact] ** 2)), scale, unit) for e in misses)
    opening = (
        f"As a check, each of the {exact.sum():,} observed values of {name} was predicted from the "
        f"others, and {inside:,} were within their 95% interval. The typical miss is"
    )
    if not node.kernel:
        yield f"{opening} {alone}."
        return
    yield f"{opening} {corrected}, or {alone} with no correction for the simulator's own error."
    yield discrepancy_finding(name, node.discrepancy_sd, scale, unit)


def discrepancy_finding(name: str, draws: Array, scale: Scale, unit: str) -> str:
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.975])
    if low < _REACHES_ZERO * middle:
        return (
            f"The observations show no clear error of the simulator in {name}. Any such "
            f"discrepancy has an sd below {error_size(high, scale, unit)}."
        )
    size = error_estimate(draws, scale, unit)
    return f"The simulator's own error in {name}, its discrepancy, has an sd of {size}."


def _cautions(outputs: Mapping[str, ObservedOutput]) -> Iterator[str]:
    def unlearnt(draws: Array, data: Array) -> bool:
        return len(data) < _FEW and bool(np.ptp(draws))

    if names := [n for n, o in outputs.items() if unlearnt(o.discrepancy_sd, o.site_value)]:
        yield (
            f"With {listing(names)} observed at so few places, a wrong simulator cannot be told "
            "from wrong inputs, and the intervals rest on the discrepancy's prior. Set its `sd` "
            "under `calibration.priors`, or `discrepancy: none` if the simulator is exact."
        )
    if names := [n for n, o in outputs.items() if unlearnt(o.noise_sd, o.observed)]:
        yield f"So few observations cannot show the error of {listing(names)}. Give an `sd`."
    for name, node in outputs.items():
        if node.side.all():
            yield f"Every observation of {name} is a limit, which bounds the inputs from one side."
        if unused := node.unused:
            yield left_out(unused, name)
        if node.reach["beyond"] and discrepancy_bridges(node):
            yield f"{unreached(name, node).cause} The discrepancy makes up the difference."


def _stated(node: ObservedOutput) -> str:
    is_one = not (np.ptp(node.observed_sd) or node.scale.is_logarithmic)
    return f"{number(node.observed_sd[0])}, as stated" if is_one else "as stated"


def _errors_table(outputs: Mapping[str, ObservedOutput], problem: Problem) -> Table:
    rows: list[list[str | int]] = []
    for name, node in outputs.items():
        kind = {
            None: "none",
            "exponential": "drifts irregularly",
            "matern52": "drifts smoothly",
        }[node.kernel]
        named, along = axes_of(problem, name).named, problem.outputs[name].coord_units
        lengths = [
            f"one {axis}"
            if k in named
            else f"{with_unit(axis, along.get(axis, ''))}: {error_estimate(node.length[..., k])}"
            for k, axis in enumerate(node.axes)
        ]
        sizes = (
            [error_estimate(node.discrepancy_sd, node.scale), "; ".join(lengths)]
            if kind != "none"
            else ["", ""]
        )
        noise = (
            error_estimate(node.noise_sd, node.scale)
            if np.isnan(node.observed_sd).any()
            else _stated(node)
        )
        rows.append([name, len(node.observed), noise, kind, *sizes])
    header = [
        "output",
        "observations",
        "sd of a measurement",
        "discrepancy",
        "its sd",
        "the stretch over which it stays similar",
    ]
    units = [problem.outputs[name].unit for name in outputs]
    return Table("Errors of the measurements and of the simulator", header, rows, units)
