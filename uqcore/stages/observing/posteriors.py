"""Storing a posterior's draws, and showing the marginals of a weighted one."""

from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.inference.abc.inverse import WeightedPosterior
from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.design.input_figures import panel_over
from uqcore.stages.problem import Problem, Trait
from uqcore.stages.result import Group, Labels, labels, over
from uqcore.stages.summary import Band, Bars, Line, Mark, Panel, Table
from uqcore.wording import amount, estimate, number, rough, whole_percent

NEW_SPECIMEN = "new_specimen"
MOST_PANELS = 12  # in one figure, which can then still be read
NARROWED = 0.9
"""An interval wider than this share of the prior's has hardly narrowed."""
ROUGH_DRAWS = 100
"""With fewer independent draws, each end of a 95% interval rests on two or less."""


class Summaries(Group):
    """`inputs`: each one's posterior, with its 95% interval."""

    input: Labels = over("input")
    mean: Array = over("input")
    sd: Array = over("input")
    median: Array = over("input")
    low: Array = over("input")
    high: Array = over("input")


def summaries_of(space: Space, theta: Array) -> Summaries:
    theta = space.gathered(theta)
    low, median, high = np.quantile(theta, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    return Summaries(
        input=labels(space.names),
        mean=theta.mean(0),
        sd=theta.std(0),
        median=median,
        low=low,
        high=high,
    )


class Marginals(Group):
    """Each input's weighted posterior. Histograms are padded with NaN to one number of bins."""

    mean: Array = over("input")
    sd: Array = over("input")
    mean_error: Array = over("input")
    median: Array = over("input")
    low: Array = over("input")
    high: Array = over("input")
    width_over_prior: Array = over("input")
    marginal_at: Array = over("input", "bin")
    marginal_prior: Array = over("input", "bin")
    marginal_density: Array = over("input", "bin")
    marginal_density_low: Array = over("input", "bin")
    marginal_density_high: Array = over("input", "bin")


def marginals_of(posterior: WeightedPosterior, draws: Array) -> Marginals:
    mean, sd, error = posterior.moments()
    draws = posterior.coordinates.space.gathered(draws)
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0, method="nearest")
    prior = posterior.coordinates.space.quantiles(np.outer([0.025, 0.975], np.ones(len(mean))))
    narrowing = (high - low) / np.maximum(prior[1] - prior[0], 1e-300)
    tables = {f"marginal_{name}": table for name, table in posterior.marginals().items()}
    return Marginals(
        mean=mean,
        sd=sd,
        mean_error=error,
        median=median,
        low=low,
        high=high,
        width_over_prior=narrowing,
        **tables,
    )


def by_narrowing(data: Marginals) -> list[int]:
    """Return the inputs' positions, those of which most was learnt first."""
    return np.argsort(data.width_over_prior, kind="stable").tolist()


def _histogram(data: Marginals, i: int) -> dict[str, Array]:
    used = np.isfinite(data.marginal_at[i])
    names = "at", "prior", "density", "density_low", "density_high"
    return {name: getattr(data, f"marginal_{name}")[i, used] for name in names}


def marginal_text(data: Marginals, i: int, item: Input, *, unit: bool = True) -> str:
    """Return an input's median and 95% interval, or its likeliest level."""
    if not item.levels:
        return amount(estimate(data.median[i], data.low[i], data.high[i]), item.unit * unit)
    h = _histogram(data, i)
    level, share = item.typed(h["at"][h["density"].argmax()]), h["density"].max()
    return f"'{level}' ({whole_percent(share)} likely)"


def marginal_table(title: str, data: Marginals, space: Space) -> Table:
    rows = []
    for i, item in enumerate(space.inputs):
        mean, sd, error = data.mean[i], data.sd[i], data.mean_error[i]
        moments = [number(mean, error), rough(error), number(sd)]
        moments.append(whole_percent(float(data.width_over_prior[i])))
        rows.append(
            [
                item.name,
                marginal_text(data, i, item, unit=False),
                *([""] * 4 if item.levels else moments),
            ]
        )
    header = ["input", "median", "mean", "the mean's error", "sd", "uncertainty left"]
    caption = (
        "The mean's error is one sd of how far it would move with another set of as many runs. The "
        "uncertainty left is the width of the interval, as a share of the prior's."
    )
    return Table(title, header, rows, [item.unit for item in space.inputs], caption)


def marginal_panels(data: Marginals, space: Space) -> list[Panel]:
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
        panels.append(panel_over(marks, item, unit))
    return panels


def draws_dataset(space: Space, theta: Array) -> xr.Dataset:
    """Return `(chains, draws, d)` points as a result's `posterior`.

    A categorical input is stored as positions in its attribute `levels`.
    """
    variables: dict[str, Any] = {
        item.name: (
            ("chain", "draw"),
            theta[..., k].round().astype(int) if item.discrete else theta[..., k],
            {"levels": list(item.levels)} if item.levels else {},
        )
        for k, item in enumerate(space.inputs)
        if not item.array
    }
    coords = {"chain": np.arange(len(theta)), "draw": np.arange(theta.shape[1])}
    for name, columns in space.arrays.items():
        variables[name] = ("chain", "draw", f"{name}_index"), theta[..., columns], {}
        coords[f"{name}_index"] = np.arange(len(columns))
    return xr.Dataset(variables, coords)


def stored_draws(result: xr.DataTree, space: Space) -> Array:
    """Return the `posterior` of a result as `(n, d)` points of the calibrated inputs' space.

    If there are specimens, each point is a new one.
    """
    draws = result.children.get(NEW_SPECIMEN, result.children["posterior"]).dataset
    count = draws.sizes["chain"] * draws.sizes["draw"]
    return np.hstack([draws[name].values.reshape(count, -1) for name in space.keys]).astype(float)


def calibrator(problem: Problem) -> str | None:
    """Name the stage that gives the study's posterior, if it has one."""
    return next(iter(problem.having(Trait.GIVES_POSTERIOR)), None)


def at_draws(space: Space, x: Array, draws: Array, rng: np.random.Generator) -> Array:
    """Return points of all the inputs, with the calibrated ones from `draws` in random order."""
    x = x.copy()
    x[:, space.parameters] = np.resize(rng.permutation(draws), (len(x), draws.shape[1]))
    return x
