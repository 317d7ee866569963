"""The likelihood of one output's observations (Kennedy and O'Hagan, 2001).

y ~ N(emulator's mean(θ), emulator's covariance(θ) + discrepancy's covariance + noise)
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import chdtri, ndtr

from uqcore.arrays import Array, Indices, blocks
from uqcore.emulators.gp.latent.propagation import Sites as StandIns
from uqcore.inference.calibration.discrepancy import ErrorPriors, Errors
from uqcore.inference.calibration.response import Response
from uqcore.inference.calibration.sites import Sites
from uqcore.inference.observations.censoring import Stretch, filtered, stretches
from uqcore.inference.observations.scales import Scale

MOST_DENSE = 250
"""The most sites for which each draw can afford a Cholesky factor of its own."""
# Of a variance: above what rounding costs a Cholesky factor, and far below any error.
_JITTER = 1e-11
_FIXED_RANK = 12  # patterns kept whole, at a cost of their square; the rest count as independent
_FEW_SITES = 60  # up to which even one length is cheap enough to leave off a grid
_NODES = ((MOST_DENSE, 96), (1000, 40), (np.inf, 20))  # by sites: each costs an eigendecomposition


@dataclass(frozen=True)
class Moments:
    """The observations' distribution under n draws, with the parts of its covariance."""

    values: Array  # (n, m), with a stand-in for each limit
    vagueness: Array  # (n, m), the further variance of those stand-ins
    mean: Array  # (n, m)
    emulator: Array  # (n, m, m), which more runs would shrink
    discrepancy: Array  # (n, m, m)
    noise: Array  # (n, m)
    dependence: Array | float  # between the errors
    fixed: Array  # (m, m), from dropped components and noise in the runs

    def covariance(self) -> Array:
        total = self.emulator + self.discrepancy
        total += self.fixed + self.dependence
        diagonal = np.einsum("nii->ni", total)
        diagonal += self.noise + self.vagueness + _JITTER * diagonal
        return total


@dataclass(frozen=True)
class _Rotated:
    """The problem in a basis where the noise and the discrepancy are both diagonal."""

    values: Array  # (m,)
    columns: Array  # (m, p + t): the design, the shared errors, then the lead of the fixed root
    rest: Array  # (m,), the variance in the remainder of that root
    eigenvalues: Array  # (m,)


