"""What a calibration with specimens stores."""

from dataclasses import asdict

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Indices
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.inference.calibration.fit_checks import Misfit, neighbour_test, size_test, trend_tests
from uqcore.inference.calibration.real_system import STATISTICS, Gaussians, simulated
from uqcore.inference.observations.outliers import left_out_scores
from uqcore.inference.specimens.model import errors_of
from uqcore.inference.specimens.sampler import Draws, Sampled
from uqcore.stages.calibration.result import Calibrated, ErrorSizes
from uqcore.stages.calibration.specimens.fitting import Warm
from uqcore.stages.calibration.testing import PosteriorTests
from uqcore.stages.job import Job
from uqcore.stages.observing.fits import Scaled, curve_axis
from uqcore.stages.observing.observed import axis_names, extent, failure_probability
from uqcore.stages.observing.outliers import outliers_record
from uqcore.stages.observing.posteriors import NEW_SPECIMEN, draws_dataset, summaries_of
from uqcore.stages.observing.stored_rows import StoredRows
from uqcore.stages.result import Group, Labels, labels, over, together

MOST_CURVES = 60
"""With more specimens, those that are fitted worst are drawn."""
_MOST_DRAWS, _MOST_VALUES = 4000, 4_000_000
_FIT_DRAWS = 20  # of each chain, for the bands of the fits
_CURVE_POINTS = 60


class Populations(Group):
    """`population`: draws of the median and sd of each input that differs by specimen."""

    input: Labels = over("input")
    other_input: Labels = over("other_input")
    centre: Array = over("chain", "draw", "input")
    spread: Array = over("chain", "draw", "input")
    correlation: Array = over("chain", "draw", "input", "other_input")
    """Between their normal scores."""
    latent: Array | None = over("chain", "draw", "score", optional=True)
    root: Array | None = over("chain", "draw", "input", "other_input", optional=True)
    """As `Population.scores` takes these two, from which further specimens can be drawn."""
    runs: int


class SpecimenFits(ErrorSizes, Scaled):
    """`outputs/OUT`, beside its `StoredRows`. Errors are on its scale, and fits in its unit."""

    statistic: Labels = over("statistic")
    fitted: Array = over("statistic", "row")
    left_out_score: Array = over("row")
    """Given the specimen's other readings. It is NaN for a limit."""
    curve_specimen: Labels = over("point")
    curve_at: Array = over("point", "axis")
    on_curves: Array = over("statistic", "point")
    knot_at: Array = over("knot", "axis")
    discrepancy: Array = over("chain", "draw", "knot")
    kernel: DiscrepancyKernel | None
    axes: list[str]
    misfit: dict[str, float]
    """The tests of `Misfit`, where neighbours are other specimens, and `own_pattern` within one."""


class SpecimenOutput(SpecimenFits, StoredRows):
    """All of the group `outputs/OUT`."""


