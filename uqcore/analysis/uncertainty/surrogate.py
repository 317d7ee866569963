"""An emulated output as the uncertainty and sensitivity analyses see it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqcore.arrays import Array, Indices, blocks
from uqcore.emulators.base import Draws, Emulator
from uqcore.space import Space

Functions = Callable[[Array], Array]
"""Several versions of r scores: `(n, d)` points to `(count, n, r)` values."""
_PROBES, _COSTLY_PROBES = 256, 64  # points that standardise the scores, which need only be rough


@dataclass(frozen=True)
class Surrogate:
    """k cells as `centre + basis @ scores(x)`. A scalar output has one cell and one score.

    Averages over the inputs are taken of the r scores and carried to the cells afterwards, so
    their cost does not depend on k.
    """

    centre: Array  # (k,)
    basis: Array  # (k, r)
    best: Functions
    """The emulator's mean, as a single function."""
    draws: Functions
    residual: Array  # (k,)
    """The variance of the patterns that the scores leave out."""
    noise: Array  # (k,)
    """The variance of the runs' own scatter."""
    limits: Array | None = None  # (2, k)
    relative_noise: Callable[[Array], Array] | None = None
    """For a noisy scalar, the variance of the scatter at some points, over `noise`."""

    @classmethod
    def of(
        cls, emulator: Emulator, space: Space, count: int, *, rng: np.random.Generator
    ) -> "Surrogate":
        """Return the mean of an emulator, and `count` functions drawn from it."""
        parts = emulator.components()
        drawn = [score.draws(count, rng=rng) for score in parts.scores]
        first = parts.scores[0]
        noisy = len(parts.basis) == len(parts.scores) == 1 and first.noise_variance
        return cls(
            parts.centre,
            parts.basis,
            lambda x: np.stack([score.mean(x) for score in parts.scores], axis=-1)[None],
            lambda x: np.stack([draw(x) for draw in drawn], axis=-1),
            np.square(parts.residual).sum(1),
            parts.basis**2 @ np.array([score.noise_variance for score in parts.scores]),
            parts.limits,
            (lambda x: first.noise_at(x) / first.noise_variance) if noisy else None,
        ).standardised(space.sample(_PROBES, rng=rng))

    @classmethod
    def of_draws(cls, draws: Draws, space: Space, *, rng: np.random.Generator) -> "Surrogate":
        """Return a scalar that is known only through posterior draws."""
        zero = np.zeros(1)
        return cls(
            zero,
            np.ones((1, 1)),
            lambda x: draws(x).mean(0)[None, :, None],
            lambda x: draws(x)[..., None],
            zero,
            zero,
        ).standardised(space.sample(_COSTLY_PROBES, rng=rng))

    @classmethod
    def constant(cls, values: Array, count: int) -> "Surrogate":
        """Return an output that no input changes."""
        zero = np.zeros(len(values))
        best, draws = (lambda x, m=m: np.zeros((m, len(x), 1)) for m in (1, count))
        return cls(values, zero[:, None], best, draws, zero, zero)

    def held(self, y: Array, cells: slice = slice(None)) -> Array:
        """Return `(..., cells)` values within their limits."""
        return y if self.limits is None else np.clip(y, *self.limits[:, cells])

    def offsets(self, thresholds: Sequence[float]) -> Array:
        """Return `(k, t)` thresholds less the centres, which rounding cannot lift a floor above."""
        rounding = 1e-12 * abs(self.basis).sum(1) + 4e-16 * abs(self.centre) * self.basis.any(1)
        return np.array(thresholds)[None] - self.centre[:, None] + rounding[:, None]

    def standardised(self, x: Array) -> "Surrogate":
        """Return the same output with scores near 0 and of size 1, whose squares lose no digits."""
        scores = self.best(x)[0]
        shift, scale = scores.mean(0), np.where(np.ptp(scores, axis=0) > 0, scores.std(0), 1)
        return replace(
            self,
            centre=self.centre + self.basis @ shift,
            basis=self.basis * scale,
            best=lambda x: (self.best(x) - shift) / scale,
            draws=lambda x: (self.draws(x) - shift) / scale,
        )

    def average(self) -> "Surrogate":
        """Return the scalar that is the average over the cells that are not missing."""
        present = ~np.isnan(self.centre)
        weights = self.basis[present].mean(0)[:, None]
        return Surrogate(
            self.centre[present].mean(keepdims=True),
            np.ones((1, 1)),
            lambda x: self.best(x) @ weights,
            lambda x: self.draws(x) @ weights,
            np.zeros(1),
            np.zeros(1),
        )

    def variance(self, scores: Array) -> Array:
        """Return each cell's variance over `(n, r)` scores."""
        covariance = np.atleast_2d(np.cov(scores.T))
        return np.einsum("kr,kr->k", self.basis @ covariance, self.basis).clip(0)

    @cached_property
    def _pairs(self) -> tuple[Indices, ...] | None:
        """The pairs of scores, unless the cells are fewer and so cheaper to work with."""
        k, r = self.basis.shape
        return np.triu_indices(r) if r * (r + 1) // 2 < k else None

    def product(self, a: Array, b: Array) -> Array:
        """Average the product of two `(count, n, r)` sets of scores over the n points.

        The `(count, p)` result is packed: it can be added and scaled, and `unpack` turns it into
        the average product in each cell, b' M b for the cell's row b of the basis.
        """
        if self._pairs is None:
            return np.einsum("cnk,cnk->ck", a @ self.basis.T, b @ self.basis.T) / a.shape[1]
        moments = a.swapaxes(1, 2) @ b / a.shape[1]
        i, j = self._pairs
        return np.where(i == j, 0.5, 1) * (moments[:, i, j] + moments[:, j, i])

    def unpack(self, packed: Array) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of cells, each with the `(cells, ...)` values of `(..., p)` products."""
        flat = np.ascontiguousarray(packed.reshape(-1, packed.shape[-1]).T)
        for block in blocks(len(self.basis), max(flat.shape), elements=2**21):
            if self._pairs is None:
                values = flat[block]
            else:
                i, j = self._pairs
                values = (self.basis[block, i] * self.basis[block, j]) @ flat
            yield block, values.reshape(-1, *packed.shape[:-1])

    def summed(self, packed: Array) -> Array:
        """Return the sum over all cells of `(..., p)` products."""
        if self._pairs is None:
            return packed.sum(-1)
        return packed @ (self.basis.T @ self.basis)[self._pairs]
