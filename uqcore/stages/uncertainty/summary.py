"""The findings and figures of the uncertainty stage."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from uqcore.stages.base import Problem, Trait
from uqcore.stages.shared.grids import (
    SHOWN,
    About,
    axis_label,
    constant_finding,
    maps,
    place,
    worded,
)
from uqcore.stages.shared.subjects import stored
from uqcore.stages.summary import (
    Band,
    Figure,
    Heatmap,
    Line,
    Mark,
    Panel,
    Rule,
    Summary,
    Table,
    estimate,
    listing,
    number,
)
from uqcore.stages.uncertainty.result import Propagated

_LARGE_SHARE = 0.1


def summarise_uncertainty(result: xr.DataTree, problem: Problem, *, posterior: bool) -> Summary:
    nodes = {name: result[name].to_dataset() for name in problem.outputs if name in result}
    varying = {name: node for name, node in nodes.items() if (node["sd"] > 0).any()}
    scalars = {name: node for name, node in varying.items() if not node["mean"].dims}
    asked = [sentence for name in nodes for sentence in _exceedances(name, nodes[name])]
    summary = _basis(result, problem, posterior) + Summary(asked)
    for name, node in list(varying.items())[:SHOWN]:
        summary += _scalar(name, node) if name in scalars else _array(name, node)
    if len(varying) > SHOWN:
        summary += Summary([f"The results hold the same for {len(varying) - SHOWN} more outputs."])
    constant = {name: node for name, node in nodes.items() if name not in varying}
    summary += Summary(constant_finding(constant), _shares(varying))
    return summary + _scalars(scalars) + _covariance(scalars)


def _basis(result: xr.DataTree, problem: Problem, posterior: bool) -> Summary:
    found = Propagated.read(result)
    findings, warnings, samples = [], [], found.samples
    if posterior:
        findings.append(
            "The inputs follow their calibrated posterior. The figures are the simulator's, with "
            "no model discrepancy or observation error added."
        )
    elif problem.having(Trait.GIVES_POSTERIOR):
        findings.append(
            "These figures are from before calibration. For the calibrated inputs, set "
            "`uncertainty: {inputs: posterior}`."
        )
    simulated, failed = found.method == "monte_carlo", found.failed
    if simulated:
        findings.append(f"The figures come from {samples:,} runs at random inputs.")
    if failed and not simulated:
        warnings.append(
            f"The simulator failed in {failed:,} of its runs. These figures cover the whole input "
            "distribution, so where it fails they rest on the emulator's extrapolation."
        )
    if failed and simulated:
        warnings.append(
            f"{failed:,} of {failed + samples:,} Monte Carlo runs failed, so the figures describe "
            "only the inputs at which the simulator works."
        )
    heavy = [item.name for item in problem.space.inputs if not np.isfinite(item.law.var())]
    if heavy and not posterior:
        warnings.append(
            f"The variance of {listing(heavy)} is not finite, and an output's mean and sd may not "
            "be either. Rely on the quantiles."
        )
    doubts = [
        f"A threshold of {name} is a value at which many runs sit exactly. The emulator wavers "
        "about it, so that probability is wrong: move the threshold clear of it, or use "
        "`method: monte_carlo`."
        for name in found.blurred or ()
    ]
    return Summary(findings, warnings, doubts)


def _subject(name: str, node: xr.Dataset) -> str:
    """Start a sentence, without changing the case of a name."""
    feature = About.read(node).quantity
    return f"The {feature}" if feature else name


def _unit(node: xr.Dataset) -> str:
    return f" {About.read(node).unit}".rstrip()


def _measured(node: xr.Dataset, key: str) -> str:
    return worded(stored(node, key)) + _unit(node)


def _scalar(name: str, node: xr.Dataset) -> Summary:
    sentence = (
        f"{_subject(name, node)} has mean {_measured(node, 'mean')} and standard deviation "
        f"{_measured(node, 'sd')}, and lies between {_range(node, ' and ')}{_unit(node)} with "
        "95% probability."
    )
    if "emulator_share" in node:
        share = float(node["emulator_share"])
        part = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        sentence += f" The emulator's own uncertainty is {part} of that variance."
    return Summary([sentence])


def _range(node: xr.Dataset, joint: str, key: str = "range") -> str:
    low, high = float(node[f"{key}_low"]), float(node[f"{key}_high"])
    return joint.join(number(end, high - low) for end in (low, high))


def _array(name: str, node: xr.Dataset) -> Summary:
    peak = node.isel(node["sd"].argmax(...))
    sentence = (
        f"{_subject(name, node)} is most uncertain at {place(peak, node['sd'].dims)}, with mean "
        f"{_measured(peak, 'mean')}, standard deviation {_measured(peak, 'sd')} "
        f"and a 95% range of {_range(peak, ' to ')}{_unit(node)}."
    )
    figure = _series(name, node) if node["sd"].ndim == 1 else _field(name, node)
    return Summary([sentence], figures=[figure])


def _series(name: str, node: xr.Dataset) -> Figure:
    (dim,) = map(str, node["sd"].dims)
    node = node.sortby(dim)
    x, label = node[dim].values, axis_label(name, node)
    bands: list[Mark] = [Band(x, node["range_low"], node["range_high"], "95% range")]
    if "inputs_range_low" in node:
        bands = [
            Band(x, node["inputs_range_low"], node["inputs_range_high"], "95%, inputs alone"),
            Line(x, [node["range_low"], node["range_high"]], "with the emulator's error", 1, True),
        ]
    sd = stored(node, "sd")
    panels = [
        Panel([*bands, Line(x, node["mean"], "mean")], dim, label),
        Panel([Band(x, sd.low, sd.high), Line(x, sd.value)], dim, "standard deviation"),
    ]
    if "exceedance" in node:
        marks: list[Mark] = []
        for i, limit in enumerate(node["exceedance_threshold"].values):
            value, low, high = stored(node, "exceedance").at(i)
            marks += [Band(x, low, high, colour=i + 2), Line(x, value, f"above {limit:g}", i + 2)]
        panels.append(Panel(marks, dim, "probability"))
    if "loadings" in node and len(x) > 1:
        step = -(-len(x) // 100)
        rows = (node["loadings"] / node["sd"].where(node["sd"] > 0)).values[:, ::step]
        matrix = Heatmap(x[::step], x[::step], rows.T @ rows, "correlation", True, (-1, 1))
        panels.append(Panel([matrix], dim, dim))
    caption = f"The range holds the value at each {dim} with 95% probability, not the whole curve."
    return Figure(f"Uncertainty of {name}", panels, caption, columns=2)


def _field(name: str, node: xr.Dataset) -> Figure:
    layers = {"mean": node["mean"], "standard deviation": node["sd"]}
    layers |= {"95% range: low end": node["range_low"], "95% range: high end": node["range_high"]}
    if "emulator_share" in node:
        layers["the emulator's share of the variance"] = node["emulator_share"]
    for layer in node.get("exceedance", ()):
        layers[f"probability above {float(layer['exceedance_threshold']):g}"] = layer
    panels, caption = maps(layers, node["sd"])
    return Figure(f"Uncertainty of {name}", panels, caption, columns=2)


def _exceedances(name: str, node: xr.Dataset) -> list[str]:
    sentences, dims = [], node["sd"].dims
    for i in range(node.sizes.get("exceedance_threshold", 0)):
        at, where = node.isel(exceedance_threshold=i), ""
        if dims:
            at = at.isel(at["exceedance"].argmax(...))
            where = f" at {place(at, dims)}, where it is likeliest"
        sentences.append(
            f"{_subject(name, node)} exceeds {float(at['exceedance_threshold']):g}{_unit(node)} "
            f"with probability {worded(stored(at, 'exceedance'))}{where}."
        )
    return sentences


def _shares(nodes: Mapping[str, xr.Dataset]) -> list[str]:
    def large(key: str) -> list[str]:
        shares = {
            name: float(node[key].weighted((node["sd"] / node["sd"].max()).fillna(0) ** 2).mean())
            for name, node in nodes.items()
            if key in node
        }
        return [f"{name} ({share:.0%})" for name, share in shares.items() if share > _LARGE_SHARE]

    sentences = {
        "emulator_share": "Much of the variance of {} is the emulator's own uncertainty. More runs "
        "would sharpen these figures.",
        "noise_share": "Much of the variance of {} is scatter between runs that no input explains.",
    }
    return [text.format(listing(names)) for key, text in sentences.items() if (names := large(key))]


def _scalars(nodes: Mapping[str, xr.Dataset]) -> Summary:
    if not nodes:
        return Summary()
    example = next(iter(nodes.values()))
    header = ["output", "mean", "sd", "95% range"]
    rows = [
        [
            axis_label(name, n),
            worded(stored(n, "mean")),
            worded(stored(n, "sd")),
            _range(n, " to "),
        ]
        for name, n in nodes.items()
    ]
    if "emulator_share" in example:
        header += ["from the inputs alone", "emulator's share of the variance"]
        for row, n in zip(rows, nodes.values(), strict=True):
            row += [_range(n, " to ", "inputs_range"), f"{float(n['emulator_share']):.2%}"]
    levels = [f"{100 * level:g}%" for level in example["quantile_level"].values]
    quantiles = [[name, *map(estimate, *stored(n, "quantile"))] for name, n in nodes.items()]
    tables = [
        Table("Distribution of each output, with 95% intervals", header, rows),
        Table("Quantiles, with 95% intervals", ["output", *levels], quantiles),
    ]
    panels = [_density(name, node) for name, node in list(nodes.items())[: 2 * SHOWN]]
    caption = "The band is the 95% interval of the density. Lines mark the output's 95% range."
    figure = Figure("Distribution of the outputs", panels, caption, min(3, len(panels)))
    return Summary(tables=tables, figures=[figure])


def _density(name: str, node: xr.Dataset) -> Panel:
    x, (value, low, high) = node["density_at"].values, stored(node, "density")
    rules = [Rule("x", float(node[end])) for end in ("range_low", "range_high")]
    for limit in node.coords.get("exceedance_threshold", ()):
        if x[0] <= limit <= x[-1]:
            rules.append(Rule("x", float(limit), f"threshold {float(limit):g}", "alarm"))
    return Panel([Band(x, low, high), Line(x, value), *rules], axis_label(name, node), "density")


def _covariance(nodes: Mapping[str, xr.Dataset]) -> Summary:
    names = list(nodes)
    if len(names) < 2:
        return Summary()
    value, low, high = (
        np.array([node[key].sel(other_output=names) for node in nodes.values()])
        for key in ("correlation", "correlation_low", "correlation_high")
    )
    pairs = sorted(zip(*np.triu_indices(len(names), 1), strict=True), key=lambda p: -abs(value[p]))
    rows = [
        [names[i], names[j], f"{value[i, j]:.3f} ({low[i, j]:.3f} to {high[i, j]:.3f})"]
        for i, j in pairs[:15]
    ]
    one, other, strength = rows[0]
    return Summary(
        [f"The most closely linked outputs are {one} and {other}, with correlation {strength}."],
        tables=[Table("Strongest correlations", ["output", "output", "correlation"], rows)],
    )
