"""The posterior of a process's parameters: its mode, its evidence, and draws from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from uqcore.arrays import Array
from uqcore.emulators.gp.process.likelihood import MarginalLikelihood
from uqcore.emulators.gp.process.model import Model, Structure
from uqcore.emulators.gp.training import Training
from uqcore.sampling.hamiltonian import CHAINS, hamiltonian

_GUESS_WEIGHT = 3.0  # the guess at a group's spread counts as this many inputs
_SECANTS = 3  # older ones were measured too far from where the search now stands
_LONGEST_STEP = 2  # in a log parameter: the quadratic model is not believed farther
# Levenberg's damping is multiplied by these after a step that fails, one that gains under half of
# its promise, and one that gains more. They are conventions, which change only the path.
_AFTER_FAILURE, _AFTER_POOR, _AFTER_GOOD = 4, 1.5, 0.3
_LEAST_CURVATURE = 0.2  # Powell's value, as a share of the curvature that was expected


class Effort(NamedTuple):
    """A search ends at a step that gains less log density than `tolerance`, or after `steps`."""

    tolerance: float = 0.02
    """Far less than changes a structure's weight."""
    steps: int = 60

    def for_runs(self, n: int) -> "Effort":
        """Loosen the tolerance in proportion beyond 100 runs, as the log density grows so too."""
        return self._replace(tolerance=self.tolerance * max(1, n / 100))


