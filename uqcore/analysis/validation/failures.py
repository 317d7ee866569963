"""Where a simulator fails: regions that can be named, and a probability at any point."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import floor, log, log10
from typing import Literal

import numpy as np
from scipy.special import betaln

from uqcore.arrays import Array, Mask, blocks
from uqcore.designs import sobol
from uqcore.space import Space
from uqcore.space_filling import nearest, squared_distances
from uqcore.wording import amount, exact

_MOST_RUNS = 10_000  # which give a rate to half a percent; each more slows every prediction
_MOST_REGIONS = 4  # each is a sentence of the report; the nearest runs cover any others
_MOST_CONDITIONS = 4  # which close a box in two inputs
_UNNAMED = 0.2  # the weight in distances of an input that no region names: small, as it may matter
_SAFE = 0.7  # of the usual chance of success: higher wastes fewer runs, and shuns a region's edge
_RADIUS = 0.9  # of a typical point's distance from the runs, where the rate then counts for more
_PROBES = 128  # points, of whose distances only the median is needed
_REPEATABLE, _RANDOM = 0.01, 10  # how many runs at a point its region's rate is worth
_REMOTE = 0.005  # a tail of one input that is so rare is run on purpose, and tells of no other
_CLEAR = 0.5  # the log Bayes factor, beyond its cost, that a box needs: a margin against chance


@dataclass(frozen=True)
class Condition:
    column: int
    test: Literal["above", "below", "is", "is not"]
    value: float

    def holds(self, x: Array) -> Mask:
        tests = {"above": np.greater, "below": np.less, "is": np.equal, "is not": np.not_equal}
        return tests[self.test](x[:, self.column], self.value)


@dataclass(frozen=True)
class FailingRegion:
    """A box in the inputs, with the runs in it that no earlier region holds."""

    conditions: Sequence[Condition]
    failed: int
    runs: int
    is_remote: bool = False
    """Whether it is a far tail of one input, beyond every run that worked."""

    def holds(self, x: Array) -> Mask:
        return _inside(self.conditions, x)

    def words(self, space: Space) -> str:
        """Name the region, as in `x1 above 0.8 and x2 between 1 and 3`."""
        parts = []
        for column in sorted({c.column for c in self.conditions}):
            item, own = space.inputs[column], [c for c in self.conditions if c.column == column]
            if item.levels:
                named = [f"{c.test.removeprefix('is').strip()} {item.typed(c.value)}" for c in own]
                parts.append(f"{item.name} set to {' and '.join(map(str.strip, named))}")
                continue
            low = max((c.value for c in own if c.test == "above"), default=None)
            high = min((c.value for c in own if c.test == "below"), default=None)
            if low is not None and high is not None:
                parts.append(
                    f"{item.name} between {exact(low)} and {amount(exact(high), item.unit)}"
                )
            else:
                side, value = ("below", high or 0.0) if low is None else ("above", low)
                parts.append(f"{item.name} {side} {amount(exact(value), item.unit)}")
        return " and ".join(parts).replace("set to not", "other than")


@dataclass(frozen=True)
class FailureModel:
    """The rate of failure in each region and elsewhere, corrected by the runs close to a point."""

    space: Space
    regions: Sequence[FailingRegion]
    x: Array
    failed: Mask
    repeatable: bool

    def probability(self, x: Array) -> Array:
        """Return the probability that a run at each point fails.

        It is (r + sum of w f) / (1 + sum of w), where r is the rate of the point's region, f is 1
        for a failed run, and w falls steeply with the run's distance. At a run of a repeatable
        simulator it is therefore close to that run's outcome.
        """
        if not self.failed.any():
            return np.zeros(len(x))
        if remote := [region.holds(x) for region in self.regions if region.is_remote]:
            return np.maximum(np.any(remote, axis=0), self.nearby.probability(x))
        rate = np.full(len(x), self.background)
        for region in reversed(self.regions):
            rate[region.holds(x)] = region.failed / region.runs
        d, u, (runs, radius) = len(self.space), self._scaled(x), self._neighbours
        for b in blocks(len(x), len(runs)):
            # w = (distance / radius)^-(4 + d), which falls faster than far runs grow in number. The
            # caps prevent overflow.
            far = np.minimum(squared_distances(u[b], runs) / radius**2, 30) ** min(2 + d / 2, 20)
            weights = 1 / (far + (_REPEATABLE if self.repeatable else _RANDOM))
            rate[b] = (rate[b] + weights @ self.failed) / (1 + weights.sum(1))
        return rate

    def safe(self, x: Array) -> Mask:
        """Flag the points whose chance of success is near that outside the failing regions."""
        return 1 - self.probability(x) >= _SAFE * (1 - self.background)

    @property
    def background(self) -> float:
        """The share of runs that fail outside every region."""
        failed = self.failed.sum() - sum(region.failed for region in self.regions)
        return float(failed / max(1, len(self.x) - sum(region.runs for region in self.regions)))

    @cached_property
    def nearby(self) -> "FailureModel":
        """This model without the remote regions, whose runs say nothing of their neighbours."""
        return self.without(lambda region: region.is_remote)

    def without(self, is_left_out: Callable[[FailingRegion], bool]) -> "FailureModel":
        """Return this model without some of its regions, and without the runs in them."""
        inside = [region.holds(self.x) for region in self.regions if is_left_out(region)]
        kept = ~np.any([np.zeros(len(self.x), bool), *inside], axis=0)
        regions = [region for region in self.regions if not is_left_out(region)]
        return replace(self, regions=regions, x=self.x[kept], failed=self.failed[kept])

    @cached_property
    def _neighbours(self) -> tuple[Array, float]:
        """The scaled runs, and the distance at which one counts as much as its region."""
        runs = self._scaled(self.x)
        probes = self._scaled(self.space.from_unit(sobol(_PROBES, len(self.space), rng=0)))
        return runs, max(_RADIUS * float(np.median(nearest(probes, runs)[1])), 1e-3)

    def _scaled(self, x: Array) -> Array:
        """Return probabilities, in which the inputs that no region names count for little."""
        named = {c.column for region in self.regions for c in region.conditions}
        weights = [1 if i in named or not named else _UNNAMED for i in range(len(self.space))]
        return self.space.probabilities(x) * np.array(weights)


def fit_failures(space: Space, x: Array, failed: Mask, *, repeatable: bool = True) -> FailureModel:
    """Find the boxes in which runs fail more often than chance explains, the clearest first.

    A box is kept if its Bayes factor against one common rate, with Jeffreys' prior on each rate,
    is more than the number of boxes like it that could have been chosen.
    """
    if len(x) > _MOST_RUNS:
        kept = np.random.default_rng(0).choice(len(x), _MOST_RUNS, replace=False)
        x, failed = x[kept], failed[kept]
    regions: list[FailingRegion] = []
    left = np.ones(len(x), bool)
    while len(regions) < _MOST_REGIONS and 0 < failed[left].sum() < left.sum():
        if not (conditions := _best_box(space, x[left], failed[left])):
            break
        inside = left & _inside(conditions, x)
        regions.append(FailingRegion(conditions, int(failed[inside].sum()), int(inside.sum())))
        left &= ~inside
    remote = list(_remote_ends(space, x, failed)) if repeatable else []
    # Where runs also fail here and there, one that failed far out may be no more than that.
    is_alone = not (left & failed & ~np.any([c.holds(x) for c in remote], axis=0)).any()
    for condition in remote if is_alone else ():
        if count := int((left & condition.holds(x)).sum()):
            regions.append(FailingRegion([condition], count, count, is_remote=True))
            left &= ~condition.holds(x)
    return FailureModel(space, regions, x, failed, repeatable)


def _remote_ends(space: Space, x: Array, failed: Mask) -> Iterator[Condition]:
    """Yield each far tail of an input in which runs failed, beyond all that worked."""
    if failed.all():
        return
    p = space.probabilities(x[failed])
    for column, item in enumerate(space.inputs):
        worked, values = x[~failed, column], x[failed, column]
        high = values[(values > worked.max()) & (p[:, column] > 1 - _REMOTE)]
        low = values[(values < worked.min()) & (p[:, column] < _REMOTE)]
        if high.size and not item.levels:
            yield Condition(column, "above", _roundest(worked.max(), high.min()))
        if low.size and not item.levels:
            yield Condition(column, "below", _roundest(low.max(), worked.min()))


def _inside(conditions: Sequence[Condition], x: Array) -> Mask:
    return np.logical_and.reduce([np.ones(len(x), bool), *(c.holds(x) for c in conditions)])


def _best_box(space: Space, x: Array, failed: Mask) -> list[Condition]:
    """Add conditions one by one, adjusting the earlier ones, and return the best box seen."""
    cost = log(len(x) * len(space))
    best: list[Condition] = []
    conditions, record = list(best), _CLEAR
    for size in range(1, _MOST_CONDITIONS + 1):
        for _ in range(1 if size == 1 else size + 1):
            if len(conditions) == size:
                conditions.pop(0)
            inside = _inside(conditions, x)
            evidence, condition = max(
                (
                    _best_cut(space, k, x[inside, k], failed[inside], failed)
                    for k in range(len(space))
                ),
                key=lambda found: found[0],
            )
            if condition is None:
                return best
            conditions.append(condition)
        if evidence - size * cost > record:
            best, record = list(conditions), evidence - size * cost
    return best


def _best_cut(
    space: Space, column: int, values: Array, failed: Mask, every: Mask
) -> tuple[float, Condition | None]:
    """Return the best condition on one input for the runs in a box, and its log Bayes factor."""
    item, (levels, level) = space.inputs[column], np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return -np.inf, None
    counts = np.array([np.bincount(level, failed), np.bincount(level, ~failed)])
    one = counts if item.levels else counts.cumsum(1)[:, :-1]
    inside = np.hstack([one, counts.sum(1, keepdims=True) - one])
    total = np.array([[every.sum()], [(~every).sum()]])
    evidence = _evidence(inside) + _evidence(total - inside) - _evidence(total)
    evidence[inside[0] / inside.sum(0) <= every.mean()] = -np.inf
    other, at = divmod(int(evidence.argmax()), one.shape[1])
    if item.levels:
        return evidence.max(), Condition(column, "is not" if other else "is", levels[at])
    low, high = levels[at : at + 2].tolist()
    whole = floor((low + high) / 2) + 1 - other
    cut = whole if item.integer else _roundest(low, high)
    return evidence.max(), Condition(column, "above" if other else "below", cut)


def _evidence(counts: Array) -> Array:
    # ∫ p^failed (1 - p)^worked Beta(p; ½, ½) dp = B(failed + ½, worked + ½) / π.
    return betaln(counts[0] + 0.5, counts[1] + 0.5) - log(np.pi)


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits between two others."""
    middle, first = (low + high) / 2, -floor(log10(high - low)) - 1
    rounded = (round(middle, digits) + 0.0 for digits in range(first, first + 3))
    return next((value for value in rounded if low < value < high), middle)
