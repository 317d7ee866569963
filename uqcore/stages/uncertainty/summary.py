"""The findings and tables of the uncertainty stage."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np
import xarray as xr

from uqcore.stages.averaging.extrapolation import Extrapolation
from uqcore.stages.averaging.grids import (
    CONSTANT,
    SHOWN,
    About,
    constant_finding,
    peak,
    quantity,
    worded,
)
from uqcore.stages.averaging.scenarios import averaging, named_scenario, scenario_advice
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.result import Variable, each_scenario
from uqcore.stages.summary import HEADLINES, Summary
from uqcore.stages.uncertainty import figures
from uqcore.stages.uncertainty.figures import Scenarios
from uqcore.stages.uncertainty.result import THRESHOLD, Distribution, Propagated
from uqcore.stages.uncertainty.tables import mean_and_range, spread_of, summarise_tables
from uqcore.wording import amount, bracketed, chance, exact, listing, percent, rough, whole_percent

_ENOUGH_FOR_ENDS = 200  # runs, of which five lie beyond each end of a 95% range
_PLACES = 6  # of a probability: the sample is too small to show a rarer event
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
    extrapolation = Extrapolation.read(result)
    constant = {n: next(iter(each.values())) for n, each in split.items() if n not in varying}
    summary = _findings(split, varying, extrapolation, problem, posterior)
    summary += Summary(constant_finding(constant), advice=scenario_advice(problem))
    limits = [(n, float(at)) for n, node in nodes.items() for at in node.coords.get(THRESHOLD, ())]
    summary += Summary(limits=limits) + _basis(result, problem, posterior)
    if extrapolation.gap:
        return summary
    summary += _shares({name: nodes[name] for name in varying}, problem)
    return summary + summarise_tables(varying, problem, posterior) + _figures(varying, problem)


def _findings(
    outputs: Mapping[str, Scenarios],
    varying: Mapping[str, Scenarios],
    extrapolation: Extrapolation,
    problem: Problem,
    posterior: bool,
) -> Summary:
    """Word the probabilities, then each output, and then how the scenarios differ."""
    per = f"for a new {problem.space.per}, " if problem.space.per else ""
    opening, unsaid = f"after calibration, {per}" * posterior, set(problem.scenarios)

    def ended(sentences: Iterable[tuple[str, str]], condition: str = "") -> list[str]:
        """The first sentence says what all rest on, and a scenario's first one what that sets."""
        nonlocal opening
        whole = []
        for scenario, words in sentences:
            if scenario:
                is_new = scenario in unsaid
                named = named_scenario(problem, scenario) if is_new else f"scenario {scenario}"
                words = f"in {named}, {words}"
                unsaid.discard(scenario)
            whole.append(_capital(f"{opening}{words}{averaging(problem)}{condition}."))
            opening = ""
        return whole

    groups = [ended(_exceedances(name, each)) for name, each in outputs.items()]
    if problem.space.per and posterior and any(groups):
        next(filter(None, groups))[-1] += _of_population(problem)
    later = []
    if extrapolation.gap and varying:
        groups.insert(0, [f"These runs cannot give the distribution of {listing([*varying])}."])
    else:
        condition = ", going by the runs that succeeded" if extrapolation.failing else ""
        for name, each in list(varying.items())[:SHOWN]:
            groups.append(ended(_answers(name, each), condition))
            later += ended((("", words) for words in _changes(name, each)), condition)
    later += ended(("", s) for name, each in outputs.items() for s in _risk_changes(name, each))
    if len(varying) > SHOWN and not extrapolation.gap:
        later.append(f"The results hold the same for {len(varying) - SHOWN} more outputs.")
    headlines: list[str] = []
    for group in groups:  # one scenario is not shown without the others
        if headlines and len(headlines) + len(group) > HEADLINES:
            break
        headlines += group[:HEADLINES]
    return Summary([*chain(*groups), *later], headlines=headlines)


