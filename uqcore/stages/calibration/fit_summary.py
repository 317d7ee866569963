"""How well a calibration explains each output's observations, in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from uqcore.arrays import Array
from uqcore.stages.base import Problem
from uqcore.stages.calibration.result import ErrorDraws
from uqcore.stages.shared.fits import OutputFit
from uqcore.stages.shared.observed import axes_of, left_out
from uqcore.stages.summary import Summary, Table, estimate, listing, number

MOST_OUTPUTS = 4
"""How many outputs get findings and figures of their own."""
_REJECTED, _FEW = 1e-3, 4
_REACHES_ZERO = 0.1  # a density that is flat near zero has its 2.5% point at 0.05 of its median


class ObservedOutput(OutputFit, ErrorDraws):
    """All of the group `outputs/OUT`."""


def summarise_fits(outputs: Mapping[str, ObservedOutput], problem: Problem) -> Summary:
    total = Summary(warnings=list(_cautions(outputs)), tables=[_errors_table(outputs, problem)])
    many = [name for name, node in outputs.items() if len(node.site_value) >= _FEW]
    for name in many[:MOST_OUTPUTS]:
        total += Summary(list(_findings(name, outputs[name], problem.outputs[name].unit)))
    for name, node in outputs.items():
        total += _reach(name, node) + Summary(doubts=list(_misfits(name, node)))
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


def _reach(name: str, node: ObservedOutput) -> Summary:
    reach, m = node.reach, len(node.site_value)
    if not reach["beyond"]:
        return Summary()
    gap = abs(reach["value"] - np.clip(reach["value"], reach["low"], reach["high"]))
    which = (
        f"the observed {name}" if m == 1 else f"{reach['beyond']} of {m} observed values of {name}"
    )
    text = (
        f"The simulator cannot reach {which} with any inputs that the priors allow: it gives "
        f"{number(reach['low'], gap)} to {number(reach['high'], gap)} where "
        f"{number(reach['value'], gap)} was observed."
    )
    if reach["far"] or not node.kernel or reach["beyond"] > m / 2:
        return Summary(doubts=[f"{text} Check the units, the inputs' ranges and the model."])
    return Summary(warnings=[f"{text} The discrepancy makes up the difference."])


def _misfits(name: str, node: ObservedOutput) -> Iterator[str]:
    p, exact = node.misfit, not node.kernel
    remedy = "Allow a `discrepancy`" if exact else "Look for outliers, or try another `discrepancy`"
    if p["size"] < _REJECTED and not (exact and node.reach["beyond"]):
        yield (
            f"The misses of {name} are larger than its errors can explain, so the posterior is "
            f"too narrow. {remedy}."
        )
    elif p["pattern"] < _REJECTED:
        yield (
            f"Neighbouring observations of {name} are missed in the same direction, so the "
            f"posterior is too narrow. {remedy}."
        )
    if p["replicates"] < _REJECTED:
        yield (
            f"The replicates of {name} scatter more than their stated sd. Correct it, or leave it "
            "out to be estimated."
        )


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
