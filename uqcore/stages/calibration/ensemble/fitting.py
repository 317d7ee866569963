"""The posterior that an ensemble's members give."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import UqflowError
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.ensemble.bounds import Features
from uqcore.inference.ensemble.conditioning import LinearPosterior, Readings
from uqcore.inference.ensemble.regression import Linearisation, linearise
from uqcore.inference.observations.outliers import Misses, Outliers, groups_of, screened
from uqcore.inference.observations.rows import Observed, missed
from uqcore.inference.observations.scales import scale_of
from uqcore.space import Space
from uqcore.stages.base import Job
from uqcore.stages.calibration.ensemble.members import Members
from uqcore.stages.calibration.priors import ErrorsOf
from uqcore.stages.observing.observed import prior_of

FEWEST_MEMBERS = 10
_DECADES = 30  # between the members' values at a typical place, from which logarithms are tried
_CLEAR = 3  # errors, within which a value meets a reading


@dataclass(frozen=True)
class EnsembleFit:
    members: Members
    features: Features
    used: dict[str, Mask]
    """By output, the observations at which the simulator gives a value."""
    posterior: LinearPosterior
    outliers: Mapping[str, Outliers]

    @property
    def prior(self) -> Space:
        return self.features.prior


def regression_waves(members: Members) -> Indices:
    """A last wave that failures left small cannot judge a fit, so it joins the one before."""
    return np.minimum(members.waves, members.waves[-FEWEST_MEMBERS])


def fit_ensemble(job: Job, members: Members, errors_of: ErrorsOf) -> EnsembleFit:
    if len(members) < FEWEST_MEMBERS:
        raise UqflowError(
            f"An ensemble needs {FEWEST_MEMBERS} members that succeed, and has {len(members)}."
        )
    readings, plain, bent, weights, used, compared = [], [], [], [], {}, {}
    for name, observed in job.problem.observations.items():
        used[name] = given = np.asarray(np.isfinite(members.simulated[name]).all(0))
        if not given.any():
            raise UqflowError(f"The simulator gives no value of {name} where it was observed.")
        scale = scale_of(observed)
        compared[name] = rows = scale.rows(observed).take(given)
        y = scale(members.simulated[name][:, given])
        first = y[: max(FEWEST_MEMBERS, np.sum(members.waves == members.waves[0]))]
        spread = float(first.std()) or 1.0
        priors = errors_of(name, sites := single_sites(rows), spread, scale)
        readings.append(Readings(sites, priors, np.zeros(len(rows), bool)))
        weights.append(np.maximum(np.nan_to_num(rows.sd, nan=spread / 10), 1e-9 * spread))
        plain.append(y)
        bent.append(y if scale.is_logarithmic else _bent(y, members.latest, rows))
    is_bent = any(one is not other for one, other in zip(plain, bent, strict=True))
    tables = [np.hstack(each) for each in ([plain, bent] if is_bent else [plain])]
    features, model = _best_model(prior_of(job.problem), members, tables, np.concatenate(weights))
    factor = None if features.prior.correlation is None else features.prior.factor

    def fit(out: Mapping[str, Mask]) -> LinearPosterior:
        kept = [replace(r, is_out=out[name]) for r, name in zip(readings, used, strict=True)]
        return LinearPosterior(model, factor, kept, job.rng("errors", len(members)))

    def misses(posterior: LinearPosterior, name: str) -> Iterator[Misses]:
        groups = groups_of(compared[name], np.ones(len(compared[name]), bool))
        return (posterior.misses(list(used).index(name), rows) for rows in groups)

    posterior, found = screened(compared, fit, misses)
    outliers = {
        n: replace(each, rows=np.flatnonzero(used[n])[each.rows]) for n, each in found.items()
    }
    return EnsembleFit(members, features, used, posterior, outliers)


def _bent(y: Array, latest: Mask, rows: Observed) -> Array:
    """Return logarithms of values that span decades, stretched to be the values near the answer.

    The errors then keep their meaning, while the model may be far straighter. The answer is taken
    to be the latest wave's median once that is within reach of the reading, and else the reading.
    """
    reach = _CLEAR * np.hypot(rows.sd, rows.shared_sd)
    if np.isnan(reach).any() or (y <= 0).any() or np.median(y.max(0) / y.min(0)) < _DECADES:
        return y
    median = np.median(y[latest], axis=0)
    is_met = abs(missed(rows.values.clip(0) - median, rows.side)) < reach
    near = np.where(is_met, median, np.maximum(rows.values, reach))
    return near * (1 + np.log(y / near))


def _best_model(
    prior: Space, members: Members, tables: list[Array], sd: Array
) -> tuple[Features, Linearisation]:
    """Regress each table on each choice of features, and keep what best predicts the last wave."""
    waves, tried = regression_waves(members), []
    for features, y in product(Features.choices(prior), tables):
        model = linearise(features.of(members.theta), y, waves, sd)
        floor = (sd / 10) ** 2  # an error below a tenth of the observation's is as good as none
        missed = (np.mean(model.residuals**2, axis=0) + floor) / (
            y[waves == waves[-1]].var(0) + floor
        )
        tried.append((float(np.log(missed).sum()), features, model))
    return min(tried, key=lambda each: each[0])[1:]
