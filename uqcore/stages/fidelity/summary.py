"""What the report says of the levels of fidelity."""

import numpy as np
import xarray as xr

from uqcore.inputs import Fidelity
from uqcore.stages.fidelity.meshes import mesh_errors
from uqcore.stages.fidelity.result import LevelPairs, LevelRuns, MeshError
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Figure, Line, Panel, Points, Summary, Table, ribbon
from uqcore.wording import (
    amount,
    bracketed,
    decimals,
    estimate,
    listing,
    number,
    rough,
    with_unit,
)

_LOOSE = 0.95  # with a lower correlation, the level below misleads in some region
_UNRELATED = 0.5  # the levels are then more likely unrelated than linked
_WORTH_SAYING = 1.2  # a smaller ratio of two costs is within the error of the estimate
_MOST_SHOWN = 6  # outputs that get a sentence and a picture of their convergence


def summarise_levels(result: xr.DataTree, problem: Problem) -> Summary:
    fidelity = problem.space.fidelity
    assert fidelity
    levels, made = [str(level) for level in fidelity.levels], LevelRuns.read(result)
    runs = listing([f"{count:,} {level}" for count, level in zip(made.runs, levels, strict=True)])
    said = f"The results are for the level {levels[-1]}. They draw on {runs} runs"
    if fidelity.sizes and not made.unextrapolated:
        said = (
            f"The results are extrapolated to an infinitely fine {fidelity.name}, from {runs} runs"
        )
    spent, tables = float(made.runs[-1]), []
    if problem.executable or fidelity.costs is not None:
        spent = float(made.runs @ made.cost)
        said += f", which together cost as much as {number(spent)} {levels[-1]} runs"
        rows = list(zip(levels, made.runs.tolist(), made.cost.tolist(), strict=True))
        tables.append(
            Table("The levels", ["level", "runs", f"cost of a run, in {levels[-1]} runs"], rows)
        )
    unused = [
        f"Too few runs of {level} succeeded, so it is not used." for level in made.unused or ()
    ]
    opening = Summary([f"{said}."], unused, tables=tables)
    return opening + _meshes(result, problem, fidelity) + _pairs(result, problem, fidelity, spent)


def _pairs(result: xr.DataTree, problem: Problem, fidelity: Fidelity, spent: float) -> Summary:
    cheap, last = fidelity.levels[-2:]
    findings, warnings, panels = [], [], []
    # A search puts its runs where its answer is, so their worth elsewhere says nothing of it.
    is_spread = "design" in problem.stages or not problem.executable
    for name, node in result.children.items():
        if "costly" not in node:
            continue
        found = LevelPairs.read(node)
        is_close = np.corrcoef(found.cheap, found.costly)[0, 1] ** 2 >= _LOOSE**2
        if found.trust < _UNRELATED:
            why = "adds nothing to the runs of" if is_close else "appears unrelated to"
            warnings.append(f"For {name}, {cheap} {why} {last}, and counts for little.")
        else:
            findings += [_saving(name, found, fidelity, spent, problem.executable)] * is_spread
            if not is_close:
                warnings.append(
                    f"For {name}, {cheap} misleads in places. The emulator allows for that."
                )
        ends = [found.cheap.min(), found.cheap.max()]
        marks = [Points(found.cheap, found.costly), Line(ends, ends, "equal", "grey", dashed=True)]
        subject = f"mean of {name}" if problem.outputs[name].dims else name
        subject = with_unit(subject, problem.outputs[name].unit)
        panels.append(Panel(marks, f"{subject}, {cheap}", f"{subject}, {last}"))  # type: ignore[arg-type]
    caption = (
        f"Each dot is a {last} run, against what {cheap} gives at the same inputs. The closer the "
        "dots follow a curve, the better the cheaper level can stand in. It need not be the dashed "
        "line: a steady difference is corrected for."
    )
    figures = [Figure("The levels against each other", panels, caption)] if panels else []
    return Summary(findings, warnings, figures=figures)


