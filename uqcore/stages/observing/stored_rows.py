"""The observations as a result keeps them, so that it can predict after the files have changed."""

from typing import Any, Self

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.observations.rows import Names, Observed
from uqcore.stages.problem import Problem
from uqcore.stages.result import Group, over

_KINDS = ("side", "series", "position", "instrument", "shared_sd", "specimen")


class StoredRows(Group):
    """Each is a field of `Observed`. One in which all rows are plain is not stored."""

    observed: Array = over("row")
    observed_sd: Array = over("row")
    observed_at: Array = over("row", "axis")
    observed_over: Array | None = over("row", "coordinate", optional=True)
    observed_side: Array | None = over("row", optional=True)
    observed_series: Names | None = over("row", optional=True)
    observed_position: Array | None = over("row", optional=True)
    observed_instrument: Names | None = over("row", optional=True)
    observed_shared_sd: Array | None = over("row", optional=True)
    observed_specimen: Names | None = over("row", optional=True)
    outlier: Mask | None = over("row", optional=True)

    @classmethod
    def of(cls, rows: Observed, outliers: Indices) -> Self:
        kinds: dict[str, Any] = {f"observed_{k}": getattr(rows, k) for k in _KINDS if rows.has(k)}
        return cls(
            observed=rows.values,
            observed_sd=rows.sd,
            observed_at=rows.places,
            observed_over=rows.spans if rows.spans.any() else None,
            outlier=np.isin(np.arange(len(rows)), outliers) if len(outliers) else None,
            **kinds,
        )

    def rows(self, problem: Problem) -> Observed:
        controls, coords = np.hsplit(self.observed_at, [len(problem.space.controls)])
        kinds = {k: part for k in _KINDS if (part := getattr(self, f"observed_{k}")) is not None}
        kinds["spans"] = self.observed_over
        return Observed.of(self.observed, self.observed_sd, controls, coords, **kinds)

    @property
    def is_kept(self) -> Mask:
        return np.ones(len(self.observed), bool) if self.outlier is None else ~self.outlier

    def kept(self, problem: Problem) -> Observed:
        """Return the rows that were fitted."""
        return self.rows(problem).take(self.is_kept)
