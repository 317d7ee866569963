"""What a failure looks like: its design points, the inputs behind it, and other thresholds."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from uqcore.analysis.reliability.probability import FailureSample
from uqcore.arrays import Array, Mask
from uqcore.sampling.populations import systematic

_MOST_REGIONS = 8  # each costs an optimisation, and a row of the report
_MINOR = 0.002  # a region with a smaller share of the probability is not listed
_SAME = 0.95  # design points whose directions have a higher cosine, and as far out, are one
_FOLLOWED = 1500  # failures that are followed to their edge, which give a region's share to 2%
_MARCH, _HALVINGS = 16, 3  # steps to the origin, which see a safe gap of 0.25 sd; and then finer
_SLOPES = 100  # edge points that the importances are averaged over, which give them to 5%
_STEP = 0.02  # in normal scores; large, since an emulator's mean has rounding noise
_CURVE_POINTS = 40  # enough to draw a smooth curve
_CURVE_MARGIN = 0.15  # of the way from the median to the threshold, shown beyond the threshold
_SHORTEST_CURVE = 0.1  # of the output's spread, for a threshold that is near the median
_PLAIN = 2000  # draws, which give each input's sd to 2%
_INSIDE = 0.1  # how far past the edge slopes are taken, as an output may be flat up to it
_SECANT = 0.03  # of an input's sd: a slope that is local, yet clear of the emulator's rounding
_AS_FAR = 0.9  # of a start's distance; under 1, so that the start itself always counts


@dataclass(frozen=True)
class FailureRegion:
    point: Array  # (d,), the likeliest failure in the region, in physical units
    distance: float  # that of the point from the origin, in normal scores
    share: float  # of the probability of failure
    limit: int


class Boundary:
    """Failures, each moved towards the origin as far as the edge of its own region."""

    def __init__(self, sample: FailureSample, rng: np.random.Generator) -> None:
        self._sample = sample
        weights, rows = sample.weights * (sample.chance > 0.5), np.zeros(0, np.intp)
        if weights.any():
            rows = systematic(weights / weights.sum(), _FOLLOWED, rng)
        rows, repeats = np.unique(rows, return_counts=True)
        u, self.weights = sample.u[rows], repeats / _FOLLOWED
        inner, outer, is_open = np.zeros(len(u)), np.ones(len(u)), np.ones(len(u), bool)
        for share in np.linspace(1, 0, _MARCH + 1)[1:]:
            if is_open.any():
                rows = np.flatnonzero(is_open)
                fails = self._fails(share * u[rows])
                inner[rows], outer[rows[fails]], is_open[rows] = share, share, fails
        for _ in range(_HALVINGS if len(u) else 0):
            fails = self._fails((middle := (inner + outer) / 2)[:, None] * u)
            inner, outer = np.where(fails, inner, middle), np.where(fails, middle, outer)
        # Where the origin itself fails, a failure stays where it is.
        self.u = np.where(is_open, 1, outer)[:, None] * u

    def _fails(self, u: Array) -> Mask:
        return self._sample.system.margin(self._sample.inputs.points(u)) < 0

    def regions(self) -> list[FailureRegion]:
        """Return the regions, the likeliest first.

        The likeliest edge point that no design point accounts for starts the search for the next
        one. A point u* accounts for those that are near its tangent plane, or ahead of it.
        """
        sample, u = self._sample, self.u
        left, found = np.ones(len(u), bool), list[Array]()
        for _ in range(_MOST_REGIONS):
            if not self.weights[left].sum() > _MINOR:
                break
            start = u[left][np.argmin((u[left] ** 2).sum(1))]
            point = _design_point(sample, start)
            if not any(_is_same(point, other) for other in found):
                found.append(point)
            # Those beside the start go too, even if the design point was found elsewhere.
            for ahead, nearest in ((point, 0.5), (start, _AS_FAR)):
                along = u @ ahead / max(ahead @ ahead, 1e-18)
                left &= ((along < nearest) | (along > 1 / _AS_FAR)) & ahead.any()
        if not found:
            return []
        points = np.array(found)
        lengths = np.linalg.norm(points, axis=1)
        # Each failure goes to the design point whose tangent plane its edge point is nearest to.
        owners = np.argmin(abs(u @ points.T / np.maximum(lengths, 1e-9) - lengths), axis=1)
        shares, x = np.bincount(owners, self.weights, len(points)), sample.inputs.points(points)
        limits = sample.system.governing(x).tolist()
        listed = np.argsort(-shares)[: np.sum(shares > _MINOR)]
        return [FailureRegion(x[k], lengths[k], shares[k], limits[k]) for k in listed]

    def importance(self, rng: np.random.Generator) -> Array:
        """Return each input's share of the margin's squared slope, averaged over the failures.

        Slopes are per sd of each input's own score. For a plane among independent inputs these
        are FORM's α². Unlike those, they do not depend on the order of correlated inputs. A
        discrete input is moved by a whole sd, to reach its next value.
        """
        inputs, system = self._sample.inputs, self._sample.system
        space = inputs.space
        if not len(self.u):
            return np.full(len(space), np.nan)
        u = self.u[systematic(self.weights, _SLOPES, rng)]
        x = inputs.points(u * (1 + _INSIDE / np.linalg.norm(u, axis=1, keepdims=True)))
        step = np.array([1.0 if item.discrete else _SECANT for item in space.inputs])
        moves = np.diag(step * space.marginal_scores(inputs.points(_plain(self._sample))).std(0))
        scores = space.marginal_scores(x)[:, None]
        moved = space.quantiles(ndtr(np.stack([scores + moves, scores - moves])))
        ahead, behind = system.mean_margin(moved.reshape(-1, len(space))).reshape(2, len(x), -1)
        squares = ((ahead - behind) / step) ** 2
        shares = (squares / np.maximum(squares.sum(1, keepdims=True), 1e-300)).sum(0)
        return shares / shares.sum() if shares.any() else np.full(len(space), np.nan)


def _plain(sample: FailureSample) -> Array:
    return np.random.default_rng(0).standard_normal((_PLAIN, sample.inputs.dimension))


def _is_same(a: Array, b: Array) -> bool:
    short, long = sorted(np.linalg.norm([a, b], axis=1) + 1e-9)
    return bool(a @ b + 1e-12 > _SAME * short * long and short > _AS_FAR * long)


def _design_point(sample: FailureSample, start: Array) -> Array:
    """Minimise |u|² over the failures near `start`. At a jump, this may end short of the least."""
    inputs, steps = sample.inputs, _STEP * np.eye(len(start))

    def margin(u: Array) -> Array:
        return sample.system.margin(inputs.points(np.atleast_2d(u)))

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
