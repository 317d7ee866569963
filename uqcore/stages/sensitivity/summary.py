"""The findings and tables of the sensitivity stage."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.sobol import fixable
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.stages.averaging.extrapolation import Extrapolation
from uqcore.stages.averaging.grids import (
    CONSTANT,
    SHOWN,
    About,
    constant_finding,
    in_scenario,
    peak,
    quantity,
    worded,
)
from uqcore.stages.averaging.scenarios import averaged_controls, scenario_advice
from uqcore.stages.problem import Problem
from uqcore.stages.result import Variable, each_scenario
from uqcore.stages.sensitivity.decisions import summarise_decision
from uqcore.stages.sensitivity.figures import (
    LABELS,
    VISIBLE_SHARE,
    figures,
    kinds,
    overall,
    ranking,
)
from uqcore.stages.sensitivity.result import DECISION, GROUP, INPUT, Sensitivities, grouped
from uqcore.stages.summary import HEADLINES, Summary, Table
from uqcore.wording import (
    bracketed,
    counted,
    decimals,
    listing,
    number,
    percent,
    rough,
    whole_percent,
    with_unit,
)

Groups = Mapping[str, Sequence[str]]
_WIDE = 0.2  # by judgement: indices whose intervals are so wide can easily swap places
_SURE = 0.02  # shares with narrower intervals have one bound for all, and no brackets
_NAMED = 4  # inputs in a sentence
_WORTH = 0.05  # a smaller share of the variance is under 3% of the sd, and gets no mention
_MEANINGS = {
    Sensitivities.total.name: (
        "The total share (Sobol's total index) counts all that an input does, with others too."
    ),
    Sensitivities.first.name: (
        "Its share alone (the first-order index) is what knowing it exactly would remove."
    ),
    Sensitivities.shapley.name: "An input's share of the variance is its Shapley effect.",
    Sensitivities.explained.name: "The next column is what knowing it exactly would remove.",
    Sensitivities.fixing_error.name: (
        "The last is the typical error that a constant in its place would cause, in sd of the "
        "output. It can pass 1, as linked inputs would no longer make up for each other."
    ),
}


def summarise_sensitivity(
    result: xr.DataTree,
    problem: Problem,
    negligible: float,
    groups: Groups,
    loss_unit: str,
    *,
    posterior: bool,
) -> Summary:
    nodes = {name: result[name].to_dataset() for name in problem.outputs if name in result}
    split = {name: each_scenario(node, problem.scenarios) for name, node in nodes.items()}
    varying = {name: split[name] for name in nodes if Sensitivities.effect.within(nodes[name])}
    constant = Summary(
        constant_finding({n: next(iter(each.values())) for n, each in split.items()})
    )
    if (extrapolation := Extrapolation.read(result)).gap:
        withheld = [f"These runs cannot show which inputs matter to {listing([*nodes])}."]
        return Summary(withheld)
    summary, when = Summary(), " after calibration" if posterior else ""
    for name, scenarios in list(varying.items())[:SHOWN]:
        for scenario, node in scenarios.items():
            title = quantity(name, node) + in_scenario(scenario)
            said = [_drivers(title + when, node), *_at_peak(title, node)]
            is_first = scenario == next(iter(scenarios)) and len(summary.headlines) < HEADLINES
            tables = _tables(title, node, problem, groups)
            summary += Summary(said, tables=tables, headlines=said * is_first)
        summary += Summary(
            _changes(name, scenarios), figures=figures(name, scenarios, problem.space)
        )
    if varying:
        every = {
            quantity(name, node) + in_scenario(scenario): node
            for name, scenarios in varying.items()
            for scenario, node in scenarios.items()
        }
        summary += _overlap(every) + _measure(every, problem) + _fix(every, negligible, problem)
        summary += Summary(warnings=_warnings(every), tables=_overview(every))
        summary += _basis(problem, extrapolation, posterior)
    if DECISION in result and DECISION not in problem.outputs:
        worths = each_scenario(result[DECISION].to_dataset(), problem.scenarios).items()
        decisions = (summarise_decision(node, in_scenario(n), loss_unit) for n, node in worths)
        summary = sum(decisions, Summary()) + summary
    return summary + constant


def _basis(problem: Problem, extrapolation: Extrapolation, posterior: bool) -> Summary:
    findings, warnings, headlines = [], [], []
    if posterior or problem.space.correlation is not None or problem.space.constraints:
        cause = "Calibration links the inputs" if posterior else "The inputs are correlated"
        if problem.space.constraints and not posterior:
            cause = "Constraints link the inputs"
        findings.append(
            f"{cause}, so the variance that linked inputs explain jointly is divided fairly among "
            "them (Shapley effects). The shares add up to 100%. To choose what to measure, go "
            "by what knowing an input would remove, which can be more or less than its share."
        )
    if posterior:
        findings.append(
            "These are shares of the variance that the inputs cause in the simulator's own output. "
            "That is not corrected for its error, so it can vary more or less than the real system "
            "is thought to. No measurement of an input would remove that error."
        )
        headlines = ["These shares are of the simulator's own output, and leave out its error."]
    if controls := [problem.space.names[j] for j in averaged_controls(problem)]:
        findings.append(f"These shares average over {listing(controls)}, as if set at random.")
    if extrapolation.failing:
        warnings.append(
            f"Runs would fail in about {percent(extrapolation.failing)} of the inputs' cases. "
            "The indices assume that the outputs would go on there as they do elsewhere. Where "
            "failures fill a region, the intervals allow for any value within an output's range."
        )
    return Summary(findings, warnings, advice=scenario_advice(problem), headlines=headlines)


def _share(index: Estimate) -> str:
    return bracketed(index, lambda share: f"{decimals(100 * share, 1)}%")


def _in_sd(squared: Estimate) -> str:
    return bracketed(squared.map(lambda share: np.sqrt(share.clip(0))), rough)


def _leading(node: xr.Dataset) -> list[tuple[str, Estimate]]:
    index, order = overall(node, kinds(node)[0]), ranking(node)
    leading = [i for i in order[:_NAMED] if index.value[i] >= _WORTH] or order[:1]
    return [(node[INPUT].values[i], index.at(i)) for i in leading]


def _leaders(node: xr.Dataset) -> str:
    """Word the largest shares, as `a causes 60% and b 30%`."""
    leading = _leading(node)
    is_sure = all(index.high - index.low < _SURE for _, index in leading)
    parts = [
        f"{name}{' causes' * (k == 0)} "
        + (whole_percent(float(index.value)) if is_sure else bracketed(index, whole_percent))
        for k, (name, index) in enumerate(leading)
    ]
    error = max(float(max(i.high - i.value, i.value - i.low)) for _, i in leading)
    points = counted(max(1, ceil(100 * error)), "percentage point") if is_sure else ""
    return listing(parts) + f" (to within {points})" * is_sure


def _drivers(title: str, node: xr.Dataset) -> str:
    dims = list(map(str, CONSTANT.of(node).dims))
    over = f", taken over every {listing(dims)}" if dims else ""
    if not overall(node, kinds(node)[0]).value.any():
        return f"{title} depends on no input that is left to vary."
    return f"Of the variance of {title}{over}, {_leaders(node)}."


def _unlike_peak(node: xr.Dataset, index: Variable) -> tuple[xr.Dataset, str] | None:
    """Return an array's most uncertain cell and its place, if another input leads there."""
    cell, at = peak(node, Sensitivities.output_variance.of(node).fillna(0))
    return (cell, at) if _first(cell, index) != _first(node, index) else None


