"""The findings and tables of the uncertainty stage."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from uqcore.stages.averaging.extrapolation import Extrapolation
from uqcore.stages.averaging.grids import (
    CONSTANT,
    SHOWN,
    About,
    chance,
    constant_finding,
    in_scenario,
    place,
    quantity,
    usual,
    worded,
)
from uqcore.stages.averaging.scenarios import averaging, scenario_advice
from uqcore.stages.base import Problem, Trait
from uqcore.stages.result import Variable, each_scenario
from uqcore.stages.summary import HEADLINES, Summary
from uqcore.stages.uncertainty import figures
from uqcore.stages.uncertainty.figures import Scenarios
from uqcore.stages.uncertainty.result import THRESHOLD, Distribution, Propagated
from uqcore.stages.uncertainty.tables import range_words, rounded, spread_of, summarise_tables
from uqcore.wording import exact, listing, percent, whole_percent

_LARGE_SHARE = 0.1  # of the variance, which adds about 5% to the sd


def summarise_uncertainty(result: xr.DataTree, problem: Problem, *, posterior: bool) -> Summary:
    nodes = {name: result[name].to_dataset() for name in problem.outputs if name in result}
    for name in Propagated.read(result).real or ():  # its correlations are not the simulator's
        nodes[name] = nodes[name].drop_vars(Distribution.loadings.name, errors="ignore")
    split = {name: each_scenario(node, problem.scenarios) for name, node in nodes.items()}
    varying = {
        name: split[name]
        for name, node in nodes.items()
        if (~CONSTANT.of(node) & Distribution.sd.of(node).notnull()).any()
    }
    extrapolation, ending = Extrapolation.read(result), averaging(problem)
    findings = [f"{s}{ending}." for name in nodes for s in _exceedances(name, split[name])]
    if extrapolation.gap and varying:
        findings.insert(0, f"These runs cannot give the distribution of {listing([*varying])}.")
    elif varying:
        shown = list(varying.items())[:SHOWN]
        ending += ", going by the runs that succeeded" if extrapolation.failing else ""
        findings += [f"{s}{ending}." for name, each in shown for s in _answers(name, each)]
        if len(varying) > SHOWN:
            findings.append(f"The results hold the same for {len(varying) - SHOWN} more outputs.")
    if posterior and findings:
        findings[0] = f"After calibration, {findings[0]}"
    constant = {n: next(iter(each.values())) for n, each in split.items() if n not in varying}
    summary = Summary([f[0].upper() + f[1:] if f.startswith("the ") else f for f in findings])
    summary += Summary(headlines=summary.findings[:HEADLINES])
    summary += Summary(constant_finding(constant), advice=scenario_advice(problem))
    summary += _basis(result, problem, posterior)
    if extrapolation.gap:
        return summary
    summary += _shares({name: nodes[name] for name in varying}, problem)
    return summary + summarise_tables(varying) + _figures(varying, problem)


def _figures(outputs: Mapping[str, Scenarios], problem: Problem) -> Summary:
    """Draw first the output whose finding opens the section, which any with a threshold does."""
    plain = {n: THRESHOLD not in next(iter(each.values())).dims for n, each in outputs.items()}
    outputs = {name: outputs[name] for name in sorted(outputs, key=plain.__getitem__)}
    found, scalars = [], {n: each for n, each in outputs.items() if not problem.outputs[n].dims}
    for name, scenarios in list(outputs.items())[:SHOWN]:
        if rank := len(problem.outputs[name].dims):
            found.append((figures.series if rank == 1 else figures.field)(name, scenarios))
        if "" in scenarios and Distribution.control_at.within(scenarios[""]):
            found.append(figures.against_controls(name, scenarios[""], problem.space))
    if scalars:
        opens = next(iter(outputs)) in scalars and not averaging(problem)
        figure = figures.densities(dict(list(scalars.items())[: 2 * SHOWN]))
        found.insert(0 if opens else len(found), figure)
    return Summary(figures=found)


def _basis(result: xr.DataTree, problem: Problem, posterior: bool) -> Summary:
    found, failing = Propagated.read(result), Extrapolation.read(result).failing
    findings, warnings, advice, samples = [], [], [], found.samples
    if posterior:
        real = found.real or []
        others = [name for name in problem.outputs if name in result and name not in real]
        findings.append("The inputs follow their calibrated posterior.")
        if real:
            findings[0] += (
                f" The figures of {listing(real)} are the real system's: they include the model's "
                "discrepancy, but no observation error."
            )
        if others:
            findings[0] += (
                f" The figures of {listing(others)} are the simulator's, with no discrepancy."
            )
    elif problem.having(Trait.GIVES_POSTERIOR):
        findings.append("These figures are from before calibration, as `inputs: prior` asks.")
    if simulated := found.method == "monte_carlo":
        findings.append(f"The figures come from {samples:,} runs at random inputs.")
    if failing:
        lost = f"Runs would fail in about {percent(failing)} of the inputs' cases"
        if simulated:
            lost = f"{found.failed:,} of {found.failed + samples:,} Monte Carlo runs failed"
        warnings.append(
            f"{lost}. The intervals of probabilities and quantiles hold whatever those runs would "
            "have given. Those of means and sds allow for half the output's range beyond it."
        )
        advice.append("Mend the runs that fail, to narrow the intervals.")
    heavy = [item.name for item in problem.space.inputs if not np.isfinite(item.distribution.var())]
    if heavy and not posterior:
        warnings.append(
            f"The variance of {listing(heavy)} is not finite, and an output's mean and sd may not "
            "be either. Rely on the quantiles."
        )
    return Summary(findings, warnings, advice=advice)


def _unit(node: xr.Dataset) -> str:
    return f" {About.read(node).unit}".rstrip()


def _peak(node: xr.Dataset, size: xr.DataArray, why: str) -> tuple[xr.Dataset, str]:
    """Return a scalar as it is, or the cell of an array where `size` is largest, in words too."""
    if not size.dims:
        return node, ""
    cell = node.isel(size.argmax(...))
    return cell, f" at {place(cell, size.dims)}, where it {why}"


def _answers(name: str, scenarios: Scenarios) -> list[str]:
    """Return sentences without their ends: how scenarios differ, then the output in each."""
    (base, first), *others = scenarios.items()
    subject, unit, sentences = quantity(name, first), _unit(first), []
    for scenario, node in others:
        cell, where = _peak(node, abs(Distribution.mean_difference.of(node)), "changes most")
        change = Distribution.mean_difference.estimate(cell)
        words = worded(change, max(spread_of(cell), abs(float(change.value))))
        sentences.append(
            f"From scenario {base} to {scenario}, {subject} changes by {words}{unit} on "
            f"average{where}"
        )
    for scenario, node in scenarios.items():
        cell, where = _peak(node, Distribution.sd.of(node), "is most uncertain")
        mean = rounded(usual(cell, float(Distribution.mean.of(cell))), spread_of(cell))
        sentences.append(
            f"{subject}{in_scenario(scenario)} is {mean}{unit} on average, and between "
            f"{range_words(cell, ' and ')} with 95% probability{where}"
        )
    return sentences


def _exceedances(name: str, scenarios: Scenarios) -> list[str]:
    (base, first), *others = scenarios.items()
    sentences = []
    for i in range(first.sizes.get(THRESHOLD, 0)):

        def at(node: xr.Dataset, stored: Variable, why: str, i: int = i) -> tuple[str, str]:
            node = node.isel({THRESHOLD: i})
            cell, where = _peak(node, abs(stored.of(node)), why)
            return chance(stored.estimate(cell)), where

        event = f"{quantity(name, first)} exceeds {exact(float(first[THRESHOLD][i]))}{_unit(first)}"
        parts = []
        for scenario, node in scenarios.items():
            words, where = at(node, Distribution.exceedance, "is likeliest")
            parts.append(f"{words}{in_scenario(scenario)}{where}")
        sentences.append(f"{event} with probability {listing(parts, 20)}")
        for scenario, node in others:
            words, where = at(node, Distribution.exceedance_difference, "changes most")
            sentences.append(
                f"From scenario {base} to {scenario}, the probability that {event} changes by "
                f"{words}{where}"
            )
    return sentences


def _shares(nodes: Mapping[str, xr.Dataset], problem: Problem) -> Summary:
    def large(stored: Variable) -> str:
        shares = {}
        for name, node in nodes.items():
            if stored.within(node):
                weights = (Distribution.sd.of(node) / Distribution.sd.of(node).max()).fillna(0) ** 2
                shares[name] = float(stored.of(node).weighted(weights).mean())
        return listing(
            [f"{name} ({whole_percent(s)})" for name, s in shares.items() if s > _LARGE_SHARE]
        )

    warnings, advice = [], []
    if names := large(Distribution.emulator_share):
        warnings.append(f"Much of the variance of {names} is the emulator's own uncertainty.")
        how = ": raise `design.size`, or add `refine: {}`" if problem.executable else ""
        advice.append(f"Make more runs to sharpen these figures{how}.")
        if problem.space.is_extrapolated:
            warnings = [f"Much of the variance of {names} is the emulator's and the mesh's error."]
            advice = ["See under Fidelity whether more runs or a finer mesh would sharpen them."]
    if names := large(Distribution.noise_share):
        warnings.append(
            f"Much of the variance of {names} is scatter between runs that no input explains."
        )
    return Summary(warnings=warnings, advice=advice)
