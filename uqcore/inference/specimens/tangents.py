"""Each specimen's readings near its own values: their errors, and a linear model of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import log_ndtr

from uqcore.arrays import Array
from uqcore.emulators.gp.latent.propagation import beyond, matching
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.specimens.readings import SpecimenReadings

FUNCTIONS = 32
"""How many draws of the emulator show its errors, to about an eighth of their size."""
_SHARED = 4  # patterns of those errors that the specimens have in common; the rest are their own


@dataclass(frozen=True)
class Tangent:
    """Arrays are over the m rows. `turn` makes each specimen's errors independent."""

    readings: SpecimenReadings
    level: Array
    slopes: Array  # (m, d), so that the simulator gives about level + slopes u, at scores u
    shared: Array  # (m, g): patterns of the emulator's error, and then the instruments' offsets
    blocks: Sequence[Array]
    """For each specimen, the covariance of the rest of the emulator's error."""
    turn: sparse.csr_array
    noise: Array
    """After the turn, like the next two: the errors' variance, over any unknown sd squared."""
    emulator: Array
    unexplained: Array
    """A further variance in the linear model alone: what it misses, and a stand-in's vagueness."""
    values: Array
    """The readings, with a stand-in for each limit."""

    def variance(self, noise: Array) -> Array:
        size = noise**2 if self.readings.sites.estimated else np.ones(len(noise))
        return size[:, None] * self.noise + self.emulator

    def log_likelihoods(self, fitted: Array, noise: Array) -> Array:
        """Return that of each specimen with readings, given `(n, m)` values of the real system."""
        sites, variance = self.readings.sites, self.variance(noise)
        z = (self.turn @ (sites.values - fitted).T).T / np.sqrt(variance)
        terms = -(z**2 + np.log(variance)) / 2
        if (limited := sites.side != 0).any():
            terms[:, limited] = log_ndtr(-sites.side[limited] * z[:, limited])
        terms[:, self.readings.is_out] = 0
        return np.add.reduceat(terms, self.readings.starts, axis=1)

    @cached_property
    def turned(self) -> tuple[Array, Array, Array, sparse.csr_array]:
        """The slopes, the shared patterns, the misses of `level`, and the map of places to rows."""
        places, place = self.readings.places
        rows = np.arange(len(place))
        spread = sparse.csr_array((np.ones(len(rows)), (rows, place)), (len(rows), len(places)))
        parts = self.slopes, self.shared, self.values - self.level, spread
        return tuple(self.turn @ part for part in parts)

    def if_exact(self) -> "Tangent":
        """Return it as it would be if the emulator had no error."""
        shared = self.shared * (np.arange(self.shared.shape[1]) >= _SHARED)
        return replace(self, shared=shared, emulator=1e-6 * self.emulator)


def tangent(
    readings: SpecimenReadings,
    functions: Sequence[Callable[[Array], Array]],
    u: Array,
    theta: Array,
    errors: Errors,
    *,
    is_rough: bool,
) -> Tangent:
    """Regress each specimen's values on `(n, specimens, d)` draws u of its scores.

    `functions` are draws of each of the emulator's scores. While the draws are `is_rough`, what
    the regression misses counts as an error of the emulator, which keeps the next draws cautious.
    """
    sites, cells, simulated = readings.sites, readings.cells, readings.mean(theta)
    inverse = np.linalg.pinv((u - u.mean(0)).swapaxes(0, 1))
    slopes = np.einsum("mdn,nm->md", inverse[readings.specimen], simulated)
    residuals = simulated - np.einsum("nmd,md->nm", u[:, readings.specimen], slopes)
    level = residuals.mean(0)
    residuals = (residuals - level) / np.sqrt(len(u))
    sd = np.sqrt(sites.variance(errors.noise)[0]) + 1e-7 * readings.spread
    shared, own = _emulator_errors(readings, functions, np.median(theta, axis=0), sd)
    own = np.vstack([own, residuals]) if is_rough else own
    turns, blocks = [], []
    noise, emulator = sites.known + sites.share, np.empty(len(sites))
    for rows in readings.groups:
        dropped = cells.residual[rows] @ cells.residual[rows].T
        dropped *= cells.setting[rows, None] == cells.setting[rows]
        block = own[:, rows].T @ own[:, rows] + dropped
        block += (1e-7 * readings.spread) ** 2 * np.eye(len(rows))
        turn, emulator[rows] = np.eye(len(rows)), block.diagonal()
        if len(exact := np.flatnonzero((sites.side[rows] == 0) & ~readings.is_out[rows])):
            # For the noise's shape N and the emulator's E: V' N V = I, and V' E V is diagonal.
            alone = replace(sites.take(rows[exact]), offsets=np.zeros((len(exact), 0)))
            values, vectors = linalg.eigh(block[np.ix_(exact, exact)], alone.covariance(1.0))
            turn[np.ix_(exact, exact)] = vectors.T
            noise[rows[exact]], emulator[rows[exact]] = 1.0, abs(values)
        turns.append(turn)
        blocks.append(block)
    whole = sparse.csr_array(sparse.block_diag(turns))
    unexplained, values = ((whole @ residuals.T) ** 2).sum(1) * (not is_rough), sites.values.copy()
    if (limited := sites.side != 0).any():
        # A sharp edge is blurred to the draws' own spread, or its stand-in would hug it.
        variance = sd[limited] ** 2 + emulator[limited] + simulated[:, limited].var(0)
        _, slope, curvature = beyond(sites.side[limited], values[limited])(
            simulated[:, limited], variance
        )
        # The normal reading whose log density has the same mean slope and curvature over the draws.
        found = matching(simulated[:, limited].mean(0), variance, slope.mean(0), curvature.mean(0))
        values[limited] = found.values
        unexplained[limited] += found.variances
    unexplained[readings.is_out] = np.inf
    shared = np.hstack([shared, sites.offsets])
    return Tangent(
        readings, level, slopes, shared, blocks, whole, noise, emulator, unexplained, values
    )


def _emulator_errors(
    readings: SpecimenReadings,
    functions: Sequence[Callable[[Array], Array]],
    theta: Array,
    sd: Array,
) -> tuple[Array, Array]:
    """Return the `(m, _SHARED)` patterns that matter most beside `sd`, and a root of the rest.

    Specimens that are alike share the emulator's error, so it does not average out among them.
    """
    x, scores = readings.inputs(theta[None])[0], readings.code.components.scores
    drawn = [f(x) - score.mean(x) for f, score in zip(functions, scores, strict=True)]
    errors = readings.combine(drawn) / np.sqrt(FUNCTIONS)
    directions = np.linalg.eigh((errors / sd) @ (errors / sd).T)[1][:, ::-1]
    patterns = directions.T @ errors
    return patterns[:_SHARED].T, patterns[_SHARED:]