def _first(node: xr.Dataset, index: Variable) -> int:
    return int(overall(node, index).value.argmax())


def _at_peak(title: str, node: xr.Dataset) -> list[str]:
    if not (found := _unlike_peak(node, kinds(node)[0])):
        return []
    cell, at = found
    return [f"But the inputs make {title} vary most at {at}, and there {_leaders(cell)}."]


def _overlap(nodes: Mapping[str, xr.Dataset]) -> Summary:
    """Explain total indices, which add up to more than 1."""
    if not (pairs := [(*pair, name) for name, node in nodes.items() for pair in _pairs(node)]):
        return Summary()
    said = "Shares can add up to over 100%, as what two inputs do together counts for both."
    one, other, index, name = max(pairs, key=lambda pair: float(pair[2].value))
    if (share := float(index.value)) < VISIBLE_SHARE / 4:  # which two shares round away
        return Summary()
    largest = f"The largest such effect, of {one} with {other}, is {percent(share)} for {name}."
    shown = list(nodes.values())[:HEADLINES]
    is_over = any(sum(round(100 * float(s.value)) for _, s in _leading(n)) > 100 for n in shown)
    return Summary([f"{said} {largest}"], headlines=[said] * is_over)


def _changes(name: str, scenarios: Mapping[str, xr.Dataset]) -> list[str]:
    (base, first), *others = scenarios.items()
    sentences = []
    for scenario, node in others:
        change = Sensitivities.share_difference.estimate(node)
        i = abs(change.value).argmax()
        start = f"From scenario {base} to {scenario},"
        if change.low[i] <= 0 <= change.high[i] or abs(change.value[i]) < VISIBLE_SHARE:
            sentences.append(f"{start} no share of {quantity(name, first)} clearly changes.")
            continue
        points = bracketed(change.at(i), lambda share: decimals(100 * share, 0))
        sentences.append(
            f"{start} the share of {node[INPUT].values[i]} in {quantity(name, first)} changes "
            f"most, by {points} percentage points."
        )
    return sentences


