"""Predictions of the real system: the calibrated simulator, corrected by the discrepancy.

Given θ and the errors everything is jointly Gaussian, so each prediction is a mixture of
Gaussians over posterior draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg
from scipy.special import log_ndtr, ndtr, ndtri

from uqcore.arrays import Array, Indices, blocks
from uqcore.emulators.quantiles import bracket_quantile
from uqcore.inference.calibration.corrections import Team
from uqcore.inference.calibration.discrepancy import Errors
from uqcore.inference.calibration.likelihood import Likelihood
from uqcore.inference.calibration.response import EmulatedCode, Readout, square_root
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.observations.scales import Scale
from uqcore.sampling.populations import truncated

STATISTICS = ("mean", "sd", "low", "high")
_SETTINGS_AT_ONCE = 32  # their joint covariance at each draw takes memory as their square
_CHEAP_SITES = 250  # beyond these, draws are cut as fast as a factorisation's cubic cost grows
_MOST_TEAMS = 500  # factorisations; more draws share those of their neighbours
_NODES = 7  # of a Gauss-Hermite rule, which gives the mean of a lognormal of sigma 2 to 0.1%


@dataclass(frozen=True)
class Gaussians:
    """At each of k places, an equal mixture of n Gaussians."""

    means: Array  # (n, k)
    variances: Array  # (n, k)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.means.var(0) + self.variances.mean(0))

    def quantile(self, p: float) -> Array:
        sd = np.sqrt(np.maximum(self.variances, 1e-300))
        each = self.means + ndtri(p) * sd
        centre, reach = self.means.mean(0), self.sd / np.sqrt(min(p, 1 - p))  # Chebyshev's bound
        low, high = np.maximum(each.min(0), centre - reach), np.minimum(each.max(0), centre + reach)
        low, high = bracket_quantile(
            lambda y: ndtr((y - self.means) / sd).mean(0), p, low, high, halvings=11
        )
        return (low + high) / 2

    def moments(self, scale: Scale) -> tuple[Array, Array]:
        """Return the mean and the sd in the output's units, if these are on `scale`."""
        if not scale.is_logarithmic:
            return self.means.mean(0), self.sd
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        y = scale.invert(self.means + nodes[:, None, None] * np.sqrt(self.variances))
        mean = np.average(y.mean(1), axis=0, weights=weights)
        return mean, np.sqrt(np.average(((y - mean) ** 2).mean(1), axis=0, weights=weights))

    def statistics(self, scale: Scale) -> Array:
        """Return those `moments` and the ends of the 95% interval, as `(4, k)`."""
        ends = (scale.invert(self.quantile(p)) for p in (0.025, 0.975))
        return np.stack([*self.moments(scale), *ends])


@dataclass(frozen=True)
class Forecast:
    simulator: Gaussians
    discrepancy: Gaussians
    real: Gaussians