@dataclass(frozen=True)
class Likelihood:
    sites: Sites
    response: Response
    priors: ErrorPriors
    spread: float
    """The sd of the simulator's output over the prior and the sites."""
    scale: Scale = field(default_factory=Scale)
    """That of the sites, the response and the errors."""
    _rotations: dict[bytes, _Rotated] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def dof(self) -> Array:
        return np.clip([score.dof for score in self.response.code.components.scores], 3.0, 1e6)

    def errors(self, z: Array, scores: Array) -> Errors:
        """Map normal scores to the unknowns. The factors (ν - 2) / χ²(ν) give Student-t errors."""
        inflation = (self.dof - 2) / chdtri(self.dof, ndtr(np.clip(scores, -8, 8)))
        return self.priors.errors(z, inflation)

    def noise(self, errors: Errors) -> Array:
        return self.sites.variance(errors.noise) + (1e-7 * self.spread) ** 2

    def take(self, sites: Indices) -> "Likelihood":
        return replace(self, sites=self.sites.take(sites), response=self.response.take(sites))

    def moments(self, theta: Array, errors: Errors) -> Moments:
        scores, roots = self._scores(theta, errors)
        spread, places = self.response.spread(roots), self.sites.places
        values = np.tile(self.sites.values, (len(theta), 1))
        vagueness = np.zeros_like(values)
        for stretch, part in self._stretches:
            found, own = part._limits(stretch.lead, scores, roots, errors)[1], stretch.own
            values[:, stretch.sites[own]] = found.values[:, own]
            vagueness[:, stretch.sites[own]] = found.variances[:, own]
        return Moments(
            values,
            vagueness,
            self.response.combine(scores),
            spread @ spread.mT,
            self.priors.covariance(places, places, errors),
            self.noise(errors),
            self.sites.dependence(errors.noise),
            self._fixed,
        )

    def __call__(self, theta: Array, errors: Errors) -> Array:
        """Return the log likelihood of n draws, less a constant that depends on the data alone."""
        (m, p), values = self.response.design.shape, np.empty(len(theta))
        width = p * len(self.response.anchors) + m
        width += max((len(s.sites) * (p + s.lead) for s, _ in self._stretches), default=0)
        for rows in blocks(len(theta), width, elements=2**20):
            part = errors[rows]
            scores, roots = self._scores(theta[rows], part)
            values[rows] = self._exact._density(scores, roots, part)
            for stretch, near in self._stretches:
                values[rows] += near._limits(stretch.lead, scores, roots, part)[0][
                    :, stretch.own
                ].sum(1)
        scatter, spare = self.sites.replicates()
        if spare:
            variance = errors.noise**2 + (1e-7 * self.spread) ** 2
            # Replicates add the density of their scatter about their own means.
            values -= (spare * np.log(variance) + scatter / variance) / 2
        return values

    @cached_property
    def _exact(self) -> "Likelihood":
        """This without the limits."""
        return self.take(np.flatnonzero(self.sites.side == 0)) if self.sites.side.any() else self

    def _density(self, scores: Array, roots: Array, errors: Errors) -> Array:
        if not len(self.sites):
            return np.zeros(len(scores))
        m, p = self.response.design.shape
        low_rank = self.priors.nodes or (self.priors.kernel is None and m > p + _FIXED_RANK)
        return (self._low_rank if low_rank else self._dense)(scores, roots, errors)

    @cached_property
    def _stretches(self) -> list[tuple[Stretch, "Likelihood"]]:
        sites = self.sites
        found = stretches(
            self.priors.axes.scaled(sites.places), sites.side, sites.series, sites.position
        )
        return [(each, self.take(each.sites)) for each in found]

    def _limits(
        self, lead: int, scores: Array, roots: Array, errors: Errors
    ) -> tuple[Array, StandIns]:
        """Return `filtered` of these sites, which are those of one stretch."""
        sites, spread = self.sites, self.response.spread(roots)
        columns = self.priors.covariance(sites.places, sites.places[:lead], errors)
        columns += spread @ spread[:, :lead].mT + self._fixed[:, :lead]
        columns += sites.dependence(errors.noise, lead)
        variance = (spread**2).sum(2) + self._fixed.diagonal() + (sites.offsets**2).sum(1)
        variance += self.noise(errors) + errors.sd[:, None] ** 2
        return filtered(self.response.combine(scores), variance, columns, sites.values, sites.side)

    def _scores(self, theta: Array, errors: Errors) -> tuple[Array, Array]:
        scores, roots = self.response.scores(theta)
        return scores, roots * np.sqrt(errors.inflation)[:, :, None, None]

    @cached_property
    def _fixed(self) -> Array:
        return self.response.fixed @ self.response.fixed.T

    def _dense(self, scores: Array, roots: Array, errors: Errors) -> Array:
        values, places = np.empty(len(scores)), self.sites.places
        residual, noise = self.sites.values - self.response.combine(scores), self.noise(errors)
        for rows in blocks(len(scores), len(places) ** 2, elements=2**16):
            spread = self.response.spread(roots[rows])
            total = self.priors.covariance(places, places, errors[rows])
            total += spread @ spread.mT + self._fixed + self.sites.dependence(errors.noise[rows])
            np.einsum("nii->ni", total)[:] += noise[rows]
            form, log_determinant = _solve(total, residual[rows])
            values[rows] = -(form + log_determinant) / 2
        return values

    def _low_rank(self, scores: Array, roots: Array, errors: Errors) -> Array:
        """Use Woodbury's identity about a diagonal matrix, at a cost linear in the sites."""
        values, noise = np.empty(len(scores)), self.noise(errors)
        weights = self._weights
        nodes, node = np.unique(errors.lengths, axis=0, return_inverse=True)
        for k, lengths in enumerate(nodes):
            rotated, members = self._rotated(lengths), np.flatnonzero(node == k)
            for part in blocks(len(members), rotated.columns.size):
                rows = members[part]
                diagonal = noise[rows] / weights + rotated.rest
                diagonal += errors.sd[rows, None] ** 2 * rotated.eigenvalues
                values[rows] = _woodbury(rotated, diagonal, scores[rows], roots[rows])
        return values - np.log(weights).sum() / 2 + self._decorrelation[1]

    @cached_property
    def _weights(self) -> Array:
        """The noise variances up to a common factor, by which a rotation divides them."""
        if self.priors.kernel is None and self.sites.correlation is None:
            return np.ones(len(self.sites))
        if self.sites.estimated:
            return self.sites.share
        return self.sites.known + (1e-7 * self.spread) ** 2

    @cached_property
    def _decorrelation(self) -> tuple[Array | None, float]:
        """L⁻¹ for the errors' correlations L L', if they have any, and its log determinant."""
        if (correlation := self.sites.correlation) is None:
            return None, 0.0
        lower = linalg.cholesky(correlation + _JITTER * np.eye(len(correlation)), lower=True)
        inverse = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)
        return inverse, float(np.log(inverse.diagonal()).sum())

    def _rotated(self, lengths: Array) -> _Rotated:
        if (key := lengths.tobytes()) not in self._rotations:
            scale, (leading, rest) = np.sqrt(self._weights), self._split_fixed
            target = self.sites.values - self.response.offset
            columns = [target, self.response.design, self.sites.offsets, leading]
            stack, turn = np.column_stack(columns) / scale[:, None], self._decorrelation[0]
            eigenvalues, rest = np.zeros(len(scale)), rest / self._weights
            if kernel := self.priors.kernel:
                places = self.sites.places
                matrix = self.priors.axes.correlation(kernel, places, places, lengths[None])[0]
                # With noise shape N and correlations K: N^-½ K N^-½ = V Λ V', each (m, m).
                matrix /= np.outer(scale, scale)
                matrix = matrix if turn is None else turn @ matrix @ turn.T
                eigenvalues, vectors = linalg.eigh(matrix, driver="evd")
                turn = vectors.T if turn is None else vectors.T @ turn
            if turn is not None:
                stack, rest = turn @ stack, turn**2 @ rest
            self._rotations[key] = _Rotated(stack[:, 0], stack[:, 1:], rest, eigenvalues.clip(0))
        return self._rotations[key]

    @cached_property
    def _split_fixed(self) -> tuple[Array, Array]:
        """Return the fixed root's leading columns, and the variance of the rest at each site."""
        fixed = leading = self.response.fixed
        if fixed.shape[1] > _FIXED_RANK:
            directions = fixed[np.linspace(0, len(fixed) - 1, _FIXED_RANK).astype(int)].T
            for _ in range(5):  # subspace iteration
                directions = np.linalg.qr(fixed.T @ (fixed @ directions))[0]
            leading = fixed @ directions
        return leading, np.maximum((fixed**2).sum(1) - (leading**2).sum(1), 0)


