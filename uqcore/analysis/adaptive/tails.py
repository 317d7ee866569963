"""How well an emulator knows an output's sd, to which rare inputs can add much."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator

_WIDTH = 2.0  # of a widened normal score: a tenth of its draws then lie beyond 3.3
_DRAWS = 60  # of the emulator, which give the sd's error to a tenth
_NEAR = 0.3  # in the normal score of a rank: the 97.5% point is judged from 95% to 99%


def weighted_scores(count: int, d: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return normal scores that often lie in the tails, and importance weights that sum to 1.

    A third are plain, a third are widened along one input, and a third along all of them by as
    much as keeps their weights steady.
    """
    u, kind = rng.standard_normal((count, d)), np.arange(count) % 3
    one = np.flatnonzero(kind == 1)
    u[one, np.arange(len(one)) % d] *= _WIDTH
    overall = 1 + (_WIDTH - 1) / np.sqrt(d)
    u[kind == 2] *= overall

    def log_ratio(width: float) -> Array:
        """log N(u; 0, w²) / N(u; 0, 1) = u² (1 - 1 / w²) / 2 - log w, for each score."""
        return u**2 * (1 - width**-2) / 2 - np.log(width)

    weights = 1 / (1 + np.exp(log_ratio(_WIDTH)).mean(1) + np.exp(log_ratio(overall).sum(1)))
    return u, weights / weights.sum()


@dataclass(frozen=True)
class Spread:
    """One emulated number over a weighted sample `x` of the inputs."""

    emulator: ScalarEmulator
    x: Array
    weights: Array
    rng: np.random.Generator

    @cached_property
    def _sds(self) -> Array:
        y = self.emulator.draws(_DRAWS, rng=self.rng)(self.x)
        variance = (y - (y @ self.weights)[:, None]) ** 2 @ self.weights
        return np.sqrt(variance + self.emulator.noise_variance)

    @property
    def sd(self) -> float:
        return float(np.median(self._sds))

    @property
    def error(self) -> float:
        """Half of the width of the sd's 95% interval, over the sd."""
        return float(2 * self._sds.std() / self.sd) if self.sd else 0.0

    @cached_property
    def stakes(self) -> Array:
        """Each point's share in the error of the variance, and in that of the 95% range: `(2, n)`.

        An error e at a point whose output is a from the mean changes the variance by
        w (2 a e + e²). An end of the range moves by the mean of e where the output is at that end.
        """
        p = self.emulator.predict(self.x)
        sd = np.sqrt(np.maximum(p.variance - self.emulator.noise_at(self.x), 0))
        variance = self.weights * (2 * abs(p.mean - p.mean @ self.weights) * sd + sd**2)
        ends = self.weights * _near_range_ends(p.mean, self.weights) * sd
        return np.array([s / s.sum() if s.any() else self.weights for s in (variance, ends)])


def _near_range_ends(y: Array, weights: Array) -> Array:
    """Return 1 for a value at an end of its sample's 95% range, falling to 0 away from both."""
    order, below = np.argsort(y), np.empty(len(y))
    below[order] = np.cumsum(weights[order]) - weights[order] / 2
    away = abs(ndtri(below.clip(0, 1))) - ndtri(0.975)
    return np.exp(-((away / _NEAR) ** 2) / 2)
