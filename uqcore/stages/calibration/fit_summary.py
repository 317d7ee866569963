"""How well a calibration explains each output's observations, in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from uqcore.arrays import Array
from uqcore.stages.base import Problem
from uqcore.stages.calibration.doubts import discrepancy_bridges, unreached
from uqcore.stages.calibration.result import ObservedOutput
from uqcore.stages.observing.observed import axes_of, left_out
from uqcore.stages.summary import Summary, Table, estimate, listing, number

MOST_OUTPUTS = 4
"""How many outputs get findings and figures of their own."""
_FEW = 4  # by judgement: fewer values show neither the size of an error nor a pattern in it
_REACHES_ZERO = 0.1  # a density that is flat near zero has its 2.5% point at 0.05 of its median


def summarise_fits(outputs: Mapping[str, ObservedOutput], problem: Problem) -> Summary:
    total = Summary(warnings=list(_cautions(outputs)), tables=[_errors_table(outputs, problem)])
    many = [name for name, node in outputs.items() if len(node.site_value) >= _FEW]
    for name in many[:MOST_OUTPUTS]:
        total += Summary(list(_findings(name, outputs[name], problem.outputs[name].unit)))
    return total


def _spread(draws: Array) -> str:
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975])
    return number(middle) if low == high else estimate(middle, low, high)


def _rms(values: Array) -> float:
    return float(np.sqrt((values**2).mean()))


def _findings(name: str, node: ObservedOutput, unit: str) -> Iterator[str]:
    unit, inside = f" {unit}".rstrip(), int((abs(node.left_out_score) < 1.96).sum())
    alone, corrected = (
        number(_rms(node.site_value - each)) for each in (node.left_out_simulator, node.left_out)
    )
    opening = (
        f"Left out in turn, {inside} of {len(node.site_value)} observed values of {name} fall "
        "within their 95% band"
    )
    if not node.kernel:
        yield f"{opening}, and the calibrated simulator misses them by {alone}{unit} (RMS)."
        return
    yield (
        f"{opening}; the corrected prediction misses them by {corrected}{unit} (RMS), and the "
        f"calibrated simulator alone by {alone}{unit}."
    )
    low, middle, high = np.quantile(node.discrepancy_sd, [0.025, 0.5, 0.975])
    if low < _REACHES_ZERO * middle:
        yield (
            f"The observations show no clear discrepancy in {name}: if reality differs from the "
            f"simulator, it is by an sd below {number(high)}{unit}."
        )
        return
    yield (
        f"Reality differs from the simulator's {name} by an sd of "
        f"{_spread(node.discrepancy_sd)}{unit}."
    )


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
        if unused := node.unused:
            yield left_out(unused, name)
        if node.reach["beyond"] and discrepancy_bridges(node):
            yield f"{unreached(name, node).cause} The discrepancy makes up the difference."


def _errors_table(outputs: Mapping[str, ObservedOutput], problem: Problem) -> Table:
    rows: list[list[str | int]] = []
    for name, node in outputs.items():
        kind = {None: "none", "exponential": "ar1", "matern52": "gp"}[node.kernel]
        named = axes_of(problem, name).named
        lengths = [
            f"{axis}: {'independent' if k in named else _spread(node.length[..., k])}"
            for k, axis in enumerate(node.axes)
        ]
        sizes = [_spread(node.discrepancy_sd), "; ".join(lengths)] if kind != "none" else ["", ""]
        noise = _spread(node.noise_sd) if np.isnan(node.observed_sd).any() else "as stated"
        rows.append([name, len(node.observed), noise, kind, *sizes])
    header = [
        "output",
        "observations",
        "their sd",
        "discrepancy",
        "its sd",
        "its correlation lengths",
    ]
    return Table("Errors, with 95% intervals", header, rows)
