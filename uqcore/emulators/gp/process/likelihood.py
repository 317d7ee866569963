"""The marginal likelihood of a process's parameters, with its gradient and information."""

from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from uqcore.arrays import Array
from uqcore.emulators.gp.process.model import JITTER, Model
from uqcore.emulators.gp.process.transforms import Transform

_SKEW_STEP = 1e-4  # of a central difference, whose error is about its square


class Factorisation:
    """Generalised least squares of `z` on the columns H of `basis`, under correlations A.

    Holds L⁻¹ for A = L L', and an orthonormal Q with L⁻¹H = Q R. The correlations are destroyed.
    """

    def __init__(self, matrix: Array, nugget: Array | float, basis: Array, z: Array) -> None:
        n = len(z)
        matrix.flat[:: n + 1] += nugget
        # A = L L', (n, n). A is symmetric, so its transpose serves as Fortran order with no copy.
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the correlation matrix is not positive definite")
        self.half_log_det = float(np.log(factor.diagonal()).sum())
        self.whitener: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        # L⁻¹H = Q R, with Q (n, q) and R (q, q). Then |H'A⁻¹H| = |R|².
        packed, reflectors = lapack.dgeqrf(self.whitener @ basis)[:2]  # numpy's qr is mostly checks
        self.q: Array = lapack.dorgqr(packed, reflectors)[0]
        r = packed[: len(reflectors)]
        self.half_log_det += float(np.log(np.abs(r.diagonal())).sum())
        self.r_inverse: Array = lapack.dtrtri(r if len(r) == 1 else np.triu(r))[0]
        # The whitened residual is e = (I - QQ') L⁻¹z, (n,).
        white = self.whitener @ z
        along = white @ self.q
        white -= self.q @ along
        # β = R⁻¹Q'L⁻¹z, (q,), and α = A⁻¹(z - Hβ) = L⁻ᵀe = Pz, (n,). Also z'Pz = e'e.
        self.beta, self.alpha = self.r_inverse @ along, white @ self.whitener
        self.dof = n - basis.shape[1]
        self.squares = float(white @ white) + n * 1e-14  # floored, for a mean that fits exactly

    def whiten(self, columns: Array) -> Array:
        """Return L⁻¹ `columns`, overwriting them if they are in Fortran order."""
        return blas.dtrmm(1.0, self.whitener, columns, lower=True, overwrite_b=True)

    def solve(self, columns: Array) -> tuple[Array, Array]:
        """Return the coefficients of the basis, and the kriging weights, for other outputs."""
        white = self.whitener @ columns
        along = self.q.T @ white
        return self.r_inverse @ along, self.whitener.T @ (white - self.q @ along)

    def projector(self) -> Array:
        """Return P = A⁻¹ - A⁻¹H (H'A⁻¹H)⁻¹ H'A⁻¹."""
        # A⁻¹ = L⁻ᵀL⁻¹, of which LAPACK fills the lower triangle.
        lower = lapack.dlauum(self.whitener, lower=True)[0]
        inverse = lower + lower.T
        inverse.flat[:: len(inverse) + 1] /= 2
        # P = A⁻¹ - T T', where T = L⁻ᵀQ is (n, q).
        trend = self.whitener.T @ self.q
        return blas.dgemm(-1.0, trend, trend.T, 1.0, inverse.T, overwrite_c=True).T

    def precisions(self) -> Array:
        """Return the diagonal of P: each run's precision, given the others."""
        whole = np.einsum("ij,ij->j", self.whitener, self.whitener)
        return np.maximum(whole - ((self.whitener.T @ self.q) ** 2).sum(axis=1), 1e-12 * whole)

    def left_out_errors(self) -> Array:
        """Return the error of each run given the others, α_i / P_ii (Dubrule, 1983)."""
        return self.alpha / self.precisions()


