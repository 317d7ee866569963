"""Subset simulation (Au and Beck, 2001): particles descend, level by level, to a rare region."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array

Wander = Callable[[Array, Array, float], tuple[Array, Array]]
"""Moves `(n, d)` scores and their values under the prior, without letting a value pass a level."""

_PLATEAU = 0.9  # a level that keeps more than this share does so by ties


@dataclass(frozen=True)
class Subset:
    """Particles that follow the prior within the level before, and the next level."""

    z: Array
    values: Array
    level: float

    @property
    def share(self) -> float:
        """The probability of the next level, given the one before."""
        return float(np.mean(self.values <= self.level))

    def narrowed(self, count: int, wander: Wander, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` particles within the level: copies of those that are, moved apart."""
        rows = np.resize(rng.permutation(np.flatnonzero(self.values <= self.level)), count)
        return wander(self.z[rows], self.values[rows], self.level)


def descend(
    z: Array,
    values: Array,
    wander: Wander,
    *,
    goal: float,
    kept: float,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Subset]:
    """Yield subsets without end. Each level keeps the share `kept`, but is never below `goal`."""
    while True:
        level = max(goal, float(np.quantile(values, kept)))
        if np.mean(values <= level) > _PLATEAU and values.min() < level:
            level = max(goal, float(values[values < level].max()))  # as with whole numbers
        yield (subset := Subset(z, values, level))
        z, values = subset.narrowed(count, wander, rng)
