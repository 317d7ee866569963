"""A Bayes factor in words, tables and figures."""

from dataclasses import replace

import numpy as np
import xarray as xr

from uqcore.stages.bayes_factor.result import Decision, Evidence
from uqcore.stages.observing.fit_figures import prediction
from uqcore.stages.observing.fits import OutputFit
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Figure, Heatmap, Panel, Summary, Table
from uqcore.wording import amount, decimals, exact, listing, number, percent, rough, whole_percent

_MOST_OUTPUTS = 4
_RULED_OUT = 3  # log10 of odds: a step beyond decisive, on Jeffreys's scale
_SMOOTHNESS = {"matern52": "fairly smooth", "gaussian": "very smooth", "exponential": "rough"}
_INTRINSIC = " The row 'intrinsic' assumes no size, and lets a few of the observations set it."
_CONTRARY = 1.5  # by judgement: smaller odds for the other side are a tie, and no disagreement
# An error in log10 of the factor matters less the larger that is. Each is (constant, share).
_IMPRECISE = 0.1, 0.1  # a fifth of a step on Jeffreys's scale
_NONLINEAR = 0.5, 0.2  # a whole step


def summarise(result: xr.DataTree, problem: Problem) -> Summary:
    total, rows = Summary(), []
    found = {name: Evidence.read(result[name]) for name in problem.outputs if name in result}
    worst = sorted(found, key=lambda name: -found[name].log10_factor)
    for k, name in enumerate(worst):
        node = found[name]
        total += _words(name, node, problem)
        rates = map(percent, (node.type_one_error, node.power))
        factor, error = decimals(node.log10_factor, 2), decimals(node.log10_factor_error, 2)
        rows.append([name, node.verdict, factor, error, *rates])
        if k < _MOST_OUTPUTS:
            averaged = replace(
                prediction(name, OutputFit.read(result[name]), problem),
                title=f"{name} against the observations",
            )
            fitted = " The inputs were fitted to the observations, for this test alone."
            averaged = replace(averaged, caption=averaged.caption + fitted)
            total += Summary(tables=[_variants(name, node)], figures=[averaged, _map(name, node)])
    header = ["output", "verdict", "log10 of the Bayes factor", "its numerical error"]
    header += ["exact codes rejected", "wrong codes caught"]
    caption = "A positive logarithm favours a discrepancy: 1 is odds of 10 to 1, and 2 of 100 to 1."
    return Summary(tables=[Table("The verdicts", header, rows, caption=caption)]) + total


def _odds(value: float) -> str:
    """Word log10 of a factor."""
    times = rough(10 ** abs(value)) if abs(value) < 6 else "over a million"
    return f"{times} to 1 that it is {'wrong' if value > 0 else 'right'}"


def _strength(value: float) -> str:
    """Grade log10 of a factor on Jeffreys's scale."""
    grades = "weak", "substantial", "strong", "very strong", "decisive"
    return grades[min(int(2 * abs(value)), 4)]


def _error(name: str, problem: Problem) -> str:
    """Word the sd of a measurement to follow those words, if the study states one for all."""
    sds, unit = problem.observations[name].sd, problem.outputs[name].unit
    is_one = np.isfinite(sds).all() and not np.ptp(sds)
    return f" of {amount(number(sds[0]), unit)}" if is_one else ""


