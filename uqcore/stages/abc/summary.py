"""What the report says of the `abc` stage."""

import numpy as np
import xarray as xr

from uqcore.space import Space
from uqcore.stages.abc.doubts import (
    FEWEST_DRAWS,
    few_draws,
    is_aimed_elsewhere,
    old_aim,
    still_serves,
)
from uqcore.stages.abc.result import Accepted, Predictive, Rivals, TolerancePath
from uqcore.stages.design.input_figures import input_label, scatter_matrix
from uqcore.stages.observing.observed import left_out
from uqcore.stages.observing.posteriors import (
    NARROWED,
    ROUGH_DRAWS,
    Marginals,
    by_narrowing,
    marginal_panels,
    marginal_table,
    marginal_text,
    stored_draws,
)
from uqcore.stages.problem import Problem
from uqcore.stages.summary import (
    HEADLINES,
    Band,
    Figure,
    Histogram,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    Summary,
    Table,
    ribbon,
)
from uqcore.wording import counted, decimals, listing, number, whole_percent

_METHODS = {
    "sequential": "sequential ABC",
    "rejection": "rejection ABC",
    "mcmc": "MCMC-ABC",
    "slgp": "SLGP-ABC",
}
_SHOWN = 6
_MANY_SUMMARIES = (
    " In the first panel, 0 is the runs' median and their 95% band is 1 wide. The other two show "
    "the values that are worst matched."
)
_ROUGH_SLGP = 30  # by judgement: its draws come from a fitted density, and not from runs alone
_ENOUGH_FOR_SD = 60  # so many draws give an sd to about 9%
_STILL_NARROWING = 0.7  # a ratio of sds that lies about three such errors below 1
_SUBSTANTIAL = 0.5  # log10 of the Bayes factor at which Jeffreys's scale calls evidence so


def summarise_abc(result: xr.DataTree, problem: Problem) -> Summary:
    space, marginals = (
        problem.space.subset(problem.space.parameters),
        Marginals.read(result["marginals"]),
    )
    order = by_narrowing(marginals)
    learnt = [
        i for i in order if marginals.width_over_prior[i] < NARROWED or space.inputs[i].levels
    ]
    told = [f"{space.names[i]} = {marginal_text(marginals, i, space.inputs[i])}" for i in learnt]
    findings = [f"The observations give {listing(told, _SHOWN)}."] if told else []
    widths = {i: marginals.width_over_prior[i] for i in learnt if not space.inputs[i].levels}
    if left := [f"{space.names[i]} to {whole_percent(width)}" for i, width in widths.items()]:
        findings.append(f"They narrow the range of {listing(left, _SHOWN)} of its earlier width.")
    if rest := [space.names[i] for i in order if i not in learnt]:
        findings.append(f"The observations hardly narrow the 95% interval of {listing(rest)}.")
    caption = "The higher the curve, the likelier the value. "
    caption += "A pale band, if wide enough to see, shows how uncertain the curve is."
    figure = Figure("Prior and posterior", marginal_panels(marginals, space), caption)
    table = marginal_table("The posterior", marginals, space)
    summary = Summary(findings, tables=[table], figures=[figure, *_pairs(result, space, order)])
    summary += Summary(headlines=findings)
    if "rivals" in result:
        summary += _rivals(Rivals.read(result["rivals"]))
    summary += _sample(result, problem) + _tolerances(result, space, order)
    return summary + _predictive(Predictive.read(result["predictive"]))


def _sample(result: xr.DataTree, problem: Problem) -> Summary:
    found = Accepted.read(result)
    size, cost = found.effective_size, found.runs_per_trial
    made = f"{found.trials:,} runs" if cost == 1 else f"{found.trials:,} data sets of {cost} runs"
    how = "came close enough to the observations to count as matches"
    if not found.tolerance:
        how = "matched the observations exactly"
    basis = "The estimate rests on those" + ", corrected for their misses" * found.adjusted
    if found.method == "slgp":
        basis = "The estimate also learns from the runs that missed"
    finding = (
        f"Of {made}, {found.accepted:,} {how}. {basis}, and is as precise as {decimals(size, 0)} "
        f"independent matches would make it. The method is {_METHODS[found.method]}."
    )
    if found.chain_acceptance is not None:
        finding += f" The chains took {whole_percent(found.chain_acceptance)} of their steps."
    warnings = []
    if FEWEST_DRAWS <= size < (_ROUGH_SLGP if found.method == "slgp" else ROUGH_DRAWS):
        warnings.append(str(few_draws(found, problem)))
    if found.failed:
        warnings.append(
            f"{found.failed:,} of {made} failed or had no finite distance. They count as "
            "rejected, so inputs that fail more often are less likely."
        )
        if cost > 1:
            warnings[-1] += " One failed run voids its whole data set."
    warnings += [left_out(count, name) for name, count in found.masked.items()]
    if found.unused:
        warnings.append(
            f"{found.unused:,} of the study's runs were not used: they do not repeat the whole "
            "experiment, or were not drawn from the priors."
        )
    if is_aimed_elsewhere(found) and still_serves(found):
        warnings.append(str(old_aim(found, problem, "a little")))
    return Summary([finding], warnings)


def _pairs(result: xr.DataTree, space: Space, order: list[int]) -> list[Figure]:
    shown = space.subset(sorted(order[:4]))
    draws, caption = stored_draws(result, shown), "Each dot is a posterior draw."
    figure = scatter_matrix("Pairs of inputs", list(shown.inputs), draws, caption)
    return [figure] if figure else []


