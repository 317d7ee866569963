"""Numbers that wrap, such as directions, phases and times of day."""

from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array


def nearest(values: Array | float, to: Array | float, period: float) -> Array:
    """Return the values moved by whole turns to within half a turn of `to`."""
    return np.asarray(values + period * np.round((to - values) / period))


def arc(values: Array, period: float) -> tuple[Array, Array]:
    """Return the middle and the length of the shortest arc that holds each column of values.

    If the values do not wrap, it lies as they do. Otherwise it is placed so that headings about
    north run from -14 to 14, and those about south from 166 to 194.
    """
    ordered = np.sort(values % period, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + period)
    length = period - gaps.max(0)
    middle = np.take_along_axis(ordered, gaps.argmax(0)[None], axis=0)[0] - length / 2
    low, high = values.min(0), values.max(0)
    is_whole = np.isclose(high - low, length)
    return np.where(is_whole, (low + high) / 2, nearest(middle, period / 4, period)), length


def gathered(values: Array, period: float) -> Array:
    """Return the values moved by whole turns onto their shortest arc."""
    return nearest(values, arc(values, period)[0], period)


@dataclass(frozen=True)
class Circle:
    """Where the runs of an output lie on its circle, which is cut opposite to them."""

    period: float
    middle: Array
    """Of the runs, in each cell."""
    usual_middle: float
    """Of the turn in which the simulator gives its values: 180 for 0 to 360, or 0."""

    def unwrapped(self, values: Array | float) -> Array:
        return nearest(values, self.middle, self.period)
