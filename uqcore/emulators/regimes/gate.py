"""On which side of an edge a point lies: the sign of a process that has each run on its side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from uqcore.arrays import Array, Mask, blocks
from uqcore.emulators.base import State
from uqcore.emulators.gp.latent.field import MOST_SITES, WHITE, Field, fit_field
from uqcore.emulators.gp.latent.propagation import beyond
from uqcore.emulators.gp.process.kernels import MATERN
from uqcore.emulators.gp.process.paths import waves

DOF = 10.0  # Student-t errors allow for the kernel's parameters, which signs say little about
_FREQUENCIES = 128  # of a drawn edge: more would follow its covariance better, and take longer
SAME = 1e-8  # a point this near to a run is that run, whose side is known


@dataclass(frozen=True)
class Gate:
    """A `field` that has `signs` at its points. Methods take scaled points.

    Only the field's sign matters, but a normal approximation mistakes an uncertain scale for an
    uncertain sign, even far from the edge. So the scale ℓ = Σ sign_i f(u_i) is held at its
    mean, which takes c(u) c(u') / Var ℓ from the covariance, for c(u) = Cov(f(u), ℓ) = k(u)'w.
    """

    field: Field
    signs: Array

    @cached_property
    def _scale(self) -> tuple[Array, Array, float]:
        """The runs' prior covariance K, w = (I - BK) signs, and Var ℓ."""
        matrix = self.field.kernel.among(self.field.unit)
        w = self.field.inverse @ (self.field.sites.variances * self.signs)
        return matrix, w, float(self.signs @ matrix @ w)

    @cached_property
    def inverse(self) -> Array:
        """The matrix B + w w' / Var ℓ, with which the covariance is k - k'Bk."""
        _, w, variance = self._scale
        return self.field.inverse + np.outer(w, w) / variance

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.field.unit)

    def _known(self, unit: Array) -> Array:
        """Return the sign of each point that is a run, and 0 for the others."""
        return np.append(self.signs, 0)[self._tree.query(unit, distance_upper_bound=SAME)[1]]

    def chance(self, unit: Array) -> Array:
        """Return the probability that the field is positive."""
        mean, variance = self.field.marginal(unit, self.inverse)
        known = self._known(unit)
        return np.where(known, known > 0, special.stdtr(DOF, mean / np.sqrt(variance)))

    def left_out_chance(self, unit: Array) -> Array:
        """Return `chance`, as if a run at the same point had not been made."""
        mean, variance = self.field.marginal(unit, self.inverse)
        run = self._tree.query(unit, distance_upper_bound=SAME)[1]
        values, variances = (
            np.append(a, b)[run] for a, b in zip(self.field.sites, (0, np.inf), strict=True)
        )
        # Dividing the site out leaves the precision 1 / v - 1 / v_site.
        precision = np.maximum(1 / variance - 1 / variances, 1e-6 / variance)
        return special.stdtr(DOF, (mean / variance - values / variances) / np.sqrt(precision))

    def covariance(self, sets: Array, chance: Array) -> Array:
        """Return the `(s, m, m)` covariance of being positive, within sets of points `(s, m, d)`.

        The correlation of two signs is taken as (2 / π) asin ρ, which is exact for even chances.
        """
        field = self.field
        cross = field.kernel(sets.reshape(-1, sets.shape[-1]), field.unit)
        cross = cross.reshape(*sets.shape[:2], -1)
        latent = field.kernel.within(sets) - cross @ self.inverse @ cross.mT
        latent += WHITE * np.eye(sets.shape[1])
        sd, spread = np.sqrt(abs(latent.diagonal(0, 1, 2))), np.sqrt(chance * (1 - chance))
        correlation = (latent / sd[:, :, None] / sd[:, None]).clip(-1, 1)
        return 2 / np.pi * np.arcsin(correlation) * spread[:, :, None] * spread[:, None]

    def draws(self, count: int, rng: np.random.Generator) -> Callable[[Array], Mask]:
        """Draw whole edges: from `(n, d)` points to whether each is positive, `(count, n)`."""
        field, kernel, d = self.field, self.field.kernel, self.field.unit.shape[1]
        # Squared uniform numbers oversample the rare fast waves, and the amplitudes undo that.
        even = (np.arange(_FREQUENCIES) + rng.random()) / _FREQUENCIES
        frequencies = rng.normal(size=(d, _FREQUENCIES)) * MATERN.scale(even**2, rng)
        amplitudes = np.tile(kernel.size * np.sqrt(2 * even / _FREQUENCIES), 2)
        sizes = np.append(np.ones(1 + 2 * d), amplitudes)
        weights = sizes[:, None] * rng.normal(size=(len(sizes), count))

        def prior(unit: Array) -> Array:
            curved = waves(unit * kernel.rates, frequencies)
            return np.hstack([np.ones((len(unit), 1)), kernel.terms(unit), curved]) @ weights

        # Matheron's rule, first for the sites and then for the scale.
        (matrix, w, variance), seen = self._scale, prior(field.unit)
        noise = np.sqrt(field.sites.variances)[:, None] * rng.normal(size=seen.shape)
        pull = field.inverse @ (seen + noise)
        pull += np.outer(w, self.signs @ (seen - matrix @ pull)) / variance
        scales = np.sqrt(DOF / rng.chisquare(DOF, count))

        def positive(unit: Array) -> Mask:
            found = np.empty((count, len(unit)), bool)
            for rows in blocks(len(unit), len(sizes), elements=2**16):
                cross = kernel(unit[rows], field.unit)
                errors = scales * (prior(unit[rows]) - cross @ pull)
                found[:, rows] = cross @ field.alpha + errors.T > 0
            known = self._known(unit)
            return np.where(known, known > 0, found)

        return positive

    def state(self) -> State:
        return self.field.state() | {"signs": self.signs}

    @classmethod
    def restore(cls, state: State) -> "Gate":
        return cls(Field.restore(state), state["signs"])


def fit_gate(unit: Array, positive: Mask) -> tuple[Gate, float]:
    """Return the gate of some runs, and the log probability of their sides."""
    signs, kept = np.where(positive, 1.0, -1.0), np.arange(len(unit))
    if len(unit) > MOST_SITES:
        # The runs that a gate from a sample is least sure of, or has wrong, hold the edge.
        sides = (np.flatnonzero(positive), np.flatnonzero(~positive))
        # Each side gives up to a quarter of the sites.
        sample = np.concatenate([side[:: 1 + 4 * len(side) // MOST_SITES] for side in sides])
        mean, variance = fit_field(unit[sample], beyond(signs[sample]))[0].marginal(unit)
        margins = signs * mean / np.sqrt(variance)
        margins[sample] = -np.inf
        kept = np.argsort(margins)[:MOST_SITES]
    field, evidence = fit_field(unit[kept], beyond(signs[kept]))
    return Gate(field, signs[kept]), evidence
