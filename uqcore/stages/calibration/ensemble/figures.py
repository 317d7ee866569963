"""The figures of an ensemble calibration."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.interpolate import griddata

from uqcore.arrays import Array, Indices
from uqcore.space import Space
from uqcore.stages.calibration.ensemble.result import MemberFits, Unknowns
from uqcore.stages.design.input_figures import marginal
from uqcore.stages.observing.fit_figures import readings
from uqcore.stages.observing.observed import axes_of, axis_names, axis_values, prior_of
from uqcore.stages.observing.posteriors import stored_draws
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Band, Figure, Heatmap, Line, Mark, Panel, Points, Rule
from uqcore.wording import with_unit

_MOST_SERIES = 60  # with more, the observations are drawn in one panel
_MOST_LINES = 8
_MOST_MARGINALS = 9
_MOST_NUMBERED = 50  # elements of a map; the numbers of more would hide it
_PIXELS = 60


def _along(name: str, fit: MemberFits, problem: Problem) -> int | None:
    """Return the ordered axis that is observed at the most values, if any is at several."""
    counts = np.array([len(np.unique(column)) for column in fit.observed_at.T], int)
    axes = axes_of(problem, name)
    counts[axes.unordered] = counts[list(axes.named)] = 0
    return int(counts.argmax()) if counts.max(initial=0) > 1 else None


def series_of(name: str, fit: MemberFits, problem: Problem) -> dict[str, Indices]:
    """Return the rows of each observed series, such as a well's, in their order along it."""
    along, rows = _along(name, fit, problem), np.flatnonzero(fit.used)
    names, at = axis_names(problem, name), fit.observed_at
    others = [k for k in range(len(names)) if k != along and np.ptp(at[:, k])]
    places, owners = np.unique(at[rows][:, others], axis=0, return_inverse=True)
    if along is None or len(places) > _MOST_SERIES:
        return {"": rows}
    series = {}
    for number, place in enumerate(places):
        words = [
            f"{names[k]} {axis_values(problem, name, k, place[[j]])[0]}"
            for j, k in enumerate(others)
        ]
        own = rows[owners.ravel() == number]
        series[", ".join(words)] = own[np.argsort(at[own, along], kind="stable")]
    return series


def fit_figure(name: str, fit: MemberFits, problem: Problem) -> Figure:
    along, series = _along(name, fit, problem), series_of(name, fit, problem)
    label, panels = with_unit(name, problem.outputs[name].unit), []
    side = np.zeros(len(fit.observed)) if fit.observed_side is None else fit.observed_side
    for title, rows in series.items():
        first, last, seen = fit.first_band[:, rows], fit.last_band[:, rows], fit.observed[rows]
        if along is None or np.any(np.diff(fit.observed_at[rows, along]) < 0):
            marks: list[Mark] = [Points(seen, last[1], "after calibration", 0, last[0], last[2])]
            marks.append(Line([seen.min(), seen.max()], [seen.min(), seen.max()], colour="grey"))
            panels.append(Panel(marks, f"observed {label}", f"simulated {label}"))
            continue
        at = axis_values(problem, name, along, fit.observed_at[rows, along])
        marks = [
            Band(at, first[0], first[2], "before calibration", "grey"),
            Band(at, last[0], last[2], "after calibration"),
            Line(at, last[1]),
            *readings(np.asarray(at), seen, side[rows]),
        ]
        log = fit.knee is not None and min(first.min(), seen.min()) > 0
        panels.append(Panel(marks, axis_names(problem, name)[along], label, title, log_y=log))
    return Figure(
        f"The fit to {name}",
        panels,
        "Each band holds 95% of the runs.",
    )


