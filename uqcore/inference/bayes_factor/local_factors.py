"""The Bayes factor of a code that is linear in its parameters (Damblin et al., 2016).

In units of the noise, the discrepancy adds σ² R(Ψ) to the observations' covariance. The local
Bayes factor at (σ², Ψ) has a closed form, and the Bayes factor is its mean over their priors.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, stats
from scipy.special import logsumexp

from uqcore.arrays import Array
from uqcore.emulators.kernel_names import DiscrepancyKernel
from uqcore.inference.calibration.discrepancy import Axes, Prior
from uqcore.inference.calibration.sites import Sites

_INFORMED = 3.0  # a direction of θ that the data know this much better than the prior is flat


@dataclass(frozen=True)
class Alternative:
    """The priors under "there is a discrepancy": σ² ~ InverseGamma(a, b) and Ψ ~ Beta(c, d).

    With no `a`, 1 / σ² is uniform on (0, 1), as in the intrinsic Bayes factor.
    """

    a: float | None = None
    b: float = 1.0
    c: float = 1.0
    d: float = 1.0

    def log_variance_density(self, variances: Array) -> Array:
        if self.a is None:
            return stats.pareto.logpdf(variances, 1)
        return stats.invgamma.logpdf(variances, self.a, scale=self.b)

    def sd_prior(self, noise: float) -> Prior:
        if self.a is None:
            return stats.pareto(2, scale=noise)
        return stats.gengamma(self.a, -2, scale=noise * np.sqrt(self.b))


@dataclass(frozen=True)
class Length:
    """The distribution of a correlation length along an axis, from that of Ψ."""

    alternative: Alternative
    kernel: DiscrepancyKernel
    span: float

    def ppf(self, p: Array) -> Array:
        ranges = stats.beta.ppf(p, self.alternative.c, self.alternative.d)
        return self.span * length_of(np.maximum(ranges, 1e-12), self.kernel)


def length_of(ranges: Array, kernel: DiscrepancyKernel) -> Array:
    """Return lengths over spans: R is exp(-|d| / Ψ), or a function of d² / Ψ."""
    return ranges if kernel == "exponential" else np.sqrt(ranges)


@dataclass(frozen=True)
class Contrasts:
    """The residuals, mapped so that they are independent and alike if the code is exact."""

    transform: Array  # (k, m)
    values: Array  # (k,)
    scale_known: bool
    scatter: float
    """The replicates' sum of squares, with `spare` degrees of freedom, if the scale is unknown."""
    spare: int


def contrasts(
    sites: Sites, residual: Array, slopes: Array, emulator: Array, noise: float
) -> Contrasts:
    """Integrate θ out of `residual = slopes @ θ + errors`, where θ is standard normal.

    `emulator` is the covariance of the code's own errors. If the sites' sd is to be estimated
    its prior is 1 / variance, that of θ is flat in the directions that the data inform, and
    `noise`, a rough value, serves only to weigh the emulator's errors and to find them.
    """
    # In units of the noise, the errors have covariance L L', (m, m); `white` is L⁻¹.
    base = (sites.covariance(noise) + emulator) / noise**2
    white = linalg.solve_triangular(
        linalg.cholesky(base, lower=True), np.eye(len(base)), lower=True
    )
    # With L⁻¹ slopes = U S V', the whitened residual has covariance U (I + S²) U'. A flat
    # prior removes a direction altogether.
    directions, found, _ = np.linalg.svd(white @ slopes / noise)
    sizes = np.pad(found, (0, len(base) - len(found)))
    kept = sizes < (_INFORMED if sites.estimated else np.inf)
    transform = (directions / np.sqrt(1 + sizes**2)).T[kept] @ white
    scatter, spare = sites.replicates()
    return Contrasts(
        transform, transform @ residual / noise, not sites.estimated, scatter / noise**2, spare
    )


@dataclass(frozen=True)
class LocalFactors:
    """Local Bayes factors at the nodes of a Gauss-Legendre rule in Ψ and log σ²."""

    data: Contrasts
    places: Array
    axes: Axes
    kernel: DiscrepancyKernel
    order: int = 4

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The nodes in Ψ, and their weights."""
        # Panels narrow towards 0, since a correlation changes with the logarithm of its length.
        return _panels([0, 1e-3, 1e-2, 0.04, 0.15, 0.45, 1], self.order)

    @cached_property
    def variances(self) -> tuple[Array, Array]:
        """The nodes in σ², and their weights."""
        # Half decades where the priors lie, then whole ones to far beyond the largest residual.
        top = np.log10(max(1e8, 1e4 * np.max(self.data.values**2, initial=0)))
        edges = np.append(np.arange(-3, 3, 0.5), np.arange(3, top + 1))
        nodes, weights = _panels(list(edges * np.log(10)), self.order)
        return np.exp(nodes), np.exp(nodes) * weights

    @cached_property
    def spectra(self) -> list[tuple[Array, Array]]:
        """The eigenvalues and eigenvectors of the contrasts' correlation at each Ψ."""
        spans, t, found = self.axes.spans(self.places), self.data.transform, []
        for length in length_of(self.ranges[0], self.kernel):
            lengths = length * np.where(spans > 0, spans, 1)[None]
            matrix = self.axes.correlation(self.kernel, self.places, self.places, lengths)[0]
            values, vectors = np.linalg.eigh(t @ matrix @ t.T)
            found.append((values.clip(0), vectors))
        return found

    def of(self, values: Array, scatter: Array) -> Array:
        """Return the log local factors `(n, ranges, variances)` of n sets of contrasts.

        With S the generalised sum of squares and V = I + σ² R, each is -(S(V) - S(I) + log det V)
        / 2. If the scale is unknown, ν log(S(V) / S(I)) replaces the difference.
        """
        total, maps = (values**2).sum(1, keepdims=True), []
        for eigenvalues, vectors in self.spectra:
            # For R = U Λ U': S(V) = Σ (U'v)² / (1 + σ² λ), as (n, variances).
            scales = 1 + np.outer(eigenvalues, self.variances[0])
            form = (values @ vectors) ** 2 @ (1 / scales)
            if self.data.scale_known:
                change = form - total
            else:
                rest = scatter[:, None] + 1e-100
                dof = values.shape[1] + self.data.spare
                change = dof * np.log((form + rest) / (total + rest))
            maps.append(-(change + np.log(scales).sum(0)) / 2)
        return np.stack(maps, axis=1)

    @cached_property
    def observed(self) -> Array:
        return self.of(self.data.values[None], np.array([self.data.scatter]))[0]

    def log_weights(self, alternative: Alternative) -> tuple[Array, Array]:
        """Return the log prior probabilities of the nodes in Ψ, and of those in σ²."""
        nodes, weights = self.ranges
        ranges = stats.beta.logpdf(nodes, alternative.c, alternative.d) + np.log(weights)
        variances = alternative.log_variance_density(self.variances[0]) + np.log(self.variances[1])
        return ranges - logsumexp(ranges), variances - logsumexp(variances)

    def log_factor(self, alternative: Alternative) -> float:
        ranges, variances = self.log_weights(alternative)
        return float(logsumexp(self.observed + ranges[:, None] + variances))


def _panels(edges: list[float], order: int) -> tuple[Array, Array]:
    x, w = np.polynomial.legendre.leggauss(order)
    pieces = [(a + (b - a) * (x + 1) / 2, (b - a) * w / 2) for a, b in pairwise(edges)]
    nodes, weights = np.concatenate(pieces, axis=1)
    return nodes, weights
