"""One Student-t process, conditioned on the runs. Its outputs are scaled and transformed."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from uqcore.arrays import Array, blocks
from uqcore.emulators.gp.process.likelihood import Factorisation
from uqcore.emulators.gp.process.model import JITTER, Model, Structure
from uqcore.emulators.gp.training import Training

_SLIGHT_BEND = 0.02  # skew times sd: the mean is then within a hundredth of an sd of the median
_REACH = 8  # typical errors: a limit that is farther from the runs does not move the mean
_NODES, NODES_AT_LIMIT = 9, 31  # a limit puts a kink in what is integrated
_NEGLIGIBLE = 1e-7  # a node with less weight lies so far out that a heavy tail would give it sway


@cache
def _quadrature(dof: float, count: int) -> tuple[Array, Array]:
    """Return nodes and weights for a Student-t variable of unit variance."""
    nodes, weights = special.roots_hermitenorm(count)
    nodes, weights = nodes[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]
    nodes, weights = special.stdtrit(dof, special.ndtr(nodes)), weights / weights.sum()
    return nodes / np.sqrt(weights @ nodes**2), weights


class Censoring(NamedTuple):
    """What stands for the last runs, where they show only that the process is past a limit."""

    values: Array
    shares: Array
    """The variances of those values, over σ²."""
    variance: float
    """σ², as the other runs gave it."""


class Process:
    """The process for given parameters, with the coefficients and the variance integrated out.

    With correlations t(x) to the runs and basis h(x), the mean is h'β + t'A⁻¹(z - Hβ), and the
    covariance is σ² (k(x, x') - t'A⁻¹t + r'(H'A⁻¹H)⁻¹r), where r = h - H'A⁻¹t and
    σ² = z'Pz / (n - q - 2) (O'Hagan, 2006). It is multiplied by `inflation`. Methods take points
    both in physical units, `x`, and scaled, `unit`.
    """

    def __init__(
        self, runs: Training, structure: Structure, theta: Array, censoring: Censoring | None = None
    ) -> None:
        self.censoring = censoring
        self.runs, self.structure, self.theta = runs, structure, theta
        self.inflation = 1.0
        self.noisy = structure.noisy
        """If False, a nugget stands for detail too fine to follow, and not for noise."""
        self.model = Model(structure, runs.scaling.owners, runs.fixed_transform)
        self.kernel, self.transform = self.model.kernel(theta), self.model.transform(theta)
        self.trend, self.nugget = runs.trend(structure.mean), self.model.nugget(theta)
        self.coordinates = self.model.coordinates(theta)
        self.points = self.coordinates(runs.unit)
        self.dof = len(self.points) - self.trend.size
        self.limits = (np.array(runs.limits) - runs.low) / (runs.span or 1)
        self.z, self._blur = self.transform.forward(runs.scaled), np.zeros(len(self.points))
        if censoring:
            self.z = np.append(self.z[: -len(censoring.values)], censoring.values)
            self._blur[-len(censoring.values) :] = censoring.shares

    @cached_property
    def _factorised(self) -> tuple[Factorisation, float, Array]:
        """The factorisation, the least jitter that rounding allows, and the whole diagonal."""
        # Rounding errors add up over the runs, so the jitter starts higher beyond a thousand.
        basis, jitter = self.runs.basis(self.structure.mean), JITTER * max(1, len(self.z) / 1000)
        while True:
            diagonal = jitter + self.nugget * self.runs.relative_noise + self._blur
            try:
                matrix = self.kernel.among(self.points)
                return Factorisation(matrix, diagonal, basis, self.z), jitter, diagonal
            except np.linalg.LinAlgError:
                jitter *= 10

    @property
    def solved(self) -> Factorisation:
        return self._factorised[0]

    @property
    def diagonal(self) -> Array:
        """What is added to each run's correlation with itself."""
        return self._factorised[2]

    @property
    def variance(self) -> float:
        """The estimate of σ²."""
        if self.censoring:
            return self.censoring.variance
        return self.solved.squares / max(self.dof - 2, 1)

    @property
    def noise(self) -> float:
        return self.nugget * self.variance if self.noisy else 0.0

    @property
    def jitter(self) -> float:
        """The share of σ² that is white but not noise, and so counts as uncertainty."""
        return self._factorised[1] + (0.0 if self.noisy else self.nugget)

    @cached_property
    def _typical_sd(self) -> float:
        return float(np.sqrt(self.inflation * self.leave_one_out()[1].mean()))

    @cached_property
    def limited(self) -> bool:
        """Whether a limit is near enough to the runs to cut off some of their predictions."""
        finite = self.limits[np.isfinite(self.limits)]
        if not (finite.size and self.runs.span):
            return False
        distance = abs(self.transform.forward(finite)[:, None] - self.z).min()
        return bool(self.censoring or distance < _REACH * self._typical_sd)

    @cached_property
    def straight(self) -> bool:
        """Whether the output bends so little over an error that the mean is the median."""
        if self.limited or self.transform.linear:
            return not self.limited
        bend = abs(self.transform.skew) * self._typical_sd
        return bend < _SLIGHT_BEND and not self.transform.power

    def output(self, z: Array) -> Array:
        """Return the scaled outputs for values of the process."""
        return np.clip(self.transform.inverse(z), *self.limits)

    def moments(self, mean: Array, variance: Array, dof: float) -> tuple[Array, Array]:
        """Return the mean and variance of the `output` for a Student-t variable."""
        if self.transform.linear and not self.limited:
            return self.output(mean), variance
        nodes, weights = _quadrature(dof, NODES_AT_LIMIT if self.limited else _NODES)
        values = self.output(mean[..., None] + np.sqrt(variance)[..., None] * nodes)
        centre = self.output(mean) if self.straight else values @ weights
        return centre, (values - centre[..., None]) ** 2 @ weights

    def mean(self, x: Array, unit: Array) -> Array:
        mean, points = self.trend(x, unit) @ self.solved.beta, self.coordinates(unit)
        for rows in blocks(len(x), len(self.points)):
            mean[rows] += self.kernel(points[rows], self.points) @ self.solved.alpha
        return mean

    def marginal(self, x: Array, unit: Array) -> tuple[Array, Array]:
        """Return the noise-free mean and variance at each point."""
        basis, points = self.trend(x, unit), self.coordinates(unit)
        mean, share, n = np.empty(len(x)), np.empty(len(x)), len(self.points)
        # At least 512 points at a time, to be worth a pass over the (n, n) whitener.
        for rows in blocks(len(x), n, elements=max(2**17, 512 * n)):
            mean[rows], white, gap = self.condition(basis[rows], points[rows])
            share[rows] = self.unexplained(white, gap)
        return mean, share * (self.variance * self.inflation)

    def joint(self, x: Array, unit: Array, size: int) -> tuple[Array, Array]:
        """Return the noise-free means and covariances of successive sets of `size` points."""
        points = self.coordinates(unit)
        mean, white, gap = self.condition(self.trend(x, unit), points)
        points, white, gap = (a.reshape(len(x) // size, size, -1) for a in (points, white, gap))
        # k - w w' + g g' for each set, (sets, size, size), in place to save memory.
        share = self.kernel.within(points)
        share -= white @ white.mT
        share += gap @ gap.mT
        share[:, np.arange(size), np.arange(size)] = self.unexplained(white, gap)
        share *= self.variance * self.inflation
        return mean.reshape(-1, size), share

    def condition(self, basis: Array, points: Array) -> tuple[Array, Array, Array]:
        """Return the mean `(m,)`, w = L⁻¹t as `(m, n)` and g = R⁻ᵀr as `(m, q)`.

        The covariance of two points is then σ² (k - w·w' + g·g').
        """
        solved, cross = self.solved, self.kernel(points, self.points)
        mean = basis @ solved.beta + cross @ solved.alpha
        white = solved.whiten(cross.T).T
        return mean, white, basis @ solved.r_inverse - white @ solved.q

    def unexplained(self, white: Array, gap: Array) -> Array:
        """Return each point's variance as a share of σ², from the results of `condition`."""
        share = np.maximum(1 - np.vecdot(white, white) + np.vecdot(gap, gap), 0)
        return share + self.jitter

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return each distinct run's mean and variance, with noise, given the others."""
        # The error of run i is α_i / P_ii, and its variance σ² / P_ii (Dubrule, 1983).
        precisions = self.solved.precisions()
        errors = self.solved.alpha / precisions
        if self.censoring:
            return self.z - errors, self.variance * (1 / precisions - self._blur).clip(JITTER)
        squares = self.solved.squares
        # σ² is estimated without the run too, which takes α_i² / P_ii from z'Pz.
        others = np.maximum(squares - errors * self.solved.alpha, 1e-12 * squares)
        variance = (others / max(self.dof - 3, 1) if self.dof > 1 else squares) / precisions
        return self.z - errors, variance
