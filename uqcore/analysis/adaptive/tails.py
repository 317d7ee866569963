"""How well an emulator knows an output's sd, to which rare inputs can add much."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator

_WIDTH = 2.0  # of a widened normal score: a tenth of its draws then lie beyond 3.3
_DRAWS = 60  # of the emulator, which give the sd's error to a tenth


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
        """Each point's share in the error of the variance.

        An error e at a point whose output is a from the mean changes it by w (2 a e + e²).
        """
        p = self.emulator.predict(self.x)
        sd = np.sqrt(np.maximum(p.variance - self.emulator.noise_at(self.x), 0))
        stakes = self.weights * (2 * abs(p.mean - p.mean @ self.weights) * sd + sd**2)
        return stakes / stakes.sum() if stakes.any() else self.weights