def _of_population(problem: Problem) -> str:
    """Say that the probability for one new specimen is surer than the population's share."""
    seen = {name for rows in problem.observations.values() for name in rows.specimen.tolist()}
    return (
        f" Those brackets show only the error of the computation. With a sample of {len(seen):,} "
        "observed, the true share of the whole population that "
        "is beyond this limit could be well below or above the brackets."
    )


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
        findings.append("These results use the calibrated inputs.")
        if real:
            findings[0] += (
                f" The numbers for {listing(real)} predict the real system: they allow for the "
                "simulator being wrong, and leave out the error of a measurement."
            )
        if others:
            findings[0] += (
                f" The numbers for {listing(others)} are what the simulator would give. If it is "
                "not exact, their true range is wider."
            )
    elif problem.having(Trait.GIVES_POSTERIOR):
        findings.append("These figures are from before calibration, as `inputs: prior` asks.")
    if simulated := found.method == "monte_carlo":
        each = samples // max(len(problem.scenarios), 1)
        findings.append(
            f"The numbers are worked out directly from {samples:,} runs at random inputs"
            + (f", or {each:,} in each scenario." if each < samples else ".")
            + " With so few, the ends of a 95% range are rough." * (each < _ENOUGH_FOR_ENDS)
        )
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


def _capital(words: str) -> str:
    """Give a sentence its capital, unless it starts with one of the study's own names."""
    is_ours = words.startswith(("after ", "in ", "the "))
    return words[0].upper() + words[1:] if is_ours else words


def _answers(name: str, scenarios: Scenarios) -> Iterator[tuple[str, str]]:
    """Yield each scenario, with a sentence on the output that lacks its ends."""
    for scenario, node in scenarios.items():
        (cell, at), unit = peak(node, Distribution.sd.of(node)), About.read(node).unit
        mean, low, high = mean_and_range(cell)
        where = f" is most uncertain at {at}. There it" if at else ""
        centre = "is on average" if About.read(node).quantity else "has a mean of"
        words = (
            f"{quantity(name, node)}{where} {centre} {amount(mean, unit)}, and lies between "
            f"{low} and {amount(high, unit)} with 95% probability"
        )
        yield scenario, words


def _changes(name: str, scenarios: Scenarios) -> Iterator[str]:
    (base, first), *others = scenarios.items()
    for scenario, node in others:
        cell, at = peak(node, abs(Distribution.mean_difference.of(node)))
        change = Distribution.mean_difference.estimate(cell)
        size = worded(change, max(spread_of(cell), abs(float(change.value))))
        yield (
            f"From scenario {base} to {scenario}, {quantity(name, first)} changes by "
            f"{amount(size, About.read(node).unit)} on average{_most_at(at)}"
        )


def _most_at(place: str) -> str:
    return f" at {place}, where it changes most" if place else ""


def _thresholds(name: str, scenarios: Scenarios) -> Iterator[tuple[str, Scenarios]]:
    """Yield each event in words, with the scenarios' results for that threshold."""
    first = next(iter(scenarios.values()))
    for i, limit in enumerate(first.coords.get(THRESHOLD, ())):
        level = amount(exact(float(limit)), About.read(first).unit)
        event = f"the probability that {quantity(name, first)} exceeds {level}"
        yield event, {scenario: node.isel({THRESHOLD: i}) for scenario, node in scenarios.items()}


def _exceedances(name: str, scenarios: Scenarios) -> Iterator[tuple[str, str]]:
    """Of each threshold, the scenario that is likeliest to pass it comes first."""
    for event, nodes in _thresholds(name, scenarios):
        highest = {s: float(Distribution.exceedance.of(node).max()) for s, node in nodes.items()}
        for scenario in sorted(nodes, key=lambda each: -highest[each]):
            node = nodes[scenario]
            never = highest[scenario] == 0
            size = (
                Distribution.exceedance.ends(node)[1] if never else Distribution.exceedance.of(node)
            )
            cell, at = peak(node, size)
            ends = np.round(Distribution.exceedance.estimate(cell), _PLACES)
            if not ends.any():
                yield scenario, f"{event} is too small to show in the cases that were sampled"
            elif never:
                yield scenario, f"{event} is {chance(*ends)}, since no sampled case exceeded it"
            else:
                where = f" is highest at {at}. There it" if at else ""
                yield scenario, f"{event}{where} is {chance(*ends)}"


def _risk_changes(name: str, scenarios: Scenarios) -> Iterator[str]:
    for event, nodes in _thresholds(name, scenarios):
        (base, _), *others = nodes.items()
        for scenario, node in others:
            cell, at = peak(node, abs(Distribution.exceedance_difference.of(node)))
            ends = np.round(Distribution.exceedance_difference.estimate(cell), _PLACES)
            size = bracketed(ends, rough)
            yield f"From scenario {base} to {scenario}, {event} changes by {size}{_most_at(at)}"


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
            advice = ["See Levels of fidelity, on whether to add runs or a finer mesh."]
    if names := large(Distribution.noise_share):
        warnings.append(
            f"Much of the variance of {names} is scatter between runs that no input explains."
        )
    return Summary(warnings=warnings, advice=advice)
