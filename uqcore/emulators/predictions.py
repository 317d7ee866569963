"""What the predictive distributions share: Student-t errors, limits, and a mixture's moments."""

from collections.abc import Iterable
from functools import reduce
from operator import add

import numpy as np
from scipy import special

from uqcore.arrays import Array
from uqcore.emulators.base import Prediction
from uqcore.emulators.limits import Limits

FEWEST_DOF = 3.0
"""The fewest whole degrees of freedom at which a Student-t variable has a variance."""


def student_scale(variance: Array | float, dof: float) -> Array:
    """Return the scale of a Student-t variable, whose variance is scale² ν / (ν - 2)."""
    return np.sqrt(variance * (1 - 2 / dof))


def piled(p: Array, y: Array, limits: Limits | Array) -> Array:
    """Correct the probability `p` of at most `y`, when what would pass a limit rests on it."""
    low, high = limits
    return np.where(y >= high, 1, np.where(y < low, 0, p))


def mixture_moments(parts: Iterable[tuple[Array | float, Array, Array]]) -> tuple[Array, Array]:
    """Return m = Σ w m_k and Σ w (v_k + (m_k - m)²), from each part's w, m_k and v_k."""
    parts = list(parts)
    mean = reduce(add, (weight * own for weight, own, _ in parts))
    terms = (weight * (variance + (own - mean) ** 2) for weight, own, variance in parts)
    return mean, reduce(add, terms)


class StudentPrediction(Prediction):
    """Student-t errors with these moments, cut back to the limits if there are any."""

    def __init__(
        self, mean: Array, variance: Array, dof: float, limits: Limits | Array | None = None
    ) -> None:
        self._centre, self._dof, self._limits = mean, dof, limits
        self.mean, self.variance = self._held(mean), variance

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        low, high = self._uncut_interval(level)
        return self._held(low), self._held(high)

    def cdf(self, y: Array) -> Array:
        y = np.broadcast_to(y, np.broadcast_shapes(np.shape(y), self.mean.shape))
        p = self._uncut_cdf(y)
        return p if self._limits is None else np.where(np.isnan(p), p, piled(p, y, self._limits))

    def _held(self, y: Array) -> Array:
        return y if self._limits is None else np.clip(y, *self._limits)

    def _uncut_interval(self, level: float) -> tuple[Array, Array]:
        half = student_scale(self.variance, self._dof) * special.stdtrit(self._dof, (1 + level) / 2)
        return self._centre - half, self._centre + half

    def _uncut_cdf(self, y: Array) -> Array:
        scale = student_scale(self.variance, self._dof)
        with np.errstate(all="ignore"):
            p = special.stdtr(self._dof, (y - self._centre) / scale)
        return np.where(scale == 0, y >= self.mean, p)
