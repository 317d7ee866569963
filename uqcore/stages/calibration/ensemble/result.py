"""What an ensemble calibration stores."""

from dataclasses import asdict

import numpy as np
import xarray as xr
from scipy import stats

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.calibration.fit_checks import misfit
from uqcore.inference.ensemble.conditioning import LinearPosterior
from uqcore.inference.observations.outliers import groups_of, left_out_scores
from uqcore.inference.observations.rows import Observed, missed
from uqcore.inference.observations.scales import Scale
from uqcore.stages.calibration.ensemble.fitting import FEWEST_MEMBERS, EnsembleFit
from uqcore.stages.calibration.ensemble.waves import observed_state, posterior_draws
from uqcore.stages.job import Job
from uqcore.stages.observing.fits import Scaled
from uqcore.stages.observing.outliers import Outlier, outliers_record
from uqcore.stages.observing.posteriors import Summaries, draws_dataset, summaries_of
from uqcore.stages.observing.stored_rows import StoredRows
from uqcore.stages.result import Group, over

_CHAINS = 4  # the draws are independent, and are split only because readers expect chains
_MOST_DRAWS, _MOST_VALUES = 4000, 4_000_000
_BAND = (0.025, 0.5, 0.975)
_ALARM = 1e-3  # the false-alarm rate of each test of the prior against the data
# Members of an unchanged posterior drift by 1 / sqrt(members). One sd means that it has moved off.
_DRIFT = 1.0
# What the linear model misses may add this much to the errors' variance, on average and in all.
_CURVED, _CURVED_IN_ALL = 0.5, 2.0


class EnsembleChecks(Group):
    """The root: how the calibration went, and what its last wave says of it."""

    method: str
    waves: int
    members: int
    failed_members: int
    learnt: float
    """The number of unknowns that the observations have in effect fixed."""
    drift: float
    curvature: float
    collapsed: bool
    curved: bool
    underdetermined: bool
    conflict: bool
    misfit: bool
    converged: bool
    untested: bool = False
    """Whether the last wave was drawn for other observations."""
    wild: list[str] | None = None
    """A run of each member that was left out since its solver blew up."""
    outliers: list[Outlier] | None = None


class Unknowns(Summaries):
    """`inputs`: each unknown's posterior, and its sd over the prior's in normal scores."""

    width_over_prior: Array = over("input")


class MemberFits(StoredRows, Scaled):
    """`outputs/OUT`: the observations beside the members. Bands are low, median and high."""

    used: Mask = over("row")
    first_band: Array = over("end", "row")
    last_band: Array = over("end", "row")
    wave: Indices = over("wave")
    misfit: Array = over("wave", "row")
    """The mean over a wave's members of the squared miss, in the errors' sd."""
    noise_sd: float = over()
    discrepancy_sd: float = over()
    discrepancy_sds: Array | None = over("step", optional=True)
    """The draws of which that is the median."""
    tests: dict[str, float] | None = None
    """Those of `Misfit`, if an error is estimated: it then grows to hide any misfit's size."""


