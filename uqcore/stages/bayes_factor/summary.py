"""A Bayes factor in words, tables and figures."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import expit

from uqcore.stages.base import Problem
from uqcore.stages.calibration.figures import prediction
from uqcore.stages.summary import Figure, Heatmap, Panel, Summary, Table, number

_ENOUGH_POWER = 0.5
_MOST_OUTPUTS = 4


def verdict(value: float, error: float, threshold: float, power: float) -> str:
    """Return "rejected", "validated" or "undecided", from log10 of the factor and of its limit.

    A code is validated only on evidence for it, from a test that could have rejected it.
    """
    if value - 2 * error > threshold + 1e-6:
        return "rejected"
    return "validated" if value + 2 * error < 0 and power >= _ENOUGH_POWER else "undecided"


def summarise(result: xr.DataTree, problem: Problem) -> Summary:
    total, rows = Summary(), []
    for k, name in enumerate(name for name in problem.outputs if name in result.children):
        node = result[name].to_dataset()
        total += _words(name, node)
        value, error = float(node["log10_factor"]), float(node["log10_factor_error"])
        rates = [f"{float(node[key]):.1%}" for key in ("type_one_error", "power")]
        rows.append(
            [
                name,
                node.attrs["verdict"],
                f"{value:,.2f} ± {error:.1g}",
                node.attrs["method"],
                _priors(node),
                *rates,
            ]
        )
        if k < _MOST_OUTPUTS:
            averaged = replace(
                prediction(name, result.children[name], problem),
                title=f"{name}: the prediction, averaged over the two hypotheses",
            )
            total += Summary(tables=[_variants(name, node)], figures=[averaged, _map(name, node)])
    header = ["output", "verdict", "log10 factor", "by", "priors", "type I error", "power"]
    return Summary(tables=[Table("Bayes factors, above 0 for a discrepancy", header, rows)]) + total


def _odds(value: float) -> str:
    """Word log10 of a factor on Jeffreys's scale."""
    size = abs(value)
    strength = ("weak", "substantial", "strong", "very strong", "decisive")[min(int(2 * size), 4)]
    times = number(10**size) if size < 6 else f"10^{size:,.0f}"
    side = "a discrepancy" if value > 0 else "an exact code"
    return f"the observations favour {side} by {times} to 1 ({strength} evidence)"


def _words(name: str, node: xr.Dataset) -> Summary:
    value, power, said = float(node["log10_factor"]), float(node["power"]), node.attrs["verdict"]
    low, high = node.attrs["detect"]
    opening = {
        "rejected": f"The code is rejected for {name}",
        "validated": f"The code is validated for {name}",
        "undecided": f"The observations cannot decide whether the code is exact for {name}",
    }
    findings = [
        f"{opening[said]}: {_odds(value)}.",
        f"This test rejects an exact code {float(node['type_one_error']):.1%} of the time, and "
        f"finds a discrepancy of {low:g} to {high:g} observation sd {power:.0%} of the time. From "
        f"even odds, a discrepancy now has probability {expit(value * np.log(10)):.2f}.",
    ]
    variants, warnings = node["log10_variants"].values, []
    span = f"log10 of the factor runs from {variants.min():,.1f} to {variants.max():,.1f}"
    if said != "undecided" and (variants * np.sign(value)).min() < -np.log10(1.5):
        warnings.append(f"The verdict on {name} depends on the kernel or the priors: {span}.")
    else:
        findings.append(f"Over other kernels and priors, {span}.")
    if float(node["log10_factor_error"]) > 0.1 + 0.1 * abs(value):
        warnings.append(
            f"The factor for {name} is imprecise. Raise `bayes_factor.samples`, with `method: "
            "auto`."
        )
    if abs(float(node["log10_linearised"]) - value) > 0.5 + 0.2 * abs(value):
        warnings.append(
            f"{name} is far from linear in the inputs, or their ranges constrain it. The error "
            "rates, the map and the other priors' factors come from a linearised code, and are "
            "rough."
        )
    return Summary(findings, warnings)


def _priors(node: xr.Dataset) -> str:
    p = node.attrs["priors"]
    if p["a"] is None:
        return "intrinsic"
    return (
        f"variance InverseGamma({p['a']:g}, {number(p['b'])}), range Beta({p['c']:g}, {p['d']:g})"
    )


def _variants(name: str, node: xr.Dataset) -> Table:
    table = node["log10_variants"]
    rows = [
        [variant, *(f"{x:,.2f}" for x in table.values[:, k])]
        for k, variant in enumerate(table["variant"].values)
    ]
    return Table(
        f"{name}: log10 of the factor under other kernels and priors",
        ["priors", *table["kernel"].values],
        rows,
    )


def _map(name: str, node: xr.Dataset) -> Figure:
    local = node["log10_local"]
    best = float(local["sd"][local.max("length").argmax("sd")])
    local = local.sel(sd=slice(0.1, max(30, 5 * best)), length=slice(0.005, None))
    top = max(float(local.max()), 2.0)
    mark = Heatmap(
        np.log10(local["length"].values),
        np.log10(local["sd"].values),
        local.values,
        "log10 local factor",
        True,
        (-top, top),
    )
    panel = Panel(
        [mark],
        "log10 of the correlation length, over the observed span",
        "log10 of the discrepancy's sd, over the observations'",
    )
    caption = (
        "Red favours a discrepancy of that size and length; blue rules it out. The Bayes factor "
        "is the mean over the priors."
    )
    return Figure(f"{name}: the local Bayes factor", [panel], caption, columns=1)
