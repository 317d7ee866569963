"""Storing a posterior's draws, and showing the marginals of a weighted one."""

from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.inference.abc.inverse import WeightedPosterior
from uqcore.space import Input, Space
from uqcore.stages.shared.input_figures import input_label
from uqcore.stages.summary import Band, Bars, Line, Mark, Panel, Table, estimate, number

MOST_PANELS = 12


def marginal_variables(posterior: WeightedPosterior, draws: Array) -> dict[str, Any]:
    """Return variables over `input`, and over `bin` for the histograms."""
    mean, sd, error = posterior.moments()
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0, method="nearest")
    prior = posterior.coordinates.space.quantiles(np.outer([0.025, 0.975], np.ones(len(mean))))
    narrowing = (high - low) / np.maximum(prior[1] - prior[0], 1e-300)
    columns = {"mean": mean, "sd": sd, "mean_error": error, "median": median, "low": low}
    columns |= {"high": high, "width_over_prior": narrowing}
    variables: dict[str, Any] = {name: ("input", values) for name, values in columns.items()}
    return variables | {
        f"marginal_{name}": (("input", "bin"), table)
        for name, table in posterior.marginals().items()
    }


def by_narrowing(data: xr.Dataset) -> list[int]:
    """Return the inputs' positions, those of which most was learnt first."""
    return np.argsort(data["width_over_prior"].values, kind="stable").tolist()


def _histogram(data: xr.Dataset, i: int) -> dict[str, Array]:
    used = np.isfinite(data["marginal_at"].values[i])
    names = "at", "prior", "density", "density_low", "density_high"
    return {name: data[f"marginal_{name}"].values[i, used] for name in names}


def marginal_text(data: xr.Dataset, i: int, item: Input) -> str:
    """Return an input's median and 95% interval, or its likeliest level."""
    if not item.levels:
        return estimate(*(data[name].values[i] for name in ("median", "low", "high")))
    h = _histogram(data, i)
    return f"'{item.typed(h['at'][h['density'].argmax()])}' ({h['density'].max():.0%} likely)"


def marginal_table(title: str, data: xr.Dataset, space: Space) -> Table:
    rows = []
    for i, item in enumerate(space.inputs):
        mean, sd, error = (float(data[name][i]) for name in ("mean", "sd", "mean_error"))
        moments = [f"{number(mean, error)} ± {error:.2g}", number(sd)]
        moments.append(f"{float(data['width_over_prior'][i]):.0%}")
        rows.append(
            [item.name, marginal_text(data, i, item), *([""] * 3 if item.levels else moments)]
        )
    header = ["input", "median (95% interval)", "mean ± its error", "sd", "width, of the prior's"]
    return Table(title, header, rows)


def marginal_panels(data: xr.Dataset, space: Space) -> list[Panel]:
    panels = []
    for i in sorted(by_narrowing(data)[:MOST_PANELS]):
        item, h = space.inputs[i], _histogram(data, i)
        band = h["density_low"], h["density_high"]
        if item.levels:
            names = [str(item.typed(at)) for at in h["at"]]
            bars = [
                Bars(names, h["prior"], "prior", "grey"),
                Bars(names, h["density"], "posterior", 0, *band),
            ]
            panels.append(Panel(bars, "probability", item.name))
            continue
        if item.logarithmic:
            h |= {name: h[name] * h["at"] * np.log(10) for name in h if name != "at"}
            band = h["density_low"], h["density_high"]
        prior = Line(h["at"], h["prior"], "prior", "grey", dashed=True)
        marks: list[Mark] = [
            prior,
            Band(h["at"], *band, "95% band"),
            Line(h["at"], h["density"], "posterior"),
        ]
        unit = "density per decade" if item.logarithmic else "density"
        panels.append(Panel(marks, input_label(item), unit, log_x=item.logarithmic))
    return panels


def draws_dataset(space: Space, theta: Array) -> xr.Dataset:
    """Return `(chains, draws, d)` points as a result's `posterior`.

    A categorical input is stored as positions in its attribute `levels`.
    """
    variables = {
        item.name: (
            ("chain", "draw"),
            theta[..., k].round().astype(int) if item.discrete else theta[..., k],
            {"levels": list(item.levels)} if item.levels else {},
        )
        for k, item in enumerate(space.inputs)
    }
    coords = {"chain": np.arange(len(theta)), "draw": np.arange(theta.shape[1])}
    return xr.Dataset(variables, coords)


def stored_draws(result: xr.DataTree, space: Space) -> Array:
    """Return the `posterior` of a result as `(n, d)` points of the calibrated inputs' space."""
    draws = result.children["posterior"].dataset
    return np.column_stack([draws[name].values.ravel() for name in space.names]).astype(float)
