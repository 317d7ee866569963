"""A sampled posterior as the `calibration` group of the results."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.inference.calibration import identification
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.fit_checks import misfit, reach
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.posterior import Posterior
from uqcore.inference.calibration.real_system import (
    STATISTICS,
    Gaussians,
    forecast,
    leave_one_out,
    simulated,
    spaced,
)
from uqcore.sampling.chains import Chains
from uqcore.stages.base import Job, Problem, labels
from uqcore.stages.shared.observed import axis_names, extent, failure_probability
from uqcore.stages.shared.posteriors import draws_dataset

QUANTITIES = ("prior", "simulator", "discrepancy", "real")
_CURVES, _CURVE_POINTS, _CONTROL_POINTS = 3, 300, 60


def describe(
    job: Job, posterior: Posterior, chains: Chains, fitted: Mapping[str, Emulator]
) -> xr.DataTree:
    """Return the draws, with all that the report says of them."""
    problem, shape = job.problem, chains.z.shape[:2]
    z = chains.z.reshape(-1, chains.z.shape[2])
    theta, names = posterior.theta(z), list(problem.observations)
    most = max(len(output.sites) for output in posterior.outputs)
    widening = identification.widening(posterior, z[spaced(len(z), 64, most)])
    groups = {
        "posterior": draws_dataset(posterior.prior, theta.reshape(*shape, -1)),
        "inputs": _inputs(posterior, z, chains, widening.discrepancy),
    }
    rng, rows = job.rng("prior"), spaced(len(z), 500)
    before = posterior.theta(rng.standard_normal((300, theta.shape[1])))
    extreme = posterior.theta(np.clip(2.5 * rng.standard_normal((100, theta.shape[1])), -3.5, 3.5))
    for name, output, errors in zip(names, posterior.outputs, posterior.errors(z), strict=True):
        fit = describe_fit(problem, name, output, theta[rows], errors[rows], before)
        tried = output.response.marginals(np.vstack([before, extreme, theta[rows]]))
        fit.attrs["reach"] = asdict(
            reach(output, Gaussians(*tried), float(np.median(errors.noise)))
        )
        groups[f"outputs/{name}"] = _model(problem, name, output, errors, shape).merge(
            fit, combine_attrs="no_conflicts"
        )
    first = posterior.outputs[0].response
    middle = first.anchors[[len(first.anchors) // 2]]
    x = first.code.inputs(theta[rows], middle)[:, 0]
    attrs = {
        "converged": chains.converged,
        "rhat": float(chains.rhat.max()),
        "ess": float(chains.ess.min()),
        "evaluations": chains.evaluations,
        "emulator_widening": float(widening.emulator),
        "reducible_widening": float(widening.reducible),
        "outside_design": float(fitted[names[0]].outside(x).mean()),
        "failure_probability": failure_probability(job, theta),
        "refinement_runs": job.own.size,
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def _inputs(posterior: Posterior, z: Array, chains: Chains, confounding: Array) -> xr.Dataset:
    theta = posterior.theta(z)
    pairs, d = list(zip(posterior.prior.inputs, theta.T, strict=True)), theta.shape[1]
    low, median, high = np.quantile(theta, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    columns = {
        "mean": theta.mean(0),
        "sd": theta.std(0),
        "median": median,
        "low": low,
        "high": high,
        "rhat": chains.rhat[:d],
        "ess": chains.ess[:d],
        "learnt": [identification.learnt(*pair) for pair in pairs],
        "pressed": [identification.pressed(*pair) for pair in pairs],
        "modes": [identification.count_modes(*pair) for pair in pairs],
        "discrepancy_widening": confounding,
    }
    shift, factor = identification.prior_sensitivity(posterior, z)
    return xr.Dataset(
        {name: ("input", np.asarray(values)) for name, values in columns.items()}
        | {
            "prior_shift": (("change", "input"), shift),
            "prior_sd_factor": (("change", "input"), factor),
        },
        {"input": labels(posterior.prior.names), "change": labels(identification.PRIOR_CHANGES)},
    )


def _model(
    problem: Problem, name: str, output: Likelihood, errors: Errors, shape: tuple[int, ...]
) -> xr.Dataset:
    """Return the observations and the draws of the errors, from which predictions are made."""
    rows, draws = problem.observations[name], ("chain", "draw")
    variables = {
        "observed": ("row", rows.values),
        "observed_sd": ("row", rows.sd),
        "observed_at": (("row", "axis"), np.hstack([rows.controls, rows.coords])),
        "noise_sd": (draws, errors.noise.reshape(shape)),
        "discrepancy_sd": (draws, errors.sd.reshape(shape)),
        "length": ((*draws, "axis"), errors.lengths.reshape(*shape, errors.lengths.shape[1])),
        "inflation": ((*draws, "component"), errors.inflation.reshape(*shape, len(output.dof))),
    }
    attrs = {
        "unused": len(rows.values) - int(output.sites.counts.sum()),
    }
    return xr.Dataset(variables, attrs=attrs)


def describe_fit(
    problem: Problem, name: str, output: Likelihood, theta: Array, errors: Errors, before: Array
) -> xr.Dataset:
    """Return the predictions at the sites and along curves through them, and the checks."""
    sites, code = output.sites, output.response.code
    curve, along = _curves(problem, name, output)
    places, where = np.unique(np.vstack([sites.places, along]), axis=0, return_inverse=True)
    controls, coords = np.hsplit(places, [sites.controls.shape[1]])
    found = forecast(output, theta, errors, controls, coords)
    prior = simulated(code, before[: len(theta)], code.cells(controls, coords))
    bands = np.stack(
        [g.statistics() for g in (prior, found.simulator, found.discrepancy, found.real)]
    )
    at, on_curves = np.split(where, [len(sites)])
    noise, left_out = output.noise(errors), leave_one_out(output, theta, errors)
    columns = {
        "site_value": sites.values,
        "site_sd": np.sqrt(np.median(noise, axis=0)),
        "left_out": left_out.corrected,
        "left_out_simulator": left_out.simulator,
        "left_out_score": left_out.score,
    }
    return xr.Dataset(
        {key: ("site", values) for key, values in columns.items()}
        | {
            "site_at": (("site", "axis"), sites.places),
            "at_sites": (("quantity", "statistic", "site"), bands[..., at]),
            "curve": ("point", curve),
            "curve_at": (("point", "axis"), along),
            "on_curves": (("quantity", "statistic", "point"), bands[..., on_curves]),
        },
        {"quantity": labels(QUANTITIES), "statistic": labels(STATISTICS)},
        {
            "kernel": output.priors.kernel,
            "axes": axis_names(problem, name),
            "misfit": asdict(misfit(output, left_out)),
        },
    )


def _curves(problem: Problem, name: str, output: Likelihood) -> tuple[np.ndarray, Array]:
    """Return places along the last axis, through the best observed values of the others.

    Each place comes with the number of its curve. Scattered observations have no curves.
    """
    places, axes = output.sites.places, output.priors.axes
    if not len(axes) or axes.unordered[-1]:
        return np.empty(0, int), places[:0]
    others, counts = np.unique(places[:, :-1], axis=0, return_counts=True)
    best = np.sort(np.argsort(-counts, kind="stable")[:_CURVES])
    others = others[best[counts[best] >= (1 if len(others) == 1 else 4)]]
    if grids := list(problem.outputs[name].grids.values()):
        values = np.sort(grids[-1])[:: -(-len(grids[-1]) // _CURVE_POINTS)]
        values = np.union1d(values, places[:, -1]) if len(places) <= _CURVE_POINTS else values
    else:
        spacing = np.geomspace if axes.logarithmic[-1] else np.linspace
        low, high = extent(problem, name)[:, -1]
        values = spacing(low, high, _CONTROL_POINTS)
        whole = problem.space.inputs[problem.space.controls[-1]].integer
        values = np.unique(values.round()) if whole else values
    curve = np.repeat(np.arange(len(others)), len(values))
    return curve, np.column_stack([others[curve], np.tile(values, len(others))])
