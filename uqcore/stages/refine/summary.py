"""What the report says of the refinement."""

import numpy as np
import xarray as xr

from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Indices
from uqcore.stages.problem import Problem
from uqcore.stages.refine.result import RefinedOutput, Refinement
from uqcore.stages.summary import Figure, Line, Panel, Points, Rule, Summary, Table
from uqcore.wording import counted, listing, percent

_NAMED = 3
_PLOTTED = 9


def summarise_refinement(result: xr.DataTree, problem: Problem) -> Summary:
    found = Refinement.read(result)
    outputs = [(name, RefinedOutput.read(node)) for name, node in result.children.items()]
    outputs.sort(key=lambda pair: -pair[1].error[-1] / pair[1].target)
    added, batches = found.added, found.batches
    made = f"Refinement added {counted(added, 'run')}"
    made += f" in {counted(batches, 'round')}." if added else "."
    if found.failed:
        made += f" {found.failed:,} of them failed."
    if found.exhausted:
        return Summary([made, "Every point of the inputs that can succeed has been run."])
    rows = [
        [name]
        + [
            percent(share) if np.isfinite(share) else ""
            for share in (*node.error[[0, -1]], node.target)
        ]
        for name, node in outputs
    ]
    table = Table("Error, relative to the spread", ["Output", "Before", "Now", "Target"], rows)
    figure = Figure(
        "Error against runs",
        [_panel(name, node, found.run_count) for name, node in outputs[:_PLOTTED]],
        "The emulator's own estimate of its error, before each round and at the end. A rise "
        "usually means that a round found a new feature of the output.",
    )
    return Summary(
        [made, *(_progress(name, node) for name, node in outputs[:_NAMED])],
        _shortfalls(outputs),
        tables=[table] if len(outputs) > _NAMED else [],
        figures=[figure],
    )


def _progress(name: str, node: RefinedOutput) -> str:
    errors = node.error
    before = f", and was {percent(errors[0])}" if len(errors) > 1 and np.isfinite(errors[0]) else ""
    return (
        f"The emulator's own estimate of its error in {name} is now {percent(errors[-1])} of the "
        f"output's spread{before}. The target of {percent(node.target)} is "
        f"{'met' if node.met else 'not met'}, and the emulator is {node.verdict}. Validation can "
        "show a larger error, because it leaves some runs out."
    )


def _shortfalls(outputs: list[tuple[str, RefinedOutput]]) -> list[str]:
    short = [name for name, node in outputs if not node.met or node.verdict is not Verdict.VALID]
    if not short:
        return []
    names = listing(short)
    return [
        f"Refinement spent its runs before the emulator of {names} was both accurate and valid. "
        "Raise the budget to go on from here."
    ]


def _panel(name: str, node: RefinedOutput, runs: Indices) -> Panel:
    errors = 100 * node.error
    marks = (
        Line(runs, errors),
        Points(runs, errors),
        Rule("y", 100 * node.target, "target"),
    )
    return Panel(marks, "runs", "error, % of sd", name, log_y=bool(errors[-1] > 0))
