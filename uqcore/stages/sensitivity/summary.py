"""The findings and tables of the sensitivity stage."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.sobol import fixable
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.stages.averaging.extrapolation import Extrapolation
from uqcore.stages.averaging.grids import (
    CONSTANT,
    SHOWN,
    constant_finding,
    in_scenario,
    quantity,
    worded,
)
from uqcore.stages.averaging.scenarios import averaged_controls, scenario_advice
from uqcore.stages.base import Problem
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
from uqcore.wording import decimals, exact, listing, number, percent, whole_percent

_WIDE = 0.2  # by judgement: indices whose intervals are so wide can easily swap places
_WORTH = 0.05  # a smaller share of the variance is under 3% of the sd, and gets no mention


def summarise_sensitivity(
    result: xr.DataTree, problem: Problem, negligible: float, *, posterior: bool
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
    summary, opening = Summary(), "After calibration, the" if posterior else "The"
    for name, scenarios in list(varying.items())[:SHOWN]:
        for scenario, node in scenarios.items():
            title = quantity(name, node) + in_scenario(scenario)
            said = [f"{opening} {_drivers(title, node)}"]
            is_first = scenario == next(iter(scenarios)) and len(summary.headlines) < HEADLINES
            summary += Summary(said, tables=_tables(title, node), headlines=said * is_first)
        summary += Summary(
            _changes(name, scenarios), figures=figures(name, scenarios, problem.space)
        )
    if varying:
        every = {
            quantity(name, node) + in_scenario(scenario): node
            for name, scenarios in varying.items()
            for scenario, node in scenarios.items()
        }
        summary += _measure(every, problem) + _fix(every, negligible, problem)
        summary += Summary(warnings=_warnings(every), tables=_overview(every))
        summary += _basis(problem, extrapolation, posterior)
    if DECISION in result and DECISION not in problem.outputs:
        for scenario, node in each_scenario(
            result[DECISION].to_dataset(), problem.scenarios
        ).items():
            summary += summarise_decision(node, in_scenario(scenario))
    return summary + constant


def _basis(problem: Problem, extrapolation: Extrapolation, posterior: bool) -> Summary:
    findings, warnings = [], []
    if posterior or problem.space.correlation is not None or problem.space.constraints:
        cause = "Calibration links the inputs" if posterior else "The inputs are correlated"
        if problem.space.constraints and not posterior:
            cause = "Constraints link the inputs"
        findings.append(
            f"{cause}, so Shapley effects replace Sobol indices. They add up to 1, and dependent "
            "inputs share the variance that they explain jointly."
        )
    if controls := [problem.space.names[j] for j in averaged_controls(problem)]:
        findings.append(f"These shares average over {listing(controls)}, as if set at random.")
    if extrapolation.failing:
        warnings.append(
            f"Runs would fail in about {percent(extrapolation.failing)} of the inputs' cases. "
            "The indices assume that the outputs would go on there as they do elsewhere. Where "
            "failures fill a region, the intervals allow for any value within an output's range."
        )
    return Summary(findings, warnings, advice=scenario_advice(problem))


def _share(index: Estimate) -> str:
    return f"{decimals(index.value, 3)} ({decimals(index.low, 3)} to {decimals(index.high, 3)})"


def _percent(index: Estimate) -> str:
    value, low, high = (f"{whole_percent(float(each))}" for each in index)
    return value if low == high else f"{value}; {low} to {high}"


def _leaders(node: xr.Dataset) -> str:
    index, order = overall(node, kinds(node)[0]), ranking(node)
    leading = [i for i in order[:3] if index.value[i] >= _WORTH] or order[:1]
    return listing([f"{node[INPUT].values[i]} ({_percent(index.at(i))})" for i in leading])


def _drivers(title: str, node: xr.Dataset) -> str:
    dims = list(map(str, CONSTANT.of(node).dims))
    over = f", summed over {listing(dims)}," if dims else ""
    if not overall(node, kinds(node)[0]).value.any():
        return f"value of {title} depends on no input that is left to vary."
    sentence = f"variance of {title}{over} comes most from {_leaders(node)}"
    if (pairs := _pairs(node)) and pairs[0][2].value >= VISIBLE_SHARE:
        one, other, index = pairs[0]
        sentence += ", counting interactions. The strongest interaction is between "
        sentence += f"{one} and {other} ({whole_percent(index.value)})"
    return f"{sentence}."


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
        value, low, high = (f"{decimals(100 * each, 0)}" for each in change.at(i))
        sentences.append(
            f"{start} the share of {node[INPUT].values[i]} in {quantity(name, first)} changes "
            f"most, by {value} points ({low} to {high})."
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
    """Name the inputs whose exact value would, on average, remove the most variance."""
    space, outputs = problem.space, list(nodes)
    shares = np.array([overall(node, kinds(node)[1]).value for node in nodes.values()])
    best = shares.max(0)
    order = [i for i in sorted(space.parameters, key=lambda i: -best[i]) if best[i] >= _WORTH]
    parts = [
        f"{space.names[i]} ({whole_percent(best[i])}"
        + (f" for {outputs[shares[:, i].argmax()]})" if len(outputs) > 1 else ")")
        for i in order[:5]
    ]
    if not parts or len(space) == 1:
        return Summary()
    finding = (
        "Most worth measuring better, with the share of the variance that knowing it exactly "
        f"would remove: {listing(parts)}."
    )
    step = f"To narrow {outputs[shares[:, order[0]].argmax()]}, measure {space.names[order[0]]}."
    return Summary([finding], advice=[step])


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
            f"Negligible, and can be fixed: {listing(names[sure].tolist(), 20)}. That ignores "
            f"under {exact(100 * limit)}% of the variance of {of}."
        )
    if likely.any():
        sentences.append(
            f"Probably negligible, though more runs are needed to be sure that they can be fixed: "
            f"{listing(names[likely].tolist(), 20)}."
        )
    none = f"No input can be fixed without losing {exact(100 * limit)}% of a variance."
    return Summary(sentences or [none])


def _warnings(nodes: Mapping[str, xr.Dataset]) -> list[str]:
    indices = {name: overall(node, kinds(node)[0]) for name, node in nodes.items()}
    warnings = []
    if wide := [name for name, index in indices.items() if (index.high - index.low).max() > _WIDE]:
        warnings.append(
            f"Some indices of {listing(wide)} have intervals wider than {_WIDE}, so the ranking "
            "may change with more runs."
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
    return [[names[i], *(_share(index.at(i)) for index in found)] for i in order]


def _tables(title: str, node: xr.Dataset) -> list[Table]:
    indices = list({kind.name: kind for kind in kinds(node)}.values())
    order, header = ranking(node), [LABELS[index.name] for index in indices]
    rows, extra = _rows(node, indices, order), []
    if not CONSTANT.of(node).dims:
        extra, slopes = ["local derivative", "at"], Sensitivities.derivative.estimate(node)
        for row, i in zip(rows, order, strict=True):
            slope, at = slopes.at(i), float(Sensitivities.derivative_at.of(node)[i])
            row += (
                ["", ""]
                if np.isnan(slope.value)
                else [worded(slope, abs(float(slope.value))), number(at)]
            )
    tables = [Table(f"Sensitivity of {title}", ["input", *header, *extra], rows)]
    if GROUP in node.dims:
        rows = _rows(node, list(map(grouped, indices)), range(node.sizes[GROUP]))
        tables.append(Table(f"Sensitivity of {title} to groups", ["group", *header], rows))
    if rows := [[a, b, _share(index)] for a, b, index in _pairs(node) if index.value >= 0.001]:
        tables.append(Table(f"Interactions in {title}", ["input", "input", "index"], rows[:10]))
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
    header = ["output", "largest shares of its variance", "can be fixed for it"]
    return [Table("The inputs that matter to each output", header, rows)] if len(rows) > 1 else []