def _pairs(node: xr.Dataset) -> list[tuple[str, str, Estimate]]:
    if not Sensitivities.interaction.within(node):
        return []
    names, matrix = node[INPUT].values, Sensitivities.interaction.estimate(node)
    examined = np.argwhere(np.triu(~np.isnan(matrix.value)))
    pairs = [(names[i], names[j], matrix.at((i, j))) for i, j in examined]
    return sorted(pairs, key=lambda pair: -float(pair[2].value))


def _measure(nodes: Mapping[str, xr.Dataset], problem: Problem) -> Summary:
    """Name the inputs whose exact value would, on average, remove the most variance.

    An array is judged where it is most uncertain, if another input would do more there.
    """
    space, findings, leaders = problem.space, [], defaultdict[str, list[str]](list)
    for name, node in list(nodes.items())[:HEADLINES] if len(space) > 1 else ():
        cell, at = _unlike_peak(node, kinds(node)[1]) or (node, "")
        subject, shares = f"{name} at {at}" if at else name, overall(cell, kinds(cell)[1]).value
        order = sorted(space.parameters, key=lambda i: -shares[i])[:_NAMED]
        if not (order := [i for i in order if shares[i] >= _WORTH]):
            continue
        best, *others = order
        rest = "".join(f", {space.names[i]} {whole_percent(shares[i])}" for i in others)
        findings.append(
            f"Of the variance of {subject}, knowing {space.names[best]} exactly would remove "
            f"{whole_percent(shares[best])}{rest}."
        )
        leaders[space.names[best]].append(subject)
    steps = [
        f"To make {listing(subjects)} less uncertain, measure {name} better, or control it more "
        "tightly."
        for name, subjects in leaders.items()
    ]
    return Summary(findings, advice=steps)


def _fix(nodes: Mapping[str, xr.Dataset], limit: float, problem: Problem) -> Summary:
    names = np.array(problem.space.names)
    sure = np.all([Sensitivities.negligible.of(node) for node in nodes.values()], axis=0)
    totals = [overall(node, kinds(node)[2]).value for node in nodes.values()]
    likely = np.all([fixable(total, limit) for total in totals], axis=0) & ~sure
    likely &= ~np.isin(names, [name for each in problem.scenarios.values() for name in each])
    of = "any output" if len(nodes) > 1 else next(iter(nodes))
    sentences = []
    if sure.any():
        sentences.append(
            f"{listing(names[sure].tolist(), 20)} can be held constant: that loses under "
            f"{percent(limit)} of the variance of {of}."
        )
    if likely.any():
        sentences.append(
            f"{listing(names[likely].tolist(), 20)} can probably be held constant, but more runs "
            "are needed to be sure."
        )
    none = (
        f"No uncertain input can be ignored: each causes over {percent(limit)} of the "
        f"variance of {'some output' if len(nodes) > 1 else of}."
    )
    return Summary(sentences or [none] * (len(names) > 1))


