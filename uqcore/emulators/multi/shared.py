"""One correlation function of the inputs, shared by the columns of a matrix of outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from uqcore.arrays import Array
from uqcore.emulators.gp.pool import PooledEmulator
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.likelihood import Factorisation
from uqcore.emulators.gp.process.model import GROUPS
from uqcore.emulators.gp.training import Training
from uqcore.emulators.multi.cells import Fit
from uqcore.emulators.predictions import FEWEST_DOF

Profile = Callable[[Array], tuple[float, Array]]
"""From the `(r, r)` matrix Z'PZ to a cost per degree of freedom, and its gradient in Z'PZ."""

_ESTIMATED = 400  # the runs from which the parameters are estimated: a step's time is cubic
_JITTER = 1e-10  # more than a scalar fit's, as this search cannot step back from a failure
_SEARCH = {"maxiter": 50, "ftol": 1e-6}  # a bound on the time; it starts from the pilot's mode


def plain_process(x: Array, y: Array, fit: Fit) -> Process:
    """Fit one Student-t process, with the user's kernel and mean."""
    pool = fit(x, y, pool="single", length_scales="mode", transform="none")
    assert isinstance(pool, PooledEmulator)
    return pool.members[0]


@dataclass(frozen=True)
class Shared:
    """The correlations A of the runs, under the structure and parameters of `pilot`."""

    pilot: Process

    @cached_property
    def projector(self) -> Array:
        """P = A⁻¹ - A⁻¹H (H'A⁻¹H)⁻¹ H'A⁻¹, over the distinct runs."""
        return self.pilot.solved.projector()

    def squares(self, z: Array) -> Array:
        """Return Z'PZ, which is the covariance between columns times the degrees of freedom."""
        z = z[self.pilot.runs.rows]
        return z.T @ self.projector @ z

    def left_out_errors(self, z: Array) -> Array:
        """Return each column's sum of squared leave-one-out errors."""
        # The error of run i is (Pz)_i / P_ii.
        errors = self.projector @ z[self.pilot.runs.rows] / self.projector.diagonal()[:, None]
        return (errors**2).mean(0) * len(z)

    def condition(self, y: Array, variance: float | None = None) -> PooledEmulator:
        """Return the process of one column, with its own variance or with the one given."""
        old = self.pilot.runs
        columns = {k: getattr(old.scaling, k) for k in ("logarithmic", "categorical", "periods")}
        runs = Training(old.x, y, naming=old.naming, mean=old.mean, transform="none", **columns)
        process = Process(runs, self.pilot.structure, self.pilot.theta)
        if variance is not None and runs.span:
            process.inflation = variance / (process.variance * runs.span**2)
        return PooledEmulator([process], np.ones(1), float(max(process.dof, FEWEST_DOF)))

    def refit(self, z: Array, profile: Profile) -> "Shared":
        """Return the posterior mode for `(n, r)` outputs, at one factorisation for each step.

        The cost is r (log|A| + log|H'A⁻¹H|) / 2 + (n - q) profile(Z'PZ), less the log prior.
        """
        pilot, model = self.pilot, self.pilot.model
        runs = pilot.runs.subset(_ESTIMATED, np.random.default_rng(0))
        z, basis = z[runs.rows], runs.basis(pilot.structure.mean)
        prior = model.precision({name: group.spread for name, group in GROUPS.items()})

        def objective(theta: Array) -> tuple[float, Array]:
            kernel, points = model.kernel(theta), model.coordinates(theta)(runs.unit)
            matrix, nugget = kernel(points, points), model.nugget(theta)
            solved = Factorisation(matrix.copy(), _JITTER + nugget, basis, z[:, 0])
            projector = solved.projector()
            alpha = projector @ z
            cost, slope = profile(z.T @ alpha)
            # d cost = sum(W * dA) / 2, with W = r P - 2 (n - q) PZ G Z'P for its slope G.
            weights = z.shape[1] * projector - 2 * solved.dof * alpha @ slope @ alpha.T
            sums, _, totals, _ = kernel.slopes(points, matrix, weights, points.T[:, :, None])
            parts = [model.ties @ (sums * points.T).sum(1)]
            if kernel.shares is not None:
                parts.append(model.ties @ totals / 2)
            if pilot.structure.noisy:
                parts.append(np.array([nugget * weights.trace() / 2]))
            pull = prior @ (theta - model.centre)
            cost = z.shape[1] * solved.half_log_det + solved.dof * cost
            return cost + (theta - model.centre) @ pull / 2, np.concatenate(parts) + pull

        bounds = optimize.Bounds(model.low, model.high)
        found = optimize.minimize(objective, pilot.theta, jac=True, bounds=bounds, options=_SEARCH)
        return Shared(Process(pilot.runs, pilot.structure, found.x))