def _tolerances(result: xr.DataTree, space: Space, order: list[int]) -> Summary:
    path, used = TolerancePath.read(result["tolerances"]), Accepted.read(result).tolerance
    at, panels = path.tolerance, []
    numeric = [i for i in order if not space.inputs[i].levels]
    for i in sorted(numeric[:_SHOWN]):
        marks: list[Mark] = [
            Band(at, path.low[:, i], path.high[:, i], "95% interval"),
            Line(at, path.median[:, i], "median"),
            Rule("x", used, "tolerance used", "black"),
        ]
        if path.plain_low is not None and path.plain_high is not None:
            marks += [
                Line(at, end[:, i], "before adjustment", "grey", True)
                for end in (path.plain_low, path.plain_high)
            ]
        panels.append(
            Panel(marks, "tolerance", input_label(space.inputs[i]), log_x=bool(at[0] > 0))
        )
    caption = (
        "The tolerance is the largest `distance` from the observations, as the study file defines "
        f"it, that counts as a match: here {number(used)}. Further left is what a stricter "
        "tolerance would give, from fewer runs. If that is much narrower, a caution says so."
    )
    figures = [Figure("How the posterior moves with the tolerance", panels, caption)]
    smaller = at < used
    if path.effective_size is not None:
        smaller &= path.effective_size >= _ENOUGH_FOR_SD
    sd, warnings = path.sd, []
    if smaller.any():
        ratio = np.median(sd[smaller], axis=0) / np.maximum(sd[np.searchsorted(at, used)], 1e-300)
        if loose := [space.names[i] for i in numeric if 0 < ratio[i] < _STILL_NARROWING]:
            warnings.append(
                f"The posterior of {listing(loose)} is still narrowing as the tolerance falls, "
                "so it is wider than the observations warrant. More runs allow a smaller one."
            )
    return Summary(warnings=warnings, figures=figures if panels and len(at) > 1 else [])


def _predictive(data: Predictive) -> Summary:
    names, observed, low, high = data.name, data.observed, data.low, data.high
    inside = int(((low <= observed) & (observed <= high)).sum())
    findings = [
        f"Of the {counted(len(names), 'observed value')} that were compared, {inside:,} lie within "
        "the range of 95% of the runs at the estimated inputs."
    ]
    panels = []
    middle, unit = data.median, np.where(high > low, high - low, 1)
    if len(names) > _SHOWN:
        at = np.arange(1, len(names) + 1)
        band = Band(at, (low - middle) / unit, (high - middle) / unit, "95% of runs")
        dots = Points(at, (observed - middle) / unit, "observed", "black")
        panels.append(
            Panel(
                [band, dots],
                "each observed value",
                "scaled to the runs' range",
            )
        )
    oddest = np.argsort(-np.abs(observed - middle) / unit, kind="stable")
    for k in sorted(oddest[: 2 if panels else _SHOWN]):
        runs = Histogram(data.predicted[:, k], "runs")
        panels.append(
            Panel([runs, Rule("x", observed[k], "this observation", "black")], names[k], "density")
        )
    caption = (
        "What runs at the estimated inputs give, beside what was observed. An observation far "
        "outside them is one that the simulator cannot explain."
    )
    caption += _MANY_SUMMARIES * (len(names) > _SHOWN)
    return Summary(
        findings, figures=[Figure("Can the simulator match the observations?", panels, caption)]
    )


def _rivals(data: Rivals) -> Summary:
    findings, warnings, rows = [], [], []
    marks: list[Mark] = [
        Rule("y", 0),
        Rule("x", data.tolerance, "tolerance used", "black"),
    ]
    for colour, name in enumerate(data.rival):
        factor, error = float(data.log10_factor[colour]), float(data.log10_factor_error[colour])
        bound = int(data.bound[colour])
        value = {1: "above ", 0: "", -1: "below "}[bound] + decimals(factor, 2)
        value += "" if bound else f" ± {decimals(error, 2)}"
        sides = ("this simulator", name) if factor > 0 else (name, "this simulator")
        if abs(factor) < max(_SUBSTANTIAL, 2 * error) or bound * factor < 0:
            verdict = f"The observations do not clearly tell this simulator from {name}"
        else:
            times = f"{'at least ' if bound else ''}{number(10 ** min(abs(factor), 300))}"
            verdict = f"The observations favour {sides[0]} over {sides[1]} by a factor of {times}"
        findings.append(f"{verdict}.")
        if failed := int(data.failed[colour]):
            warnings.append(f"{failed:,} data sets of {name} failed, and count against it.")
        rows.append([name, value, int(data.accepted[colour])])
        at, line, margin = (
            data.path_tolerance,
            data.path_factor[colour],
            2 * data.path_error[colour],
        )
        marks += ribbon(at, line, line - margin, line + margin, name, colour)
    warnings.append(
        "The simulators are compared by the `summaries` of their runs alone. Make sure that those "
        "show what sets them apart."
    )
    caption = "Above zero favours this simulator. Bands are twice the Monte Carlo error."
    return Summary(
        findings,
        warnings,
        headlines=findings[:HEADLINES],
        tables=[
            Table(
                "Rival simulators", ["rival", "log10 Bayes factor", "its accepted data sets"], rows
            )
        ],
        figures=[
            Figure("Bayes factors", [Panel(marks, "tolerance", "log10 Bayes factor")], caption)
        ],
    )
