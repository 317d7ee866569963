"""Finding the edge of the failures when every safe run gives the same value, and so no slope."""

import numpy as np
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
_CANDIDATES = 1000


def towards_the_edge(
    system: System, inputs: InputDistribution, x: Array, failed: Mask, rng: np.random.Generator
) -> Array:
    """Return a point that halves the gap before the nearest failure, and some more failures.

    At first those are beside it. Then they are drawn from what the emulators expect to fail, as
    the runs that would most narrow the interval are safe ones, which teach nothing of the slope.
    """
    space = inputs.space
    centre = space.marginal_scores(inputs.points(np.zeros((1, inputs.dimension))))[0]
    u = space.marginal_scores(x) - centre
    lengths = np.linalg.norm(u, axis=1)
    nearest, length = u[failed][lengths[failed].argmin()], lengths[failed].min()
    if length < _CLOSE:
        return x[:0]
    along = u @ nearest / length
    safe = along[~failed & (along > _ON_THE_WAY * lengths) & (along < length)].max(initial=0.0)
    found = [nearest * (safe + length) / (2 * length)] * bool(length - safe > _CLOSE)
    if failed.sum() < len(space) + 2:  # which fix a plane, with one to spare
        steps = _ASIDE * rng.standard_normal((2, len(space)))
        found += list(nearest + steps - np.outer(steps @ nearest, nearest) / length**2)
    points = space.quantiles(ndtr(centre + np.reshape(found, (-1, len(space)))))
    centres = inputs.cover(lambda at: np.maximum(system.margin(at), 0), rng, x[failed])
    _, drawn, weights = inputs.sample(centres, _CANDIDATES, rng)
    if (weights := weights * (system.margin(drawn) < 0)).any():
        points = np.vstack([points, drawn[systematic(weights / weights.sum(), 2, rng)]])
    return points
