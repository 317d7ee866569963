"""A calibration with specimens in words and tables, and when it cannot be trusted."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.inference.observations.rows import numbered
from uqcore.stages.calibration.doubts import (
    REJECTED,
    factor_doubts,
    misfit_doubts,
    sampling_doubts,
    trend_doubts,
)
from uqcore.stages.calibration.fit_summary import MOST_OUTPUTS, discrepancy_finding, error_estimate
from uqcore.stages.calibration.result import Calibrated
from uqcore.stages.calibration.specimens import figures
from uqcore.stages.calibration.specimens.result import Populations, SpecimenOutput
from uqcore.stages.calibration.summary import summarise_sampling
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.observing.observed import left_out, prior_of
from uqcore.stages.observing.posteriors import Summaries
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import estimate, listing, number, together, with_unit

_SKEW = "The last column has the range of 95% of new ones, which is lopsided if an input is skewed."
_FEW = 5  # specimens: with fewer, the 95% interval of an sd spans over a factor of five
_MOST_LISTED = 200
_OUTERMOST = 0.001  # of the prior: a right one puts a population's centre there next to never


def _outputs(result: xr.DataTree, problem: Problem) -> dict[str, SpecimenOutput]:
    return {name: SpecimenOutput.read(result["outputs"][name]) for name in problem.observations}


def specimen_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    for name, node in _outputs(result, problem).items():
        yield from misfit_doubts(name, node.misfit, not node.kernel)
        yield from trend_doubts(name, node.misfit, node.scale)
        yield from factor_doubts(name, node.discrepancy_sd, node.scale, problem)
        if node.misfit["own_pattern"] < REJECTED:
            yield Doubt(
                Kind.MISFIT,
                f"Within a specimen, neighbouring readings of {name} are missed in the same "
                "direction, so the specimens differ in some way that the study does not allow.",
                "Give another input a `per`, or say that the errors are `correlated`.",
            )
    found, prior = Populations.read(result["population"]), prior_of(problem)
    for name, centre in zip(found.input, np.median(found.centre, axis=(0, 1)), strict=True):
        share = prior.inputs[prior.names.index(name)].probability(centre)
        if min(share, 1 - share) < _OUTERMOST:
            yield Doubt(
                Kind.MISFIT,
                f"The specimens' {name} lies about {number(centre)}, at the very end of its "
                "distribution, which may hold it back.",
                f"Widen the distribution of {name}, or check the observations and their units.",
            )
    seen = problem.observations
    counts = np.bincount(numbered(np.concatenate([rows.specimen for rows in seen.values()]))[1])
    unknown = [name for name, rows in seen.items() if np.isnan(rows.sd).any()]
    if unknown and counts.max() <= len(found.input):
        yield Doubt(
            Kind.UNSUITED_METHOD,
            "With so few readings of each specimen, their error cannot be told from the spread "
            "among the specimens.",
            f"Give the `sd` of {listing(unknown)} in `observations`.",
        )
    yield from sampling_doubts(Calibrated.read(result), problem)


def _estimate(draws: Array) -> str:
    return estimate(*np.quantile(draws, [0.5, 0.025, 0.975]))


def summarise_specimens(result: xr.DataTree, problem: Problem) -> Summary:
    outputs = _outputs(result, problem)
    shown = list(outputs.items())[:MOST_OUTPUTS]
    pictures = [
        figures.population_figure(result, problem),
        *(figures.fit_figure(name, node, problem) for name, node in shown),
        figures.marginals_figure(result, problem),
    ]
    total = _population(result, problem)
    for name, node in shown:
        total += _errors(name, node, problem.outputs[name].unit)
    total += Summary(tables=[_specimens(result, problem)], figures=pictures)
    return total + summarise_sampling(Calibrated.read(result), problem)


def _population(result: xr.DataTree, problem: Problem) -> Summary:
    found, inputs = Populations.read(result["population"]), Summaries.read(result["inputs"])
    prior, count = prior_of(problem), result["posterior"].sizes[problem.space.per]
    per, typical, spreads, common, rows = problem.space.per, [], [], [], []
    for j, item in enumerate(prior.inputs):
        ends, unit = (inputs.median[j], inputs.low[j], inputs.high[j]), f" {item.unit}".rstrip()
        if not item.per:
            common.append(f"{item.name} = {estimate(*ends)}{unit}")
            rows.append([with_unit(item.name, item.unit), estimate(*ends), "common to all", ""])
            continue
        k = list(found.input).index(item.name)
        centre, spread = _estimate(found.centre[..., k]), _estimate(found.spread[..., k])
        typical.append(f"{item.name} = {centre}{unit}")
        low, high = together(ends[1:], ends[2] - ends[1])
        spreads.append(f"{item.name} from {low} to {high}{unit}")
        rows.append([with_unit(item.name, item.unit), centre, spread, estimate(*ends)])
    findings = [
        f"Going by the {count:,} observed, a typical {per} has {listing(typical)}.",
        f"With 95% probability, a new {per} has {listing(spreads)}.",
    ]
    if common:
        findings.append(f"The same for every {per} are {listing(common, 6)}.")
    for i, j in combinations(range(len(found.input)), 2):
        if np.prod(np.quantile(draws := found.correlation[..., i, j], [0.025, 0.975])) > 0:
            pair = f"{found.input[i]} and {found.input[j]}"
            findings.append(
                f"From one {per} to another, {pair} have the correlation {_estimate(draws)}."
            )
    findings.append(f"Every prediction in this report is for a new {per}, not yet observed.")
    few = (
        "With so few specimens, the population's spread rests mostly on the inputs' distributions."
    )
    header = ["input", "typical value", f"sd from one {per} to another", f"in a new {per}"]
    table = Table("The population", header, rows, caption=_SKEW)
    point = [(item.name, inputs.median[j]) for j, item in enumerate(prior.inputs)]
    summary = Summary(findings, [few] * (count < _FEW), tables=[table], point=point)
    return summary + Summary(headlines=findings[:2])


def _errors(name: str, node: SpecimenOutput, unit: str) -> Summary:
    findings, unused = [], int(np.isnan(node.fitted[0]).sum())
    if np.isnan(node.observed_sd).any():
        size = error_estimate(node.noise_sd, node.scale, unit)
        findings.append(f"The readings of {name} have a measurement error with an sd of {size}.")
    if node.kernel:
        findings.append(discrepancy_finding(name, node.discrepancy_sd, node.scale, unit))
    return Summary(findings, [left_out(unused, name)] if unused else [])


def _specimens(result: xr.DataTree, problem: Problem) -> Table:
    draws, per = result["posterior"].dataset, problem.space.per
    own = [item for item in problem.space.inputs if item.per]
    values, names = [draws[item.name].values for item in own], draws[per].values[:_MOST_LISTED]
    rows = [[name, *(_estimate(v[..., s]) for v in values)] for s, name in enumerate(names)]
    title = f"Each {per}" if len(names) == draws.sizes[per] else f"The first {len(names)}"
    return Table(title, [per, *(with_unit(item.name, item.unit) for item in own)], rows)
