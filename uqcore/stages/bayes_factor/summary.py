"""A Bayes factor in words, tables and figures."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import expit

from uqcore.stages.base import Problem
from uqcore.stages.bayes_factor.result import Decision, Evidence
from uqcore.stages.observing.fit_figures import prediction
from uqcore.stages.observing.fits import OutputFit
from uqcore.stages.summary import Figure, Heatmap, Panel, Summary, Table
from uqcore.wording import decimals, exact, number, percent, rough, whole_percent

_MOST_OUTPUTS = 4
_CONTRARY = 1.5  # by judgement: smaller odds for the other side are a tie, and no disagreement
# An error in log10 of the factor matters less the larger that is. Each is (constant, share).
_IMPRECISE = 0.1, 0.1  # a fifth of a step on Jeffreys's scale
_NONLINEAR = 0.5, 0.2  # a whole step


def summarise(result: xr.DataTree, problem: Problem) -> Summary:
    total, rows = Summary(), []
    for k, name in enumerate(name for name in problem.outputs if name in result.children):
        node = Evidence.read(result[name])
        total += _words(name, node)
        value, error = node.log10_factor, node.log10_factor_error
        rates = [f"{percent(rate)}" for rate in (node.type_one_error, node.power)]
        rows.append(
            [
                name,
                node.verdict,
                f"{decimals(value, 2)} ± {rough(error)}",
                node.method,
                _priors(node),
                *rates,
            ]
        )
        if k < _MOST_OUTPUTS:
            averaged = replace(
                prediction(name, OutputFit.read(result[name]), problem),
                title=f"{name}: the prediction, averaged over the two hypotheses",
            )
            total += Summary(tables=[_variants(name, node)], figures=[averaged, _map(name, node)])
    header = ["output", "verdict", "log10 factor", "by", "priors", "type I error", "power"]
    return Summary(tables=[Table("Bayes factors, above 0 for a discrepancy", header, rows)]) + total


def _odds(value: float) -> str:
    """Word log10 of a factor on Jeffreys's scale."""
    size = abs(value)
    strength = ("weak", "substantial", "strong", "very strong", "decisive")[min(int(2 * size), 4)]
    times = number(10**size) if size < 6 else f"10^{decimals(size, 0)}"
    side = "a discrepancy" if value > 0 else "an exact code"
    return f"the observations favour {side} by {times} to 1 ({strength} evidence)"


def _words(name: str, node: Evidence) -> Summary:
    value, power, said = node.log10_factor, node.power, node.verdict
    low, high = node.detect
    opening = {
        Decision.REJECTED: f"The code is rejected for {name}",
        Decision.VALIDATED: f"The code is validated for {name}",
        Decision.UNDECIDED: f"The observations cannot decide whether the code is exact for {name}",
    }
    findings = [
        f"{opening[said]}: {_odds(value)}.",
        f"This test rejects an exact code {percent(node.type_one_error)} of the time, and "
        f"finds a discrepancy of {exact(low)} to {exact(high)} observation sd {whole_percent(power)} of the time. From "
        f"even odds, a discrepancy now has probability {decimals(expit(value * np.log(10)), 2)}.",
    ]
    variants, warnings = node.log10_variants, []
    span = f"log10 of the factor runs from {decimals(variants.min(), 1)} to {decimals(variants.max(), 1)}"
    if said is not Decision.UNDECIDED and (variants * np.sign(value)).min() < -np.log10(_CONTRARY):
        warnings.append(f"The verdict on {name} depends on the kernel or the priors: {span}.")
    else:
        findings.append(f"Over other kernels and priors, {span}.")
    if _exceeds(node.log10_factor_error, value, *_IMPRECISE):
        warnings.append(
            f"The factor for {name} is imprecise. Raise `bayes_factor.samples`, with `method: "
            "auto`."
        )
    if _exceeds(node.log10_linearised - value, value, *_NONLINEAR):
        warnings.append(
            f"{name} is far from linear in the inputs, or their ranges constrain it. The error "
            "rates, the map and the other priors' factors come from a linearised code, and are "
            "rough."
        )
    return Summary(findings, warnings)


def _exceeds(error: float, value: float, constant: float, share: float) -> bool:
    return abs(error) > constant + share * abs(value)


def _priors(node: Evidence) -> str:
    p = node.priors
    if p["a"] is None:
        return "intrinsic"
    return f"variance InverseGamma({exact(p['a'])}, {number(p['b'])}), range Beta({exact(p['c'])}, {exact(p['d'])})"


def _variants(name: str, node: Evidence) -> Table:
    rows = [
        [variant, *(f"{decimals(x, 2)}" for x in node.log10_variants[:, k])]
        for k, variant in enumerate(node.variant)
    ]
    return Table(
        f"{name}: log10 of the factor under other kernels and priors",
        ["priors", *node.kernel],
        rows,
    )


def _map(name: str, node: Evidence) -> Figure:
    best = node.sd[node.log10_local.max(0).argmax()]
    sizes, lengths = (node.sd >= 0.1) & (node.sd <= max(30, 5 * best)), node.length >= 0.005
    local = node.log10_local[np.ix_(lengths, sizes)]
    top = max(float(local.max()), 2.0)
    mark = Heatmap(
        np.log10(node.length[lengths]),
        np.log10(node.sd[sizes]),
        local,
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
