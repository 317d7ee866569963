"""What the `abc` stage stores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import SettingError
from uqcore.inference.abc.acceptance import STEPS, Acceptance, common_tolerances
from uqcore.inference.abc.adjustment import predictive_rows, unreachable
from uqcore.inference.abc.data_sets import DataSets
from uqcore.inference.abc.inverse import WeightedPosterior
from uqcore.inference.abc.slgp import DistanceField
from uqcore.inference.abc.waves import Method, slgp_tolerance
from uqcore.inference.abc.weights import log10_bayes_factor
from uqcore.sampling.populations import resample
from uqcore.stages.abc.reading import Metric
from uqcore.stages.observing.posteriors import draws_dataset, marginals_of
from uqcore.stages.result import Group, Labels, labels, over

_CHAINS, _VERSIONS, _PREDICTIONS = 4, 200, 500
_LEVELS = [0.025, 0.5, 0.975]


class Accepted(Group):
    """The root. In stored names, a data set is a `trial`."""

    distance: Array = over("trial")
    aimed_elsewhere: Mask = over("trial")
    method: Method
    tolerance: float
    tolerance_asked: float | None
    trials: int
    runs_per_trial: int
    failed: int
    accepted: int
    nearest: float
    effective_size: float
    evidence: list[float]
    adjusted: bool
    unused: int
    from_prior: bool
    masked: dict[str, int]
    chain_acceptance: float | None = None


class TolerancePath(Group):
    """`tolerances`: the posterior at others, and the `plain` interval from before adjustment."""

    tolerance: Array = over("step")
    low: Array = over("step", "input")
    median: Array = over("step", "input")
    high: Array = over("step", "input")
    sd: Array = over("step", "input")
    effective_size: Array | None = over("step", optional=True)
    plain_low: Array | None = over("step", "input", optional=True)
    plain_high: Array | None = over("step", "input", optional=True)


class Predictive(Group):
    """`predictive`: the observed summaries, among those of data sets near the posterior."""

    name: Labels = over("summary")
    observed: Array = over("summary")
    low: Array = over("summary")
    median: Array = over("summary")
    high: Array = over("summary")
    below: Array = over("summary")
    scale: Array = over("summary")
    unreachable: Mask = over("summary")
    predicted: Array = over("prediction", "summary")


class Rivals(Group):
    """`rivals`: the factor over each. `bound` is 1 or -1 if it is only a lower or upper bound."""

    rival: Labels = over("rival")
    log10_factor: Array = over("rival")
    log10_factor_error: Array = over("rival")
    bound: Indices = over("rival")
    accepted: Indices = over("rival")
    failed: Indices = over("rival")
    path_tolerance: Array = over("step")
    path_factor: Array = over("rival", "step")
    path_error: Array = over("rival", "step")
    tolerance: float


@dataclass(frozen=True)
class Inferred:
    """What a method has made of the data sets."""

    groups: dict[str, xr.Dataset]
    tolerance: float
    effective_size: float
    evidence: tuple[float, float]
    adjusted: bool = False
    chain_acceptance: float | None = None


@dataclass(frozen=True)
class ScoredDataSets:
    """The data sets with their distances, and what is asked of them."""

    data_sets: DataSets
    metric: Metric
    distance: Array
    names: list[str]
    tolerance: float | None
    draws: int
    rng: np.random.Generator


def weighted(analysis: ScoredDataSets, adjusted: bool) -> Inferred:
    """Return the posterior of the accepted data sets, with a Bayesian bootstrap for its error."""
    data_sets, rng = analysis.data_sets, analysis.rng
    ranking = data_sets.rank(analysis.distance, analysis.tolerance)
    acceptance = Acceptance(data_sets, ranking, data_sets.summaries - analysis.metric.observed)
    posterior = partial(acceptance.posterior, rng=rng, adjusted=adjusted)
    tolerance, path = acceptance.tolerances(analysis.tolerance, adjusted=adjusted)
    versions = min(_VERSIONS, 20 + 10**7 // ranking.count(tolerance))  # to bound the memory
    groups = _groups(analysis, posterior(tolerance, versions=versions))
    steps = replace(_path(path, posterior), effective_size=np.array([*map(ranking.size, path)]))
    if adjusted:
        plain = _path(path, partial(posterior, adjusted=False))
        steps = replace(steps, plain_low=plain.low, plain_high=plain.high)
    groups["tolerances"] = steps.dataset()
    moves = [b.notes["moves"] for b in data_sets.batches if b.notes and "moves" in b.notes]
    taken = float(np.concatenate(moves).mean()) if sum(map(len, moves)) else None
    size, evidence = ranking.size(tolerance), ranking.evidence(tolerance)
    return Inferred(groups, tolerance, size, evidence, adjusted, taken)


def emulated(analysis: ScoredDataSets) -> Inferred:
    """Return the posterior of SLGP-ABC, with the emulator's draws for its error."""
    data_sets, distance, rng = analysis.data_sets, analysis.distance, analysis.rng
    field = DistanceField.fit(data_sets.coordinates, data_sets.v, distance, rng)
    tolerance = slgp_tolerance(distance, analysis.tolerance)
    posterior = field.posterior(tolerance, rng)
    groups = _groups(analysis, posterior)
    finite = np.sort(distance[np.isfinite(distance)])
    ranks = np.geomspace(5, len(finite) // 2, STEPS // 2).astype(int)
    path = np.unique([tolerance, *finite[ranks]])
    groups["tolerances"] = _path(
        path, lambda tolerance: field.posterior(tolerance, rng, 512)
    ).dataset()
    _, sd, error = posterior.moments()
    totals = posterior.weights.sum(1)
    # As many independent draws would place the least certain mean equally well.
    size = min(float(np.min((sd / (error + 1e-300)).clip(1, 1e4)) ** 2), len(data_sets))
    return Inferred(groups, tolerance, size, (float(totals.mean()), float(totals.std())))


def _groups(analysis: ScoredDataSets, posterior: WeightedPosterior) -> dict[str, xr.Dataset]:
    space, draws = posterior.coordinates.space, posterior.draws(analysis.draws, analysis.rng)
    names = {"input": labels(space.names)}
    return {
        "posterior": draws_dataset(space, draws.reshape(_CHAINS, -1, len(space))),
        "marginals": marginals_of(posterior, draws).dataset().assign_coords(names),
        "predictive": _predictive(analysis, posterior).dataset(),
    }


def _predictive(analysis: ScoredDataSets, posterior: WeightedPosterior) -> Predictive:
    data_sets, observed = analysis.data_sets, analysis.metric.observed
    chosen = posterior.v[resample(posterior.weights.mean(0), _PREDICTIONS, analysis.rng)]
    predicted = data_sets.summaries[data_sets.ok][
        predictive_rows(data_sets.v[data_sets.ok], chosen)
    ]
    low, median, high = np.quantile(predicted, _LEVELS, axis=0)
    return Predictive(
        name=labels(analysis.names),
        observed=observed,
        low=low,
        median=median,
        high=high,
        below=((predicted < observed).mean(0) + (predicted <= observed).mean(0)) / 2,
        scale=analysis.metric.scales,
        unreachable=unreachable(predicted, observed),
        predicted=predicted,
    )


def _path(tolerances: Array, posterior: Callable[[float], WeightedPosterior]) -> TolerancePath:
    """Return each input's median, 95% interval and sd at several tolerances."""
    rows = []
    for each in map(posterior, tolerances):
        x, weights = each.coordinates.physical(each.v), each.weights.mean(0)
        ends = np.quantile(x, _LEVELS, axis=0, weights=weights, method="inverted_cdf")
        rows.append([*ends, each.moments()[1]])
    low, median, high, sd = np.swapaxes(rows, 0, 1)
    return TolerancePath(tolerance=tolerances, low=low, median=median, high=high, sd=sd)


def compare(analysis: ScoredDataSets, rivals: Mapping[str, DataSets]) -> Rivals:
    """Return the Bayes factor over each rival, with one distance and one tolerance for all."""
    asked, ours = analysis.tolerance, analysis.data_sets.weighable
    if not len(ours):
        raise SettingError(
            "abc.rivals", "a Bayes factor needs runs that were drawn from the priors"
        )
    every = [ours, *rivals.values()]
    distances = [analysis.metric(data_sets.summaries) for data_sets in every]
    rankings, tolerance, path = common_tolerances(every, distances, asked)
    factors = np.array(
        [[log10_bayes_factor(rankings[0], r, t) for t in path] for r in rankings[1:]]
    )
    factor, error, bound = factors[:, np.searchsorted(path, tolerance)].T
    return Rivals(
        rival=labels(rivals),
        log10_factor=factor,
        log10_factor_error=error,
        bound=bound.astype(int),
        accepted=np.array([ranking.count(tolerance) for ranking in rankings[1:]]),
        failed=np.array([np.isinf(distance).sum() for distance in distances[1:]]),
        path_tolerance=path,
        path_factor=np.where(factors[..., 1] > 0, factors[..., 0], np.nan),
        path_error=factors[..., 1],
        tolerance=tolerance,
    )
