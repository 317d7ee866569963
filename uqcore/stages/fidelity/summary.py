"""What the report says of the levels of fidelity."""

import numpy as np
import xarray as xr

from uqcore.inputs import Fidelity
from uqcore.stages.base import Problem
from uqcore.stages.fidelity.meshes import mesh_errors
from uqcore.stages.fidelity.result import LevelPairs, LevelRuns, MeshError
from uqcore.stages.summary import Figure, Line, Panel, Points, Summary, Table, ribbon
from uqcore.wording import decimals, estimate, listing, number, percent, rough, with_unit

_LOOSE = 0.95  # with a lower correlation, the level below misleads in some region
_UNRELATED = 0.5  # the levels are then more likely unrelated than linked
_WORTH_SAYING = 1.2  # a smaller ratio of two costs is within the error of the estimate
_MOST_SHOWN = 6  # outputs that get a sentence and a picture of their convergence


def summarise_levels(result: xr.DataTree, problem: Problem) -> Summary:
    fidelity = problem.space.fidelity
    assert fidelity
    levels, made = [str(level) for level in fidelity.levels], LevelRuns.read(result)
    runs = listing([f"{count:,} {level}" for count, level in zip(made.runs, levels, strict=True)])
    said = f"Every result is for {levels[-1]}. There are {runs} runs"
    if fidelity.sizes and not made.unextrapolated:
        said = f"Every result is extrapolated to a {fidelity.name} of size 0, from {runs} runs"
    spent, tables = float(made.runs[-1]), []
    if problem.executable or fidelity.costs is not None:
        spent = float(made.runs @ made.cost)
        said += f", which together cost as much as {number(spent)} {levels[-1]} runs"
        rows = list(zip(levels, made.runs.tolist(), made.cost.tolist(), strict=True))
        tables.append(Table("The levels", ["level", "runs", "cost of a run"], rows))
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
        "Each dot is a run at the last level. The closer they follow a curve, the more is saved."
    )
    figures = [Figure("The levels against each other", panels, caption)] if panels else []
    return Summary(findings, warnings, figures=figures)


def _saving(name: str, found: LevelPairs, fidelity: Fidelity, spent: float, can_run: bool) -> str:
    last, said = fidelity.levels[-1], f"The emulator of {name} expects to err by "
    said += f"{percent(found.error)} of that output's spread."
    if found.runs_alone < _WORTH_SAYING * spent:
        return f"{said} Runs of {last} alone would do about as well for the same cost."
    size = "more than" if found.at_least else "about"
    said += f" With {last} alone that would take {size} {found.runs_alone:,} runs, "
    said += f"or {rough(found.runs_alone / spent)} times the cost."
    check = (
        f" To check this, run a copy of the study with `{fidelity.name}: {{fixed: {last}}}` and "
        f"`design: {{size: {found.runs_alone}}}`."
    )
    return said + check * can_run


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
            findings.append(f"The last refinement does not change {subject}.")
            continue
        if found.converges:
            findings.append(_converging(subject, found, f"{error} {unit}".strip(), str(last)))
        panels.append(_convergence(found, with_unit(subject, unit), fidelity.name))
    header = ["output", "order", f"{last} less size 0", "sd from the mesh", "sd from too few runs"]
    caption = "Dots are each mesh's mean over the inputs. The band leads to its 95% interval at 0."
    figure = Figure("Convergence with the mesh", panels[:_MOST_SHOWN], caption)
    tables = [Table("The mesh's own error", header, rows)]
    return Summary(findings[:_MOST_SHOWN], tables=tables, figures=[figure] * bool(panels))


def _order(found: MeshError) -> str:
    if not found.observed:
        return f"taken as {decimals(found.order_low, 1)} to {decimals(found.order_high, 1)}"
    return f"{decimals(found.order, 1)} ({decimals(found.order_low, 1)} to {decimals(found.order_high, 1)})"


def _converging(subject: str, found: MeshError, error: str, last: str) -> str:
    said = f"On {last}, {subject} is off by {error} on average, and the results correct for that. "
    if found.observed:
        said += f"It converges at order {_order(found)}. "
    else:
        said += f"Two levels cannot show the order of convergence, which is {_order(found)}. "
    if found.mesh_sd < found.emulator_sd:
        return f"{said}More runs would narrow its predictions more than a finer mesh would."
    further = "A finer mesh" if found.observed else "A third level"
    return f"{said}{further} would narrow its predictions more than further runs would."


def _convergence(found: MeshError, label: str, name: str) -> Panel:
    finest, at = found.mesh_mean[0], [0, found.mesh_size[0]]
    errors = found.mesh_error, found.mesh_error_high, found.mesh_error_low
    middle, low, high = ([finest - error, finest] for error in errors)
    marks = [*ribbon(at, middle, low, high), Points(found.mesh_size, found.mesh_mean)]
    return Panel(marks, f"size of {name}", label)
