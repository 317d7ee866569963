"""Move points of the unit cube apart, for the designs that are defined by distances.

Each search does a bounded amount of work, and leaves the points `old` where they are.
"""

from collections.abc import Iterator

import numpy as np

from uqcore.arrays import Array, Indices, blocks

_WORK = 3e7
"""About how many distances a search may compute."""

# The rest set the searches' pace. Larger moves early and smaller ones late trade escaping a poor
# arrangement against settling in a good one. Each shrinks by the progress made, from just over 1,
# so that the last step still moves. benchmarks/search/designs.py measures the outcome.
_TRIES = 32  # swaps that are scored at once
_SWAPS_PER_POINT, _SWAPS_PER_INPUT, _PUSHES, _PULLS = 15, 10, 300, 100  # steps, if `_WORK` allows
_FIRST_POWER, _LAST_POWER = 6, 40  # from all near pairs counting, to almost the nearest alone
_SHUFFLE = 0.3  # the noise in the log of a point's gap, so that not only the most crowded move
_PARTNERS = 0.6  # the share of the points that are within reach of a swap
_POINTS_PER_SWAP = 10  # in a step: swaps are scored singly, so many at once would spoil each other
_PUSH, _PULL, _LAST_PULL = 0.3, 0.5, 0.02  # shares of the way that a point moves in a step
_AIMING, _STIFFNESS = 0.03, 3  # of the radii's constraint: firmer gives fairer averages, less room
_SHUFFLES = 32  # of the design, whose radii are averaged, for a sixth of one's noise


def squared_distances(a: Array, b: Array) -> Array:
    """Return `(len(a), len(b))` squared distances, by one matrix product."""
    squared = (-2 * a) @ b.T
    squared += np.einsum("ij,ij->i", a, a)[:, None]
    squared += np.einsum("ij,ij->i", b, b)
    return np.maximum(squared, 0, out=squared)


def nearest(a: Array, b: Array, *, skip: Indices | None = None) -> tuple[Indices, Array]:
    """Return the row of `b` nearest to each row of `a`, other than row `skip`, and its distance."""
    found = np.empty(len(a), np.intp)
    for block in blocks(len(a), len(b), elements=2**20):
        ranks = (-2 * a[block]) @ b.T
        ranks += np.einsum("ij,ij->i", b, b)
        if skip is not None:
            ranks[np.arange(len(ranks)), skip[block]] = np.inf
        found[block] = ranks.argmin(1)
    return found, np.linalg.norm(a - b[found], axis=1)


def farthest(candidates: Array, n: int, old: Array) -> Indices:
    """Choose n candidates in turn, each the farthest from `old` and from those before it."""
    gap = nearest(candidates, old)[1] ** 2 if len(old) else np.full(len(candidates), np.inf)
    chosen = np.empty(n, np.intp)
    for i in range(n):
        chosen[i] = gap.argmax()
        gap = np.minimum(gap, squared_distances(candidates[chosen[i], None], candidates)[0])
        gap[chosen[i]] = -1
    return chosen


def swap_apart(x: Array, old: Array, rng: np.random.Generator) -> Array:
    """Swap entries within columns, to lower the sum over pairs of distance^-p.

    That is the criterion of Morris and Mitchell (1995), which tends to maximin as p grows. Each
    step scores many swaps of one column at once, between crowded points and partners about as far
    from the column's middle, and keeps the best few. Over the steps, p rises from 6 to 40 and the
    partners get nearer. The points' distances from the centre are held to `_Radii`.
    """
    (n, d), every = x.shape, np.vstack([x, old])
    tries = min(n, _TRIES)
    steps = min(_SWAPS_PER_POINT * n + _SWAPS_PER_INPUT * d, int(_WORK / (4 * tries * len(every))))
    gap = nearest(x, every, skip=np.arange(n))[1]
    radii = _Radii(x, rng)
    for step, (progress, power) in enumerate(_schedule(steps)):
        column = every[:, step % d]
        a = np.argsort(gap * np.exp(_SHUFFLE * (1 - progress) * rng.standard_normal(n)))[:tries]
        order = np.argsort(abs(column[:n] - 0.5))
        reach = 2 + int(n * _PARTNERS * (1.1 - progress))
        place = order.argsort()[a] + rng.integers(-reach, reach + 1, tries)
        b = order[(n - 1 - abs(n - 1 - abs(place))).clip(0)]
        rows, partners, each = np.append(a, b), np.append(b, a), np.arange(2 * tries)

        before = squared_distances(every[rows], every)
        before[each, rows] = np.inf
        mine, theirs = column[rows, None], column[partners, None]
        # A swap changes a squared distance by (theirs - c)² - (mine - c)², for the other's c.
        after = before + (theirs - mine) * (theirs + mine - 2 * column)
        after[each, partners] = before[each, partners]
        gap[rows] = np.sqrt(before.min(1))
        unit = np.median(gap[a]) ** 2
        gain = _crowding(before, unit, power) - _crowding(after, unit, power)
        gain -= radii.penalty(every[:n], rows, ((theirs - mine) * (theirs + mine - 1))[:, 0])
        gain = gain[:tries] + gain[tries:]

        moved: set[int] = set()
        for i in np.argsort(-gain)[: 1 + int(n / _POINTS_PER_SWAP * (1.1 - progress))].tolist():
            if gain[i] > 0 and moved.isdisjoint(pair := [int(a[i]), int(b[i])]):
                moved.update(pair)
                column[pair] = column[pair[::-1]]
    return every[:n]


