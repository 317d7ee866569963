"""What the `abc` stage stores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.errors import InputError
from uqcore.inference.abc.adjustment import adjust, predictive_rows, unreachable
from uqcore.inference.abc.inverse import Posterior
from uqcore.inference.abc.slgp import DistanceField
from uqcore.inference.abc.weights import FEWEST_ACCEPTED, aimed_size, log10_bayes_factor
from uqcore.sampling.populations import resample
from uqcore.stages.abc.trials import Metric, Trials
from uqcore.stages.abc.waves import slgp_tolerance
from uqcore.stages.base import labels
from uqcore.stages.shared.posteriors import draws_dataset, marginal_variables

_CHAINS, _VERSIONS, _STEPS, _PREDICTIONS = 4, 200, 10, 500
_LEVELS = [0.025, 0.5, 0.975]


@dataclass(frozen=True)
class Analysis:
    """The trials with their distances, and what is asked of them."""

    trials: Trials
    metric: Metric
    distance: Array
    names: list[str]
    tolerance: float | None
    draws: int
    rng: np.random.Generator


def weighted(analysis: Analysis, adjusted: bool) -> xr.DataTree:
    """Return the posterior of the accepted trials, with a Bayesian bootstrap for its error."""
    trials, asked, coordinates = analysis.trials, analysis.tolerance, analysis.trials.coordinates
    ranking, v = trials.rank(analysis.distance, asked), trials.v
    differences = trials.summaries - analysis.metric.observed

    def posterior(tolerance: float, versions: int = 1, *, moved: bool = adjusted) -> Posterior:
        count = ranking.count(tolerance)
        rows, weights = ranking.rows[:count], ranking.weights[:count] / ranking.weights.max()
        points, shift = v[rows], np.zeros(v.shape[1])
        if moved:
            points, shift = adjust(coordinates, points, differences[rows], weights)
        noise = analysis.rng.exponential(size=(versions, count))
        return Posterior(coordinates, points, weights * noise / noise.mean(0), shift)

    # A regression needs trials for each summary. Without one the tolerance is all blur, and a
    # smaller sample is the better bargain.
    size = aimed_size(len(trials))
    size = (
        size + min(3 * len(analysis.names), size)
        if adjusted
        else max(2 * FEWEST_ACCEPTED, size / 3)
    )
    reached = asked is not None and ranking.size(asked) >= FEWEST_ACCEPTED
    tolerance = asked if asked is not None and reached else max(asked or 0, ranking.tolerance(size))
    accepted = ranking.count(tolerance)
    result = _result(
        analysis, posterior(tolerance, min(_VERSIONS, 20 + 10**7 // accepted)), tolerance
    )
    sizes = np.geomspace(FEWEST_ACCEPTED * 2, 4 * max(size, FEWEST_ACCEPTED), _STEPS)
    path = np.unique([tolerance, *map(ranking.tolerance, sizes)])
    steps = _path(path, posterior).assign(effective_size=("step", [ranking.size(t) for t in path]))
    if adjusted:
        plain = _path(path, lambda tolerance: posterior(tolerance, moved=False))
        steps = steps.assign(plain_low=plain["low"], plain_high=plain["high"])
    result["tolerances"] = steps
    moves = [b.notes["moves"] for b in trials.batches if b.notes and "moves" in b.notes]
    if sum(map(len, moves)):
        result.attrs["chain_acceptance"] = float(np.concatenate(moves).mean())
    return _stated(result, ranking.size(tolerance), ranking.evidence(tolerance), adjusted)


def emulated(analysis: Analysis) -> xr.DataTree:
    """Return the posterior of SLGP-ABC, with the emulator's draws for its error."""
    trials, distance, rng = analysis.trials, analysis.distance, analysis.rng
    field = DistanceField.fit(trials.coordinates, trials.v, distance, rng)
    tolerance = slgp_tolerance(distance, analysis.tolerance)
    posterior = field.posterior(tolerance, rng)
    result = _result(analysis, posterior, tolerance)
    finite = np.sort(distance[np.isfinite(distance)])
    ranks = np.geomspace(5, len(finite) // 2, _STEPS // 2).astype(int)
    path = np.unique([tolerance, *finite[ranks]])
    result["tolerances"] = _path(path, lambda tolerance: field.posterior(tolerance, rng, 512))
    _, sd, error = posterior.moments()
    totals = posterior.weights.sum(1)
    # As many independent draws would place the least certain mean equally well.
    size = min(float(np.min((sd / (error + 1e-300)).clip(1, 1e4)) ** 2), len(trials))
    return _stated(result, size, (float(totals.mean()), float(totals.std())), False)


def _stated(
    result: xr.DataTree, size: float, evidence: tuple[float, float], adjusted: bool
) -> xr.DataTree:
    result["posterior"].attrs |= {"effective_size": size, "tolerance": result.attrs["tolerance"]}
    result.attrs |= {"effective_size": size, "evidence": list(evidence), "adjusted": adjusted}
    return result


def _result(analysis: Analysis, posterior: Posterior, tolerance: float) -> xr.DataTree:
    trials, space, rng = analysis.trials, posterior.coordinates.space, analysis.rng
    draws = posterior.draws(analysis.draws, rng)
    names = {"input": labels(space.names)}
    attrs = {
        "tolerance": float(tolerance),
        "tolerance_asked": analysis.tolerance,
        "trials": len(trials),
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


def _predictive(analysis: Analysis, posterior: Posterior) -> xr.Dataset:
    trials, observed = analysis.trials, analysis.metric.observed
    chosen = posterior.v[resample(posterior.weights.mean(0), _PREDICTIONS, analysis.rng)]
    predicted = trials.summaries[trials.ok][predictive_rows(trials.v[trials.ok], chosen)]
    low, median, high = np.quantile(predicted, _LEVELS, axis=0)
    columns = {"observed": observed, "low": low, "median": median, "high": high}
    columns["below"] = ((predicted < observed).mean(0) + (predicted <= observed).mean(0)) / 2
    columns["scale"] = analysis.metric.scales
    columns["unreachable"] = unreachable(predicted, observed)
    variables: dict[str, Any] = {name: ("summary", values) for name, values in columns.items()}
    variables["predicted"] = (("prediction", "summary"), predicted)
    return xr.Dataset(variables | {"name": ("summary", labels(analysis.names))})


def _path(tolerances: Array, posterior: Callable[[float], Posterior]) -> xr.Dataset:
    """Return each input's median, 95% interval and sd at several tolerances."""
    rows = []
    for each in map(posterior, tolerances):
        x, weights = each.coordinates.physical(each.v), each.weights.mean(0)
        ends = np.quantile(x, _LEVELS, axis=0, weights=weights, method="inverted_cdf")
        rows.append([*ends, each.moments()[1]])
    table = dict(zip(("low", "median", "high", "sd"), np.swapaxes(rows, 0, 1), strict=True))
    variables: dict[str, Any] = {name: (("step", "input"), part) for name, part in table.items()}
    return xr.Dataset(variables | {"tolerance": ("step", tolerances)})


def compare(analysis: Analysis, rivals: Mapping[str, Trials]) -> xr.Dataset:
    """Return the Bayes factor over each rival, with one distance and one tolerance for all.

    Unless one is given, that is the least tolerance at which some simulator has a fair sample.
    """
    asked, ours = analysis.tolerance, analysis.trials.weighable
    if not len(ours):
        raise InputError("abc.rivals: a Bayes factor needs runs that were drawn from the priors")
    every = [ours, *rivals.values()]
    distances = [analysis.metric(trials.summaries) for trials in every]
    middle = min(np.median(distance) for distance in distances)
    reach = max(asked or 0, middle if np.isfinite(middle) else 1e300)
    rankings = [trials.rank(d, reach) for trials, d in zip(every, distances, strict=True)]

    def least(share: float) -> float:
        usable = [ranking for ranking in rankings if len(ranking.rows)]
        return min(reach, *(r.tolerance(share * aimed_size(r.trials)) for r in usable))

    reached = asked is not None and any(r.size(asked) >= FEWEST_ACCEPTED for r in rankings)
    tolerance = asked if asked is not None and reached else max(asked or 0, least(0.5))
    path = np.unique([tolerance, *map(least, np.geomspace(0.1, 3, _STEPS))])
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