def _saving(name: str, found: LevelPairs, fidelity: Fidelity, spent: float, can_run: bool) -> str:
    last = fidelity.levels[-1]
    uncorrected = " One level alone would not show whether the mesh errs." * bool(fidelity.sizes)
    if found.runs_alone < _WORTH_SAYING * spent:
        said = f"For {name}, {last} runs alone would give as good an emulator at the same cost."
        return said + uncorrected
    size = "more than" if found.at_least else "about"
    said = (
        f"For {name}, the cheaper levels saved work. With {last} runs alone, the same accuracy "
        f"would take {size} {found.runs_alone:,} of them, and cost "
        f"{rough(found.runs_alone / spent)} times as much as this study did."
    )
    check = (
        f" To check this, run a copy of the study with `{fidelity.name}: {{fixed: {last}}}` and "
        f"`design: {{size: {found.runs_alone}}}`."
    )
    return said + (uncorrected or check * can_run)


def _meshes(result: xr.DataTree, problem: Problem, fidelity: Fidelity) -> Summary:
    if not (errors := mesh_errors(result)):
        return Summary()
    last, findings, rows, panels = fidelity.levels[-1], [], [], []
    for name, found in errors.items():
        unit = problem.outputs[name].unit
        subject = name if found.cell is None else f"the cell of {name} that errs most"
        error = estimate(found.mesh_error, found.mesh_error_low, found.mesh_error_high)
        order = "" if np.isnan(found.order) else _order(found)
        sds = found.mesh_sd, found.emulator_sd
        rows.append((with_unit(subject, unit), order, error, *map(number, sds)))
        if not order:
            findings.append(f"{subject} is the same at the two finest levels.")
            continue
        if found.converges:
            findings.append(_converging(subject, found, unit, f"{fidelity.name} = {last}"))
        panels.append(_convergence(found, with_unit(subject, unit), fidelity.name))
    header = ["output", "order of convergence", f"error of {last}"]
    header += ["error left from the mesh", "error left from the emulator"]
    caption = "Each dot is a level's mean error. The band leads on to an infinitely fine mesh."
    figure = Figure("Convergence with the mesh", panels[:_MOST_SHOWN], caption)
    note = (
        "At order 2, halving the size divides the error by 4. The last two columns are the typical "
        "errors of a prediction that remain after the correction. Validation can show a larger "
        "error, because it leaves some runs out."
    )
    tables = [Table("The mesh's own error", header, rows, caption=note)]
    return Summary(findings[:_MOST_SHOWN], tables=tables, figures=[figure] * bool(panels))


def _order(found: MeshError) -> str:
    if not found.observed:
        return f"taken as {decimals(found.order_low, 1)} to {decimals(found.order_high, 1)}"
    ends = found.order, found.order_low, found.order_high
    return bracketed(ends, lambda order: decimals(order, 1))


def _converging(subject: str, found: MeshError, unit: str, last: str) -> str:
    error, low, high = found.mesh_error, found.mesh_error_low, found.mesh_error_high
    if high < 0:
        miss = f"too low by {estimate(-error, -high, -low)}"
    else:
        miss = f"{'too high' if low > 0 else 'off'} by {estimate(error, low, high)}"
    said = (
        f"With {last}, {subject} is {amount(miss, unit)} on average over all inputs. Each result "
        "is corrected for the error at its own inputs, which can be larger. "
    )
    if found.observed:
        said += f"The order of convergence is {_order(found)}. "
    else:
        said += f"Two levels cannot show the order of convergence, which is {_order(found)}. "
    if found.mesh_sd < found.emulator_sd:
        return f"{said}More runs would narrow its predictions more than a finer mesh would."
    further = "A finer mesh" if found.observed else "A third level"
    return f"{said}{further} would narrow its predictions more than further runs would."


def _convergence(found: MeshError, label: str, name: str) -> Panel:
    errors, at = found.mesh_mean - found.mesh_mean[0] + found.mesh_error, [0, found.mesh_size[0]]
    ends = found.mesh_error, found.mesh_error_high, found.mesh_error_low
    middle, low, high = ([errors[0] - end, errors[0]] for end in ends)
    marks = [*ribbon(at, middle, low, high), Points(found.mesh_size, errors)]
    return Panel(marks, f"size of {name}", f"error in {label}")