def describe_specimens(job: Job, warm: Warm, sampled: Sampled, wanted_ess: int) -> xr.DataTree:
    problem, model, rng = job.problem, warm.chains.model, job.rng("new specimens")
    population, chains = model.population, len(sampled.draws.sizes)
    most = min(_MOST_DRAWS, _MOST_VALUES // sampled.draws.own[0, 0].size)
    draws = sampled.draws.thinned(most // chains)
    (sizes, latent, _), shape = draws.flat(), draws.sizes.shape[:2]
    root, prior = population.root(sizes), population.prior
    theta = population.theta(draws.scores(population))
    new = population.specimens(latent, root, rng)
    posterior = draws_dataset(prior, new.reshape(*shape, -1))
    each = {
        prior.names[j]: (("chain", "draw", prior.per), theta[:, :, j].reshape(*shape, -1))
        for j in population.own
    }
    centre, spread, correlation = (
        part.reshape(*shape, *part.shape[1:]) for part in population.described(latent, root)
    )
    names = labels(each)
    groups = {
        "posterior": posterior.assign(each).assign_coords({prior.per: warm.names}),
        NEW_SPECIMEN: posterior,
        "population": Populations(
            input=names,
            other_input=names,
            centre=centre,
            spread=spread,
            correlation=correlation,
            latent=latent[:, : len(prior)].reshape(*shape, -1),
            root=root.reshape(correlation.shape),
            runs=job.ok.size,
        ).dataset(),
        "inputs": summaries_of(prior, new).dataset(),
    }
    for k, name in enumerate(warm.compared):
        stored = StoredRows.of(problem.observations[name], warm.outliers[name].rows)
        groups[f"outputs/{name}"] = together(stored, _fits(job, warm, draws, k, name))
    some = theta[rng.integers(len(theta), size=1000), rng.integers(theta.shape[1], size=1000)]
    first, tests = model.outputs[0], PosteriorTests.of(job)
    x = np.concatenate(first.inputs(theta[:: -(-len(theta) // _FIT_DRAWS)]))
    widening = model.widening(warm.chains.sizes)
    groups["/"] = Calibrated(
        converged=sampled.converged,
        rhat=sampled.rhat,
        ess=sampled.ess,
        wanted_ess=wanted_ess,
        evaluations=sampled.evaluations,
        emulator_widening=widening,
        reducible_widening=widening,
        outside_design=float(next(iter(warm.compared.values())).emulator.outside(x).mean()),
        failure_probability=failure_probability(job, some),
        refinement_runs=job.made,
        news={},
        tests=tests.count(job, some),
        surprises=tests.surprises,
        outliers=outliers_record(problem, warm.outliers),
    ).dataset()
    return xr.DataTree.from_dict(groups)


def _fits(job: Job, warm: Warm, draws: Draws, k: int, name: str) -> SpecimenFits:
    model, scale, rows = warm.chains.model, warm.compared[name].scale, warm.rows[name]
    population, readings, shape = model.population, model.outputs[k], draws.sizes.shape[:2]
    sizes, latent, _ = draws.flat()
    errors = errors_of(population, model.outputs, sizes)[k]
    at_knots = np.matvec(readings.knot_root(errors), model.weights(k, latent)[1])
    real = _Real(warm, draws.thinned(_FIT_DRAWS), k)
    fitted = np.full((len(STATISTICS), len(warm.compared[name].rows)), np.nan)
    for own in readings.groups:
        sites = readings.sites.take(own)
        found = real.at(readings.specimen[own[0]], sites.places, sites.spans)
        fitted[:, rows[own]] = found.statistics(scale)
    z, scores = np.full(len(rows), np.nan), np.full(fitted.shape[1], np.nan)
    for group in model.misses(k, warm.chains.given, warm.chains.latent, warm.chains.own):
        z[group.rows] = left_out_scores(group, readings.is_out)[0]
    z[readings.sites.side != 0] = np.nan
    scores[rows] = z
    z[readings.is_out] = np.nan
    curves = _curves(job, name, real, z)
    places = np.vstack([readings.sites.places[:0], *curves.values()])
    bands = [real.at(s, at, None).statistics(scale) for s, at in curves.items()]
    return SpecimenFits(
        **vars(ErrorSizes.drawn(errors, shape)),
        statistic=labels(STATISTICS),
        fitted=fitted,
        left_out_score=scores,
        curve_specimen=labels(warm.names[s] for s, at in curves.items() for _ in at),
        curve_at=places,
        on_curves=np.hstack([fitted[:, :0], *bands]),
        knot_at=readings.knots,
        discrepancy=at_knots.reshape(*shape, len(readings.knots)),
        kernel=readings.priors.kernel,
        axes=axis_names(job.problem, name),
        misfit=_tests(real, z, fitted[0, rows]),
        knee=scale.knee,
    )


class _Real:
    """One output of each specimen, with the discrepancy, under a few draws."""

    def __init__(self, warm: Warm, draws: Draws, k: int) -> None:
        model, (sizes, latent, _) = warm.chains.model, draws.flat()
        population, self.readings = model.population, model.outputs[k]
        self._theta = population.theta(draws.scores(population))
        self._errors = errors_of(population, model.outputs, sizes)[k]
        weights = model.weights(k, latent)[1]
        self._duals = np.matvec(np.linalg.inv(self.readings.knot_root(self._errors)).mT, weights)

    def at(self, specimen: int, places: Array, spans: Array | None) -> Gaussians:
        code = self.readings.code
        controls, coords = np.hsplit(places, [len(code.controls)])
        cells = code.cells(controls, coords, spans)
        found = simulated(code, self._theta[:, specimen], cells)
        cross = self.readings.priors.covariance(places, self.readings.knots, self._errors)
        return Gaussians(found.means + np.matvec(cross, self._duals), found.variances)


def _curves(job: Job, name: str, real: _Real, scores: Array) -> dict[int, Array]:
    """Return places along the curve of each specimen whose readings make one."""
    readings, curves = real.readings, dict[int, Array]()
    axes, k = readings.priors.axes, curve_axis(readings.priors.axes)
    if k < 0 or axes.unordered[k]:
        return {}
    low, high = extent(job.problem, name)[:, k]
    along = np.linspace(low, high, _CURVE_POINTS)
    for own in sorted(readings.groups, key=lambda own: -np.nansum(scores[own] ** 2) / len(own)):
        places = readings.sites.places[own]
        is_curve = np.ptp(places[:, k]) and not np.delete(np.ptp(places, axis=0), k).any()
        if is_curve and len(curves) < MOST_CURVES:
            at = np.repeat(places[:1], len(values := np.union1d(along, places[:, k])), axis=0)
            at[:, k] = values
            curves[int(readings.specimen[own[0]])] = at
    return dict(sorted(curves.items()))


def _tests(real: _Real, scores: Array, levels: Array) -> dict[str, float]:
    """Test the errors' size, and whether they are alike within a specimen or between specimens."""
    readings, known = real.readings, np.flatnonzero(~np.isnan(scores))
    sites, specimen, z = readings.sites.take(known), readings.specimen[known], scores[known]

    def neighbours(order: Indices, *, together: bool) -> Indices:
        pairs = np.column_stack([order[:-1], order[1:]])
        return pairs[(specimen[pairs[:, 0]] == specimen[pairs[:, 1]]) == together]

    rows = np.arange(len(z))
    across = neighbours(np.lexsort([rows, *sites.places.T]), together=False)
    is_testable = readings.priors.kernel is None and len(np.unique(sites.places, axis=0)) > 1
    found = Misfit(
        size_test(z, is_independent=bool((sites.series < 0).all())),
        neighbour_test(z, across) if is_testable else 1.0,
        1.0,
        *trend_tests(levels[known][sites.share > 0], z[sites.share > 0]),
    )
    return asdict(found) | {"own_pattern": neighbour_test(z, neighbours(rows, together=True))}
