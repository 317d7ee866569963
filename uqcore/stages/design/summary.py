"""What the report says of the design, and of where runs fail."""

from itertools import combinations

import numpy as np
import xarray as xr

from uqcore.arrays import Mask
from uqcore.stages.design.input_figures import level_drawn, panel_over, with_last_level
from uqcore.stages.design.result import Evenness, Failures, RunMap
from uqcore.stages.nearby import origin_of
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.summary import Colour, Figure, Mark, Points, Rule, Summary, Table
from uqcore.status import Status
from uqcore.wording import counted, number, percent, whole_percent

_METHODS = {
    "points": "your own table",
    "levels": "a choice among the levels",
    "maximin_latin_hypercube": "a maximin Latin hypercube",
    "latin_hypercube": "a Latin hypercube",
    "maximin": "a maximin design",
    "minimax": "a minimax design",
    "random": "a random sample",
    "stratified": "a stratified sample",
    "lattice": "a lattice",
    "weyl": "a Weyl sequence",
    "halton": "a Halton sequence",
    "sobol": "a Sobol sequence",
}
_MEASURES = {
    "separation": ("Smallest distance between two points", "larger"),
    "covering_radius": ("Largest distance from anywhere to a point", "smaller"),
    "discrepancy": ("Unevenness (centred L2 measure)", "smaller"),
    "correlation": ("Largest correlation between two inputs", "smaller"),
    "widest_gap": ("Widest gap along one input", "smaller"),
}
_PLOTTED = 4
_WIDE_GAP = 0.25  # by judgement: a narrower stretch with no run is left to validation


def summarise_design(result: xr.DataTree, problem: Problem) -> Summary:
    summary, found = Summary(), RunMap.read(result)
    failures = Failures.read(result["failures"]) if "failures" in result else None
    if "quality" in result:
        measured = Evenness.read(result["quality"])
        summary = Summary([_origin(found, measured.points, problem)], tables=[_quality(measured)])
        if (gap := float(measured.widest_gap[0])) > _WIDE_GAP and _has_hole(measured, problem):
            summary += Summary(
                warnings=[
                    f"The design leaves {whole_percent(gap)} of one input's distribution without a "
                    "run. Check that the inputs' ranges are those that the runs were made for."
                ]
            )
    if failures:
        summary += _failures(found, failures, problem)
    return summary + Summary(figures=[_map(found, failures, problem)])


def _has_hole(measured: Evenness, problem: Problem) -> bool:
    """Say whether the widest gap is far wider than chance, or a discrete input, would leave."""
    own, chance = measured.widest_gap
    # Among n random points along each of d inputs, a gap exceeds this, over n, once in 100 times.
    expected = np.log(100 * measured.points * len(problem.space))
    return bool(own > 1.5 * chance and own * measured.points > expected)


def _origin(found: RunMap, points: int, problem: Problem) -> str:
    runs, proposed, d = found.design_runs, found.proposed, len(problem.space)
    size = counted(runs, "run")
    if points != runs:
        size += f" at {counted(points, 'point')}"
    size += f" over {counted(d, 'input')}"
    if found.carried:
        added = f"{proposed:,} from {_METHODS[found.method]} were" if proposed else "none was"
        earlier = f"{found.carried:,} are from earlier questions"
        return f"The study began with {size}: {earlier}, and {added} added."
    if not proposed:
        source = "imported" if problem.executable else "from the table"
        return f"The study began with {size}, {source}."
    if found.method == "levels":
        return (
            f"The study began with {counted(runs, 'run')}, at {counted(points, 'set')} of inputs. "
            "Some sets were run at several levels of fidelity."
        )
    around = f", placed around {runs - proposed:,} that were imported" if runs > proposed else ""
    return f"The study began with {_METHODS[found.method]} of {size}{around}."


