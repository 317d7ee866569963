"""The inputs at which the solver may crash, where nobody knows whether the design fails."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.validation.failures import FailingRegion, FailureModel
from uqcore.arrays import Array, Mask
from uqcore.space_filling import nearest

_FEW = 4  # crashes that are too few to show that they have no pattern
_MARGIN = 2.0  # a point may crash unless a run that worked is this many times nearer than a crash
_CANDIDATES = 2000  # for a probe: with more, it lies nearer the likeliest point


@dataclass(frozen=True)
class Crashes:
    model: FailureModel
    are_failures: bool = False
    """Whether the study says so. They are then a limit like any other, and nothing is unknown."""

    @cached_property
    def matter(self) -> bool:
        """Whether crashes may depend on the inputs. Those amid good runs are the machine's."""
        crashed, worked = self._scores
        if self.are_failures:
            return False
        if self.model.regions or len(crashed) <= _FEW:
            return len(crashed) > 0
        # A point is in the convex hull if weights that sum to 1 combine the others into it.
        hull = np.vstack([worked.T, np.ones(len(worked))])
        amid = [nnls(hull, np.append(point, 1))[1] < 1e-6 for point in crashed]
        return bool(np.mean(amid) < 0.5)

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        scores = self.model.space.marginal_scores(self.model.x)
        return scores[self.model.failed], scores[~self.model.failed]

    def _nearer_a_crash(self, x: Array, margin: float) -> Mask:
        scores = self.model.space.marginal_scores(x)
        to_crash, to_work = (nearest(scores, runs)[1] for runs in self._scores)
        return to_crash < margin * to_work

    def likely(self, x: Array) -> Mask:
        """Flag the points at which a run would probably be wasted."""
        return self._nearer_a_crash(x, 1) if self.matter else np.zeros(len(x), bool)

    def possible(self, x: Array) -> Mask:
        """Flag those points, and all between them and the runs that worked."""
        boxes = [self._widest(region).holds(x) for region in self.model.regions]
        return np.any([self._nearer_a_crash(x, _MARGIN), *boxes], axis=0)

    def probe(self, inputs: InputDistribution, rng: np.random.Generator) -> Array:
        """Return the likeliest point at which a crash is likely. A run there halves the gap."""
        centres = inputs.cover(lambda x: np.where(self.likely(x), 0.0, 1.0), rng)
        u, x, weights = inputs.sample(centres, _CANDIDATES, rng)
        rows = np.flatnonzero(self.likely(x) & (weights > 0))
        return x[rows[np.argsort((u[rows] ** 2).sum(1))[:1]]]

    def _widest(self, region: FailingRegion) -> FailingRegion:
        """Move each side of a region out to the nearest run that worked."""
        conditions = []
        for side in region.conditions:
            rest = replace(region, conditions=[c for c in region.conditions if c is not side])
            worked = self.model.x[~self.model.failed]
            beside = worked[rest.holds(worked) & ~side.holds(worked), side.column]
            if side.test in ("above", "below") and beside.size:
                side = replace(side, value=beside.max() if side.test == "above" else beside.min())
            conditions.append(side)
        return replace(region, conditions=conditions)