def misfit_figure(fits: Mapping[str, MemberFits], problem: Problem) -> Figure:
    panels = []
    for name, fit in fits.items():
        misfits = {
            t: np.sqrt(fit.misfit[:, rows].mean(1))
            for t, rows in series_of(name, fit, problem).items()
        }
        worst = sorted(misfits, key=lambda title: -misfits[title][-1])[:_MOST_LINES]
        marks: list[Mark] = [Line(fit.wave, misfits[t], t, k) for k, t in enumerate(worst)]
        marks.append(Points(fit.wave, np.sqrt(np.nanmean(fit.misfit, axis=1)), "all", "black"))
        panels.append(
            Panel(
                [*marks, Rule("y", 1, "the measurement error")],
                "round",
                f"typical miss of {name}, in errors",
                log_y=True,
            )
        )
    caption = "In multiples of the measurement error. A good fit ends between 1 and 1.4."
    return Figure("The miss, round by round", panels, caption, columns=2)


def field_figures(result: xr.DataTree, problem: Problem) -> list[Figure]:
    """Draw each vector or field before and after, and how much of its spread is left."""
    prior, figures = prior_of(problem), []
    found = Unknowns.read(result["inputs"])
    for name, columns in prior.arrays.items():
        item, places = prior.inputs[columns[0]], dict(prior.places.get(name, {}))
        scale = np.log10 if item.logarithmic else np.asarray
        label = "log10 " * item.logarithmic + with_unit(name, item.unit)
        before = scale(item.quantile(np.array([0.025, 0.5, 0.975])))
        axes = {axis: at for axis, at in places.items() if np.ptp(at)}
        if len(axes) == 2:
            draws = result["posterior"].dataset[name].values[0, 0]
            first = prior.sample(1, rng=0)[0]
            maps = {
                "before: one possible field": (scale(first[columns]), label, before[::2]),
                "after: one possible field": (scale(draws), label, before[::2]),
                "after: the median": (scale(found.median[columns]), label, before[::2]),
                "uncertainty left": (100 * found.width_over_prior[columns], "%", (0, 100)),
            }
            panels = [_map(axes, title, *parts) for title, parts in maps.items()]
        else:
            axis, at = (
                next(iter(axes.items())) if len(axes) == 1 else ("index", np.arange(len(columns)))
            )
            order = np.argsort(at)
            low, middle, high = (
                scale(v[columns])[order] for v in (found.low, found.median, found.high)
            )
            ends = at[order][[0, -1]]
            marks: list[Mark] = [
                Band(ends, before[[0, 0]], before[[2, 2]], "before", "grey"),
                Band(at[order], low, high, "after"),
                Line(at[order], middle),
            ]
            panels = [Panel(marks, axis, label)]
        caption = "log10 is the power of ten: 1 means 10, and 2 means 100." * item.logarithmic
        if len(axes) == 2 and len(columns) <= _MOST_NUMBERED:
            caption = f"The place marked 0 is {name}[0], and so on. {caption}".strip()
        figures.append(Figure(f"{name} before and after", panels, caption, columns=2))
    return figures


def _map(axes: dict[str, Array], title: str, values: Array, label: str, ends: object) -> Panel:
    """Colour each pixel as the nearest element of the field."""
    (across, x), (up, y) = axes.items()
    # The outermost elements reach as far outwards as inwards: half of a typical spacing.
    margins = [np.ptp(at) / (2 * np.sqrt(len(at))) for at in (x, y)]
    grid = [
        np.linspace(at.min() - margin, at.max() + margin, _PIXELS)
        for at, margin in zip((x, y), margins, strict=True)
    ]
    image = griddata((x, y), values, tuple(np.meshgrid(*grid, indexing="ij")), method="nearest")
    low, high = np.asarray(ends, float)
    numbers = [(x[k], y[k], str(k)) for k in range(len(x))] if len(x) <= _MOST_NUMBERED else []
    heatmap = Heatmap(grid[0], grid[1], image, label, limits=(low, high), notes=numbers)
    return Panel([heatmap], across, up, title)


def marginal_figures(result: xr.DataTree, found: Unknowns, prior: Space) -> list[Figure]:
    """Draw the single unknowns of which most was learnt."""
    single = [i for i in np.argsort(found.width_over_prior) if not prior.inputs[i].array]
    if not single:
        return []
    draws = stored_draws(result, prior)
    return [
        Figure(
            "The posterior",
            [marginal(prior.inputs[i], draws[:, i]) for i in single[:_MOST_MARGINALS]],
        )
    ]
