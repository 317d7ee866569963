"""Random Fourier features: a finite basis whose inner products approximate a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special
from scipy.stats import qmc

from uqcore.arrays import Array, Mask, Seed
from uqcore.emulators.gp.scaling import logged
from uqcore.emulators.kernel_names import SMOOTHNESS, DensityKernel

_DOF = {name: 2 * order for name, order in SMOOTHNESS.items()}
LENGTH_SD = 1.5  # of the normal prior of each log length scale: a factor of 20 is plausible
LENGTH_BOUNDS = (-4, 6)  # of its search: from finer than the features can follow, to inert
_FREQUENCIES = 128  # more would follow the kernel better, at a cubic cost
_MARGIN = 0.05  # of a range: a convention, since runs stop a little short of each end


def _usual_log_length(d: int) -> float:
    """The prior's centre is the distance from the middle of the box to a corner."""
    return float(np.log(np.sqrt(d) / 2))


def spectrum(kernel: DensityKernel, frequency: Array) -> Array:
    """Return the log spectral density of a kernel of one input and unit length, less a constant."""
    if kernel == "gaussian":
        return -(frequency**2) / 2
    return -(_DOF[kernel] + 1) / 2 * np.log1p(frequency**2 / _DOF[kernel])


@dataclass(frozen=True)
class Box:
    """Maps the runs' inputs onto [-1/2, 1/2], with one column per level of a categorical input."""

    logarithmic: Sequence[int]
    levels: Sequence[int]
    """The number of levels of each input, or 0 for a number."""
    low: Array
    high: Array

    @classmethod
    def around(cls, x: Array, logarithmic: Sequence[int], categorical: Sequence[int]) -> Self:
        levels = [int(x[:, i].max()) + 1 if i in categorical else 0 for i in range(x.shape[1])]
        return cls(list(logarithmic), levels, x.min(0), x.max(0))

    def __call__(self, x: Array) -> Array:
        ends = logged(np.vstack([self.low, self.high, x]), self.logarithmic)
        span = ends[1] - ends[0]
        u = (ends[2:] - ends[0] - span / 2) / np.where(span > 0, span, np.inf)
        return np.hstack(
            [
                (x[:, [i]] == np.arange(count)) - 0.5 if count else u[:, [i]]
                for i, count in enumerate(self.levels)
            ]
        )

    def outside(self, x: Array) -> Mask:
        """Flag the points that lie beyond the runs."""
        return np.asarray((np.abs(self(x)) > 0.5 + _MARGIN).any(1))


@dataclass(frozen=True)
class Fourier:
    """Features of points of the box: a linear trend, then p cosines and p sines.

    With frequencies w drawn from the spectral density of a stationary kernel k, the sum over
    w of cos(w'u) cos(w'v) + sin(w'u) sin(w'v), divided by p, has mean k(u - v) (Rahimi and
    Recht, 2007). A long length scale also switches off an input's linear term.
    """

    frequencies: Array  # (d, p), for unit length scales
    log_lengths: Array  # (d,)

    @classmethod
    def draw(cls, d: int, kernel: DensityKernel, *, rng: Seed, count: int = _FREQUENCIES) -> Self:
        """Draw normal frequencies for the Gaussian kernel, and Student ones for a Matern."""
        p = qmc.Sobol(d + 1, rng=np.random.default_rng(rng)).random(count).T.clip(1e-9, 1 - 1e-9)
        p[1] = (1 + p[1]) / 2  # w and -w give the same features
        frequencies = special.ndtri(p[1:])
        if kernel != "gaussian":
            frequencies /= np.sqrt(special.chdtri(_DOF[kernel], p[0]) / _DOF[kernel])
        return cls(frequencies, np.full(d, _usual_log_length(d)))

    @property
    def size(self) -> int:
        return self.frequencies.shape[0] + 2 * self.frequencies.shape[1]

    @property
    def surprise(self) -> Array:
        """How many prior sd each log length scale lies above its prior mean."""
        return (self.log_lengths - _usual_log_length(len(self.log_lengths))) / LENGTH_SD

    def at(self, log_lengths: Array) -> Self:
        return replace(self, log_lengths=log_lengths)

    def __call__(self, u: Array) -> Array:
        lengths = np.exp(self.log_lengths)
        phase, norm = u / lengths @ self.frequencies, np.sqrt(self.frequencies.shape[1])
        return np.hstack([u / np.hypot(1, lengths), np.cos(phase) / norm, np.sin(phase) / norm])

    def slope(self, u: Array, features: Array, gradient: Array) -> Array:
        """Turn a gradient in `features = self(u)` into one in the log length scales."""
        d, p = self.frequencies.shape
        linear, cos, sin = np.split(features, [d, d + p], axis=1)
        by_linear, by_cos, by_sin = np.split(gradient, [d, d + p], axis=1)
        lengths = np.exp(self.log_lengths)
        waves = (u.T @ (by_cos * sin - by_sin * cos) * self.frequencies).sum(1) / lengths
        return waves - (by_linear * linear).sum(0) * lengths**2 / (1 + lengths**2)
