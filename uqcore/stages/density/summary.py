"""What the report says of the `density` stage."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array
from uqcore.space import Space
from uqcore.stages.density.result import Answer, Densities, DensityTest, Profiles, StoredDensity
from uqcore.stages.design.input_figures import input_label, input_value, panel_over, profile
from uqcore.stages.observing.posteriors import (
    NARROWED,
    ROUGH_DRAWS,
    Marginals,
    by_narrowing,
    marginal_panels,
    marginal_table,
    marginal_text,
)
from uqcore.stages.problem import Problem
from uqcore.stages.summary import (
    Band,
    Figure,
    Heatmap,
    Line,
    Mark,
    Panel,
    Rule,
    Summary,
    Table,
    ribbon,
)
from uqcore.wording import decimals, estimate, listing, number, percent, whole_percent

_DRAWN_OUTPUTS, _DRAWN_INPUTS = 6, 3
_LEAST_GAIN = 0.02  # in log score: a run that is under 2% likelier is not worth a sentence
_FEW_EXTREMES = 5  # a smaller count gives its own rate to no better than about a half
_KOLMOGOROV = 1.36  # the 95% point of the largest gap between distribution functions, times sqrt(n)


def summarise_density(result: xr.DataTree, problem: Problem) -> Summary:
    summary, rows = Summary(warnings=_limits(result, problem)), []
    for place, (name, node) in enumerate(result.children.items()):
        data, fit = node.to_dataset(), StoredDensity.read(node)
        if fit.value is not None:
            summary += Summary([f"{name} is constant: every run gave {number(fit.value)}."])
            continue
        for answer in node.children.values():
            summary += _answer(name, Answer.read(answer), Marginals.read(answer), problem.space)
        summary += _judgement(name, data, Densities.read(result).runs, problem.space.names)
        if place < _DRAWN_OUTPUTS:
            summary += Summary(
                figures=_figures(
                    name, Profiles.read(data), DensityTest.read(data).pit, problem.space
                )
            )
        test = DensityTest.read(data)
        scores = [test.log_score, test.gain_from_inputs, test.gain_over_normal]
        texts = [f"{decimals(mean, 3)} ± {decimals(error, 3)}" for mean, error in scores]
        rows.append([name, fit.verdict, percent(test.coverage), *texts])
    header = ["output", "verdict", "within 95%", "log score", "gain from the inputs"]
    table = Table("Held-out runs", [*header, "gain over a normal law"], rows)
    return summary + Summary(tables=[table] if rows else [])


def _limits(result: xr.DataTree, problem: Problem) -> list[str]:
    said = []
    if arrays := [name for name, spec in problem.outputs.items() if spec.dims]:
        said.append(f"Arrays have no density, so {listing(arrays)} has none.")
    if failed := Densities.read(result).failed:
        said.append(f"{failed:,} runs failed. These are the distributions of runs that succeed.")
    if Densities.read(result).inference == "map":
        said.append("With `inference: map` there is one fit and no band: its error is not shown.")
    return said


def _judgement(name: str, data: xr.Dataset, runs: int, names: Sequence[str]) -> Summary:
    test, verdict = DensityTest.read(data), StoredDensity.read(data).verdict
    held = f"{whole_percent(test.coverage)} of {len(test.pit):,} held-out runs"
    findings = [
        f"The emulated distribution of {name} is {verdict}: fitted to {runs:,} runs at "
        f"{test.points:,} points, it puts {held} within its 95% intervals."
    ]
    (gain, error), change = test.gain_from_inputs, Profiles.read(data).change
    if gain > 2 * error:
        leading = [names[i] for i in np.argsort(-change) if change[i] > change.max() / 3]
        findings.append(f"It changes most with {listing(leading, 4)}.")
    else:
        findings.append(f"These runs show no clear effect of the inputs on {name}.")
    gain, error = test.gain_over_normal
    if gain > max(2 * error, _LEAST_GAIN) and not test.discrete:
        findings[-1] += (
            f" Its shape matters: a held-out run is typically {number(np.exp(min(gain, 99)))} "
            "times as likely as under a normal law with the same mean and sd."
        )
    passed = f"The distribution of {name} fits {len(test.pit):,} runs that were held out."
    return Summary(findings, assurances=[passed] if verdict is Verdict.VALID else [])


def _answer(name: str, answer: Answer, data: Marginals, space: Space) -> Summary:
    event = answer.wording.format(name)
    told = [i for i in by_narrowing(data)[:3] if data.width_over_prior[i] < NARROWED]
    parts = [f"{space.names[i]} is {marginal_text(data, i, space.inputs[i])}" for i in told]
    finding = f"Given that {event}, {listing(parts) or 'no single input is much narrowed'}."
    if answer.probability:
        chance = estimate(*answer.probability)
        finding = (
            f"Over the inputs' distributions, the probability that {event} is {chance}. {finding}"
        )
    warnings = []
    if answer.runs_as_extreme < _FEW_EXTREMES:
        warnings.append(
            f"Only {answer.runs_as_extreme} runs are as extreme as '{event}', so that answer "
            "rests on the assumed shape of the tail."
        )
    if answer.effective_size < ROUGH_DRAWS:
        warnings.append(
            f"Few inputs explain '{event}', and their posterior is only roughly mapped."
        )
    title = f"The inputs, given that {event}"
    caption = "The band is the emulator's uncertainty about the posterior."
    figure = Figure(title, marginal_panels(data, space), caption)
    return Summary(
        [finding], warnings, tables=[marginal_table(title, data, space)], figures=[figure]
    )


def _figures(name: str, data: Profiles, pit: Array, space: Space) -> list[Figure]:
    shown = np.argsort(-data.change, kind="stable")[:_DRAWN_INPUTS].tolist()
    maps, profiles = [], []
    for i in shown:
        item = space.inputs[i]
        at, steps = np.unique(data.at[i], return_index=True)
        axis = [str(item.typed(level)) for level in at] if item.levels else at
        slices = data.profile_density[i][steps]
        slices = slices / np.maximum(slices.max(axis=1, keepdims=True), np.finfo(float).tiny)
        density = Heatmap(axis, data.response, slices, "relative density")
        maps.append(Panel([density], input_label(item), name, log_x=item.logarithmic))
    for f, wording in enumerate(data.wording):
        for i in shown:
            item, at, middle = space.inputs[i], data.at[i], data.profile[f, i]
            low, high = data.profile_low[f, i], data.profile_high[f, i]
            marks = profile(item, at, middle, low, high, "95% band")
            profiles.append(panel_over(marks, item, wording.format(name)))
    held = "The other inputs are held at their medians."
    return [
        Figure(
            f"The distribution of {name}",
            maps,
            f"Each vertical slice is a density, scaled to its own peak. {held}",
        ),
        Figure(f"Functionals of {name}", profiles, held, columns=len(shown)),
        Figure(
            f"{name} at three runs, and its check",
            [*_probes(name, data, space, shown), _pit(pit)],
            "Bands are the emulator's 95% uncertainty. On the right, a right emulator stays near "
            "zero: the band holds 95% of such curves for independent runs.",
        ),
    ]


def _probes(name: str, data: Profiles, space: Space, shown: list[int]) -> list[Panel]:
    panels = []
    densities = data.probe_density, data.probe_density_low, data.probe_density_high
    shares = data.probe_cdf, data.probe_cdf_low, data.probe_cdf_high
    for curves, at, title in (
        (densities, data.response, "density"),
        (shares, data.response_edge, "probability below"),
    ):
        marks: list[Mark] = []
        for probe, point in enumerate(data.probe_inputs):
            middle, low, high = (curve[probe] for curve in curves)
            text = ", ".join(
                f"{space.names[i]} = {input_value(space.inputs[i], point[i])}" for i in shown
            )
            if len(shown) < len(space):
                text += ", ..."
            marks += ribbon(at, middle, low, high, text, probe)
        panels.append(Panel(marks, name, title))
    return panels


def _pit(pit: Array) -> Panel:
    pit, level = np.sort(pit), np.linspace(0, 1, 101)
    limit = np.full(2, _KOLMOGOROV / np.sqrt(len(pit)))
    excess = np.searchsorted(pit, level, "right") / len(pit) - level
    marks: list[Mark] = [
        Band([0, 1], -limit, limit, colour="grey"),
        Rule("y", 0),
        Line(level, excess, colour="black"),
    ]
    return Panel(marks, "predicted probability below (PIT)", "held-out share, less predicted")
