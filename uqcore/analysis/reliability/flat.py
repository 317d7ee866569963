"""Finding the edge of the failures when every safe run gives the same value, and so no slope."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.limits import System
from uqcore.arrays import Array, Mask
from uqcore.sampling.populations import systematic

_ON_THE_WAY = (
    0.95  # the cosine at which a safe run counts as lying between a failure and the centre
)
_CLOSE = 0.5  # in normal scores: an edge that is known so well is left to the emulator
_ASIDE = 1.0  # the sd of a step beside a failure, which shows how the output slopes there
_BEYOND = 1.15  # of a failure's distance: a region that holds it most likely goes on so far
_CANDIDATES = 1000  # drawn about the failures; enough that some fail, for two to be chosen


class Edge:
    """Runs `x`, of which some `failed`, in each input's own normal scores about the centre."""

    def __init__(self, system: System, inputs: InputDistribution, x: Array, failed: Mask) -> None:
        self._system, self._inputs, self._known = system, inputs, x[failed]
        space = inputs.space
        self._centre = space.marginal_scores(inputs.points(np.zeros((1, inputs.dimension))))[0]
        u = space.marginal_scores(x) - self._centre
        self._safe, self._failed = u[~failed], u[failed][np.argsort((u[failed] ** 2).sum(1))]

    def _points(self, u: ArrayLike) -> Array:
        space = self._inputs.space
        return space.quantiles(ndtr(self._centre + np.reshape(u, (-1, len(space)))))

    def _halving(self, failure: Array) -> list[Array]:
        """Return the middle of the gap before a failure, unless that is closed."""
        length = max(float(np.linalg.norm(failure)), _CLOSE)
        along = self._safe @ failure / length
        is_before = (along > _ON_THE_WAY * np.linalg.norm(self._safe, axis=1)) & (along < length)
        safe = along[is_before].max(initial=0.0)
        return [failure * (safe + length) / (2 * length)] if length - safe > _CLOSE else []

    def towards_lone_failures(self) -> Array:
        """Halve the gap before each failure that the emulators take for a mere spike.

        One that has a nearer failure on its way is left to that one.
        """
        u, lengths = self._failed, np.linalg.norm(self._failed, axis=1)
        is_behind = np.tril(u @ u.T > _ON_THE_WAY * np.outer(lengths, lengths), -1).any(1)
        is_spike = self._system.margin(self._points(_BEYOND * u)) > 0
        points = self._points(
            [at for each in u[is_spike & ~is_behind] for at in self._halving(each)]
        )
        return points[self._inputs.space.allows(points)]

    def along(self, rng: np.random.Generator) -> Array:
        """Return a point that halves the gap before the nearest failure, and some more failures.

        At first those are beside it. Then they are drawn from what the emulators expect to fail,
        as the runs that would most narrow the interval are safe, and teach nothing of the slope.
        """
        inputs, system, nearest = self._inputs, self._system, self._failed[0]
        if nearest @ nearest < _CLOSE**2:
            return self._known[:0]
        found = self._halving(nearest)
        if len(self._failed) < len(nearest) + 2:  # which fix a plane, with one to spare
            steps = _ASIDE * rng.standard_normal((2, len(nearest)))
            found += list(
                nearest + steps - np.outer(steps @ nearest, nearest) / (nearest @ nearest)
            )
        points = self._points(found)
        centres = inputs.cover(lambda at: np.maximum(system.margin(at), 0), rng, self._known)
        _, drawn, weights = inputs.sample(centres, _CANDIDATES, rng)
        if (weights := weights * (system.margin(drawn) < 0)).any():
            points = np.vstack([points, drawn[systematic(weights / weights.sum(), 2, rng)]])
        return points
