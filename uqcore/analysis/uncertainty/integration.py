"""Averages over the inputs, with the emulator's error and the sampling error in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from uqcore.analysis.uncertainty.surrogate import Functions, Surrogate
from uqcore.arrays import Array, Indices

REPLICATES = 8  # samples whose scatter gives the error; with more, each is smaller and less even
_FEWEST_POINTS = 16  # in a sample, or half that in a thinned one: fewer are hardly stratified


class Estimate(NamedTuple):
    """Values with the ends of their 95% intervals."""

    value: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, versions: Array) -> "Estimate":
        """Summarise the last axis, which holds the best value and then draws of it."""
        value = versions[..., 0]
        low, high = np.moveaxis(quantiles(versions[..., 1:], [0.025, 0.975]), -1, 0)
        return cls(value, np.minimum(low, value), np.maximum(high, value))

    @classmethod
    def joined(cls, parts: Sequence["Estimate"]) -> "Estimate":
        return cls(*(np.concatenate(ends) for ends in zip(*parts, strict=True)))

    def map(self, function: Callable[[Array], Array]) -> "Estimate":
        """Apply an increasing function, or a rearrangement, to the values and their ends."""
        return Estimate(*map(function, self))

    def within(self, low: float, high: float) -> "Estimate":
        """Return the values with an interval that says nothing but their limits."""
        return Estimate(self.value, np.full_like(self.low, low), np.full_like(self.high, high))

    def at_most(self, bound: "Estimate") -> "Estimate":
        return Estimate(*map(np.minimum, self, bound))

    def at(self, index: object) -> "Estimate":
        return self.map(lambda values: values[index])  # type: ignore[call-overload]


def quantiles(sample: Array, probabilities: Sequence[float], *, offset: float = 0) -> Array:
    """Return quantiles of the last axis, several times faster than numpy over many short rows.

    The i-th smallest value stands for (i - offset) / (n + 1 - 2 offset). Offset 0 gives exact
    coverage from independent draws, and 1/2 suits a stratified sample.
    """
    ordered, n = np.sort(sample, axis=-1), sample.shape[-1]
    rank = np.clip(np.asarray(probabilities) * (n + 1 - 2 * offset) + offset - 1, 0, n - 1)
    below, above = ordered[..., np.floor(rank).astype(int)], ordered[..., np.ceil(rank).astype(int)]
    return below + rank % 1 * (above - below)


@dataclass(frozen=True)
class Integral:
    """A statistic of the emulated function. The first axis of each array is its version."""

    replicates: Array
    """Of the emulator's mean, on each of several independent samples."""
    drawn: Array
    """Of each drawn function, on the first of those samples."""

    @property
    def shifts(self) -> Array:
        """How far each draw is from the mean. The sample is common, so its error cancels."""
        return self.drawn - self.replicates[0]

    def versions(self, rng: np.random.Generator, *, expected: bool = False) -> Array:
        """Return the best value, then one value per draw with both errors in it.

        The sampling error is multivariate Student-t with the replicates' covariance, so it
        cancels in a ratio as it should. The best value is that of the emulator's mean or, if
        `expected`, the expectation over the emulator.
        """
        r, count = len(self.replicates), len(self.drawn)
        centre = self.replicates.mean(0)
        # Σ z_i (replicate_i - centre) / sqrt(r χ²) is Student-t, as the mean's error is.
        weights = rng.normal(size=(count, r)) / np.sqrt(r * rng.chisquare(r - 1, (count, 1)))
        errors = self.shifts + np.tensordot(weights, self.replicates - centre, 1)
        best = centre + self.shifts.mean(0) if expected else centre
        return np.concatenate([best[None], centre + errors])


@dataclass(frozen=True)
class Sampler:
    """Independently scrambled Sobol' samples (Owen, 1997), each of `size` points, a power of 2.

    Inputs early in `order` get the sequence's leading coordinates, which are the most even.
    """

    size: int
    order: Indices
    rng: np.random.Generator

    def points(self, copies: int) -> Array:
        """Return `(copies, size, d)` uniform points, of which the copies are independent."""
        d = len(self.order)
        # The points are multiples of 2^-30. Half of that keeps them off 0, where a score is
        # infinite.
        u = qmc.Sobol(copies * d, rng=self.rng).random(self.size) + 2.0**-31
        return u.reshape(self.size, d, copies).transpose(2, 0, 1)[..., np.argsort(self.order)]

    def thinned(self, factor: int) -> "Sampler":
        return Sampler(max(self.size // factor, _FEWEST_POINTS // 2), self.order, self.rng)

    def integrate(
        self, statistic: Callable[[Functions, Array], Array], surrogate: Surrogate, copies: int = 1
    ) -> Array:
        """Return the `Integral.versions` of `statistic(functions, points)`, an average.

        The mean is cheap, so it is evaluated on every sample, and the draws on one only.
        """
        samples = [self.points(copies) for _ in range(REPLICATES)]
        replicates = np.concatenate([statistic(surrogate.best, u) for u in samples])
        return Integral(replicates, statistic(surrogate.draws, samples[0])).versions(self.rng)


def replicate_size(samples: float) -> int:
    """Return the power of 2 that makes all the replicates together nearest to `samples` points."""
    return max(_FEWEST_POINTS, int(2 ** round(np.log2(samples / REPLICATES))))
