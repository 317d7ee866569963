"""Whether a solver still gives the results that were recorded, judged by a few check runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from uqcore.analysis.validation.rounding import only_rounding
from uqcore.arrays import Array
from uqcore.runner.batch import Order, Setup
from uqcore.simulators.base import Outcome
from uqcore.simulators.outputs import UNNAMED, Output, judge
from uqcore.status import Status
from uqcore.store.runs.records import Record

TOLERANCE = 1e-3  # of an output's spread among the runs
_ROUNDING = 1e-9  # of its size, which is all that is allowed where it has no spread
_MOST_RECORDS = 200  # enough to show a spread, and quick to judge
_NOISES = 5.0  # sds of the difference from a noisy solver's mean
_MOST_REPEATS = 5  # with their sd, the same solver is refused in under 1 check of 100


class Comparison:
    """Repeats `count` of some good runs, of which the newest comes first."""

    def __init__(self, setup: Setup, good: Sequence[Record], count: int) -> None:
        self._outputs, self._is_random = setup.outputs, setup.simulator.stochastic
        self._good = good = good[:_MOST_RECORDS]
        self._recorded = [_values(record.outcome, setup.outputs) for record in good]
        self._spread: dict[str, Array] = {}
        shared = np.zeros(len(good))
        for name in setup.outputs:
            if rows := [row for row, values in enumerate(self._recorded) if name in values]:
                y = np.array([self._recorded[row][name] for row in rows])
                self._spread[name] = _spread(y)
                _, kinds, counts = np.unique(y, axis=0, return_inverse=True, return_counts=True)
                shared[rows] += counts[kinds.ravel()] > 1
        # A result that other runs share, as where an output is 0, may outlast any change. One of an
        # older environment may differ in a way that the user has already accepted.
        is_dated = [record.environment != good[0].environment for record in good]
        first = min(range(len(good)), key=lambda i: (is_dated[i], shared[i], good[i].seconds))
        self._rows = _far_apart(good, first, count)
        self.numbers = [good[row].number for row in self._rows]
        self.difference = ""
        """What differs, once that is plain."""
        self._repeats: list[dict[str, Array]] = []

    @property
    def is_over(self) -> bool:
        return bool(self.difference) or not self._rows

    @property
    def order(self) -> Order:
        record = self._good[self._rows[0]]
        return Order(record.point, record.number, 1, is_check=True)

    def hear(self, outcome: Outcome) -> None:
        """Take the good outcome of `order`. A difference that may be noise asks for it again."""
        then, number = self._recorded[self._rows[0]], self.order.number
        self._repeats.append(_values(outcome, self._outputs))
        if not then:
            self.difference = f"run {number} has none of the present outputs"
        for name, recorded in then.items():
            now = np.array([each[name] for each in self._repeats])  # (repeats, cells)
            gap, spread = abs(now.mean(0) - recorded), self._spread[name]
            tolerance = TOLERANCE * spread + _ROUNDING * abs(recorded)
            # One recorded value less the mean of n others has the variance sd^2 (1 + 1/n).
            sd = now.std(0, ddof=1) if len(now) > 1 else np.zeros_like(gap)
            allowed = tolerance + _NOISES * sd * np.sqrt(1 + 1 / len(now))
            is_noisy = bool((sd > tolerance).any())
            # The sd of a few repeats is rough, so the cells of a noisy array are judged together.
            if (gap <= allowed).all() or (is_noisy and gap @ gap <= allowed @ allowed):
                continue
            cell = int((gap - allowed).argmax())
            if len(now) == 1:  # noise is a part of the spread, and cannot exceed it
                is_noisy = self._is_random or gap[cell] < _NOISES * np.sqrt(2) * spread[cell]
            if not is_noisy or len(now) == _MOST_REPEATS:
                values = f"{now[0, cell]:.7g}, where it gave {recorded[cell]:.7g}"
                self.difference = f"run {number} now gives {name} = {values}"
            return
        self._rows, self._repeats = self._rows[1:], []


def _values(outcome: Outcome, outputs: Mapping[str, Output]) -> dict[str, Array]:
    """Return the cells of each output that a run has. A bare number stands for the first."""
    names = list(outputs)[:1] if UNNAMED in outcome.values else outputs
    judged = {name: judge(outcome, {name: outputs[name]}) for name in names}
    good = {name: each.values[name] for name, each in judged.items() if each.status == Status.OK}
    return {name: np.nan_to_num(values.ravel()) for name, values in good.items()}


def _spread(y: Array) -> Array:
    """Return a spread for each cell of `(n, cells)` runs, which a few wild ones do not widen.

    A cell that varies only by rounding may take any value of the kind that it has had.
    """
    low, high = np.quantile(y, [0.25, 0.75], axis=0)
    spread = np.where(high > low, np.minimum(y.std(0), high - low), y.std(0))
    return np.where(only_rounding(y, abs(y).max()), _NOISES * np.ptp(y, 0) / TOLERANCE, spread)


def _far_apart(good: Sequence[Record], first: int, count: int) -> list[int]:
    """Add the runs farthest from those chosen, as a change may touch only some of the inputs."""
    rows, inputs = [first], [record.point.inputs for record in good]
    columns = ([np.ravel(each.get(name, 0))[0] for each in inputs] for name in inputs[first])
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in columns]).T
    x = ranks / np.maximum(ranks.max(0), 1)  # (n, d), in the unit cube
    while len(rows) < min(count, len(good)):
        distances = abs(x[:, None] - x[rows]).sum(2).min(1)
        distances[rows] = -1
        rows.append(int(distances.argmax()))
    return rows
