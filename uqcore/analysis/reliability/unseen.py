"""Runs that look for failures where the emulators expect none.

A region of failure that holds a notable share of the probability usually contains a half-space of
normal scores, a little beyond the reliability index. A safe run in that half-space rules it out.
"""

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.reliability.probability import FailureSample
from uqcore.arrays import Array

_NOTABLE = 0.15  # of the probability: a region with less would leave it within the usual tolerance
_INDICES = (2.0, 5.0)  # the distances looked at: any run sees nearer, and few solvers bear more
_DIRECTIONS = 600  # oblique ones, half of them among only two inputs; single inputs weigh as much
_CANDIDATES = 600  # one for each direction, as the cost goes with their product
_WIDTH = 0.75  # of a candidate's scores, over the distance: it is then beyond a tenth of the planes
_BEYOND = 0.7  # how far one score may pass the distance, as a solver may not bear much more
_MOST_RADIUS = 2.5  # beyond the distance, before the usual sqrt(d): wilder runs mislead a fit
_WORTHWHILE = 0.015  # the share of the directions that a further run must rule out


def probing_points(
    sample: FailureSample, probability: float, runs: Array, most: int, rng: np.random.Generator
) -> Array:
    """Return from 1 to `most` random points that are thought safe, and that `runs` leave open."""
    inputs, space = sample.inputs, sample.inputs.space
    distance = float(np.clip(-ndtri(_NOTABLE * probability), *_INDICES))
    u = _WIDTH * distance * rng.standard_normal((_CANDIDATES, inputs.dimension))
    u = u.clip(-distance - _BEYOND, distance + _BEYOND)
    radius = np.sqrt((distance + _MOST_RADIUS) ** 2 + inputs.dimension)
    u *= np.minimum(1, radius / np.linalg.norm(u, axis=1, keepdims=True))
    x = inputs.points(u)
    x = x[space.allows(x) & sample.counted(x) & (sample.system.remoteness(x) > 0)]
    if not len(x):
        return x

    # Directions are taken among each input's own scores, which a posterior narrows and shifts.
    plain = space.marginal_scores(inputs.points(rng.standard_normal(u.shape)))
    centre, is_free = plain.mean(0), np.ptp(plain, axis=0) > 0
    directions, weights = _directions(int(is_free.sum()), rng)
    directions /= np.where(is_free, plain.std(0), 1)[is_free]
    planes = distance * ((plain - centre)[:, is_free] @ directions.T).std(0)

    def beyond(points: Array) -> Array:
        return 1.0 * ((space.marginal_scores(points) - centre)[:, is_free] @ directions.T > planes)

    in_scenario = (runs[:, ~is_free] == x[0, ~is_free]).all(1)
    weights = weights * ~beyond(runs[in_scenario]).any(0)
    reached, chosen = beyond(x), list[int]()
    while len(chosen) < most:
        gains = reached @ weights
        if chosen and gains.max() < _WORTHWHILE:
            break
        chosen.append(row := int(gains.argmax()))
        weights = weights * (1 - reached[row])
    return x[chosen]


def _directions(d: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return directions in which a failure might lie, and their probabilities."""
    oblique = rng.standard_normal((_DIRECTIONS, d))
    oblique[::2] *= rng.random((_DIRECTIONS // 2, d)).argsort(1) < 2
    weights = np.append(np.full(_DIRECTIONS, 1 / _DIRECTIONS), np.full(2 * d, 1 / max(2 * d, 1)))
    return np.vstack([oblique, np.eye(d), -np.eye(d)]), weights / 2