class _Radii:
    """The constraint that points lie as far from the centre as if their columns were shuffled.

    Distance alone drives a Latin hypercube onto a shell, with no point near the centre or a corner,
    and that biases every average over it. So the k-th smallest squared radius is held to the mean
    of the k-th of n equal slices of the shuffled ones. This is the method of multipliers: a
    quadratic penalty about an aim, which each step moves a little against the error that is left.
    """

    def __init__(self, x: Array, rng: np.random.Generator) -> None:
        shuffled = rng.permuted(np.tile((x - 0.5) ** 2, (_SHUFFLES, 1)), axis=0).sum(1)
        self.wanted = np.sort(shuffled).reshape(len(x), -1).mean(1)
        self.aim = self.wanted.copy()

    def penalty(self, x: Array, rows: Indices, change: Array) -> Array:
        """Move the aim, and return the cost of each `change` to the squared radius of a row."""
        squared = ((x - 0.5) ** 2).sum(1)
        order = squared.argsort()
        self.aim += _AIMING * (self.wanted - squared[order])
        error = (squared - self.aim[order.argsort()])[rows]
        variance = x.shape[1] / 180  # of a uniform point's squared radius
        cost: Array = _STIFFNESS * change * (2 * error + change) / variance
        return cost


def _crowding(squared: Array, unit: float, power: float) -> Array:
    # The clip keeps a ratio's 20th power within single precision.
    ratio = (squared / max(unit, 1e-12)).astype(np.float32).clip(0.05, 20)
    return np.exp(np.log(ratio) * np.float32(-power / 2)).sum(1, dtype=float)


def _schedule(steps: int) -> Iterator[tuple[float, float]]:
    """Yield the share of the search that is done, and the power of its criterion."""
    return (
        (t, _FIRST_POWER * (_LAST_POWER / _FIRST_POWER) ** t)
        for t in np.linspace(0, 1, steps).tolist()
    )


def push_apart(x: Array, old: Array, margin: float) -> Array:
    """Descend the same criterion with the points free to move, up to `margin` from the faces."""
    n, every = len(x), np.vstack([x, old])
    best, record = x, 0.0
    for progress, power in _schedule(min(_PUSHES, int(_WORK / (2 * n * len(every))))):
        squared = squared_distances(every[:n], every) + 1e-12
        np.fill_diagonal(squared, np.inf)
        closest = squared.min(1, keepdims=True)
        if closest.min() > record:
            best, record = every[:n].copy(), closest.min()
        weights = np.maximum(closest / squared, 1e-6) ** (power / 2)
        push = every[:n] - weights @ every / weights.sum(1, keepdims=True)
        every[:n] = np.clip(every[:n] + _PUSH * (1.02 - progress) * push, margin, 1 - margin)
    return best


def cover(x: Array, old: Array, cloud: Array) -> Array:
    """Move each point towards the farthest parts of the `cloud` that it is nearest to.

    This is clustering with a high power of the distance in place of the square (Mak and Joseph,
    2018), which tends to minimax as the power grows.
    """
    n, every = len(x), np.vstack([x, old])
    best, record = x, np.inf
    for progress, power in _schedule(min(_PULLS, int(4 * _WORK / (len(cloud) * len(every))))):
        owner, distance = nearest(cloud, every)
        if distance.max() < record:
            best, record = every[:n].copy(), distance.max()
        weights = (distance / distance.max()) ** (power - 4)
        pulls = (cloud - every[owner]).T * weights
        total = np.bincount(owner, weights, len(every)) + 1e-300
        step = np.array([np.bincount(owner, pull, len(every)) / total for pull in pulls]).T
        every[:n] += _PULL * (1 - progress) ** 2 * step[:n] + _LAST_PULL * step[:n]
    return best
