"""The data sets simulated so far. Each repeats the experiment at one value of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.inference.abc.proposals import Kernels
from uqcore.inference.abc.weights import Ranking, rank, robust_scales
from uqcore.sampling.populations import Coordinates

Notes = Mapping[str, Array]
_LATEST_WAVES, _FEWEST_LATEST = 3, 20  # enough for a median deviation, and still near the posterior


@dataclass(frozen=True)
class Generation:
    """The complete data sets of one wave, or those that another stage made."""

    v: Array
    summaries: Array
    kernels: Kernels | None = None
    weighable: bool = True
    """Whether they came from `kernels` or, without any, from the prior."""
    notes: Notes | None = None


@dataclass(frozen=True)
class DataSets:
    coordinates: Coordinates
    batches: list[Generation]

    def __len__(self) -> int:
        return sum(len(batch.v) for batch in self.batches)

    @property
    def v(self) -> Array:
        return np.vstack([batch.v for batch in self.batches])

    @property
    def summaries(self) -> Array:
        return np.vstack([batch.summaries for batch in self.batches])

    @property
    def ok(self) -> Mask:
        return np.concatenate([np.zeros(0, bool), *(all_finite(b.summaries) for b in self.batches)])

    @property
    def weighable(self) -> "DataSets":
        return DataSets(self.coordinates, [batch for batch in self.batches if batch.weighable])

    def aimed_elsewhere(self, aim: float) -> Mask:
        """Flag the data sets of the waves that were chosen for other observations."""
        other = [(batch.notes or {}).get("aim", aim) != aim for batch in self.batches]
        return np.repeat(other, [len(batch.v) for batch in self.batches])

    def scales(self, observed: Array) -> Array:
        prior = [b.summaries for b in self.batches if b.weighable and b.kernels is None]
        first = (
            np.vstack(prior) if any(all_finite(part).any() for part in prior) else self.summaries
        )
        aimed = np.vstack(
            [first[:0], *[b.summaries for b in self.batches if b.kernels][-_LATEST_WAVES:]]
        )
        latest = aimed if all_finite(aimed).sum() >= _FEWEST_LATEST else first
        return robust_scales(first[all_finite(first)], latest[all_finite(latest)], observed)

    def rank(self, distance: Array, reach: float | None) -> Ranking:
        waves = [(len(batch.v), batch.kernels) for batch in self.batches]
        return rank(self.coordinates, self.v, distance, waves, reach or 0.0)


def all_finite(summaries: Array) -> Mask:
    """Flag the data sets that have every summary."""
    return np.asarray(np.isfinite(summaries).all(1))