def _words(name: str, node: Evidence, problem: Problem) -> Summary:
    error, space = _error(name, problem), problem.space
    value, power, said = node.log10_factor, node.power, node.verdict
    low, high = node.detect
    opening = {
        Decision.REJECTED: f"{name} disagrees with the observations, so its code is rejected",
        Decision.VALIDATED: f"No error was found in {name}, so its code is validated",
        Decision.UNDECIDED: f"The observations cannot decide whether the code is exact for {name}",
    }
    findings = [
        f"{opening[said]}. The odds are {_odds(value)}, which is {_strength(value)} evidence.",
        f"For {name}, this test would wrongly reject an exact code {percent(node.type_one_error)} "
        f"of the time. In {whole_percent(power)} of cases it would catch an error of {exact(low)} "
        f"to {exact(high)} times the measurement's sd{error}.",
    ]
    variants, warnings = node.log10_variants, []
    ends = variants.min(), variants.max()
    least, most = ends if value > 0 else ends[::-1]
    weakest, strongest = _odds(least), _odds(most)
    span = f"the weakest odds are {weakest}, and the strongest {strongest}"
    span = f"the odds stay {weakest}" if weakest == strongest else span
    headlines = findings[:1]
    is_weaker = least * value < 0 or _strength(least) != _strength(value)
    if said is Decision.VALIDATED:
        headlines[0] += (
            f" An error of up to a few times the measurement's sd{error} could go unseen."
        )
        if fitted := [space.names[j] for j in space.parameters]:
            headlines[0] += (
                f" So could a larger one that looks like a change in {listing(fitted, 3)}."
            )
    if is_weaker and said is not Decision.UNDECIDED:
        headlines.append(
            f"If a smaller, larger, smoother or rougher error is assumed in {name}, the odds can "
            f"be as weak as {weakest}."
            + " Every kind that was tried still points the same way."
            * bool(least * value > 0)
        )
    if said is not Decision.UNDECIDED and (variants * np.sign(value)).min() < -np.log10(_CONTRARY):
        warnings.append(f"The verdict on {name} depends on what kind of error is assumed: {span}.")
    else:
        findings.append(f"If other kinds of error are assumed, {span}.")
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
    step = (
        f"Do not rely on {name} as it is. Mend it, or add a `calibration` section to the study "
        "file. A calibration fits the inputs, estimates the code's own error, and corrects the "
        "predictions for it."
    )
    advice = [step] * (said is Decision.REJECTED)
    return Summary(findings, warnings, advice=advice, headlines=headlines)


def _exceeds(error: float, value: float, constant: float, share: float) -> bool:
    return abs(error) > constant + share * abs(value)


def _variants(name: str, node: Evidence) -> Table:
    rows = [
        [variant, *(decimals(x, 2) for x in node.log10_variants[:, k])]
        for k, variant in enumerate(node.variant)
    ]
    return Table(
        f"{name}: log10 of the Bayes factor, if other kinds of error are assumed",
        ["assumed size and range", *(_SMOOTHNESS.get(kernel, kernel) for kernel in node.kernel)],
        rows,
        caption="The rows assume that the code's error is smaller or larger, or that it changes "
        "quickly (short range) or slowly (long range) from one observation to the next. The "
        "columns assume that its curve is more or less jagged."
        + _INTRINSIC
        * any("intrinsic" in variant for variant in node.variant),
    )


def _map(name: str, node: Evidence) -> Figure:
    best = node.sd[node.log10_local.max(0).argmax()]
    sizes, lengths = (node.sd >= 0.1) & (node.sd <= max(30, 5 * best)), node.length >= 0.005
    local = node.log10_local[np.ix_(lengths, sizes)]
    mark = Heatmap(
        np.log10(node.length[lengths]),
        np.log10(node.sd[sizes]),
        local - max(float(local.max()), 0.0),  # no error at all has the value 0 in `local`
        "support (log10), where the best has 0",
        limits=(-_RULED_OUT, 0),
    )
    panel = Panel(
        [mark],
        "how slowly it varies (log10 of a share of the observed span)",
        "its size (log10 of a multiple of the measurement's sd)",
    )
    caption = (
        "Higher up are larger errors of the code, and to the right are those that vary more "
        "slowly. The observations allow the yellow ones. The darkest fit them at least "
        f"{10**_RULED_OUT:,} times worse, and are ruled out."
    )
    return Figure(f"{name}: which errors the observations allow", [panel], caption, columns=1)
