"""Values that many runs share exactly, such as no damage at all."""

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.emulators.gp.latent.field import MOST_SITES
from uqcore.emulators.gp.latent.propagation import beyond, propagate
from uqcore.emulators.gp.pool import PooledEmulator
from uqcore.emulators.gp.process.conditioned import Censoring, Process
from uqcore.emulators.gp.training import Training
from uqcore.emulators.limits import fewest_tied

_GRAIN = 1e-13  # of the output's range: a principal component's ties are only this exact
_FEW_VALUES = 4  # an output with no more values than this is all plateaus
_EXACT = 1e-3  # of the output's range: a smooth fit that predicts ties so well needs no plateau
# Conventions, which trade missed plateaus for the chance ties of a rounded output. A plateau has
# this many times the usual ties, and one between the ends has this many runs, and one in ten.
_UNUSUAL, _FEWEST_WITHIN, _ONE_IN = 3, 5, 10


def find_plateaus(runs: Training) -> list[Mask]:
    """Return the runs on each plateau."""
    y, n = runs.y[runs.rows], len(runs.rows)
    ordered = np.sort(y)
    starts = ordered[np.append(True, np.diff(ordered) > _GRAIN * runs.span)]
    group = np.searchsorted(starts, y, side="right") - 1
    counts = np.bincount(group)
    needed = np.full(len(counts), max(_FEWEST_WITHIN, n / _ONE_IN))
    needed[[0, -1]] = fewest_tied(n)
    common = counts >= needed
    if len(counts) > _FEW_VALUES:
        usual = counts.mean() if common.sum() > _FEW_VALUES else counts[~common].mean()
        common &= counts >= _UNUSUAL * usual
    return [group == k for k in np.flatnonzero(common)]


def is_gridded(runs: Training) -> bool:
    """Say whether some input repeats its values, which gives ties where there is no plateau."""
    return any(1 < len(np.unique(column)) <= len(column) / 2 for column in runs.unit.T)


def predicts_ties(pool: PooledEmulator, tied: Mask) -> bool:
    runs = pool.runs
    errors = (pool.leave_one_out().mean - runs.y)[runs.rows[tied]]
    return bool(np.sqrt(np.mean(errors**2)) < _EXACT * runs.span)


def censored(pool: PooledEmulator, runs: Training, signs: Array) -> tuple[PooledEmulator, float]:
    """Carry a pool on past a floor or a ceiling, where the output is cut off (Tobin, 1958).

    The pool has seen the `runs` whose sign is 0. The others say only that it is below their value
    (-1) or above it (1). Also return the log probability that the pool gave to that.
    """
    flat = np.flatnonzero(signs)
    if len(flat) > MOST_SITES:
        p = pool.predict(runs.x[runs.rows[flat]])
        margins = signs[flat] * (p.mean - runs.y[runs.rows[flat]]) / np.sqrt(p.variance + 1e-300)
        flat = flat[np.argsort(margins)[:MOST_SITES]]
    x, unit = runs.x[runs.rows[flat]], runs.unit[flat]
    both = runs.take(np.append(np.flatnonzero(signs == 0), flat))
    both = both.with_noise_field(pool.runs.noise_field)
    members, evidences = [], []
    for old in pool.members:
        (mean,), (covariance,) = old.joint(x, unit, len(flat))
        # Where the runs explain nearly everything, rounding leaves some eigenvalues below 0.
        values, vectors = np.linalg.eigh(covariance)
        covariance = vectors * abs(values) @ vectors.T
        noise = old.noise * both.relative_noise[-len(flat) :] + 1e-8 * covariance.diagonal().max()
        edges = old.transform.forward(runs.scaled[flat]) - mean
        sites, evidence, _ = propagate(covariance + np.diag(noise), beyond(signs[flat], edges))
        shares = sites.variances / (old.variance * old.inflation)
        new = Process(
            both, old.structure, old.theta, Censoring(mean + sites.values, shares, old.variance)
        )
        new.inflation, new.noisy = old.inflation, old.noisy
        members.append(new)
        evidences.append(evidence)
    evidence = np.logaddexp.reduce(np.log(pool.weights) + evidences)
    return PooledEmulator(members, pool.weights, pool.dof), float(evidence)