class MarginalLikelihood:
    """The likelihood at `theta`, with the mean's coefficients and the variance integrated out.

    `cost` = log|A| / 2 + log|H'A⁻¹H| / 2 + (n - q) log(z'Pz) / 2 is minus its logarithm, where z
    is the transformed output over the geometric mean of its slope (Box and Cox, 1964).
    """

    def __init__(
        self,
        model: Model,
        theta: Array,
        unit: Array,
        basis: Array,
        y: Array,
        relative_noise: Array | float = 1.0,
    ) -> None:
        self.model, self.theta, self.y = model, theta, y
        self._nuggets = model.nugget(theta) * relative_noise
        self.kernel = model.kernel(theta)
        self._velocities = model.coordinates(theta).velocities(unit)
        self.points = self._velocities[0]  # a point is its own derivative in the log rate
        self.matrix = self.kernel.among(self.points)
        nugget = JITTER + self._nuggets
        self.solved = Factorisation(self.matrix.copy(), nugget, basis, self._output(0.0))
        self.cost = self.solved.half_log_det + self.solved.dof / 2 * np.log(self.solved.squares)

    def _output(self, shift: float) -> Array:
        transform = self.model.transform(self.theta)
        return Transform(transform.skew + shift, transform.power).normalised(self.y)

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The gradient of `cost`, and the `(n, p)` working variates: dA/dθ times Pz."""
        model, alpha = self.model, self.solved.alpha
        precision = self.solved.dof / self.solved.squares
        # d cost = sum(W * dA) / 2, with W = P - αα' (n - q) / z'Pz, (n, n).
        weights = self.solved.projector()
        weights -= precision * alpha[:, None] * alpha
        # V[j, i, r] is the derivative of coordinate j of run i in its parameter r: (d, n, r).
        velocities = self._velocities.transpose(2, 1, 0)
        vectors = np.empty((*velocities.shape[:2], 1 + velocities.shape[2]))
        vectors[..., 0], vectors[..., 1:] = alpha, velocities * alpha[:, None]
        sums, products, totals, moved = self.kernel.slopes(
            self.points, self.matrix, weights, vectors
        )
        # By the chain rule through the coordinates. dA α = V (M α) - M (V α), for each j.
        slopes = list(np.einsum("jn,jnr->rj", sums, velocities))
        variates = list((velocities * products[..., :1] - products[..., 1:]).transpose(2, 0, 1))
        if self.kernel.shares is not None:
            slopes.insert(1, totals / 2)
            variates.insert(1, moved)
        # A categorical input's coordinates share their parameters, so their terms add up.
        if len(model.ties) < len(model.owners):
            slopes, variates = ([model.ties @ each for each in kind] for kind in (slopes, variates))
        if model.structure.skewed:
            # The skew moves z and not A: d cost = α' dz (n - q) / z'Pz, by central differences.
            change = (self._output(_SKEW_STEP) - self._output(-_SKEW_STEP)) / (2 * _SKEW_STEP)
            slopes.append([precision * alpha @ change])
            variates.append([-(2**0.5) * change])
        if model.structure.noisy:
            # For the log of the nugget, dA is the diagonal of the runs' own nuggets.
            slopes.append([(self._nuggets * weights.diagonal()).sum() / 2])
            variates.append([self._nuggets * alpha])
        return np.concatenate(slopes), np.concatenate(variates).T

    @cached_property
    def information(self) -> Array:
        """The average information (Gilmour, Thompson and Cullis, 1995): a cheap Hessian."""
        solved, variates = self.solved, self.derivatives[1]
        # For variates U, (n, p): (n - q) / (2 z'Pz) * (U'PU - U'αα'U / z'Pz), (p, p).
        white = solved.whitener @ variates
        white -= solved.q @ (solved.q.T @ white)
        scaling = solved.alpha @ variates
        gram = white.T @ white - scaling[:, None] * (scaling / solved.squares)
        return solved.dof / (2 * solved.squares) * gram
