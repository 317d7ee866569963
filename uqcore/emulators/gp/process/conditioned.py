"""One Student-t process, conditioned on the runs. Its outputs are scaled and transformed."""

from functools import cache, cached_property

import numpy as np
from scipy import special

from uqcore.arrays import Array, blocks
from uqcore.emulators.gp.process.likelihood import Factorisation
from uqcore.emulators.gp.process.model import JITTER, Model, Structure
from uqcore.emulators.gp.training import Training

_SLIGHT_BEND = 0.02  # skew times sd: the mean is then within a hundredth of an sd of the median


@cache
def _quadrature(dof: float) -> tuple[Array, Array]:
    """Return nodes and weights for a Student-t variable of unit variance."""
    nodes, weights = special.roots_hermitenorm(9)
    nodes, weights = special.stdtrit(dof, special.ndtr(nodes)), weights / weights.sum()
    return nodes / np.sqrt(weights @ nodes**2), weights


class Process:
    """The process for given parameters, with the coefficients and the variance integrated out.

    With correlations t(x) to the runs and basis h(x), the mean is h'β + t'A⁻¹(z - Hβ), and the
    covariance is σ² (k(x, x') - t'A⁻¹t + r'(H'A⁻¹H)⁻¹r), where r = h - H'A⁻¹t and
    σ² = z'Pz / (n - q - 2) (O'Hagan, 2006). It is multiplied by `inflation`. Methods take points
    both in physical units, `x`, and scaled, `unit`.
    """

    def __init__(self, runs: Training, structure: Structure, theta: Array) -> None:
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

    @cached_property
    def solved(self) -> Factorisation:
        """The factorisation, with the least jitter that rounding allows."""
        basis, z = self.runs.basis(self.structure.mean), self.transform.forward(self.runs.scaled)
        jitter = JITTER * max(1, len(z) / 1000)
        while True:
            try:
                matrix = self.kernel.among(self.points)
                return Factorisation(matrix, jitter + self.nugget, basis, z)
            except np.linalg.LinAlgError:
                jitter *= 10

    @property
    def variance(self) -> float:
        """The estimate of σ²."""
        return self.solved.squares / max(self.dof - 2, 1)

    @property
    def noise(self) -> float:
        return self.nugget * self.variance if self.noisy else 0.0

    @property
    def jitter(self) -> float:
        """The share of σ² that is white but not noise, and so counts as uncertainty."""
        return max(self.solved.nugget - self.nugget * self.noisy, JITTER)

    @cached_property
    def straight(self) -> bool:
        """Whether the transform bends so little over an error that the mean is the median."""
        if self.transform.linear:
            return True
        variance = self.inflation * self.leave_one_out()[1].mean()
        return bool(
            abs(self.transform.skew) * variance**0.5 < _SLIGHT_BEND and not self.transform.power
        )

    def moments(self, mean: Array, variance: Array, dof: float) -> tuple[Array, Array]:
        """Return the mean and variance of a Student-t variable once the transform is undone."""
        if self.transform.linear:
            return mean, variance
        nodes, weights = _quadrature(dof)
        values = self.transform.inverse(mean[..., None] + np.sqrt(variance)[..., None] * nodes)
        centre = self.transform.inverse(mean) if self.straight else values @ weights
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
        squares = self.solved.squares
        # σ² is estimated without the run too, which takes α_i² / P_ii from z'Pz.
        others = np.maximum(squares - errors * self.solved.alpha, 1e-12 * squares)
        variance = (others / max(self.dof - 3, 1) if self.dof > 1 else squares) / precisions
        return self.transform.forward(self.runs.scaled) - errors, variance
