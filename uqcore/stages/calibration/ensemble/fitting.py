"""The posterior that an ensemble's members give."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.errors import UqflowError
from uqcore.inference.calibration.sites import single_sites
from uqcore.inference.ensemble.bounds import Features
from uqcore.inference.ensemble.conditioning import LinearPosterior, Readings
from uqcore.inference.ensemble.regression import Linearisation, linearise
from uqcore.inference.observations.guesses import better_scale
from uqcore.inference.observations.outliers import Misses, Outliers, groups_of, screened
from uqcore.inference.observations.rows import Observed, missed
from uqcore.inference.observations.scales import Scale, is_guess, scale_of
from uqcore.space import Space
from uqcore.stages.calibration.ensemble.members import Members
from uqcore.stages.calibration.priors import ErrorsOf, noise_only
from uqcore.stages.job import Job
from uqcore.stages.observing.observed import prior_of

FEWEST_MEMBERS = 10
_DECADES = 30  # between the members' values at a typical place, from which logarithms are tried
_JUDGING = 200  # readings, which show the better scale at a cost of their cube
_CLEAR = 3  # errors, within which a value meets a reading


@dataclass(frozen=True)
class EnsembleFit:
    members: Members
    features: Features
    used: dict[str, Mask]
    """By output, the observations at which the simulator gives a value."""
    scales: Mapping[str, Scale]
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
    compared, used = {}, {}
    for name, observed in job.problem.observations.items():
        used[name] = given = np.asarray(np.isfinite(members.simulated[name]).all(0))
        if not given.any():
            raise UqflowError(f"The simulator gives no value of {name} where it was observed.")
        scale, at = scale_of(observed), np.flatnonzero(given)
        if scale.is_logarithmic and is_guess(observed):
            some = at[:: -(-len(at) // _JUDGING)]
            scale = better_scale(
                observed.take(some), scale, partial(_misses_on, job, members, name, some)
            )
        compared[name] = at, scale
    linear = _Linear(job, members, errors_of, compared)
    posterior, found = screened(linear.rows, linear.fit, linear.misses)
    outliers = {n: replace(each, rows=compared[n][0][each.rows]) for n, each in found.items()}
    scales = {name: scale for name, (_, scale) in compared.items()}
    return EnsembleFit(members, linear.features, used, scales, posterior, outliers)


def _misses_on(
    job: Job, members: Members, name: str, at: Indices, scale: Scale, out: Mask
) -> Iterator[Misses]:
    linear = _Linear(job, members, noise_only(job.problem), {name: (at, scale)})
    return linear.misses(linear.fit({name: out}), name)


class _Linear:
    """The linear model of some rows of each output, on a scale."""

    def __init__(
        self,
        job: Job,
        members: Members,
        errors_of: ErrorsOf,
        compared: Mapping[str, tuple[Indices, Scale]],
    ) -> None:
        self._rng = partial(job.rng, "errors", len(members))
        self.rows, self._readings = dict[str, Observed](), dict[str, Readings]()
        plain, bent, weights = [], [], []
        for name, (at, scale) in compared.items():
            self.rows[name] = rows = scale.rows(job.problem.observations[name]).take(at)
            y = scale(members.simulated[name][:, at])
            first = y[: max(FEWEST_MEMBERS, np.sum(members.waves == members.waves[0]))]
            spread = float(first.std()) or 1.0
            priors = errors_of(name, sites := single_sites(rows), spread, scale)
            self._readings[name] = Readings(sites, priors, np.zeros(len(rows), bool))
            weights.append(np.maximum(np.nan_to_num(rows.sd, nan=spread / 10), 1e-9 * spread))
            plain.append(y)
            bent.append(y if scale.is_logarithmic else _bent(y, members.latest, rows))
        is_bent = any(one is not other for one, other in zip(plain, bent, strict=True))
        tables = [np.hstack(each) for each in ([plain, bent] if is_bent else [plain])]
        prior, sd = prior_of(job.problem), np.concatenate(weights)
        self.features, self._model = _best_model(prior, members, tables, sd)

    def fit(self, out: Mapping[str, Mask]) -> LinearPosterior:
        prior = self.features.prior
        factor = None if prior.correlation is None else prior.factor
        kept = [replace(each, is_out=out[name]) for name, each in self._readings.items()]
        return LinearPosterior(self._model, factor, kept, self._rng())

    def misses(self, posterior: LinearPosterior, name: str) -> Iterator[Misses]:
        groups = groups_of(self.rows[name], np.ones(len(self.rows[name]), bool))
        return (posterior.misses(list(self.rows).index(name), rows) for rows in groups)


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
