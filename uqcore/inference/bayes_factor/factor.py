"""The Bayes factor of "there is a discrepancy" against "the code is exact", through an emulator.

The emulator's covariance is in the likelihood under both hypotheses. The code is linearised about
its best fit to tune the priors, map the local factor and vary the kernel. For a linear code that
is exact; otherwise each evidence is found by importance sampling.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from scipy import stats
from scipy.special import expit

from uqcore.arrays import Array, Seed
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.inference.bayes_factor.local_factors import Alternative, Length, LocalFactors, contrasts
from uqcore.inference.bayes_factor.tuning import Rates, error_rates, tune
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.likelihood import Likelihood, affordable
from uqcore.inference.calibration.posterior import Posterior, prepare
from uqcore.progress import OnProgress, silent
from uqcore.sampling.tempering import Weighted, temper, weigh
from uqcore.space import Space

Method = Literal["auto", "quadrature", "importance"]
VARIANTS = (
    "as used",
    "sd 3 times smaller",
    "sd 3 times larger",
    "short range",
    "long range",
    "intrinsic",
)
_PARTICLES = 600  # few, as they only shape the proposal of an importance sample
_DRAWS = 400  # of the real system: 10 lie beyond each end of an interval
_FINE_ORDER = 7  # of the final quadrature; its gap from the usual order is its error
_AGREED = 0.05  # in the log factor, beyond 3 standard errors: too little to change a conclusion
_LINEAR = 0.05  # of the noise's sd: a curvature that adds a quarter of a percent to its variance
_TANGENT_DRAWS = 200  # among which the best fit is sought
_SPREAD_DRAWS = 16  # of those, over which the emulator's covariance is averaged
_NEGLIGIBLE, _HUGE = 1e-7, 1e3  # of the output's size: beyond any noise that data could support
_STEP = 0.02  # in normal scores; large, since an emulator's mean has rounding noise


@dataclass(frozen=True)
class Test:
    kernel: DiscrepancyKernel = "gaussian"
    intrinsic: bool = False
    method: Method = "auto"
    level: float = 0.05
    sizes: tuple[float, float] = (1.0, 3.0)
    samples: int = 6000


@dataclass(frozen=True)
class FactorEstimate:
    """Factors are natural logarithms, positive in favour of a discrepancy."""

    log_factor: float
    error: float
    method: Literal["closed form", "Laplace approximation", "importance sampling"]
    linearised: float
    alternative: Alternative
    rates: Rates
    local: LocalFactors
    variants: Array  # (kernels, VARIANTS)
    output: Likelihood
    """The likelihood with a discrepancy. `theta` and `errors` are draws for it from both
    hypotheses, in proportion to their posterior probabilities."""
    theta: Array
    errors: Errors


def bayes_factor(
    prior: Space, output: Likelihood, test: Test, *, rng: Seed, progress: OnProgress = silent
) -> FactorEstimate:
    """Test one output, whose likelihood has no discrepancy yet."""
    rng, stated = np.random.default_rng(rng), output.sites
    if test.intrinsic or stated.estimated:
        size = output.spread + np.abs(stated.values - output.response.offset).max()
        noise = stats.loguniform(_NEGLIGIBLE * output.spread, _HUGE * size)  # the prior 1 / sd
        output = replace(
            output, sites=stated.unscaled(), priors=replace(output.priors, noise=noise)
        )
    broad = prepare(prior, [_discrepant(output, Alternative(), test.kernel)], rng=rng)
    exact = Posterior(prior, [replace(output, response=broad.outputs[0].response)])
    without = _evidence(exact, test.samples, rng, progress)
    progress("tuning the priors", 0, None)
    local, unscaled, linear = _linearise(exact, without, test.kernel, rng)
    alternative = Alternative() if test.intrinsic else tune(local, test.level, test.sizes, rng)
    wrong = Posterior(prior, [_discrepant(exact.outputs[0], alternative, test.kernel)])
    within = _evidence(wrong, test.samples, rng, progress)
    sampled = (
        within.log_evidence - without.log_evidence,
        float(np.hypot(within.error, without.error)),
    )
    closed = replace(local, order=_FINE_ORDER).log_factor(alternative)
    linear = linear and abs(closed - sampled[0]) < 3 * sampled[1] + _AGREED
    method: Literal["closed form", "Laplace approximation", "importance sampling"]
    if test.method == "importance" or (test.method == "auto" and not linear):
        method, (value, error) = "importance sampling", sampled
    elif linear:
        method, value, error = "closed form", closed, abs(closed - local.log_factor(alternative))
    else:
        method, value, error = (
            "Laplace approximation",
            closed,
            abs(closed - sampled[0]) + sampled[1],
        )
    progress("trying other assumptions", 0, None)
    variants = _variants(local, unscaled, alternative) + value - local.log_factor(alternative)
    count = round(_DRAWS * expit(value))
    z = without.resample(_DRAWS - count, rng), within.resample(count, rng)
    parts = exact.errors(z[0])[0], wrong.errors(z[1])[0]
    errors = Errors(
        *(np.concatenate(pair) for pair in zip(*(vars(e).values() for e in parts), strict=True))
    )
    theta = np.vstack([exact.theta(z[0]), wrong.theta(z[1])])
    rates = error_rates(local, alternative, test.level, test.sizes, rng)
    return FactorEstimate(
        value,
        error,
        method,
        closed,
        alternative,
        rates,
        local,
        variants,
        wrong.outputs[0],
        theta,
        errors,
    )


def _discrepant(
    output: Likelihood, alternative: Alternative, kernel: DiscrepancyKernel
) -> Likelihood:
    sites = output.sites
    spans = output.priors.axes.spans(sites.places)
    priors = replace(
        output.priors,
        kernel=kernel,
        sd=alternative.sd_prior(1.0 if sites.estimated else sites.typical_sd),
        lengths=[Length(alternative, kernel, span) if span else 1.0 for span in spans],
        relative=sites.estimated,
        tied=True,
    )
    return replace(output, priors=affordable(priors, sites))


def _evidence(
    posterior: Posterior, samples: int, rng: np.random.Generator, progress: OnProgress
) -> Weighted:
    particles = temper(posterior.target, _PARTICLES, rng=rng, progress=progress)
    progress("weighing the evidence", 0, None)
    return weigh(posterior.target, particles, samples, rng=rng)


def _linearise(
    exact: Posterior, sample: Weighted, kernel: DiscrepancyKernel, rng: np.random.Generator
) -> tuple[LocalFactors, LocalFactors, bool]:
    """Return the local factors of the code's tangent at its best fit, those with the noise's
    scale unknown, and whether the code is linear in θ or in its normal scores."""
    output, d = exact.outputs[0], len(exact.prior)
    sites, z = output.sites, sample.resample(_TANGENT_DRAWS, rng)
    errors = exact.errors(z)[0]
    noise = float(np.median(errors.noise)) if sites.estimated else sites.typical_sd
    best = z[(exact.log_likelihood(z) - (z[:, :d] ** 2).sum(1) / 2).argmax(), :d]
    steps = np.diag([_STEP * (not item.discrete) for item in exact.prior.inputs]).reshape(d, d)
    means = output.response.mean(exact.theta(best + np.vstack([np.zeros(d), steps, -steps])))
    # The tangent in the normal scores, (m, d), by central differences.
    slopes = (means[1 : d + 1] - means[d + 1 :]).T / (2 * _STEP)
    residual = sites.values - means[0] + slopes @ best
    covariances = output.response.scores(exact.theta(z[:_SPREAD_DRAWS]))[1]
    spread = output.response.spread(covariances) / np.sqrt(_SPREAD_DRAWS)
    nugget = _NEGLIGIBLE * output.spread * np.eye(len(sites))
    root = np.hstack([*spread, output.response.fixed, nugget])
    both = [
        LocalFactors(
            contrasts(each, residual, slopes, root @ root.T, noise),
            sites.places,
            output.priors.axes,
            kernel,
        )
        for each in (sites, sites.unscaled())
    ]
    # Several points for each slope, so that a plane cannot fit them by chance.
    wide = rng.standard_normal((4 * d + 20, d))
    values = output.response.mean(exact.theta(wide))
    linear = any(_is_linear(x, values, _LINEAR * noise) for x in (wide, exact.theta(wide)))
    return both[0], both[0] if sites.estimated else both[1], linear


def _is_linear(x: Array, values: Array, tolerance: float) -> bool:
    x, values = (x - x.mean(0)) / (x.std(0) + 1e-300), values - values.mean(0)
    return bool(np.std(values - x @ np.linalg.lstsq(x, values)[0]) < tolerance)


def _variants(local: LocalFactors, unscaled: LocalFactors, used: Alternative) -> Array:
    """Return the log factor under each kernel and each of the `VARIANTS` of the priors."""
    # An intrinsic prior is varied as the inverse gamma distribution with its median and tail.
    base = used if used.a else Alternative(1.0, 2 * np.log(2))
    # b scales a variance, so a ninth of it is a third of the sd. Ψ has the means 0.1 and 0.75.
    changes = (
        used,
        replace(base, b=base.b / 9),
        replace(base, b=base.b * 9),
        replace(used, c=1, d=9),
        replace(used, c=3, d=1),
    )
    table = []
    for kernel in get_args(DiscrepancyKernel):
        known = local if kernel == local.kernel else replace(local, kernel=kernel)
        unknown = known if unscaled is local else replace(unscaled, kernel=kernel)
        table.append([*map(known.log_factor, changes), unknown.log_factor(Alternative())])
    return np.array(table)