def _warnings(nodes: Mapping[str, xr.Dataset]) -> list[str]:
    indices = {name: overall(node, kinds(node)[0]) for name, node in nodes.items()}
    warnings = []
    if wide := [name for name, index in indices.items() if (index.high - index.low).max() > _WIDE]:
        warnings.append(
            f"Some shares of {listing(wide)} have intervals over {percent(_WIDE)} wide, so the "
            "ranking may change with more runs."
        )
    noise = {name: float(Sensitivities.noise_share.of(node)) for name, node in nodes.items()}
    if noisy := [
        f"{name} ({whole_percent(share)})" for name, share in noise.items() if share > _WORTH
    ]:
        warnings.append(
            f"Part of the variance of {listing(noisy)} is scatter between runs that no input "
            "explains. The indices are shares of the rest, and their intervals allow for any "
            "input being its cause."
        )
    return warnings


def _rows(node: xr.Dataset, indices: Sequence[Variable], order: Sequence[int]) -> list[list[str]]:
    names, found = node[indices[0].dims[0]].values, [overall(node, index) for index in indices]
    spell = [
        _in_sd if Sensitivities.fixing_error.name in index.name else _share for index in indices
    ]
    return [[names[i], *(s(x.at(i)) for s, x in zip(spell, found, strict=True))] for i in order]


def _tables(title: str, node: xr.Dataset, problem: Problem, groups: Groups) -> list[Table]:
    indices = list({kind.name: kind for kind in kinds(node)}.values())
    order, header = ranking(node), [LABELS[index.name] for index in indices]
    rows, extra = _rows(node, indices, order), []
    caption = " ".join(_MEANINGS[index.name] for index in indices)
    if not CONSTANT.of(node).dims:
        extra, slopes = (
            ["slope", "taken where the input is"],
            Sensitivities.derivative.estimate(node),
        )
        for row, i in zip(rows, order, strict=True):
            slope, at = slopes.at(i), float(Sensitivities.derivative_at.of(node)[i])
            row += (
                ["", ""]
                if np.isnan(slope.value)
                else [worded(slope, abs(float(slope.value))), number(at)]
            )
        of = with_unit(title, About.read(node).unit)
        caption += f" The slope is the change in {of} for one unit of the input."
    units = [problem.space.inputs[i].unit for i in order] if extra else []
    dims = list(map(str, CONSTANT.of(node).dims))
    whole = f"Sensitivity of {title}" + f", over every {listing(dims)} together" * bool(dims)
    tables = [Table(whole, ["input", *header, *extra], rows, units, caption)]
    if GROUP in node.dims:
        rows = _rows(node, list(map(grouped, indices)), range(node.sizes[GROUP]))
        members = " ".join(f"{name} is {listing(names)}." for name, names in groups.items())
        heading = f"Sensitivity of {title} to groups"
        tables.append(Table(heading, ["group", *header], rows, caption=members))
    if rows := [[a, b, _share(index)] for a, b, index in _pairs(node) if index.value >= 0.001]:
        header = ["input", "with", "share of the variance that needs both"]
        tables.append(Table(f"Interactions in {title}", header, rows[:10]))
    return tables


def _overview(nodes: Mapping[str, xr.Dataset]) -> list[Table]:
    rows = [
        [
            name,
            _leaders(n),
            listing(n[INPUT].values[Sensitivities.negligible.of(n).values].tolist()),
        ]
        for name, n in nodes.items()
    ]
    header = ["output", "of its variance", "can be held constant for it"]
    return [Table("The inputs that matter to each output", header, rows)] if len(rows) > 1 else []
