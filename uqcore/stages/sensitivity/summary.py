"""The findings and tables of the sensitivity stage."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from uqcore.analysis.sensitivity.sobol import fixable
from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.stages.base import Problem
from uqcore.stages.sensitivity.decisions import DECISION, summarise_decision
from uqcore.stages.sensitivity.figures import LABELS, figures, kinds, overall, ranking
from uqcore.stages.shared.grids import SHOWN, constant_finding, quantity, worded
from uqcore.stages.shared.subjects import stored
from uqcore.stages.summary import Summary, Table, listing, number

_WIDE, _NOISY, _WORTH = 0.2, 0.05, 0.05


def summarise_sensitivity(result: xr.DataTree, problem: Problem, negligible: float) -> Summary:
    nodes = {name: result[name].to_dataset() for name in problem.outputs if name in result}
    varying = {name: node for name, node in nodes.items() if "effect" in node}
    summary = Summary()
    if varying and problem.space.correlation is not None:
        summary += Summary(
            [
                "The inputs are correlated, so Shapley effects replace Sobol indices. They add up "
                "to 1, and correlated inputs share the variance that they explain jointly."
            ]
        )
    for name, node in list(varying.items())[:SHOWN]:
        summary += Summary(
            [_drivers(name, node)],
            tables=_tables(name, node),
            figures=figures(name, node, problem.space),
        )
    if varying:
        advice = [*_measure(varying, problem), *_fix(varying, negligible)]
        summary += Summary(advice, _warnings(varying), tables=_overview(varying))
    if DECISION in result and DECISION not in problem.outputs:
        summary += summarise_decision(result[DECISION].to_dataset())
    return summary + Summary(constant_finding(nodes))


def _share(index: Estimate) -> str:
    return f"{index.value:.3f} ({index.low:.3f} to {index.high:.3f})"


def _leaders(node: xr.Dataset) -> str:
    index, order = overall(node, kinds(node)[0]), ranking(node)
    leading = [i for i in order[:3] if index.value[i] >= _WORTH] or order[:1]
    return listing(
        [
            f"{node['input'].values[i]} ({index.value[i]:.1%}; {index.low[i]:.1%} to "
            f"{index.high[i]:.1%})"
            for i in leading
        ]
    )


def _drivers(name: str, node: xr.Dataset) -> str:
    dims = list(map(str, node["constant"].dims))
    over = f", summed over {listing(dims)}," if dims else ""
    sentence = f"The variance of {quantity(name, node)}{over} comes most from {_leaders(node)}"
    if "shapley" in node:
        return f"{sentence}."
    sentence += ", counting interactions."
    if pairs := _pairs(node):
        one, other, index = pairs[0]
        if index.value >= 0.01:
            pair = f"{one} and {other} ({index.value:.0%})"
            sentence += f" The strongest interaction is between {pair}."
    return sentence


def _pairs(node: xr.Dataset) -> list[tuple[str, str, Estimate]]:
    if "interaction" not in node:
        return []
    names, matrix = node["input"].values, stored(node, "interaction")
    examined = np.argwhere(np.triu(~np.isnan(matrix.value)))
    pairs = [(names[i], names[j], matrix.at((i, j))) for i, j in examined]
    return sorted(pairs, key=lambda pair: -float(pair[2].value))


def _measure(nodes: Mapping[str, xr.Dataset], problem: Problem) -> list[str]:
    """Name the inputs whose exact value would, on average, remove the most variance."""
    space, outputs = problem.space, list(nodes)
    shares = np.array([overall(node, kinds(node)[1]).value for node in nodes.values()])
    best = shares.max(0)
    order = [i for i in sorted(space.parameters, key=lambda i: -best[i]) if best[i] >= _WORTH]
    parts = [
        f"{space.names[i]} ({best[i]:.0%}"
        + (f" for {outputs[shares[:, i].argmax()]})" if len(outputs) > 1 else ")")
        for i in order[:5]
    ]
    if not parts or len(space) == 1:
        return []
    return [
        "Most worth measuring better, with the share of the variance that knowing it exactly "
        f"would remove: {listing(parts)}."
    ]


def _fix(nodes: Mapping[str, xr.Dataset], limit: float) -> list[str]:
    names = next(iter(nodes.values()))["input"].values
    sure = np.all([node["negligible"].values for node in nodes.values()], axis=0)
    totals = [overall(node, kinds(node)[2]).value for node in nodes.values()]
    likely = np.all([fixable(total, limit) for total in totals], axis=0) & ~sure
    of = "any output" if len(nodes) > 1 else quantity(*next(iter(nodes.items())))
    sentences = []
    if sure.any():
        sentences.append(
            f"Negligible, and can be fixed: {listing(names[sure].tolist(), 20)}. That ignores "
            f"under {100 * limit:g}% of the variance of {of}."
        )
    if likely.any():
        sentences.append(
            f"Probably negligible, though more runs are needed to be sure that they can be fixed: "
            f"{listing(names[likely].tolist(), 20)}."
        )
    return sentences or [f"No input can be fixed without losing {100 * limit:g}% of a variance."]


def _warnings(nodes: Mapping[str, xr.Dataset]) -> list[str]:
    indices = {name: overall(node, kinds(node)[0]) for name, node in nodes.items()}
    warnings = []
    if wide := [name for name, index in indices.items() if (index.high - index.low).max() > _WIDE]:
        warnings.append(
            f"Some indices of {listing(wide)} have intervals wider than {_WIDE}, so the ranking "
            "may change with more runs."
        )
    noise = {name: float(node["noise_share"]) for name, node in nodes.items()}
    if noisy := [f"{name} ({share:.0%})" for name, share in noise.items() if share > _NOISY]:
        warnings.append(
            f"Part of the variance of {listing(noisy)} is scatter between runs that no input "
            "explains. The indices are shares of the rest, and their intervals allow for any "
            "input being its cause."
        )
    return warnings


def _rows(node: xr.Dataset, dim: str, order: Sequence[int], prefix: str = "") -> list[list[str]]:
    indices = [overall(node, prefix + kind) for kind in dict.fromkeys(kinds(node))]
    return [[node[dim].values[i], *(_share(index.at(i)) for index in indices)] for i in order]


def _tables(name: str, node: xr.Dataset) -> list[Table]:
    order, header = ranking(node), [LABELS[kind] for kind in dict.fromkeys(kinds(node))]
    rows, extra, title = _rows(node, "input", order), [], quantity(name, node)
    if not node["constant"].dims:
        extra, slopes = ["local derivative", "at"], stored(node, "derivative")
        for row, i in zip(rows, order, strict=True):
            local = [worded(slopes.at(i)), number(float(node["derivative_at"][i]))]
            row += ["", ""] if np.isnan(slopes.value[i]) else local
    tables = [Table(f"Sensitivity of {title}", ["input", *header, *extra], rows)]
    if "input_group" in node.dims:
        rows = _rows(node, "input_group", range(node.sizes["input_group"]), "group_")
        tables.append(Table(f"Sensitivity of {title} to groups", ["group", *header], rows))
    if rows := [[a, b, _share(index)] for a, b, index in _pairs(node) if index.value >= 0.001]:
        tables.append(Table(f"Interactions in {title}", ["input", "input", "index"], rows[:10]))
    return tables


def _overview(nodes: Mapping[str, xr.Dataset]) -> list[Table]:
    rows = [
        [name, _leaders(node), listing(node["input"].values[node["negligible"].values].tolist())]
        for name, node in nodes.items()
    ]
    header = ["output", "largest shares of its variance", "can be fixed for it"]
    return [Table("The inputs that matter to each output", header, rows)] if len(rows) > 1 else []