def spaced(available: int, most: int, sites: int = 0) -> Indices:
    """Choose up to `most` evenly spaced draws: fewer if each needs a factorisation over `sites`."""
    # However many the sites, a fiftieth of the draws are kept, and at least three.
    affordable = max(int(most * (_CHEAP_SITES / max(sites, 1)) ** 3), most // 50, 3)
    return np.linspace(0, available - 1, min(available, most, affordable)).astype(int)


def simulated(code: EmulatedCode, theta: Array, cells: Readout) -> Gaussians:
    """Predict the simulator alone, under each value of θ."""
    means, variances = np.empty((2, len(theta), len(cells.centre)))
    for rows in blocks(len(theta), cells.basis.size):
        x = code.inputs(theta[rows], cells.settings)
        means[rows], variances[rows] = cells.centre, (cells.residual**2).sum(1)
        for score, column in zip(code.components.scores, cells.basis.T, strict=True):
            mean, covariance = score.joint(x[:, :, None])
            means[rows] += mean[:, cells.setting, 0] * column
            variances[rows] += covariance[:, cells.setting, 0, 0].clip(0) * column**2
    return Gaussians(means, variances)


def forecast(
    output: Likelihood,
    theta: Array,
    errors: Errors,
    controls: Array,
    coords: Array,
    spans: Array | None = None,
) -> Forecast:
    """Predict at new controls and coordinates, or over `spans` around them, from draws."""
    spans = np.zeros_like(coords) if spans is None else spans
    code, places = output.response.code, np.hstack([controls, coords])
    setting = np.unique(controls, axis=0, return_inverse=True)[1] // _SETTINGS_AT_ONCE
    groups = [np.flatnonzero(setting == k) for k in range(setting.max() + 1)]
    cells = [code.cells(controls[group], coords[group], spans[group]) for group in groups]
    parts = []
    for given in _conditioned(output, theta, errors, len(places)):
        # By simulator, discrepancy and real system; then by mean and variance.
        out = np.zeros((3, 2, *given.theta.shape[:2], len(places)))
        prior = given.errors.sd[:, None, None] ** 2
        for group, targets in zip(groups, cells, strict=True):
            mean, among, cross = _emulator(output, given, targets)
            variance = _variances(among, targets)[:, None]
            # For observations with covariance L L' and cross-covariance C, conditioning adds
            # (L⁻¹e)' L⁻¹C to a mean, and takes the squares of L⁻¹C from a variance.
            gain = given.inverse @ cross
            if output.priors.kernel:
                own = given.inverse @ output.priors.covariance(
                    output.sites.places, places[group], given.errors
                )
                out[1, 0][..., group], out[1, 1][..., group] = (
                    given.white @ own,
                    prior - _squares(own),
                )
                gain += own
            out[0, 0][..., group], out[0, 1][..., group] = mean, variance
            out[2, 0][..., group] = mean + given.white @ gain
            out[2, 1][..., group] = variance + prior - _squares(gain)
        parts.append(out.reshape(3, 2, -1, len(places)))
    return Forecast(*(Gaussians(m, v.clip(0)) for m, v in np.concatenate(parts, axis=2)))


def teams_of(
    output: Likelihood, theta: Array, errors: Errors, count: int, *, emulated: bool
) -> Iterator[Team]:
    """Split draws by the size of their errors. `emulated` corrects the emulator's error too."""
    distinct, which = np.unique(theta, axis=0, return_inverse=True)
    means, sites = output.response.mean(distinct), output.sites

    def covariances(given: _Given, places: Array) -> tuple[Array, Array]:
        cross = output.priors.covariance(sites.places, places, given.errors)[0]
        variances = np.full(len(places), given.errors.sd[0] ** 2)
        if not emulated:
            return cross, variances
        targets = output.response.code.cells(*np.hsplit(places, [sites.controls.shape[1]]))
        _, among, shared = _emulator(output, given, targets)
        return cross + shared[0], variances + _variances(among, targets)[0]

    for rows in np.array_split(np.lexsort([errors.noise, errors.sd]), min(count, len(theta))):
        leader = rows[[len(rows) // 2]]
        given = next(_conditioned(output, theta[leader], errors[leader], 0))
        misses = given.values[0] - means[which[rows]]
        yield Team(rows, misses, given.inverse[0], partial(covariances, given))


def _variances(among: Array, targets: Readout) -> Array:
    """Return the emulator's `(n, k)` variances, from its scores' covariances `among` settings."""
    each = np.diagonal(among, axis1=2, axis2=3)[:, :, targets.setting]
    return (each * targets.basis.T**2).sum(1) + (targets.residual**2).sum(1)


def _squares(matrices: Array) -> Array:
    return np.einsum("nmk,nmk->nk", matrices, matrices)[:, None]


def replicas(
    output: Likelihood,
    theta: Array,
    errors: Errors,
    new: Sites,
    *,
    each: int,
    rng: np.random.Generator,
) -> Array:
    """Draw `each` sets of readings per posterior draw, jointly at k new sites, as `(n, k)`."""
    places, cells = new.places, output.response.code.cells(new.controls, new.coords, new.spans)
    residual = cells.residual @ cells.residual.T * (cells.setting[:, None] == cells.setting)
    draws = []
    for given in _conditioned(output, theta, errors, len(places)):
        mean, among, cross = _emulator(output, given, cells)
        gain = given.inverse @ (
            cross + output.priors.covariance(output.sites.places, places, given.errors)
        )
        covariance = output.priors.covariance(places, places, given.errors) + residual
        for k, column in enumerate(cells.basis.T):
            scores = among[:, k][:, cells.setting][:, :, cells.setting]
            covariance += scores * np.outer(column, column)
        np.einsum("nii->ni", covariance)[:] += new.variance(given.errors.noise)
        covariance += new.dependence(given.errors.noise)
        # Given the observations, the mean gains (L⁻¹e)'G and the covariance loses G'G.
        centres = np.repeat(mean + given.white @ gain, each, axis=1)
        root = square_root(covariance - gain.mT @ gain)
        draws.append((centres + rng.standard_normal(centres.shape) @ root.mT).reshape(-1, len(new)))
    return np.vstack(draws)


@dataclass(frozen=True)
class LeftOut:
    """Each site's mean observation, predicted from the other sites. Arrays are `(m,)`."""

    corrected: Array
    simulator: Array
    score: Array
    """The observation as a standard normal score of its predictive distribution.

    For a limit, it is the mean score of the readings that would lie beyond it."""


def leave_one_out(output: Likelihood, theta: Array, errors: Errors) -> LeftOut:
    """Leave out each site with its replicates, by reweighting the draws.

    The weights are one over the site's density given the rest (Gelfand, Dey and Chang, 1992).
    """
    y, side, parts = output.sites.values, output.sites.side, []
    for given in _conditioned(output, theta, errors, 0):
        # With P = K⁻¹, the miss at site i is (P e)_i / P_ii, and its variance is 1 / P_ii.
        precision = _squares(given.inverse)
        miss = given.white @ given.inverse / precision + (y - given.values)
        found = miss, np.sqrt(abs(1 / precision - given.vagueness)), given.mean
        parts.append(np.reshape(np.broadcast_arrays(*found), (3, -1, len(y))))
    miss, sd, mean = np.concatenate(parts, axis=1)
    z = miss / sd
    weights = truncated(np.where(side, -log_ndtr(-side * z), z**2 / 2 + np.log(sd)))
    score = ndtri(np.clip((weights * ndtr(z)).sum(0), 1e-15, 1 - 1e-15))
    # The mean of a standard normal beyond t is ± φ(t) / P(beyond).
    beyond = side * np.exp(-(score**2) / 2 - log_ndtr(-side * score)) / np.sqrt(2 * np.pi)
    corrected, simulator = y - (weights * miss).sum(0), (weights * mean).sum(0)
    return LeftOut(corrected, simulator, np.where(side, beyond, score))


@dataclass(frozen=True)
class _Given:
    """n teams of draws. Each team shares the covariance K = L L' of its leader."""

    theta: Array  # (n, team, d)
    leaders: Array  # (n, d)
    errors: Errors
    values: Array  # (n, 1, m), as in `Moments`, like `vagueness`
    vagueness: Array
    inverse: Array  # (n, m, m), L⁻¹
    mean: Array  # (n, team, m), of the emulator at the sites
    white: Array  # (n, team, m), the residuals times L⁻¹


def _conditioned(
    output: Likelihood, theta: Array, errors: Errors, targets: int
) -> Iterator[_Given]:
    """Factorise the covariance at each draw or, where sites are many, once for several alike."""
    m, d = len(output.sites), theta.shape[1]
    size = len(theta) // len(spaced(len(theta), _MOST_TEAMS, m))
    order = np.lexsort([errors.noise, errors.sd])
    kept = np.linspace(0, len(order) - 1, len(order) // size * size).round().astype(int)
    teams = order[kept].reshape(-1, size)
    width = (m + targets) * max(m, size, min(targets, 500)) + output.response.loadings.size
    for rows in blocks(len(teams), width, elements=2**21):
        team, leaders = teams[rows], teams[rows, size // 2]
        moments = output.moments(theta[leaders], errors[leaders])
        factors = np.linalg.cholesky(moments.covariance())
        values, vagueness = moments.values[:, None], moments.vagueness[:, None]
        inverse = np.stack([linalg.lapack.dtrtri(factor.T)[0].T for factor in factors])
        mean = output.response.mean(theta[team].reshape(team.size, d)).reshape(*team.shape, m)
        white = (values - mean) @ inverse.mT
        yield _Given(
            theta[team], theta[leaders], errors[leaders], values, vagueness, inverse, mean, white
        )


def _emulator(output: Likelihood, given: _Given, targets: Readout) -> tuple[Array, Array, Array]:
    """Return the emulator's means at the targets, its scores' covariances among their settings,
    and its covariance `(n, m, k)` between the sites and the targets."""
    response, sites, (n, size, d) = output.response, output.response.cells, given.theta.shape
    everywhere = np.vstack([response.anchors, targets.settings])
    settings, where = np.unique(everywhere, axis=0, return_inverse=True)
    anchors, own = np.split(where, [len(response.anchors)])
    means, covariances = response.code.joint(given.leaders, settings)
    covariances *= given.errors.inflation[:, :, None, None]
    means = response.code.means(given.theta.reshape(n * size, d), settings) if size > 1 else means
    at = own[targets.setting]
    mean = targets.centre + np.einsum("nkt,tk->nt", means[:, :, at], targets.basis)
    # The scores' covariances between anchors and targets, (n, r, a, k), carried to the sites.
    links = covariances[:, :, anchors][..., at] * targets.basis.T[:, None]
    cross = response.design @ links.reshape(n, -1, len(at))
    # The residual is shared only by places at one setting of the controls.
    same = (sites.settings[:, None] == targets.settings).all(2)[sites.setting][:, targets.setting]
    cross += sites.residual @ targets.residual.T * same
    return mean.reshape(n, size, -1), covariances[:, :, own][..., own], cross
