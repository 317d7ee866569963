"""What validation found, in words and in the plots of Bastos and O'Hagan (2009)."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from uqcore.analysis.validation.diagnostics import error_distribution, mahalanobis_distribution
from uqcore.analysis.validation.verdict import NEGLIGIBLE, Assessment, Verdict
from uqcore.arrays import Array
from uqcore.simulators.outputs import Output
from uqcore.stages.averaging.extrapolation import Extrapolation
from uqcore.stages.averaging.grids import oriented
from uqcore.stages.averaging.scenarios import held_controls
from uqcore.stages.design.input_figures import panel_over, with_last_level
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.reading import query
from uqcore.stages.summary import (
    Figure,
    Heatmap,
    Histogram,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    Summary,
    Table,
)
from uqcore.stages.validation.doubts import UNTESTED
from uqcore.stages.validation.examination import Scheme
from uqcore.stages.validation.result import Decorrelated, Tested, assessment
from uqcore.wording import (
    amount,
    counted,
    decimals,
    listing,
    number,
    percent,
    rough,
    whole_percent,
    with_unit,
)

_GRAVITY = {Verdict.INVALID: 0, Verdict.SUSPECT: 1, Verdict.VALID: 2}
_MOST_DESCRIBED = 6
_WORTH_EXPLAINING = 0.85  # a coverage below this reads as a failure
_FEW = 8  # runs, by judgement: fewer can hardly show that intervals are too narrow
_FAR = 3  # predicted sd: an error beyond this catches the eye
_MOST_DRAWN = 4
_MOST_INPUTS = 9
_HEADER = (
    "Output",
    "Its emulator is",
    "Typical error, of the spread",
    "Within the 95% interval",
    "Acceptable share within it",
    "Chi-squared (expected)",
    "Mahalanobis (expected)",
    "Its quantile",
)
_FOR_SPECIALISTS = (
    "The last three columns are for specialists (Bastos and O'Hagan, 2009). They sum the squared "
    "errors over their predicted variance, and with few runs can be far from what is expected "
    "by chance alone. The verdict allows for that."
)
_SEARCHED = "Near the optimum, where more runs were made, the error can be far smaller."
_SCALED = "error, in predicted sd"


def summarise_validation(result: xr.DataTree, problem: Problem) -> Summary:
    if Tested.read(result).method is Scheme.NONE:
        return Summary([UNTESTED])
    if Tested.read(result).method is Scheme.EXHAUSTIVE:
        exact = "The emulator is valid: every point of the inputs has been run."
        return Summary([exact], assurances=[exact])
    found = {name: assessment(result.children[name]) for name in problem.outputs}
    worst = sorted(found, key=lambda n: (_GRAVITY[found[n].verdict], -found[n].relative_error))
    varying = [name for name in worst if found[name].relative_error]
    findings = [
        _finding(name, found[name], unit := problem.outputs[name].unit)
        + _far_misses(result.children[name], unit)
        for name in worst[:_MOST_DESCRIBED]
    ]
    if len(worst) > _MOST_DESCRIBED:
        verdicts = [each.verdict for each in found.values()]
        counts = [f"{verdicts.count(v)} {v}" for v in reversed(_GRAVITY) if v in verdicts]
        findings.insert(0, f"Of {len(worst)} emulators, {listing(counts)}. The weakest follow.")
    runs, weakest = result.sizes["run"], found[worst[0]]
    rows = [_row(name, found[name], runs) for name in varying]
    tested = counted(runs, "run") + with_last_level(problem)
    tails = _untested_tails(Tested.read(result), problem)
    is_fresh = Tested.read(result).method is Scheme.FRESH
    unseen = f"{tested} that it had not seen" if is_fresh else f"{tested}, left out in turn"
    passed = _assurances(weakest, len(found), unseen)
    if passed and not (tails.untested or Extrapolation.read(result).failing):
        passed.append("The runs leave no large gap in the range of the inputs.")
    weak = f"The emulator's test is a weak one, as it rests on only {tested}."
    return tails + Summary(
        untested=[weak] if passed and runs < _FEW else [],
        findings=[
            *findings,
            _method(result, tested, problem),
            *[_SEARCHED] * ("optimise" in problem.stages),
        ],
        assurances=passed,
        tables=[Table("Diagnostics", _HEADER, rows, caption=_FOR_SPECIALISTS)] if rows else [],
        figures=[f for name in varying[:_MOST_DRAWN] for f in _figures(name, result, problem)],
    )


@query()
def wants_tails(problem: Problem) -> bool:
    """One more stage that averages over the inputs does not change this, and so refits nothing."""
    return bool(problem.having(Trait.AVERAGES_PRIOR) and not problem.having(Trait.TESTS_TAILS))


def _untested_tails(found: Tested, problem: Problem) -> Summary:
    if not (found.unreached and wants_tails(problem)):
        return Summary()
    if not (unreached := [name for name in found.unreached if name not in held_controls(problem)]):
        return Summary()
    remedy = "Add runs at"
    if problem.executable:
        remedy = "Add `tails: {}` to the study file and run it again, to test"
    names = listing(unreached, most=4)
    return Summary(
        untested=[
            f"No run has tried the most extreme values of {names}, which could widen the spread."
        ],
        advice=[f"{remedy} each input's extreme values."],
    )


def _share(coverage: float) -> str:
    """Write a coverage, which is 100% only if nothing was missed."""
    return percent(coverage) if coverage > 0.99 else whole_percent(coverage)


def _finding(name: str, found: Assessment, unit: str) -> str:
    opening = f"The emulator of {name} is {found.verdict}"
    if not found.relative_error:
        return f"{opening}. {found.cause}"
    error = f"its typical error is {amount(rough(found.rmse), unit)}, "
    error += f"or {percent(found.relative_error)} of the spread among the runs"
    if found.relative_error < NEGLIGIBLE:
        return f"{opening}: {error}. {found.cause}"
    held = f"its 95% intervals held {_share(found.coverage)} of the values tested"
    if found.verdict is Verdict.VALID and found.coverage < _WORTH_EXPLAINING:
        by_chance = found.coverage >= found.coverage_reference[0]
        held += ", as a test this small can give" if by_chance else ", and the others were close"
    return f"{opening}: {error}, and {held}. {found.cause}"


def _far_misses(node: xr.DataTree, unit: str) -> str:
    """Give the size of the errors that stand out in the figures of a valid emulator."""
    found, runs = assessment(node), node.dataset
    is_far = abs(runs["standardised"].values) > _FAR
    if found.verdict is not Verdict.VALID or found.relative_error < NEGLIGIBLE or not is_far.any():
        return ""
    largest = abs(runs["observed"].values - runs["mean"].values)[is_far].max()
    count = int(is_far.reshape(len(is_far), -1).any(1).sum())
    return (
        f" In {counted(count, 'run')} the error was far more than predicted, but at most "
        f"{amount(rough(largest), unit)}, or "
        f"{percent(largest * found.relative_error / found.rmse)} of the spread."
    )


def _assurances(worst: Assessment, outputs: int, runs: str) -> list[str]:
    if worst.verdict is not Verdict.VALID:
        return []
    who, most = ("The emulator", "") if outputs == 1 else ("Every emulator", "at most ")
    passed = (
        f"{who} passed a test on {runs}, with a typical error of "
        f"{most * (worst.relative_error >= 1e-5)}{percent(worst.relative_error)} of the spread "
        "among the runs."
    )
    return [passed]


def _method(result: xr.DataTree, runs: str, problem: Problem) -> str:
    fitted, cheaper = Tested.read(result).fitted_runs, " and the cheaper runs"
    cheaper *= bool(problem.space.fidelity)
    if Tested.read(result).method is Scheme.FRESH:
        made = "succeeded among those made" if Extrapolation.read(result).failing else "were made"
        runs = f"the {runs} that {made} for the purpose"
        test = f"For the test, a fit to {fitted:,} runs{cheaper} had to predict {runs}"
    else:
        about = "the" if fitted == result.sizes["run"] - 1 else "about"
        others = f"{about} {fitted:,} others{cheaper}"
        test = f"In a cross-validation, each of {runs} was predicted from {others}"
    return f"{test}. The emulator in use is fitted to all the runs, and should do better."


def _row(name: str, found: Assessment, runs: int) -> list[str]:
    reference = found.coverage_reference
    tests = [
        _share(found.coverage),
        f"{whole_percent(reference[0])} to {whole_percent(reference[-1])}",
        f"{number(found.chi_squared)} ({runs})",
        f"{number(found.mahalanobis)} ({found.mahalanobis_size})",
        decimals(found.mahalanobis_quantile, 3),
    ]
    if found.relative_error < NEGLIGIBLE:  # such errors are rounding, which no law describes
        tests = ["not needed"] * len(tests)
    return [name, found.verdict, percent(found.relative_error), *tests]


def _figures(name: str, result: xr.DataTree, problem: Problem) -> list[Figure]:
    node, spec = result.children[name], problem.outputs[name]
    figures = _array_figures(name, node, spec) if spec.dims else []
    diagnostics = _diagnostics(name, node.to_dataset(), spec)
    if assessment(node).relative_error < NEGLIGIBLE:  # the other panels would show only rounding
        caption = "The emulator's predictions follow the simulator, along the diagonal."
        return [*figures, replace(diagnostics, panels=diagnostics.panels[:1], caption=caption)]
    return [*figures, diagnostics, _by_input(name, result, problem)]


def _limits(node: xr.Dataset) -> list[Mark]:
    edge = float(error_distribution(Decorrelated.read(node).dof).ppf(0.975))
    return [Rule("y", -edge), Rule("y", edge)]


def _thinned(values: Any) -> Array:
    """Keep a few of an array's watched cells, as `(runs, cells)`."""
    values = np.asarray(values).reshape(len(values), -1)
    return values[:, :: -(-values.shape[1] // max(1, 400 // len(values)))]


def _agreement(
    observed: Array, mean: Array, low: Array, high: Array, title: str, unit: str
) -> Panel:
    held = (low <= observed) & (observed <= high)
    missed = ~held & np.isfinite(observed)
    ends = [np.nanmin(mean), np.nanmax(mean)]
    marks: list[Mark] = [
        Line(ends, ends, colour="grey", dashed=True),
        Points(observed[held], mean[held], low=low[held], high=high[held]),
        Points(observed[missed], mean[missed], colour="alarm", low=low[missed], high=high[missed]),
    ]
    return Panel(marks, with_unit("simulator", unit), with_unit("emulator", unit), title)


def _diagnostics(name: str, node: xr.Dataset, spec: Output) -> Figure:
    keys = ("observed", "mean", "low", "high", "standardised")
    observed, mean, low, high, errors = (_thinned(node[key]) for key in keys)
    found, limits, order = assessment(node), _limits(node), np.arange(1, len(errors) + 1)

    def scatter(x: Any, y: Any, across: str, title: str) -> Panel:
        x = np.broadcast_to(x, np.shape(y))
        return Panel([*limits, Points(x.ravel(), np.ravel(y))], across, _SCALED, title)

    white = Decorrelated.read(node)
    expected = error_distribution(white.dof).ppf((order - 0.5) / len(order))
    quantiles: list[Mark] = [
        Line(expected, expected, colour="grey", dashed=True),
        Points(expected, np.sort(white.pivoted)),
    ]
    coverage: list[Mark] = [
        Histogram(found.coverage_reference, "expected of a sound emulator", "grey"),
        Rule("x", found.coverage, "found", 0),
    ]
    panels = [
        _agreement(observed, mean, low, high, "Predictions, with 95% intervals", spec.unit),
        scatter(mean, errors, "prediction", "Errors by prediction"),
        scatter(order[:, None], errors, "run tested", "Errors by run"),
        scatter(order, white.eigen, "falling eigenvalue", "Eigen errors"),
        scatter(order, white.cholesky, "run tested", "Cholesky errors"),
        scatter(order, white.pivoted, "pivoting order", "Pivoted Cholesky errors"),
        Panel(quantiles, "error expected by chance", _SCALED, "Sorted errors"),
        _distance(found),
        Panel(coverage, "share inside the 95% intervals", "density", "Coverage"),
    ]
    caption = (
        "The dots of the first panel should follow the diagonal, and are red if their interval "
        "misses it. In the next two, about 19 in 20 should lie between the grey lines, with no "
        "pattern. The other six are the diagnostics of Bastos and O'Hagan (2009), for specialists. "
        "The verdict above sums them all up."
    )
    if spec.dims:
        caption += " The first three show a sample of the cells."
    return Figure(f"Diagnostics of {name}", panels, caption)


def _distance(found: Assessment) -> Panel:
    law = mahalanobis_distribution(found.mahalanobis_size, found.mahalanobis_dof)
    grid = np.geomspace(law.ppf(1e-4), law.isf(1e-4), 200)
    marks: list[Mark] = [
        Line(grid, law.pdf(grid), "expected of a sound emulator", "grey"),
        Rule("x", found.mahalanobis, "found", 0),
    ]
    far = bool(found.mahalanobis > 3 * grid[-1])
    return Panel(marks, "distance", "density", "All errors together (Mahalanobis)", log_x=far)


def _by_input(name: str, result: xr.DataTree, problem: Problem) -> Figure:
    node = result.children[name].to_dataset()
    x, errors = Tested.read(result).run_inputs, _thinned(node["standardised"])
    ranks = x.argsort(0).argsort(0) - (len(x) - 1) / 2
    trend = abs(np.nan_to_num(abs(errors)).sum(1) @ ranks)
    panels = []
    for i in np.sort(np.argsort(-trend)[:_MOST_INPUTS]):
        item = problem.space.inputs[i]
        marks: list[Mark] = [
            *_limits(node),
            Points(np.repeat(x[:, i], errors.shape[1]), errors.ravel()),
        ]
        panels.append(panel_over(marks, item, _SCALED))
    caption = (
        "A trend or a widening fan shows where the emulator follows the simulator least well. "
        "That matters only if many dots there are well beyond the grey lines."
    )
    if x.shape[1] > _MOST_INPUTS:
        caption += f" These are the {_MOST_INPUTS} inputs with the strongest pattern."
    return Figure(f"Errors of {name} against the inputs", panels, caption)


def _array_figures(name: str, node: xr.DataTree, spec: Output) -> list[Figure]:
    maps = node.children["cells"].dataset
    rmse = _over_cells(maps["cell_rmse"], spec.unit or name, "Typical error")
    coverage = _over_cells(maps["cell_coverage"], "share", "Coverage of the 95% intervals", 0.95)
    where = (
        "Coverage is the share of test runs within their 95% interval, and should be about 0.95. "
        "With few runs, one cell's can be far lower by chance, so the verdict takes all together. "
        "Any cells that are constant or missing are blank."
    )
    accuracy = Figure(f"Accuracy of {name} over {listing(spec.dims)}", [rmse, coverage], where, 2)
    if "left_out" not in node.children:  # the emulator was fitted to nearby runs alone
        return [accuracy]
    left_out, panels = node.children["left_out"].dataset, []
    for i, cell in enumerate(left_out["run_shown"].values):
        place = zip(spec.axes.items(), np.unravel_index(cell, spec.shape), strict=True)
        title = ", ".join(f"{dim} = {axis.worded(axis.grid[at])}" for (dim, axis), at in place)
        arrays = [left_out[key].values[:, i] for key in ("observed", "mean", "low", "high")]
        panels.append(_agreement(arrays[0], arrays[1], arrays[2], arrays[3], title, spec.unit))
    each = "Each run is predicted from the others. Red intervals miss what the simulator gave."
    return [accuracy, Figure(f"Leave-one-out predictions of {name}", panels, each, 2)]


def _over_cells(values: Any, label: str, title: str, target: float | None = None) -> Panel:
    """Draw a series or a map, averaged over any axes beyond the two longest."""
    dims = sorted(values.dims, key=lambda dim: -values.sizes[dim])
    shown = [dim for dim in dims[:2] if values.sizes[dim] > 1] or dims[:1]
    rest = [dim for dim in dims if dim not in shown]
    values = (values.sum(rest) / values.count(rest).where(lambda n: n > 0)).sortby(shown)
    if len(shown) == 2:
        values = values.transpose(*oriented(*values.dims[::-1]))
    axes = [values[dim].values for dim in values.dims]
    if len(shown) == 2:
        limits = None if target is None else (0.5, 1.0)
        heatmap = Heatmap(axes[0], axes[1], values.values, label, limits=limits)
        return Panel([heatmap], values.dims[0], values.dims[1], title)
    rules = [] if target is None else [Rule("y", target)]
    return Panel([*rules, Line(axes[0], values.values)], shown[0], label, title)
