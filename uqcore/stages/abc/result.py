"""What the `abc` stage stores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.inference.abc.acceptance import STEPS, Acceptance, common_tolerances
from uqcore.inference.abc.adjustment import predictive_rows, unreachable
from uqcore.inference.abc.inverse import WeightedPosterior
from uqcore.inference.abc.shots import Shots
from uqcore.inference.abc.slgp import DistanceField
from uqcore.inference.abc.waves import slgp_tolerance
from uqcore.inference.abc.weights import log10_bayes_factor
from uqcore.sampling.populations import resample
from uqcore.stages.abc.reading import Metric
from uqcore.stages.base import labels
from uqcore.stages.shared.posteriors import draws_dataset, marginal_variables

_CHAINS, _VERSIONS, _PREDICTIONS = 4, 200, 500
_LEVELS = [0.025, 0.5, 0.975]


@dataclass(frozen=True)
class ScoredShots:
    """The shots with their distances, and what is asked of them."""

    shots: Shots
    metric: Metric
    distance: Array
    names: list[str]
    tolerance: float | None
    draws: int
    rng: np.random.Generator


def weighted(analysis: ScoredShots, adjusted: bool) -> xr.DataTree:
    """Return the posterior of the accepted shots, with a Bayesian bootstrap for its error."""
    shots, rng = analysis.shots, analysis.rng
    ranking = shots.rank(analysis.distance, analysis.tolerance)
    acceptance = Acceptance(shots, ranking, shots.summaries - analysis.metric.observed)
    posterior = partial(acceptance.posterior, rng=rng, adjusted=adjusted)
    tolerance, path = acceptance.tolerances(analysis.tolerance, adjusted=adjusted)
    versions = min(_VERSIONS, 20 + 10**7 // ranking.count(tolerance))  # to bound the memory
    result = _result(analysis, posterior(tolerance, versions=versions), tolerance)
    steps = _path(path, posterior).assign(effective_size=("step", [ranking.size(t) for t in path]))
    if adjusted:
        plain = _path(path, partial(posterior, adjusted=False))
        steps = steps.assign(plain_low=plain["low"], plain_high=plain["high"])
    result["tolerances"] = steps
    moves = [b.notes["moves"] for b in shots.batches if b.notes and "moves" in b.notes]
    if sum(map(len, moves)):
        result.attrs["chain_acceptance"] = float(np.concatenate(moves).mean())
    return _stated(result, ranking.size(tolerance), ranking.evidence(tolerance), adjusted)


def emulated(analysis: ScoredShots) -> xr.DataTree:
    """Return the posterior of SLGP-ABC, with the emulator's draws for its error."""
    shots, distance, rng = analysis.shots, analysis.distance, analysis.rng
    field = DistanceField.fit(shots.coordinates, shots.v, distance, rng)
    tolerance = slgp_tolerance(distance, analysis.tolerance)
    posterior = field.posterior(tolerance, rng)
    result = _result(analysis, posterior, tolerance)
    finite = np.sort(distance[np.isfinite(distance)])
    ranks = np.geomspace(5, len(finite) // 2, STEPS // 2).astype(int)
    path = np.unique([tolerance, *finite[ranks]])
    result["tolerances"] = _path(path, lambda tolerance: field.posterior(tolerance, rng, 512))
    _, sd, error = posterior.moments()
    totals = posterior.weights.sum(1)
    # As many independent draws would place the least certain mean equally well.
    size = min(float(np.min((sd / (error + 1e-300)).clip(1, 1e4)) ** 2), len(shots))
    return _stated(result, size, (float(totals.mean()), float(totals.std())), False)


def _stated(
    result: xr.DataTree, size: float, evidence: tuple[float, float], adjusted: bool
) -> xr.DataTree:
    result["posterior"].attrs |= {"effective_size": size, "tolerance": result.attrs["tolerance"]}
    result.attrs |= {"effective_size": size, "evidence": list(evidence), "adjusted": adjusted}
    return result


def _result(analysis: ScoredShots, posterior: WeightedPosterior, tolerance: float) -> xr.DataTree:
    shots, space, rng = analysis.shots, posterior.coordinates.space, analysis.rng
    draws = posterior.draws(analysis.draws, rng)
    names = {"input": labels(space.names)}
    attrs = {
        "tolerance": float(tolerance),
        "tolerance_asked": analysis.tolerance,
        "trials": len(shots),
        "failed": int(np.isinf(analysis.distance).sum()),
        "accepted": int((analysis.distance <= tolerance * (1 + 1e-12)).sum()),
        "nearest": float(analysis.distance.min()),
    }
    children = {
        "posterior": draws_dataset(space, draws.reshape(_CHAINS, -1, len(space))),
        "marginals": xr.Dataset(marginal_variables(posterior, draws), names),
        "predictive": _predictive(analysis, posterior),
    }
    root = xr.Dataset({"distance": ("trial", analysis.distance)}, attrs=attrs)
    return xr.DataTree(root, {name: xr.DataTree(child) for name, child in children.items()})


def _predictive(analysis: ScoredShots, posterior: WeightedPosterior) -> xr.Dataset:
    shots, observed = analysis.shots, analysis.metric.observed
    chosen = posterior.v[resample(posterior.weights.mean(0), _PREDICTIONS, analysis.rng)]
    predicted = shots.summaries[shots.ok][predictive_rows(shots.v[shots.ok], chosen)]
    low, median, high = np.quantile(predicted, _LEVELS, axis=0)
    columns = {"observed": observed, "low": low, "median": median, "high": high}
    columns["below"] = ((predicted < observed).mean(0) + (predicted <= observed).mean(0)) / 2
    columns["scale"] = analysis.metric.scales
    columns["unreachable"] = unreachable(predicted, observed)
    variables: dict[str, Any] = {name: ("summary", values) for name, values in columns.items()}
    variables["predicted"] = (("prediction", "summary"), predicted)
    return xr.Dataset(variables | {"name": ("summary", labels(analysis.names))})


def _path(tolerances: Array, posterior: Callable[[float], WeightedPosterior]) -> xr.Dataset:
    """Return each input's median, 95% interval and sd at several tolerances."""
    rows = []
    for each in map(posterior, tolerances):
        x, weights = each.coordinates.physical(each.v), each.weights.mean(0)
        ends = np.quantile(x, _LEVELS, axis=0, weights=weights, method="inverted_cdf")
        rows.append([*ends, each.moments()[1]])
    table = dict(zip(("low", "median", "high", "sd"), np.swapaxes(rows, 0, 1), strict=True))
    variables: dict[str, Any] = {name: (("step", "input"), part) for name, part in table.items()}
    return xr.Dataset(variables | {"tolerance": ("step", tolerances)})


def compare(analysis: ScoredShots, rivals: Mapping[str, Shots]) -> xr.Dataset:
    """Return the Bayes factor over each rival, with one distance and one tolerance for all."""
    asked, ours = analysis.tolerance, analysis.shots.weighable
    if not len(ours):
        raise InputError("abc.rivals: a Bayes factor needs runs that were drawn from the priors")
    every = [ours, *rivals.values()]
    distances = [analysis.metric(shots.summaries) for shots in every]
    rankings, tolerance, path = common_tolerances(every, distances, asked)
    factors = np.array(
        [[log10_bayes_factor(rankings[0], r, t) for t in path] for r in rankings[1:]]
    )
    factor, error, bound = factors[:, np.searchsorted(path, tolerance)].T
    variables = {
        "log10_factor": ("rival", factor),
        "log10_factor_error": ("rival", error),
        "bound": ("rival", bound.astype(int)),
        "accepted": ("rival", [ranking.count(tolerance) for ranking in rankings[1:]]),
        "failed": ("rival", [int(np.isinf(distance).sum()) for distance in distances[1:]]),
        "path_tolerance": ("step", path),
        "path_factor": (("rival", "step"), np.where(factors[..., 1] > 0, factors[..., 0], np.nan)),
        "path_error": (("rival", "step"), factors[..., 1]),
    }
    return xr.Dataset(variables, {"rival": labels(rivals)}, {"tolerance": tolerance})
