"""Simulation-based calibration of each kind of observation, and its posterior against quadrature.

python benchmarks/inference/observations.py [KIND ...] [--draws 100] [--seed 0]

Each draw takes the inputs of a decay from their prior, and reads it at 16 times. The posterior
comes through an emulator of 40 runs. The wrong model takes the same numbers as plain readings.
"""

import argparse
import time
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale, scale_of
from uqcore.inputs import Input
from uqcore.simulators.outputs import Output
from uqcore.space import Space
from uqcore.stages.calibration.fitting import temper_screened
from uqcore.stages.calibration.priors import OutputPriors
from uqcore.stages.calibration.stage import Calibration
from uqcore.stages.emulator.stage import fit_emulators
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import compare
from uqcore.stages.problem import Problem

SPACE = Space((Input("rate", stats.uniform(0.8, 1.6)), Input("size", stats.uniform(1, 2))))
GRID, TIMES = np.linspace(0, 2.5, 26), np.linspace(0.1, 2.35, 16)
PERIODS = np.linspace(0.25, 2.25, 5).repeat(3)[:, None]  # the middles of means over 0.5
PARTICLES = 1000
PLAIN_SD = 0.05


def decay(theta, times=GRID):
    return theta[..., 1:] * np.exp(-theta[..., :1] * times)


@cache
def emulated():
    """Return a job with the runs, and their emulator."""
    x = stats.qmc.scale(stats.qmc.LatinHypercube(2, rng=0).random(40), *SPACE.ranges)
    runs = {name: ("run", column) for name, column in zip(SPACE.names, x.T, strict=True)}
    runs |= {"y": (("run", "time"), decay(x)), "run_status": ("run", ["ok"] * len(x))}
    problem = Problem(0, SPACE, {"y": Output(coords={"time": GRID.tolist()})})
    job = Job(problem, "calibration", xr.Dataset(runs))
    return job, fit_emulators(job)


def rows_of(y, sd, **more):
    times = more.pop("times", TIMES[:, None])
    return Observed.of(y, sd + np.zeros(len(y)), np.empty((len(y), 0)), times, **more)


@dataclass
class Case:
    """Observations, their exact log likelihood in `(n, 2)` inputs if known, and a wrong reading."""

    rows: Observed
    log_likelihood: object
    wrong: Observed | None
    discrepancy: bool = False


def normal(y, mean, covariance):
    return lambda theta: stats.multivariate_normal(y, covariance).logpdf(mean(theta))


def at_times(theta):
    return decay(theta, TIMES)


def log_at_times(theta):
    return np.log(at_times(theta))


def clean(theta, rng):
    y = at_times(theta) + PLAIN_SD * rng.standard_normal(16)
    return Case(rows_of(y, PLAIN_SD), normal(y, at_times, PLAIN_SD**2), None)


def outlier(theta, rng):
    """One of the first eight readings is ten times too large. The truth is the fit without it."""
    y, row = clean(theta, rng).rows.values, rng.integers(8)
    y[row] = 10 * abs(y[row]) + 0.5
    rest = normal(np.delete(y, row), lambda t: np.delete(at_times(t), row, -1), PLAIN_SD**2)
    return Case(rows_of(y, PLAIN_SD), rest, rows_of(y, PLAIN_SD, is_certain=True))


def relative(theta, rng):
    y = at_times(theta) * np.exp(0.2 * rng.standard_normal(16))
    exact = normal(np.log(y), log_at_times, 0.2**2)
    return Case(rows_of(y, 0.2 * y, relative=0.2), exact, rows_of(y, 0.2 * y.mean()))


def unknown_relative(theta, rng):
    """The size of the error is drawn from its stated prior."""
    prior = stats.lognorm(np.log(0.4 / 0.05) / 3.92, scale=np.sqrt(0.05 * 0.4))
    y = at_times(theta) * np.exp(prior.rvs(random_state=rng) * rng.standard_normal(16))
    sizes = prior.ppf((np.arange(60) + 0.5) / 60)

    def exact(theta):
        squares = np.square(np.log(y) - log_at_times(theta)).sum(1)
        return logsumexp(-squares[:, None] / (2 * sizes**2) - 16 * np.log(sizes), axis=1)

    return Case(rows_of(y, np.nan, relative=np.nan), exact, rows_of(y, np.nan, is_absolute=True))


