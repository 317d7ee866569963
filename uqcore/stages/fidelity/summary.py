"""What the report says of the levels of fidelity."""

import numpy as np
import xarray as xr

from uqcore.stages.base import Problem
from uqcore.stages.fidelity.result import LevelPairs, LevelRuns
from uqcore.stages.summary import Figure, Line, Panel, Points, Summary, Table, counted, listing

_LOOSE = 0.95  # with a lower correlation, the level below misleads in some region
_UNRELATED = 0.5  # the levels are then more likely unrelated than linked


def summarise_levels(result: xr.DataTree, problem: Problem) -> Summary:
    assert problem.space.fidelity
    levels, made = [str(level) for level in problem.space.fidelity.levels], LevelRuns.read(result)
    cheap, last, spent = levels[-2], levels[-1], float(made.runs @ made.cost)
    runs = listing([f"{count:,} {level}" for count, level in zip(made.runs, levels, strict=True)])
    findings = [f"Every result is for {last}, from {runs} runs."]
    is_priced = problem.executable or problem.space.fidelity.costs is not None
    if is_priced:
        findings[0] += f" They cost as much as {spent:.3g} of the last."
    else:
        spent = float(made.runs[-1])
    warnings, panels = [], []
    for name, node in result.children.items():
        found = LevelPairs.read(node)
        if found.trust < _UNRELATED:
            warnings.append(
                f"For {name}, {cheap} appears unrelated to {last}, and counts for little."
            )
        else:
            findings.append(_saving(name, found, last, spent))
            if np.corrcoef(found.cheap, found.costly)[0, 1] ** 2 < _LOOSE**2:
                warnings.append(
                    f"For {name}, {cheap} misleads in places. The emulator allows for that."
                )
        ends = [found.cheap.min(), found.cheap.max()]
        marks = [Points(found.cheap, found.costly), Line(ends, ends, "equal", "grey", dashed=True)]
        subject = f"mean of {name}" if problem.outputs[name].dims else name
        panels.append(Panel(marks, f"{subject}, {cheap}", f"{subject}, {last}"))  # type: ignore[arg-type]
    caption = (
        "Each dot is a run at the last level. The closer they follow a curve, the more is saved."
    )
    rows = list(zip(levels, made.runs.tolist(), made.cost.tolist(), strict=True))
    return Summary(
        findings,
        warnings,
        tables=[Table("The levels", ["level", "runs", "cost of a run"], rows)] if is_priced else [],
        figures=[Figure("The levels against each other", panels, caption)] if panels else [],
    )


def _saving(name: str, found: LevelPairs, last: str, spent: float) -> str:
    if (saved := round(found.runs_alone - spent)) < 1:
        return f"For {name}, the cheaper runs were not seen to save any."
    size = "at least" if found.at_least else "about"
    return (
        f"For {name}, the cheaper runs saved {size} {counted(saved, f'{last} run')}: "
        f"{found.runs_alone:,} alone would be about as accurate."
    )
