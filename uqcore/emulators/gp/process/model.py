"""The structure of one process, its parameters and their prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqcore.arrays import Array, Indices
from uqcore.emulators.gp.process.kernels import FAMILIES, Kernel
from uqcore.emulators.gp.process.transforms import Transform, Warp

JITTER = 1e-12
"""The least nugget, as a share of the process's variance: what double precision needs."""


@dataclass(frozen=True)
class GroupPrior:
    """The prior of like parameters, one per input: normal about a common, uncertain level."""

    centre: float
    level_sd: float
    spread: float
    """A guess at the sd about the level, which the runs revise."""
    low: float
    high: float


# These priors are empirical, and matter most when runs are few. They
# expect a length scale of about an input's range (half of it in an ANOVA kernel, whose terms have
# few inputs), weak interactions, and no warp, skew or noise. The bounds keep exponentials finite.
GROUPS = {
    "rate": GroupPrior(-0.3, 1.5, 1.0, -12, 6),
    "anova_rate": GroupPrior(0.7, 1.0, 0.6, -8, 6),
    "share": GroupPrior(-1.0, 2.0, 1.2, -16, 8),
    "bend": GroupPrior(0.0, 0.2, 0.6, -6, 6),
    "low": GroupPrior(-4.0, 1.5, 1.2, -12, 2),
    "high": GroupPrior(-4.0, 1.5, 1.2, -12, 2),
    "skew": GroupPrior(0.0, 1.5, 0.0, -12, 20),
    "nugget": GroupPrior(-6.0, 5.0, 0.0, -28, 8),
}
_ALIKE = 0.1  # shrinks each spread, so that the inputs all but share one value
_WARPS = ("bend", "low", "high")


@dataclass(frozen=True)
class Structure:
    """What is chosen, not estimated, about a process."""

    kernel: str = "matern52"
    form: str = "product"
    mean: str = "constant"
    warped: bool = False
    skewed: bool = False
    noisy: bool = False
    alike: bool = False
    """Whether the inputs are expected to act in nearly the same way."""
    edges_stop: bool = True
    """See `Warp`. A stored structure that does not say so was fitted without."""


class Model:
    """A structure for given inputs: the meaning of the parameter vector, `theta`.

    Each input has the log of a rate (its range over its length scale), and may have the logit
    of an ANOVA share and three parameters of a warp. Then come the output's skew and the log
    of the nugget. `owners` gives each coordinate's input: a categorical one has several.
    """

    def __init__(self, structure: Structure, owners: Indices, fixed: Transform) -> None:
        self.structure, self.owners, self.fixed = structure, owners, fixed
        d, anova = int(owners.max()) + 1, structure.form == "anova"
        names = ["anova_rate", "share"] if anova else ["rate"]
        if structure.warped:
            names += _WARPS
        sizes = dict.fromkeys(names, d)
        if structure.skewed:
            sizes["skew"] = 1
        if structure.noisy:
            sizes["nugget"] = 1
        ends = np.cumsum(list(sizes.values())).tolist()
        self.slots = {k: slice(e - s, e) for (k, s), e in zip(sizes.items(), ends, strict=True)}
        self.rates = self.slots[names[0]]
        self.spreads = {k: GROUPS[k].spread * (_ALIKE if structure.alike else 1) for k in sizes}
        table = np.array([(GROUPS[k].centre, GROUPS[k].low, GROUPS[k].high) for k in sizes])
        self.centre, self.low, self.high = np.repeat(table, list(sizes.values()), axis=0).T

    @cached_property
    def ties(self) -> Array:
        """The `(inputs, coordinates)` matrix that sums over each input's coordinates."""
        return np.eye(self.owners.max() + 1)[:, self.owners]

    def kernel(self, theta: Array) -> Kernel:
        kernel, form = self.structure.kernel, self.structure.form
        shares = special.expit(theta[self.slots["share"]][self.owners]) if form == "anova" else None
        # A product of Gaussian kernels is the radial one, which is quicker to work out.
        radial = form == "radial" or (form, kernel) == ("product", "gaussian")
        return Kernel(FAMILIES[kernel], radial, shares)

    def transform(self, theta: Array) -> Transform:
        return Transform(theta[self.slots["skew"]][0]) if self.structure.skewed else self.fixed

    def nugget(self, theta: Array) -> float:
        return float(np.exp(theta[-1])) if self.structure.noisy else 0.0

    def coordinates(self, theta: Array) -> Warp:
        """Return the map from scaled inputs to the kernel's coordinates."""
        rates = np.exp(theta[self.rates][self.owners]) * FAMILIES[self.structure.kernel].stretch
        names = _WARPS if self.structure.warped else ()
        shape = [theta[self.slots[name]][self.owners] for name in names]
        return Warp(rates, shape, self.structure.edges_stop)

    def precision(self, spreads: dict[str, float]) -> Array:
        """Return the prior's precision matrix, given each group's sd about its level."""
        precision = np.zeros((len(self.centre),) * 2)
        diagonal = np.einsum("ii->i", precision)
        for name, slot in self.slots.items():
            # A group's covariance is s² I + v 11', for spread s and level variance v. Its
            # inverse is (I - 11'/d) / s² + 11' / (d (s² + d v)).
            d, level, own = slot.stop - slot.start, GROUPS[name].level_sd ** 2, spreads[name] ** 2
            within = 1 / own if d > 1 else 0.0
            precision[slot, slot] = 1 / (d * (own + d * level)) - within / d
            diagonal[slot] += within
        return precision
