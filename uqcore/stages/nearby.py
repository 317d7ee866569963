"""Runs that were made for an earlier question, and what they are to this one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from uqcore.analysis.validation.failures import fit_failures
from uqcore.arrays import Array, Mask
from uqcore.inputs import Input
from uqcore.space import Space

EARLIER = "earlier"
"""The `run_stage` of such a run that is also a point of the inputs as they now stand."""
NEARBY = "nearby"
"""That of one that is not, or that lacks an output. Only emulators learn from it."""
CARRIED = (EARLIER, NEARBY)
_ROUNDING = 1e-6  # of an offset: a formula's values are recorded to more digits than this


@dataclass(frozen=True)
class Nearby:
    """The runs of the stage `NEARBY`."""

    runs: xr.Dataset
    """A listed level stands in for one that is no longer, and an offset tells them apart."""
    offsets: Array
    """`(n, e)`: how far each run had each input that is now held from the value that it now has."""
    held: Mapping[str, bool]
    """The names of those inputs, and whether each is categorical."""
    is_inside: Mask
    """The runs that have every output, and differ from a point of the inputs by offsets alone."""
    is_alike: Mask
    """Those of them that show what happens at that point, as the runs surround the held values."""

    def where(self, chosen: Mask) -> "Nearby":
        flags = self.is_inside[chosen], self.is_alike[chosen]
        return Nearby(self.runs.isel(run=chosen), self.offsets[chosen], self.held, *flags)


def is_within(space: Space, x: Array) -> Mask:
    """Flag the `(n, d)` points that the inputs can take."""
    (low, high), whole = space.ranges, [item.integer for item in space.inputs]
    fits = ((low <= x) & (x <= high)).all(1) & (x[:, whole] % 1 == 0).all(1)
    fits[fits] = space.allows(x[fits])
    return fits


def offsets_of(then: Sequence[Any], now: Sequence[Any]) -> tuple[Array, bool]:
    """Return how far some runs' values of an input are from those it would now have.

    Also say whether it is categorical. The offset is then a code, which is 0 for the same level.
    """
    if any(isinstance(value, str | bool) for value in (*then, *now)):
        others = sorted(set(then), key=str)
        codes = [(a != b) * (1 + others.index(a)) for a, b in zip(then, now, strict=True)]
        return np.array(codes, float), True
    a, b = np.array(then, float), np.array(now, float)
    if min(a.min(), b.min()) > 0:
        # An input that was spread over decades is the more evenly spread as a logarithm.
        both = a - b, np.log(a / b)
        if all(np.ptp(offsets) > _ROUNDING * abs(offsets).max() for offsets in both):
            return min(both, key=lambda offsets: abs(stats.skew(offsets))), False
    return a - b, False


def alike(space: Space, x: Array, failed: Mask, offsets: Array, held: Mapping[str, bool]) -> Mask:
    """Flag the runs that stand for their points `x` at the held values.

    Runs must lie on both sides of each such value, or have its level. Where runs crash, those that
    are across an edge of that region from the held values say nothing of them.
    """
    coded = np.array(list(held.values()), bool)
    is_spanned = np.where(coded, (offsets == 0).any(0), offsets.min(0) * offsets.max(0) < 0)
    found = ((offsets == 0) | is_spanned).all(1)
    if failed.any() and held:
        more = (
            Input(name, stats.uniform(at.min(), np.ptp(at) or 1), levels=tuple(set(at)) * is_coded)
            for (name, is_coded), at in zip(held.items(), offsets.T, strict=True)
        )
        wide, points = Space((*space.inputs, *more)), np.hstack([x, offsets])
        for region in fit_failures(wide, points, failed).regions:
            for edge in (c for c in region.conditions if c.column >= len(space)):
                found &= edge.holds(points) == edge.holds(0 * points)
    return found


def origin_of(stage: str) -> str:
    """Word where runs came from, to follow their count, by their `run_stage`."""
    words = {"table": "from the table", "import": "imported", "design": "first runs"}
    words |= {"validation": "to test the emulator", "tails": "at extreme inputs"}
    words |= {"refine": "for refinement", "optimise": "to seek the optimum", "abc": "for ABC"}
    words |= {EARLIER: "from an earlier question", NEARBY: "nearby, from an earlier question"}
    return words.get(stage, f"for {stage.replace('_', ' ')}")
