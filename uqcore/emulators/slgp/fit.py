"""Fit a spatial logistic Gaussian process to the runs of a stochastic simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from uqcore.arrays import Array, Seed
from uqcore.emulators.kernel_names import DensityKernel
from uqcore.emulators.naming import Naming
from uqcore.emulators.slgp.density import Curve, DensityEmulator, Rate, ResponseScale
from uqcore.emulators.slgp.distributions import BINS, Bins, atoms
from uqcore.emulators.slgp.fourier import Box, Fourier
from uqcore.emulators.slgp.location_scale import (
    LocationScale,
    Regression,
    RunSites,
    Tuning,
    fit_trend,
    unclip,
)
from uqcore.emulators.slgp.logistic import Counts, LogisticField, cosines
from uqcore.emulators.slgp.logistic_prior import ORDERS, SEARCHED_SITES, Prior, Search
from uqcore.emulators.slgp.rates import fit_rate, tilt, untilted
from uqcore.errors import InputError
from uqcore.sampling.hamiltonian import CHAINS, hamiltonian

Inference = Literal["mcmc", "laplace", "map"]
FEWEST_RUNS = 10  # fewer show no shape
MOST_RUNS = 200_000  # a bound on the time, which grows in proportion
_LIGHT_ODDS = np.log(1000)  # cautious tails inflate such an sd, so the runs must call for them
_NO_SIGNAL = -20.0  # a log signal-to-noise ratio that leaves a regression only its intercept
_SKEWED = 10  # the largest run over the median, from which the far tail decides the sd
_MOST_WIDENING = 2.5  # a normal distribution has twice the sd of its top quarter
_STEADY_ODDS = np.log(20)  # by which a spread that varies must win: the usual strong evidence
_NARROW = 0.02  # noise with less of the variance spans few bins, so a trend is needed
_LOG_RANGE = 3  # the largest run over the least, below which a logarithm is nearly straight
_LOG_COST = 2  # the log score by which the logarithm must win, so that a near tie leaves y as it is
_START_SIGNAL, _START_SPREAD_SIGNAL = 0.0, -2.0  # a spread is expected to vary less than a mean
_WHOLE = 1e-6  # of a step: a value this near to a whole number of steps is one
# The steps of the search and their first length: a coarse one to rank the forms, then a finer one.
_RANKING, _FINISHING = (5, 0.7), (10, 0.4)


@dataclass(frozen=True)
class _Form:
    """The runs, standardised one way and binned."""

    response: ResponseScale
    trend: LocationScale | None
    bins: Bins
    counts: Counts
    offset: Array
    """For each site, the part of its runs' log density that does not depend on the field."""
    rate: tuple[Regression, float] | None = None
    """The log mean of a count, and its dispersion."""
    imputed: Sequence[LocationScale] = ()
    """If runs are clipped, the trend under each imputation of them."""