def affordable(priors: ErrorPriors, sites: Sites) -> ErrorPriors:
    """Put the lengths on one grid where the sites are many, so that factorisations are reused."""
    m = len(sites)
    most = MOST_DENSE if priors.free_lengths > 1 else _FEW_SITES
    if priors.kernel is None or sites.mixed or m <= most:
        return priors
    return replace(priors, tied=True, nodes=next(nodes for size, nodes in _NODES if m <= size))


def _woodbury(rotated: _Rotated, diagonal: Array, scores: Array, roots: Array) -> Array:
    """Return the log densities `(n,)` for covariances D + U U', where U = columns @ root.

    With M = I + U'D⁻¹U, the form is e'D⁻¹e - b'M⁻¹b for b = U'D⁻¹e, and the determinant |D| |M|.
    """
    (n, r, a), columns = scores.shape, rotated.columns
    residual = (rotated.values - scores.reshape(n, -1) @ columns[:, : r * a].T) / np.sqrt(diagonal)
    white = columns / np.sqrt(diagonal)[:, :, None]
    # Block diagonal, (n, p + t, p + t): each score's root, then I for the fixed columns.
    root = np.tile(np.eye(columns.shape[1]), (n, 1, 1))
    for k in range(r):
        root[:, k * a : (k + 1) * a, k * a : (k + 1) * a] = roots[:, k]
    inner = root.mT @ (white.mT @ white) @ root + np.eye(root.shape[1])
    explained, log_determinant = _solve(inner, (residual[:, None] @ white @ root)[:, 0])
    form = np.maximum((residual**2).sum(1) - explained, 0)
    return -(form + log_determinant + np.log(diagonal).sum(1)) / 2


def _solve(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Return v' A⁻¹ v and log det A, from the Cholesky factors of A bordered by v."""
    n, m = vectors.shape
    bordered = np.empty((n, m + 1, m + 1))
    bordered[:, :m, :m], bordered[:, m, :m], bordered[:, :m, m] = matrices, vectors, vectors
    # The factor's last row is L⁻¹v. The corner only has to keep the matrix positive definite.
    bordered[:, m, m] = 1e300
    np.einsum("nii->ni", bordered)[:] *= 1 + _JITTER
    factors = np.linalg.cholesky(bordered)
    diagonal = np.einsum("nii->ni", factors)[:, :m]
    return (factors[:, m, :m] ** 2).sum(1), 2 * np.log(diagonal).sum(1)