def both_parts(theta, rng):
    """The sd is 10% + 0.01, so the error is normal in the logarithm of the value plus 0.1."""
    y = (at_times(theta) + 0.1) * np.exp(0.1 * rng.standard_normal(16)) - 0.1
    exact = normal(np.log(y + 0.1), lambda theta: np.log(at_times(theta) + 0.1), 0.1**2)
    return Case(rows_of(y, 0.1 * abs(y) + 0.01, relative=0.1), exact, rows_of(y, 0.01))


def period_means(theta, rng):
    def log_means(theta):
        half = theta[..., :1] / 4
        return np.log(decay(theta, PERIODS[:, 0]) * np.sinh(half) / half)

    y = np.exp(log_means(theta) + 0.02 * rng.standard_normal(len(PERIODS)))
    points = rows_of(y, 0.02 * y, relative=0.02, times=PERIODS)
    means = replace(points, spans=np.full_like(PERIODS, 0.5))
    return Case(means, normal(np.log(y), log_means, 0.02**2), points)


def limits(theta, rng, gap=0.0):
    y = clean(theta, rng).rows.values + gap
    side, y = 1.0 * (y > 1.5) - (y < 0.4), y.clip(0.4, 1.5)

    def exact(theta):
        z = (y - at_times(theta)) / PLAIN_SD
        return np.where(side, stats.norm.logcdf(-side * z), -(z**2) / 2).sum(1)

    return Case(rows_of(y, PLAIN_SD, side=side), exact, rows_of(y, PLAIN_SD))


def limits_and_discrepancy(theta, rng):
    """The discrepancy is Matérn 5/2, with the sd 0.1 and the length 0.7."""
    r = 5**0.5 * abs(TIMES[:, None] - TIMES) / 0.7
    gap = rng.multivariate_normal(0 * TIMES, 0.01 * (1 + r + r**2 / 3) * np.exp(-r), method="eigh")
    return replace(limits(theta, rng, gap), log_likelihood=None, discrepancy=True)


def correlated(theta, rng):
    covariance = PLAIN_SD**2 * np.exp(-abs(TIMES[:, None] - TIMES) / 0.8)
    y = rng.multivariate_normal(at_times(theta), covariance)
    rows = rows_of(y, PLAIN_SD, series="one", position=TIMES / 0.8)
    return Case(rows, normal(y, at_times, covariance), rows_of(y, PLAIN_SD))


def correlated_limits(theta, rng):
    """A logger's 300 readings, which it cuts off below 0.3."""
    times = np.linspace(0.1, 2.4, 300)
    lower = np.linalg.cholesky(np.exp(-abs(times[:, None] - times) / 0.08))
    y = decay(theta, times) + 0.1 * lower @ rng.standard_normal(300)
    plain = rows_of(y.clip(0.3), 0.1, times=times[:, None])
    rows = replace(
        plain, side=-1.0 * (y < 0.3), series=np.full(300, "one", object), position=times / 0.08
    )
    rho, width = np.exp(-(times[1] - times[0]) / 0.08), 0.15
    cells, step = np.arange(-4.5, 4.6, width), stats.norm(scale=np.sqrt(1 - rho**2))
    onwards = width * step.pdf(cells - rho * cells[:, None])

    def exact(theta):
        """The errors are a Markov chain, which is carried past the limits on a grid."""
        errors = (rows.values - decay(theta, times)) / 0.1
        total, chances = stats.norm.logpdf(errors[:, 0]), None
        for before, z, side in zip(errors.T, errors.T[1:], rows.side[1:], strict=False):
            if side:
                if chances is None:
                    chances = width * step.pdf(cells - rho * before[:, None])
                else:
                    chances = chances @ onwards
                chances *= ((z[:, None] - cells) / width + 0.5).clip(0, 1)
                total += np.log(chance := chances.sum(1) + 1e-300)
                chances /= chance[:, None]
            elif chances is None:
                total += step.logpdf(z - rho * before)
            else:
                total += np.log((chances * step.pdf(z[:, None] - rho * cells)).sum(1) + 1e-300)
                chances = None
        return total

    return Case(rows, exact, plain)


def shared(theta, rng):
    gauges = np.array(["early", "late"], object).repeat(8)
    covariance = 0.02**2 * np.eye(16) + PLAIN_SD**2 * (gauges[:, None] == gauges)
    y = rng.multivariate_normal(at_times(theta), covariance)
    rows = rows_of(y, 0.02, instrument=gauges, shared_sd=PLAIN_SD)
    return Case(rows, normal(y, at_times, covariance), rows_of(y, 0.02))


