"""Judge a density emulator by runs that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from uqcore.analysis.validation.verdict import Verdict
from uqcore.arrays import Array, Indices
from uqcore.emulators.slgp.density import DensityEmulator
from uqcore.emulators.slgp.distributions import atoms
from uqcore.emulators.slgp.fit import FEWEST_RUNS, fit_density

# How far a share of runs may be from its probability before it matters to a result.
_SUSPECT_MISS, _INVALID_MISS = 0.04, 0.1
_FOLDS = 5  # each costs a fit, and with fewer each fit would lack more of the runs
_ENOUGH_SITES = 600  # which give a share to 2%, half of the least miss that matters
_MOST_PER_FOLD = 2500  # runs, which give a share to 1% if they are independent
_CLEAR = 3  # standard errors: one of seven tests then passes it by chance under 2% of the time


@dataclass(frozen=True)
class DensityScores:
    """What was predicted for each held-out run."""

    site: Indices
    log_score: Array
    normal_score: Array
    """The log density of a normal distribution with the emulator's own mean and variance."""
    blind_score: Array
    """The log density of one distribution for all inputs."""
    pit: Array
    """The predicted probability of a smaller value, which is uniform if the emulator is right."""
    squared_error: Array
    variance: Array

    def average(self, values: Array) -> tuple[float, float]:
        """Return a mean over the runs, and its standard error with replicates as one cluster."""
        sums = np.bincount(self.site, values - values.mean())
        sites = len(np.unique(self.site))
        return float(values.mean()), float(np.sqrt(sums @ sums * sites / (sites - 1)) / len(values))

    def verdict(self) -> Verdict:
        """Compare the shares of runs below several quantiles, and outside the 95% interval.

        A miss counts if it is both large and unlikely to be chance, so that a very large study is
        not failed for a trifle. A right emulator is called suspect less than 2% of the time.
        Thin, far tails inflate the sd and move no quantile, so an sd that is clearly more than
        twice the size of the errors is suspect too.
        """
        events = [(self.pit < p, p) for p in (0.05, 0.25, 0.5, 0.75, 0.95)]
        events.append((np.abs(self.pit - 0.5) > 0.475, 0.05))
        worst = 0.0
        for happened, chance in events:
            share, error = self.average(happened.astype(float))
            error = max(error, np.sqrt(chance * (1 - chance) / len(happened)))
            if abs(share - chance) > _CLEAR * error:
                worst = max(worst, abs(share - chance))
        excess, error = self.average(self.variance - 4 * self.squared_error)
        wide = excess > _CLEAR * error
        if worst > _INVALID_MISS:
            return Verdict.INVALID
        return Verdict.SUSPECT if worst > _SUSPECT_MISS or wide else Verdict.VALID


def cross_validate(
    x: Array, y: Array, refit: Callable[[Array, Array], DensityEmulator], rng: np.random.Generator
) -> DensityScores:
    """Hold out a fifth of the distinct inputs at a time, with all their replicates.

    With fewer than five of them, or most runs at one, single runs are held out instead. A large
    study stops once enough have been.
    """
    site = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    fold = rng.permutation(site.max() + 1)[site] % _FOLDS
    if site.max() < _FOLDS - 1 or len(y) - np.bincount(fold).max() < max(FEWEST_RUNS, len(y) / 2):
        site = rng.permutation(len(y))
        fold = site % _FOLDS
    blind = fit_density(np.zeros((len(y), 1)), y, rng=rng, inference="map")
    parts: list[tuple[Array, ...]] = []
    for k in range(_FOLDS):
        emulator = refit(x[fold != k], y[fold != k])
        held = rng.permutation(np.flatnonzero(fold == k))[:_MOST_PER_FOLD]
        p, seen = emulator.predict(x[held]), y[held]
        pit, score = p.cdf(seen), p.logpdf(seen)
        if emulator.bins.lattice or atoms(y).any():  # anywhere within the step of the CDF
            gap = emulator.response.unit / 2 if emulator.bins.lattice else 2e-6 * np.ptp(y)
            pit = rng.uniform(*np.sort([p.cdf(seen - gap), p.cdf(seen + gap)], axis=0))
        sd = np.maximum(np.sqrt(p.variance), 1e-12 * np.ptp(y))  # 0 where every draw is clipped
        normal = stats.norm.logpdf(seen, p.mean, sd)
        if not emulator.bins.lattice:  # the score of a tied end is a probability, so clip there
            z, (low, high) = (seen - p.mean) / sd, atoms(y) > 0
            normal = np.where(low & (seen == y.min()), stats.norm.logcdf(z), normal)
            normal = np.where(high & (seen == y.max()), stats.norm.logsf(z), normal)
        scores = score, normal, blind.log_score(0 * x[held, :1], seen)
        parts.append((site[held], *scores, pit, (seen - p.mean) ** 2, p.variance))
        if sum(len(np.unique(part[0])) for part in parts) >= _ENOUGH_SITES:
            break
    return DensityScores(*map(np.concatenate, zip(*parts, strict=True)))
