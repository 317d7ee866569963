"""Input distributions beyond the named ones: any of scipy's, and one made from a sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import ndtr

from uqcore.arrays import Array
from uqcore.errors import suggest

_LONGEST_SUM = 100_000


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A distribution whose quantile function joins the points (p, x) by straight lines."""

    p: Array
    x: Array

    @classmethod
    def of_sample(cls, values: ArrayLike) -> "Tabulated":
        """Put the i-th smallest of n values at (i - 1/2) / n, which keeps the sample's mean."""
        x = np.sort(np.asarray(values, float))
        return cls(np.r_[0, (np.arange(len(x)) + 0.5) / len(x), 1], np.r_[x[0], x, x[-1]])

    @classmethod
    def of_law(cls, law: Any) -> "Tabulated":
        """Tabulate a distribution between its quantiles at 4e-11 and 1 - 4e-11."""
        # Every half a normal score out to 6.5, with 32 points between each two.
        coarse = law.ppf(ndtr(np.linspace(-6.5, 6.5, 27)))
        coarse = np.maximum.accumulate(coarse[np.isfinite(coarse)])
        x = np.interp(np.arange(32 * len(coarse) - 31) / 32, np.arange(len(coarse)), coarse)
        return cls(np.r_[0, np.maximum.accumulate(law.cdf(x[1:-1])), 1], x)

    @property
    def measured(self) -> Array | None:
        """The sorted values of `of_sample`, if that is where it came from."""
        return self.x[1:-1] if self.p[1] == 0.5 / (len(self.p) - 2) else None

    def ppf(self, p: ArrayLike) -> Array:
        return np.interp(p, self.p, self.x)  # type: ignore[arg-type]

    def cdf(self, x: ArrayLike) -> Array:
        """At a value that has a probability of its own, return the middle of the step."""
        at = np.asarray(x, float)
        return (np.interp(at, self.x, self.p) + np.interp(-at, -self.x[::-1], self.p[::-1])) / 2

    def support(self) -> tuple[float, float]:
        return self.x[0], self.x[-1]

    def median(self) -> float:
        return float(self.ppf(0.5))

    def mean(self) -> float:
        return float(np.trapezoid(self.x, self.p))

    def var(self) -> float:
        low, high = self.x[:-1] - self.mean(), self.x[1:] - self.mean()
        return float(np.diff(self.p) @ (low**2 + low * high + high**2) / 3)

    def std(self) -> float:
        return self.var() ** 0.5


def scipy_law(name: str, parameters: Mapping[str, float]) -> tuple[Any, dict[str, bool]]:
    """Return a frozen `scipy.stats` distribution, and the traits of an `Input` that has it."""
    kinds = (stats.rv_continuous, stats.rv_discrete)
    known = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if name not in known:
        raise ValueError(f"scipy.stats has no distribution '{name}'. {suggest(name, known)}")
    family = known[name]
    discrete = isinstance(family, stats.rv_discrete)
    shapes = (family.shapes or "").replace(",", " ").split()
    allowed = [*shapes, "loc"] if discrete else [*shapes, "loc", "scale"]
    for key in parameters:
        if key not in allowed:
            raise ValueError(f"{name} has no parameter '{key}'. {suggest(key, allowed)}")
    if missing := [key for key in shapes if key not in parameters]:
        raise ValueError(f"{name} needs the parameter '{missing[0]}'")
    law = family(**parameters)
    low = law.support()[0]
    if np.isnan(low) or (discrete and parameters.get("loc", 0) % 1):
        raise ValueError(f"{name} is not defined for {dict(parameters)}")
    # scipy inverts these one value at a time, by root finding.
    searched = type(family)._ppf is kinds[discrete]._ppf
    if discrete and searched and law.cdf(max(low, 0) + _LONGEST_SUM) < 1 - 1e-12:
        raise ValueError(f"{name} has too long a tail with {dict(parameters)}")
    if discrete:
        return law, {"integer": True}
    logarithmic = name in ("lognorm", "loguniform", "reciprocal") and not parameters.get("loc")
    return Tabulated.of_law(law) if searched else law, {"logarithmic": logarithmic}