class ParameterPosterior:
    """The posterior for one structure, standing at its mode.

    The search starts from the parameters `start`, by group, and takes damped Newton steps with
    the average information, corrected by the last few secants. Between steps, the spread of
    each group's prior moves to its own estimate (MacKay, 1992): inputs that act alike share
    what is known of their length scales, and inert ones are free to fall away.
    """

    def __init__(
        self, structure: Structure, runs: Training, start: Mapping[str, Array], effort: Effort
    ) -> None:
        self.structure, self.runs, self.basis = structure, runs, runs.basis(structure.mean)
        self.model = model = Model(structure, runs.scaling.owners, runs.fixed_transform)
        theta = np.concatenate([start.get(k, model.centre[s]) for k, s in model.slots.items()])
        self.spreads = dict(model.spreads)
        self.precision = model.precision(self.spreads)
        while (at := self._likelihood(theta)) is None:
            theta[model.rates] += 1
        self.at = at
        self._climb(effort)

    def _likelihood(self, theta: Array) -> MarginalLikelihood | None:
        theta = np.minimum(np.maximum(theta, self.model.low), self.model.high)
        try:
            return MarginalLikelihood(
                self.model,
                theta,
                self.runs.unit,
                self.basis,
                self.runs.scaled,
                self.runs.relative_noise,
            )
        except np.linalg.LinAlgError:
            return None

    def _cost(self, at: MarginalLikelihood | None) -> float:
        if at is None:
            return np.inf
        offset = at.theta - self.model.centre
        return at.cost + offset @ self.precision @ offset / 2

    def _gradient(self, at: MarginalLikelihood) -> Array:
        return at.derivatives[0] + self.precision @ (at.theta - self.model.centre)

    def _climb(self, effort: Effort) -> None:
        secants: list[tuple[Array, Array]] = []
        damping, identity = 1.0, np.eye(len(self.at.theta))
        for _ in range(effort.steps):
            at, slope = self.at, self._gradient(self.at)
            # A parameter at a bound stays there while the slope pushes it outwards.
            slope[np.where(slope > 0, at.theta <= self.model.low, at.theta >= self.model.high)] = 0
            hessian = at.information + self.precision
            for move, change in secants[-_SECANTS:]:
                hessian = _secant_update(hessian, move, change + self.precision @ move)
            # Levenberg's step, -(H + λI)⁻¹ g, shortened if a parameter would move too far.
            step = -np.linalg.solve(hessian + damping * identity, slope)
            step /= max(1, np.abs(step).max() / _LONGEST_STEP)
            # The gain that the quadratic model promises: -g's - s'Hs / 2.
            expected = float(-slope @ step - step @ hessian @ step / 2)
            if expected < effort.tolerance / 4:  # so far below that it is not worth trying
                return
            new = self._likelihood(at.theta + step)
            gain = self._cost(at) - self._cost(new)
            if new is None or gain <= 0:
                damping = _AFTER_FAILURE * damping + expected / float(step @ step)
                continue
            damping *= _AFTER_GOOD if gain > expected / 2 else _AFTER_POOR
            secants.append((new.theta - at.theta, new.derivatives[0] - at.derivatives[0]))
            self.at = new
            self._revise_spreads()
            if max(gain, expected) < effort.tolerance:
                return

    def _revise_spreads(self) -> None:
        covariance = np.linalg.inv(self.at.information + self.precision)
        for name, slot in self.model.slots.items():
            theta, block = self.at.theta[slot], covariance[slot, slot]
            if (d := len(theta)) > 1:
                # spread² = Σ(θ - mean θ)² / γ, where γ of the d - 1 contrasts are set by the
                # runs. The guess is added to both as `_GUESS_WEIGHT` more inputs.
                known = max(d - 1 - (block.trace() - block.sum() / d) / self.spreads[name] ** 2, 0)
                about = theta - theta.sum() / d
                squares = about @ about + _GUESS_WEIGHT * self.model.spreads[name] ** 2
                self.spreads[name] = np.sqrt(squares / (known + _GUESS_WEIGHT))
        self.precision = self.model.precision(self.spreads)

    @property
    def groups(self) -> dict[str, Array]:
        """The mode, by group of parameters."""
        return {name: self.at.theta[slot] for name, slot in self.model.slots.items()}

    @property
    def noise(self) -> float:
        """The variance that the nugget stands for, in the units of the scaled output."""
        return self.model.nugget(self.at.theta) * self.at.solved.squares / len(self.runs.rows)

    @property
    def left_out_error(self) -> float:
        """The root mean square leave-one-out error, on the scale of `noise`."""
        return float(np.sqrt(np.mean(self.at.solved.left_out_errors() ** 2)))

    @cached_property
    def root(self) -> Array:
        """A triangular square root of the covariance in Laplace's approximation."""
        factor = linalg.cholesky(self.at.information + self.precision)
        return linalg.solve_triangular(factor, np.eye(len(factor)))

    @property
    def determined(self) -> float:
        """The effective number of parameters: those that the runs, not the prior, have set."""
        return float((self.root * (self.at.information @ self.root)).sum())

    @cached_property
    def evidence(self) -> float:
        """The log probability of the runs under this structure, by Laplace's approximation.

        So that means can be compared, the coefficients beside the constant are charged for as if
        they had the normal prior that suits them best.
        """
        solved = self.at.solved
        # The constant that `cost` leaves out: log Γ(ν/2) - (ν/2) log π, for ν = n - q.
        value = special.gammaln(solved.dof / 2) - solved.dof / 2 * np.log(np.pi)
        if slopes := len(solved.beta) - 1:
            # k coefficients with prior N(0, τ²), at τ² = mean E β², cost k (log 2πτ² + 1) / 2.
            variances = solved.squares / solved.dof * (solved.r_inverse[1:] ** 2).sum(axis=1)
            value -= (
                slopes / 2 * (np.log(2 * np.pi * np.mean(solved.beta[1:] ** 2 + variances)) + 1)
            )
        for name, spread in self.spreads.items():
            # The log prior of a spread that has moved from its guess.
            ratio = self.model.spreads[name] / spread if spread else 1.0
            value -= _GUESS_WEIGHT * ((ratio**2 - 1) / 2 - np.log(ratio))
        # Occam's factor: (log|prior precision| - log|posterior precision|) / 2.
        value += np.log(self.root.diagonal()).sum() + np.linalg.slogdet(self.precision)[1] / 2
        return float(value - self._cost(self.at))

    def laplace(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Draw opposite pairs from the normal approximation."""
        offsets = rng.normal(size=(-(-count // 2), len(self.root))) @ self.root.T
        draws = self.at.theta + np.vstack([offsets, -offsets])[:count]
        return list(np.clip(draws, self.model.low, self.model.high))

    def mcmc(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Draw from several chains of Hamiltonian Monte Carlo."""

        def log_density(points: Array) -> tuple[Array, Array]:
            values, slopes = np.full(len(points), -1e30), np.zeros_like(points)
            for chain, theta in enumerate(points):
                if (at := self._likelihood(theta)) and (at.theta == theta).all():
                    values[chain], slopes[chain] = -self._cost(at), -self._gradient(at)
            return values, slopes

        draws = hamiltonian(log_density, self.at.theta, self.root, -(-count // CHAINS), rng=rng)
        return list(np.clip(np.concatenate(draws)[:count], self.model.low, self.model.high))


def _secant_update(hessian: Array, step: Array, change: Array) -> Array:
    """Return the BFGS update of a Hessian, with Powell's damping to keep it positive definite."""
    expected = hessian @ step
    curvature = step @ expected
    if (seen := step @ change) < _LEAST_CURVATURE * curvature:
        share = (1 - _LEAST_CURVATURE) * curvature / (curvature - seen)
        change, seen = expected + (change - expected) * share, _LEAST_CURVATURE * curvature
    # H + y y' / s'y - Hs (Hs)' / s'Hs, for step s and change of gradient y.
    pair = np.array([change, expected])
    return hessian + pair.T @ (pair / [[seen], [-curvature]])
