"""The measurements that could be made, and the quantity that they are to pin down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.inference.observations.rows import Observed


@dataclass(frozen=True)
class Plan:
    """A candidate is one or more readings, which are made together or not at all."""

    target: str
    at: Observed | None
    """The target's one place, if it is an output."""
    rows: Mapping[str, Observed] = field(default_factory=dict)
    """By output, the readings. Their values are 0, so `sd` is the error less its relative part."""
    candidate: Mapping[str, Indices] = field(default_factory=dict)
    """By output, the candidate that each reading belongs to."""
    names: Sequence[str] = ()
    costs: Array | None = None
    cost_unit: str = ""

    @property
    def wanted(self) -> dict[str, Observed]:
        """By output, all that must be predicted. The target comes after its output's readings."""
        if self.at is None:
            return dict(self.rows)
        before = [self.rows[self.target]] if self.target in self.rows else []
        return {**self.rows, self.target: Observed.joined([*before, self.at])}

    @property
    def settings(self) -> Array:
        """The distinct settings of the controls in all that is wanted."""
        return np.unique(np.vstack([rows.controls for rows in self.wanted.values()]), axis=0)


def planned(controls: Array, coords: Array, spans: Array | None = None) -> Observed:
    """Return readings at some places, with no value and no error as yet."""
    count = len(controls)
    return Observed.of(np.zeros(count), np.full(count, np.nan), controls, coords, spans=spans)
