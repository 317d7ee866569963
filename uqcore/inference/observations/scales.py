"""The scale on which an output is compared with its observations: as it is, or in logarithms."""

from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Array
from uqcore.inference.observations.rows import Observed

_LEAST_KNEE = 1e-3  # of the least reading, whose error it then changes by a thousandth
_SMALL, _STRAIGHT = 0.1, 50  # of a reading, and times an error: the bend is then 5% or 1% of it
_FEWEST = 6  # readings, to tell anything from their sizes
_DECADES = 100  # between the 10% and 90% points: evenly spread readings have 9
_WIDE, _STEADY = 30, 2  # ratios: the readings span the first, and their stated shares the second
_LARGEST_SHARE = 0.5  # an error beyond it could change a reading's sign, and so is not relative
_OVERFLOW = 300  # in a logarithm


@dataclass(frozen=True)
class Scale:
    """g(y) = sign(y) log(1 + |y| / knee), or y itself if there is no knee.

    Its slope is 1 / (knee + |y|). So an error whose sd is r (knee + |y|) has the sd r on it.
    """

    knee: float | None = None

    @property
    def is_logarithmic(self) -> bool:
        return self.knee is not None

    def __call__(self, y: Array) -> Array:
        return y if self.knee is None else np.sign(y) * np.log1p(abs(y) / self.knee)

    def invert(self, g: Array) -> Array:
        if self.knee is None:
            return g
        return np.sign(g) * self.knee * np.expm1(np.minimum(abs(g), _OVERFLOW))

    def slope(self, y: Array) -> Array:
        return np.ones_like(y) if self.knee is None else 1 / (self.knee + abs(y))

    def rows(self, observed: Observed) -> Observed:
        """Return the observations and their errors on this scale."""
        slope = self.slope(observed.values)
        return replace(
            observed,
            values=self(observed.values),
            sd=observed.sd * slope,
            shared_sd=observed.shared_sd * slope,
        )


def scale_of(observed: Observed, *, reaches_zero: bool = False) -> Scale:
    """Take logarithms if any error is said to be relative, or if the readings show that.

    They stop at about the least reading, unless they are sure to suit all below it. They are not
    if the simulator `reaches_zero`, or if nothing was said of the errors: a small background that
    the simulator lacks would then be a miss of many decades.
    """
    sizes, stated = abs(observed.values), observed.relative > 0
    if not (sizes.any() and (observed.has("relative") or _looks_relative(observed))):
        return Scale()
    knees = [sizes[sizes > 0].min() * (1 if reaches_zero or is_guess(observed) else _LEAST_KNEE)]
    if stated.any():
        knees.append(np.median(observed.sd[stated] / observed.relative[stated] - sizes[stated]))
    # Any other error is carried over by the slope, so the scale must be straight across it.
    others = np.fmax(observed.sd * (observed.has("relative") & ~stated), observed.shared_sd)
    knees.append(_STRAIGHT * others[others > _SMALL * sizes].max(initial=0))
    return Scale(float(max(knees)))


def is_guess(observed: Observed) -> bool:
    """Say whether nothing was said of the errors, so that only the sizes speak for logarithms."""
    return not observed.has("relative") and bool(np.isnan(observed.sd).all())


def _looks_relative(observed: Observed) -> bool:
    """No one absolute error suits readings that span decades, and none of which crosses zero."""
    y, sd = observed.values, observed.sd
    is_plain = observed.has("is_absolute") or observed.has("is_held_plain")
    if len(y) < _FEWEST or is_plain or not ((y > 0).all() or (y < 0).all()):
        return False
    if np.isnan(sd).all():
        low, high = np.quantile(abs(y), [0.1, 0.9], method="nearest")
        return bool(high >= _DECADES * low)
    shares = sd / abs(y)
    is_wide = abs(y).max() >= _WIDE * abs(y).min()
    return bool(is_wide and shares.max() < min(_STEADY * shares.min(), _LARGEST_SHARE))