KINDS = {
    f.__name__: f
    for f in (
        clean,
        outlier,
        relative,
        unknown_relative,
        both_parts,
        period_means,
        limits,
        limits_and_discrepancy,
        correlated,
        correlated_limits,
        shared,
    )
}
_COMPARED = {}


def compared(rows):
    """Emulate each scale once. A knee that is far below every value makes no difference."""
    knee = scale_of(rows).knee
    scale = Scale(knee and max(round(knee, 2), 1e-6))
    if (key := (scale, bool(rows.spans.any()))) not in _COMPARED:
        _COMPARED[key] = compare(emulated()[0], "y", emulated()[1], rows, scale)
    return replace(_COMPARED[key], rows=scale.rows(rows))


def calibrate(rows, discrepancy, rng, particles=PARTICLES):
    """Return draws of the inputs, and how many readings were left out."""
    job = emulated()[0]
    job = replace(job, problem=replace(job.problem, observations={"y": rows}))
    known = {"sd": 0.1, "length": {"time": 0.7}} if discrepancy else {}
    known |= {"noise": (0.05, 0.4)} if np.isnan(rows.relative).any() else {}
    kind = "gp" if discrepancy else "none"
    stage = Calibration(discrepancy=kind, priors={"y": OutputPriors(**known)})
    errors_of = stage.errors_of(job.problem)
    found, outliers = temper_screened(job, {"y": compared(rows)}, errors_of, particles, rng)
    return found.posterior.theta(found.particles.z), len(outliers["y"].rows)


def quadrature(log_likelihood, draws, truth):
    """Return the exact means, sds and chances of lying below the truth. The grid reaches far
    beyond some draws."""
    ends = (draws.mean(0) + np.outer([-8, 8], draws.std(0))).clip(*SPACE.ranges)
    axes = [low + (high - low) * (np.arange(90) + 0.5) / 90 for low, high in ends.T]
    theta = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    logs = log_likelihood(theta)
    weights = np.exp(logs - logsumexp(logs))
    below = weights @ ((truth - theta) / (np.ptp(ends, axis=0) / 90) + 0.5).clip(0, 1)
    return weights @ theta, np.sqrt(weights @ (theta - weights @ theta) ** 2), below


def holds(draws, theta):
    return abs((draws < theta).mean(0) - 0.5) < 0.475


def one_draw(kind, rng):
    case = KINDS[kind](theta := SPACE.sample(1, rng=rng)[0], rng)
    draws, named = calibrate(case.rows, case.discrepancy, rng)
    found = {"held": holds(draws, theta), "named": named}
    if case.wrong:
        found["wrong"] = holds(calibrate(case.wrong, case.discrepancy, rng, 300)[0], theta)
    if case.log_likelihood:
        mean, sd, below = quadrature(case.log_likelihood, draws, theta)
        found["exact held"] = abs(below - 0.5) < 0.475
        found |= {"off": abs(draws.mean(0) - mean) / sd, "width": draws.std(0) / sd}
    return found


def coverage_test(held):
    """Return the share that held, and Bonferroni's p-value of each column's being 95%."""
    p = [stats.binomtest(int(each.sum()), len(each), 0.95).pvalue for each in held.T]
    return held.mean(), min(1.0, min(p) * len(p))


def measure(kind, draws, seed=0):
    rng = np.random.default_rng([seed, *kind.encode()])
    table = pd.DataFrame([one_draw(kind, rng) for _ in range(draws)])
    columns = {name: np.stack(table[name]) for name in table}
    found = dict(zip(("coverage", "p"), coverage_test(columns["held"]), strict=True))
    found["draws with a row named"] = np.count_nonzero(columns["named"])
    if "wrong" in columns:
        found["wrong coverage"], found["wrong p"] = coverage_test(columns["wrong"])
    if "off" in columns:
        found["exact coverage"] = columns["exact held"].mean()
        found["mean off, median"], found["95%"] = np.quantile(columns["off"], [0.5, 0.95])
        found["worst"] = columns["off"].max()
        found["least width"], found["most"] = columns["width"].min(), columns["width"].max()
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with threadpool_limits(1):
        for kind in given.kinds:
            start = time.process_time()
            found = measure(kind, given.draws, given.seed)
            words = ", ".join(f"{name} {value:.3g}" for name, value in found.items())
            print(f"{kind}: {words}; {time.process_time() - start:.0f} s", flush=True)
