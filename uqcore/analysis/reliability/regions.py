"""What a failure looks like: its design points, the inputs behind it, and other thresholds."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from uqcore.analysis.reliability.limits import EmulatedLimit, least_margin
from uqcore.analysis.reliability.probability import FailureSample
from uqcore.arrays import Array
from uqcore.space import Space

_MOST_REGIONS = 8  # each costs an optimisation, and a row of the report
_MINOR = 0.002  # a region with a smaller share of the probability is not listed
_SAME = 0.95  # design points whose directions have a higher cosine are one
_STEP = 0.02  # in normal scores; large, since an emulator's mean has rounding noise
_CURVE_POINTS = 40  # enough to draw a smooth curve
_CURVE_MARGIN = 0.15  # of the way from the median to the threshold, shown beyond the threshold
_SHORTEST_CURVE = 0.1  # of the output's spread, for a threshold that is near the median
_PLAIN = 2000  # draws, which give each input's sd to 2%
_SECANT = 0.1  # of an input's sd: a slope that is local, yet clear of the emulator's rounding
_AS_FAR = 0.9  # of a start's distance; under 1, so that the start itself always counts


@dataclass(frozen=True)
class FailureRegion:
    point: Array  # (d,), the likeliest failure in the region, in physical units
    distance: float  # that of the point from the origin, in normal scores
    share: float  # of the probability of failure
    limit: int
    importance: Array  # (d,)


def failure_regions(sample: FailureSample) -> list[FailureRegion]:
    """Return the regions, the likeliest first.

    The likeliest failure that no design point accounts for starts the search for the next one. A
    point u* accounts for the failures that lie beyond half of its own distance in its direction.
    """
    space, failing = sample.inputs.space, (sample.chance > 0.5) & (sample.weights > 0)
    u, weights = sample.u[failing], sample.weights[failing]
    left, found = np.ones(len(u), bool), list[Array]()
    for _ in range(_MOST_REGIONS):
        if not weights[left].sum() > _MINOR * weights.sum():
            break
        start = np.flatnonzero(left)[np.argmin((u[left] ** 2).sum(1))]
        point = _design_point(sample, u[start])
        if all(_cosine(point, other) < _SAME for other in found):
            found.append(point)
        # The start and all beyond it go too, even if the design point was found elsewhere.
        left &= (u @ point < 0.5 * point @ point) & (u @ u[start] < _AS_FAR * u[start] @ u[start])
    if not found:
        return []
    points = np.array(found)
    lengths = np.linalg.norm(points, axis=1)
    # Each failure goes to the design point whose tangent plane it is farthest beyond.
    owners = np.argmax(u @ points.T / np.maximum(lengths, 1e-9) - lengths, axis=1)
    shares = np.bincount(owners, weights, len(points)) / weights.sum()
    spread = space.marginal_scores(sample.inputs.points(_plain(sample))).std(0)
    regions = []
    for k in np.argsort(-shares)[: np.sum(shares > _MINOR)]:
        x = sample.inputs.points(points[[k]])
        limit = int(np.argmin([each.margin(x)[0] for each in sample.limits]))
        importance = _importance(sample.limits[limit], space, x, spread)
        regions.append(FailureRegion(x[0], lengths[k], shares[k], limit, importance))
    return regions


def _plain(sample: FailureSample) -> Array:
    return np.random.default_rng(0).standard_normal((_PLAIN, sample.inputs.dimension))


def _cosine(a: Array, b: Array) -> float:
    return float((a @ b + 1e-12) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def _design_point(sample: FailureSample, start: Array) -> Array:
    """Minimise |u|² over the failures near `start`. At a jump, this may end short of the least."""
    inputs, steps = sample.inputs, _STEP * np.eye(len(start))

    def margin(u: Array) -> Array:
        return least_margin(sample.limits, inputs.points(np.atleast_2d(u)))

    def slope(u: Array) -> Array:
        ahead, behind = margin(np.vstack([u + steps, u - steps])).reshape(2, -1)
        return (ahead - behind) / (2 * _STEP)

    unit = np.linalg.norm(slope(start)) or 1.0
    failing = {
        "type": "ineq",
        "fun": lambda u: -margin(u) / unit,
        "jac": lambda u: -slope(u) / unit,
    }
    # Loose, since the point is only reported, and the start serves if this fails.
    options = {"maxiter": 25, "ftol": 1e-4}
    found = minimize(
        lambda u: (u @ u / 2, u),
        start,
        jac=True,
        method="SLSQP",
        constraints=failing,
        options=options,
    ).x
    fails = margin(found)[0] < _STEP * unit and inputs.space.allows(inputs.points(found[None]))[0]
    return found if fails and found @ found <= start @ start else start


def _importance(limit: EmulatedLimit, space: Space, x: Array, spread: Array) -> Array:
    """Return the squared slopes of the margin per sd of each input's own score, as shares.

    For independent inputs these are FORM's α². Unlike those, they do not depend on the order of
    correlated ones. A discrete input is moved by a whole sd, to reach its next value.
    """
    step = np.array([1.0 if item.discrete else _SECANT for item in space.inputs])
    scores, moves = space.marginal_scores(x), np.diag(step * spread)
    moved = space.quantiles(ndtr(np.vstack([scores + moves, scores - moves])))
    ahead, behind = limit.margin(moved).reshape(2, -1)
    squares = ((ahead - behind) / step) ** 2
    return squares / squares.sum() if squares.any() else squares


def exceedance_curves(sample: FailureSample, count: int, rng: np.random.Generator) -> Array:
    """Return, for each limit alone, thresholds and the low, middle and high probability at each.

    The shape is `(limits, 4, points)`. The ends move the whole surface by two sd either way.
    """
    _, x, weights = sample.inputs.sample(sample.centres.on_the_way(), count, rng)
    curves = np.empty((len(sample.limits), 4, _CURVE_POINTS))
    for curve, limit in zip(curves, sample.limits, strict=True):
        p = limit.emulator.predict(x)
        y, sd, edge = limit.sign * p.mean, np.sqrt(p.variance), limit.sign * limit.threshold
        order = np.argsort(y)
        median = y[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]
        margin = _CURVE_MARGIN * max(abs(edge - median), _SHORTEST_CURVE * limit.scale)
        levels = np.linspace(min(median, edge - margin), edge + margin, _CURVE_POINTS)
        curve[0] = limit.sign * levels
        curve[1:] = [weights @ ((y + k * sd)[:, None] > levels) for k in (-2, 0, 2)]
    curves[:, 1:] = np.minimum(curves[:, 1:], 1)
    return curves