def _quality(measured: Evenness) -> Table:
    rows = [
        [
            f"{label} (in a sample)" if key == "separation" and measured.sampled else label,
            *map(number, getattr(measured, key).tolist()),
            better,
        ]
        for key, (label, better) in _MEASURES.items()
        if np.isfinite(getattr(measured, key)).all()
    ]
    header = ["Measure", "These runs", "Random points", "Better if"]
    caption = (
        "Distances are in probability, from 0 to 1, so runs lie closer together where an input is "
        "likelier. Random points can be "
        "ahead on a measure or two, which calls for no action: the tests of the answers decide "
        "that."
    )
    return Table("How evenly the first runs are spread", header, rows, caption=caption)


def _failures(found: RunMap, failures: Failures, problem: Problem) -> Summary:
    lost = found.failed + found.timed_out
    regions, runs, level = failures.regions, found.runs, with_last_level(problem)
    if lost == runs:
        return Summary(warnings=["Every run failed, so no part of the inputs is covered."])
    if not regions:
        return Summary(
            warnings=[
                f"The runs that failed ({lost:,} of {runs:,}{level}) show no clear region of the "
                f"inputs. About {percent(failures.probability)} of the inputs' combinations would "
                "fail, and results there are extrapolated from the runs that succeeded."
            ]
        )
    places = "; and with ".join(
        f"{r['words']} ({r['failed']:,} of the {r['runs']:,} runs there{level})" for r in regions
    )
    warning = f"Runs fail with {places}."
    if others := lost - sum(region["failed"] for region in regions):
        warning += f" Elsewhere {others:,} failed."
    if problem.having(Trait.EMULATES):
        consequence = "and results there are extrapolated from the runs that succeeded"
    else:
        consequence = "where the outputs are unknown"
    warning += f" That is {percent(failures.share)} of the inputs' combinations, {consequence}."
    rows: list[list[str | int]] = [
        [r["words"], r["runs"], r["failed"], percent(r["share"])] for r in regions
    ]
    table = Table(
        "Where runs fail",
        ["Region", "Runs", "Failed", "Share of the combinations"],
        rows,
    )
    step = (
        f"Runs fail with {regions[0]['words']}. If that is a real limit, narrow the inputs to say "
        "so. If not, mend the simulator."
    )
    return Summary(warnings=[warning], tables=[table], advice=[step])


def _map(found: RunMap, failures: Failures | None, problem: Problem) -> Figure:
    inputs, x = problem.space.inputs, found.points
    regions = failures.regions if failures else []
    cuts = [(k, at) for region in regions for k, at in region["cuts"]]
    columns = sorted(list(dict.fromkeys([*(k for k, _ in cuts), *range(len(inputs))]))[:_PLOTTED])
    panels = []
    for i, j in list(combinations(columns, 2)) or [(0, None)]:
        height = found.run if j is None else x[:, j]
        marks: list[Mark] = [
            Points(x[rows, i], height[rows], label, colour)
            for label, colour, rows in _groups(found)
            if rows.any()
        ]
        marks += [
            Rule("x" if k == i else "y", at, "edge of a failing region", "alarm")
            for k, at in cuts
            if k in (i, j) and not inputs[k].levels
        ]
        panels.append(panel_over(marks, inputs[i], "run" if j is None else inputs[j]))
    caption = f"Each dot is a run.{level_drawn(problem)}"
    if len(np.unique(x, axis=0)) < len(x):
        caption += " Runs at the same inputs share a dot."
    if len(x) < found.runs:
        caption += f" {len(x):,} of the {found.runs:,} are shown."
    if len(columns) < len(inputs):
        caption += f" {len(columns)} of the {len(inputs)} inputs are shown."
    return Figure("Where runs fail" if failures else "The runs", panels, caption)


def _groups(found: RunMap) -> list[tuple[str, Colour, Mask]]:
    status, origin = found.status, found.origin
    groups: list[tuple[str, Colour, Mask]] = [
        (origin_of(stage), colour, (origin == stage) & (status == Status.OK))
        for colour, stage in zip((0, 2, 4, 6, 5, 7, 3, 1), dict.fromkeys(origin), strict=False)
    ]
    lost: list[tuple[str, Colour, Mask]] = [
        ("failed", "alarm", status == Status.FAILED),
        ("timed out", "black", status == Status.TIMEOUT),
    ]
    return groups + lost