def fit_density(
    x: Array,
    y: Array,
    *,
    rng: Seed,
    logarithmic: Sequence[int] = (),
    categorical: Sequence[int] = (),
    kernel: DensityKernel = "matern52",
    inference: Inference = "mcmc",
    draws: int = 200,
    like: DensityEmulator | None = None,
) -> DensityEmulator:
    """Emulate the distribution of `(n,)` outputs y over `(n, d)` inputs x, in any units.

    Repeated rows of x are replicates; none are needed. `logarithmic` and `categorical` list
    columns of x. `mcmc` samples the posterior, `laplace` samples its normal approximation, and
    `map` keeps its mode as the only draw. With `like`, an earlier fit to similar runs, its
    transforms and hyperparameters are kept, which is several times faster.
    """
    naming = like.naming if like else Naming.of(x)
    categorical = [*categorical, *naming.categorical]
    x, y, rng = (
        np.asarray(naming.matrix(x), float),
        np.asarray(y, float),
        np.random.default_rng(rng),
    )
    if x.ndim != 2 or y.shape != (len(x),) or not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise InputError("Expected finite x of shape (n, d) and y of shape (n,).")
    if not FEWEST_RUNS <= len(y) <= MOST_RUNS:
        raise InputError(f"A density needs {FEWEST_RUNS} to {MOST_RUNS:,} runs, not {len(y):,}.")
    box = like.box if like else Box.around(x, logarithmic, categorical)
    distinct, of_run = np.unique(x, axis=0, return_inverse=True)
    sites = RunSites(box(distinct), of_run.ravel())
    if like:
        form, prior = _form_like(sites, y, like, rng), like.prior
    else:
        fourier = Fourier.draw(sites.u.shape[1], kernel, rng=rng)
        form, prior = _choose(sites, _forms(sites, y, fourier, rng), Prior.usual(kernel, fourier))
    field, directions = prior.field(sites.u, form.counts)
    weights = field.matrix(_weights(field, inference, draws, rng))

    def curve(*fits: Regression) -> Curve:
        """Draw from each of the fits in turn."""
        if inference == "map":
            return Curve(*fits[0].tuning, np.mean([fit.weights for fit in fits], axis=0)[None])
        drawn = np.stack([fit.sample(-(-len(weights) // len(fits)), rng) for fit in fits], axis=1)
        return Curve(*fits[0].tuning, np.vstack(list(drawn))[: len(weights)])

    curves: tuple[Curve, ...] = ()
    if form.trend:
        trends = form.imputed or [form.trend]
        curves = curve(*(t.mean for t in trends)), curve(*(t.log_variance for t in trends))
    rate = Rate(curve(form.rate[0]), form.rate[1]) if form.rate else None
    weights = weights[..., : field.columns.max() + 1].astype(np.float32)
    return DensityEmulator(
        box, form.response, curves, form.bins, prior, directions, weights, naming, rate
    )


def _weights(
    field: LogisticField, inference: Inference, draws: int, rng: np.random.Generator
) -> Array:
    mode = field.mode()
    if inference == "map":
        return mode.weights[None]
    if inference == "laplace":
        return mode.weights + rng.normal(size=(draws, len(mode.weights))) @ mode.root.T
    chains = hamiltonian(field.log_density, mode.weights, mode.root, -(-draws // CHAINS), rng=rng)
    return chains.reshape(-1, len(mode.weights))


def _form(
    sites: RunSites,
    y: Array,
    response: ResponseScale,
    trend: LocationScale | None,
    full: Array | None = None,
    *,
    light: bool = False,
) -> _Form:
    """Bin the runs. `full` stands for `response(y)` if clipped runs have been imputed."""
    z = response(y) if full is None else full
    z, log_scale = trend.standardise(z) if trend else (z, np.zeros(len(y)))
    bins = Bins.counting(z.round()) if response == _lattice(y) else Bins.around(z)
    bins = Bins.normal(z) if light else bins
    k, within, _ = bins.locate(z)
    waves = cosines(len(bins.base), np.arange(1, ORDERS + 1))
    sums = np.column_stack([sites.total(wave[k]) for wave in waves.T])
    counts = Counts(bins.base, sites.total(np.ones(len(y))), sums)
    slope = np.where(bins.masses[k] | (response.clipped(y) != 0), 0, response.log_slope(y))
    offset = sites.total(bins.base[k] + within - log_scale + slope)
    return _Form(response, trend, bins, counts, offset)


def _counted_form(
    sites: RunSites, y: Array, lattice: ResponseScale, start: Tuning, *, tune: bool
) -> _Form:
    """Give the bins of a count the distribution that its trend predicts from the other runs."""
    plain, k = _form(sites, y, lattice, None), lattice(y).round().astype(int) + 1
    fit, dispersion = fit_rate(sites, (y / lattice.unit).round(), start, tune=tune)
    base = untilted(plain.bins.means + round(lattice.shift / lattice.unit), dispersion)
    slopes = tilt(sites.total(fit.left_out) / plain.counts.runs, dispersion)
    counts = replace(plain.counts, base=base, tilt=slopes)
    offset = plain.offset + sites.total(counts.bases()[sites.of_run, k] - plain.bins.base[k])
    return _Form(lattice, None, replace(plain.bins, base=base), counts, offset, (fit, dispersion))


def _is_count(y: Array, lattice: ResponseScale) -> bool:
    """Say whether the values are whole numbers of steps up from 0, and more than a yes or no."""
    least = lattice.shift / lattice.unit
    return 0 <= least < BINS and abs(least - round(least)) < _WHOLE and len(np.unique(y)) > 2


def _clipped_form(
    sites: RunSites,
    y: Array,
    response: ResponseScale,
    start: LocationScale,
    rng: np.random.Generator,
    *,
    tune: bool,
) -> _Form:
    """Treat the runs at the floor or ceiling as a tail cut off, given the trend of the others.

    Less the log density of the imputed runs, their evidence estimates a lower bound on that of the
    runs as seen, and so can be compared with another form's.
    """
    trends, full, drawn = unclip(sites, response(y), response.clipped(y), start, tune=tune, rng=rng)
    form = _form(sites, y, response, trends[-1], full)
    return replace(form, offset=form.offset - sites.total(drawn), imputed=trends)


def _lattice(y: Array) -> ResponseScale | None:
    """Return the scale on which y counts 0, 1, 2, ..., if it takes few, evenly spaced values."""
    values = np.unique(y)
    step = np.diff(values).min() if len(values) > 1 else 1e-12 * abs(values[0]) + 1e-100
    z = (values - values[0]) / step
    # The values 0 to z[-1] each need a bin, and the tails two more.
    if z[-1] > BINS - 3 or np.abs(z - z.round()).max() > _WHOLE:
        return None
    return ResponseScale(False, float(values[0]), float(step))


def _forms(sites: RunSites, y: Array, fourier: Fourier, rng: np.random.Generator) -> list[_Form]:
    """Return the ways to standardise the runs that are worth comparing.

    Without a trend, the field alone must follow the response, which fails where the noise is
    small. With one, it must undo the trend wherever modes stay put and only their weights change.
    Ties at an end are such a mode, unless they are a tail that has been clipped.
    """
    if lattice := _lattice(y):
        if not _is_count(y, lattice):
            return [_form(sites, y, lattice, None)]
        counted = _counted_form(sites, y, lattice, (fourier, _START_SIGNAL), tune=True)
        return [_form(sites, y, lattice, None), counted]
    plain = ResponseScale(False, float(np.median(y)), float(y.std()))
    if (tied := atoms(y) > 0).any():
        floor, ceiling = np.where(tied, [y.min(), y.max()], [-np.inf, np.inf]).tolist()
        cut = replace(plain, floor=floor, ceiling=ceiling)
        return [_form(sites, y, plain, None), *_clipped_forms(sites, y, cut, fourier, rng)]
    scale, trend = _scale_and_trend(sites, y, plain, fourier)
    narrow = np.median(trend.log_variance.left_out) < np.log(_NARROW)
    forms = [_form(sites, y, scale, option) for option in ([trend] if narrow else [trend, None])]
    if scale.logarithm and y.max() > _SKEWED * np.median(y):
        forms.append(_form(sites, y, scale, _steadied(sites, scale(y), trend), light=True))
    return forms


def _steadied(sites: RunSites, z: Array, trend: LocationScale) -> LocationScale:
    """Return the trend with one spread for all inputs, unless the runs clearly call for more.

    A lognormal sd is exponential in that variance, so a wiggle that fits noise would multiply it.
    """
    flat = trend.log_variance.tuning[0], _NO_SIGNAL
    steady = fit_trend(sites, z, trend.mean.tuning, flat, tune=False)
    return steady if trend.log_score(z) - steady.log_score(z) < _STEADY_ODDS else trend


def _clipped_forms(
    sites: RunSites, y: Array, cut: ResponseScale, fourier: Fourier, rng: np.random.Generator
) -> list[_Form]:
    """Return the clipped form, unless the ties lie too far from the other runs to be their tail.

    Such ties widen the fitted spread. The error of the trend then blurs the narrow mode of the
    other runs, a loss that the evidence does not see.
    """
    seen = cut.clipped(y) == 0
    if len(np.unique(y[seen])) < FEWEST_RUNS:
        return []
    scale, start = _scale_and_trend(sites, y, cut, fourier)
    form = _clipped_form(sites, y, scale, start, rng, tune=True)
    assert form.trend
    change = np.median(form.trend.log_variance.left_out[seen] - start.log_variance.left_out)
    return [form] if np.exp(change / 2) < _MOST_WIDENING else []


def _scale_and_trend(
    sites: RunSites, y: Array, plain: ResponseScale, fourier: Fourier
) -> tuple[ResponseScale, LocationScale]:
    """Choose y or its logarithm, by how well a normal distribution predicts the unclipped runs."""
    scales, seen = [plain], plain.clipped(y) == 0
    if 0 < _LOG_RANGE * y.min() < y.max():
        shift, unit = float(np.log(y).mean()), float(np.log(y).std())
        scales.append(replace(plain, logarithm=True, shift=shift, unit=unit))
    sites, y = sites.of(seen), y[seen]
    starts = (fourier, _START_SIGNAL), (fourier, _START_SPREAD_SIGNAL)
    trends = [fit_trend(sites, scale(y), *starts) for scale in scales]
    scores = [
        trend.log_score(scale(y)) + scale.log_slope(y).sum() - _LOG_COST * scale.logarithm
        for scale, trend in zip(scales, trends, strict=True)
    ]
    return scales[np.argmax(scores)], trends[np.argmax(scores)]


def _form_like(sites: RunSites, y: Array, like: DensityEmulator, rng: np.random.Generator) -> _Form:
    if like.bins.lattice and (lattice := _lattice(y)):
        if like.rate and _is_count(y, lattice):
            tuning = like.rate.curve.fourier, like.rate.curve.log_signal
            return _counted_form(sites, y, lattice, tuning, tune=False)
        return _form(sites, y, lattice, None)
    response, seen = like.response, like.response.clipped(y) == 0
    beyond = not response.floor <= y.min() <= y.max() <= response.ceiling
    flat = len(np.unique(y[seen])) < 2
    if like.bins.lattice or flat or beyond or (response.logarithm and y.min() <= 0):
        return _forms(sites, y, like.prior.fourier, rng)[0]
    if not like.trend:
        return _form(sites, y, response, None, light=like.bins.light)
    held = [(curve.fourier, curve.log_signal) for curve in like.trend]
    trend = fit_trend(sites.of(seen), response(y[seen]), held[0], held[1], tune=False)
    if seen.all():
        return _form(sites, y, response, trend, light=like.bins.light)
    return _clipped_form(sites, y, response, trend, rng, tune=False)


def _choose(sites: RunSites, forms: list[_Form], start: Prior) -> tuple[_Form, Prior]:
    """Search the hyperparameters a little for each form, then further for the best of them."""
    kept = slice(None, None, -(-len(sites.u) // SEARCHED_SITES))
    searches = [Search(sites.u[kept], f.counts.at(kept), start).climb(*_RANKING) for f in forms]
    scores = [s.score + f.offset[kept].sum() for s, f in zip(searches, forms, strict=True)]
    best = np.argmax([s + _LIGHT_ODDS * f.bins.light for s, f in zip(scores, forms, strict=True)])
    return forms[best], searches[best].climb(*_FINISHING).best
