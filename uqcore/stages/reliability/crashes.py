"""The inputs at which the solver may crash, where nobody knows whether the design fails."""

from dataclasses import dataclass, replace

import numpy as np

from uqcore.analysis.validation.failures import FailingRegion, FailureModel
from uqcore.arrays import Array, Mask
from uqcore.spreading import nearest

# Crashes that have no pattern are the machine's. More than this many can show that they have none.
_FEW = 4


@dataclass(frozen=True)
class Crashes:
    model: FailureModel

    def __bool__(self) -> bool:
        return bool(self.model.regions) or 0 < int(self.model.failed.sum()) <= _FEW

    def likely(self, x: Array) -> Mask:
        """Flag the points at which a run would probably be wasted."""
        inside = np.zeros(len(x), bool)
        if self.model.regions:
            return ~self.model.safe(x)
        if self:
            scores = self.model.space.marginal_scores
            inside = self.model.failed[nearest(scores(x), scores(self.model.x))[0]]
        return inside

    def possible(self, x: Array) -> Mask:
        """Flag those points, and all between a crashing region and the runs that worked."""
        inside = self.likely(x)
        for region in self.model.regions:
            inside = inside | self._widest(region).holds(x)
        return inside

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
