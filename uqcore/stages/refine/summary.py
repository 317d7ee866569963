"""What the report says of the refinement."""

import numpy as np
import xarray as xr

from uqcore.stages.base import Problem
from uqcore.stages.summary import (
    Figure,
    Line,
    Panel,
    Points,
    Rule,
    Summary,
    Table,
    counted,
    listing,
    percent,
)

_NAMED = 3
_PLOTTED = 9


def summarise_refinement(result: xr.DataTree, problem: Problem) -> Summary:
    outputs = sorted(result.children.values(), key=lambda node: -_excess(node))
    added, batches = result.attrs["added"], result.attrs["batches"]
    made = f"Refinement added {counted(added, 'run')}"
    made += f" in {counted(batches, 'batch', 'batches')}." if added else "."
    if result.attrs["failed"]:
        made += f" {result.attrs['failed']:,} of them failed."
    if result.attrs["exhausted"]:
        return Summary([made, "Every point of the inputs that can succeed has been run."])
    rows = [
        [str(node.name)]
        + [
            percent(share) if np.isfinite(share) else ""
            for share in (*node.dataset["error"].values[[0, -1]], node.attrs["target"])
        ]
        for node in outputs
    ]
    table = Table("Error, relative to the spread", ["Output", "Before", "Now", "Target"], rows)
    figure = Figure(
        "Error against runs",
        [_panel(node) for node in outputs[:_PLOTTED]],
        "The root mean square error over the inputs' distribution, estimated before each batch "
        "and at the end. A rise usually means that a batch found a feature of the output.",
    )
    return Summary(
        [made, *map(_progress, outputs[:_NAMED])],
        _shortfalls(outputs),
        tables=[table] * (len(outputs) > _NAMED),
        figures=[figure],
    )


def _excess(node: xr.DataTree) -> float:
    return float(node.dataset["error"][-1]) / node.attrs["target"]


def _progress(node: xr.DataTree) -> str:
    errors, attrs = node.dataset["error"].values, node.attrs
    before = f", from {percent(errors[0])}" if len(errors) > 1 and np.isfinite(errors[0]) else ""
    return (
        f"The final emulator puts its error in {node.name} at {percent(errors[-1])} of the "
        f"output's spread{before}. The target of {percent(attrs['target'])} is "
        f"{'not ' * (not attrs['met'])}met, and the emulator is {attrs['verdict']}."
    )


def _shortfalls(outputs: list[xr.DataTree]) -> list[str]:
    short = [n for n in outputs if not n.attrs["met"] or n.attrs["verdict"] != "valid"]
    if not short:
        return []
    names = listing([str(node.name) for node in short])
    return [
        f"Refinement spent its runs before the emulator of {names} was both accurate and valid. "
        "Raise the budget to go on from here."
    ]


def _panel(node: xr.DataTree) -> Panel:
    runs, errors = node.dataset["run_count"].values, 100 * node.dataset["error"].values
    marks = (
        Line(runs, errors),
        Points(runs, errors),
        Rule("y", 100 * node.attrs["target"], "target"),
    )
    return Panel(marks, "runs", "error, % of sd", str(node.name), log_y=bool(errors[-1] > 0))
