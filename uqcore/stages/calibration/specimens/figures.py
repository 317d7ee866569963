"""The figures of a calibration with specimens."""

import numpy as np
import xarray as xr

from uqcore.stages.calibration.specimens.result import MOST_CURVES, Populations, SpecimenOutput
from uqcore.stages.design.input_figures import marginal, panel_over
from uqcore.stages.observing.fit_figures import readings
from uqcore.stages.observing.fits import curve_axis
from uqcore.stages.observing.observed import axes_of, axis_values, prior_of, shown_prior
from uqcore.stages.observing.posteriors import MOST_PANELS, stored_draws
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Band, Figure, Line, Mark, Panel, Points, Rule, ribbon
from uqcore.wording import with_unit

_ENDS = (0.025, 0.975)


def population_figure(result: xr.DataTree, problem: Problem) -> Figure:
    prior, found, panels = prior_of(problem), Populations.read(result["population"]), []
    new = stored_draws(result, prior)
    for k, name in enumerate(found.input):
        j, draws = prior.names.index(name), np.concatenate(result["posterior"].dataset[name].values)
        draws = draws[:, np.argsort(np.median(draws, axis=0))]
        rank, (low, high) = 1 + np.arange(draws.shape[1]), np.quantile(new[:, j], _ENDS)
        marks: list[Mark] = [
            Band([0.5, len(rank) + 0.5], [low] * 2, [high] * 2, f"a new {prior.per}", 2),
            Rule("y", float(np.median(found.centre[..., k])), "typical value", 1),
            Points(
                rank,
                np.median(draws, axis=0),
                f"each {prior.per}",
                0,
                *np.quantile(draws, _ENDS, axis=0),
            ),
        ]
        item, across = prior.inputs[j], f"rank of each {prior.per}"
        panels.append(panel_over(marks, across, item))
    return Figure(
        "The population", panels, "Bars and bands are 95% intervals.", min(len(panels), 3)
    )


def marginals_figure(result: xr.DataTree, problem: Problem) -> Figure:
    prior = shown_prior(problem)
    draws = stored_draws(result, prior)
    panels = [
        marginal(item, column, f"a new {prior.per}" if item.per else "posterior")
        for item, column in list(zip(prior.inputs, draws.T, strict=True))[:MOST_PANELS]
    ]
    return Figure(
        "Prior and posterior",
        panels,
        f"The width for a new {prior.per} is mostly a real difference from one to another, which "
        "no observation would remove.",
    )


def fit_figure(name: str, node: SpecimenOutput, problem: Problem) -> Figure:
    """Draw each specimen's curve, and then all readings against their fits if some have none."""
    rows, label = node.rows(problem), with_unit(name, problem.outputs[name].unit)
    k, panels = curve_axis(axes_of(problem, name)), []
    is_out = np.zeros(len(rows), bool) if node.outlier is None else node.outlier
    drawn = (rows.values, node.on_curves[2], node.fitted[2])
    log = node.scale.is_logarithmic and all(np.nanmin(each, initial=1) > 0 for each in drawn)
    for specimen in dict.fromkeys(node.curve_specimen):
        along, own = node.curve_specimen == specimen, rows.specimen == specimen
        mean, _, low, high = node.on_curves[:, along]
        x = axis_values(problem, name, k, node.curve_at[along, k])
        at = np.asarray(axis_values(problem, name, k, rows.places[:, k]))
        marks = ribbon(x, mean, low, high, "fitted")
        marks += readings(at[own & ~is_out], rows.values[own & ~is_out], rows.side[own & ~is_out])
        if (own & is_out).any():
            marks.append(Points(at[own & is_out], rows.values[own & is_out], "left out", "alarm"))
        panels.append(
            Panel(marks, node.axes[k], label, f"{problem.space.per} {specimen}", log_y=log)
        )
    caption = "Bands are 95% intervals of the true value, without the error of a reading."
    if len(panels) < len(set(rows.specimen)):
        y, ends = node.fitted[0], [np.nanmin(node.fitted[0]), np.nanmax(node.fitted[0])]
        every = [Line(ends, ends, colour="grey"), *readings(y, rows.values, rows.side)]
        caption += f" The {MOST_CURVES} that fit worst are drawn." * (len(panels) == MOST_CURVES)
        panels.append(
            Panel(every, f"fitted {label}", f"observed {label}", "All together", log, log)
        )
    return Figure(f"{name}: the fit to each {problem.space.per}", panels, caption)