def describe_ensemble(job: Job, fit: EnsembleFit) -> xr.DataTree:
    prior, members = fit.prior, fit.members
    count = min(_MOST_DRAWS, max(400, _MOST_VALUES // len(prior))) // _CHAINS * _CHAINS
    theta = posterior_draws(job, fit, count, job.rng("draws"))
    widths = prior.marginal_scores(theta).std(0)
    unknowns = Unknowns(**vars(summaries_of(prior, theta)), width_over_prior=widths)
    last = job.runs.isel(run=members.rows[members.latest].ravel())
    groups = {
        "/": _checks(job, fit).dataset(),
        "posterior": draws_dataset(prior, theta.reshape(_CHAINS, -1, len(prior))),
        "inputs": unknowns.dataset(),
        "members": last.drop_attrs(),
    }
    for k, name in enumerate(job.problem.observations):
        groups[f"outputs/{name}"] = _fits(job, fit, k, name).dataset()
    return xr.DataTree.from_dict(groups)


def _checks(job: Job, fit: EnsembleFit) -> EnsembleChecks:
    """The last wave is fresh runs from the posterior as it stood, which test the final one."""
    members, posterior, unknowns = fit.members, fit.posterior, len(fit.prior)
    m, waves = len(posterior.observed), len(np.unique(members.waves))
    drift = posterior.drift(fit.features.of(members.theta[members.latest]))
    is_missed = posterior.curvature > _CURVED_IN_ALL + _CURVED * m
    # With fewer members than unknowns, what is missed may be slopes that no run has shown.
    underdetermined = is_missed and len(members) < unknowns + FEWEST_MEMBERS
    collapsed = drift > _DRIFT or waves < 2
    curved = is_missed and not underdetermined
    state = observed_state(job.problem)
    untested = bool(job.notes and job.notes[-1].get("observed", state) != state)
    return EnsembleChecks(
        method="ensemble",
        waves=waves,
        members=len(members),
        failed_members=members.failed,
        learnt=posterior.learnt,
        drift=drift,
        curvature=posterior.curvature / m,
        collapsed=bool(collapsed),
        curved=bool(curved),
        underdetermined=bool(underdetermined),
        # Under the prior, the strain is a sum of χ²(1) terms whose weights add up to `learnt`.
        conflict=bool(stats.chi2.sf(posterior.strain, posterior.learnt + 1) < _ALARM),
        misfit=bool(stats.chi2.sf(posterior.misfit, m) < _ALARM),
        converged=not (collapsed or curved or untested),
        untested=untested,
        wild=[str(number) for number in job.runs["run"].values[members.wild].tolist()] or None,
        outliers=outliers_record(job.problem, fit.outliers),
    )


def _fits(job: Job, fit: EnsembleFit, k: int, name: str) -> MemberFits:
    observed, members, posterior = job.problem.observations[name], fit.members, fit.posterior
    y, waves = members.simulated[name], np.unique(members.waves)
    variance = np.full(len(observed.values), np.nan)
    used, scale = fit.used[name].copy(), fit.scales[name]
    variance[used] = (posterior.typical_noise.diagonal() - posterior.vagueness)[
        posterior.rows_of(k)
    ]
    out = fit.outliers[name].rows
    used[out], variance[out] = False, np.nan
    squares = missed(scale(observed.values) - scale(y), observed.side) ** 2 / variance
    scores = posterior.scores_of(posterior.chain)[k]
    errors = posterior.readings[k].priors.errors(scores, scores[:, :0])
    return MemberFits(
        **vars(StoredRows.of(observed, out)),
        used=used,
        first_band=np.quantile(y[members.waves == waves[0]], _BAND, axis=0),
        last_band=np.quantile(y[members.latest], _BAND, axis=0),
        wave=waves + 1,
        misfit=np.array([squares[members.waves == wave].mean(0) for wave in waves]),
        noise_sd=float(np.median(errors.noise)),
        discrepancy_sd=float(np.median(errors.sd)),
        discrepancy_sds=errors.sd,
        knee=scale.knee,
        tests=_tests(posterior, k, scale, observed.take(fit.used[name])),
    )


def _tests(
    posterior: LinearPosterior, k: int, scale: Scale, rows: Observed
) -> dict[str, float] | None:
    own = posterior.readings[k]
    if not own.sites.estimated:
        return None
    groups = [posterior.misses(k, group) for group in groups_of(rows, ~own.is_out)]
    scores = np.hstack([left_out_scores(group, own.is_out) for group in groups]).mean(0)
    at = np.concatenate([group.rows for group in groups])
    levels = scale.invert(np.concatenate([group.levels for group in groups]))
    return asdict(misfit(own.sites.take(at), own.priors, levels, scores))
