"""The measurements of one output, with all that is known of their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqcore.arrays import Array, Indices, Mask

Names = NDArray[np.object_]
_PLAIN: dict[str, Any] = {
    "relative": 0.0,
    "is_absolute": False,
    "is_held_plain": False,
    "side": 0.0,
    "series": "",
    "position": 0.0,
    "instrument": "",
    "shared_sd": 0.0,
    "specimen": "",
    "is_certain": False,
    "origin": "",
}
"""What an exact reading with an independent error has in each further field."""
_UNSAID = ("origin", "is_held_plain")  # where a row stands, and what other sections imply


@dataclass(frozen=True)
class Observed:
    """m measurements, less any known bias. Repeated rows are replicates. Fields are `(m,)`."""

    values: Array
    sd: Array
    """At the value that was read, with any relative part. NaN where it is to be estimated."""
    controls: Array  # (m, c), in the order of `Space.controls`
    coords: Array  # (m, a), in the order of `Output.dims`; within the grid, on it or not
    spans: Array  # (m, a), the lengths around `coords` over which each is a mean: 0 at a point
    relative: Array
    """The part of `sd` that is a share of the value. NaN for a share of unknown size."""
    is_absolute: Mask
    """Whether an unknown error is said not to grow with the value."""
    is_held_plain: Mask
    """Whether a period, or a stage's setting in the output's unit, rules logarithms out."""
    side: Array
    """-1 if the reading was below the limit that `values` holds, 1 if above, and else 0."""
    series: Names
    position: Array
    """Errors in one `series` have the correlation exp(-|gap in position|)."""
    instrument: Names
    shared_sd: Array
    """Of one further error, which all the readings of an `instrument` have in common."""
    specimen: Names
    is_certain: Mask
    """Whether it is kept even if it looks like an outlier."""
    origin: Names
    """Its file and row."""

    @classmethod
    def of(cls, values: Array, sd: Array, controls: Array, coords: Array, **more: Any) -> Self:
        """Return plain readings, but for the fields in `more`, which may be one value for all."""
        spans = more.pop("spans", None)
        further = {
            name: np.full(len(values), given, object if _PLAIN[name] == "" else type(_PLAIN[name]))
            for name, given in (_PLAIN | more).items()
        }
        spans = np.zeros_like(coords) if spans is None else spans
        return cls(values, sd, controls, coords, spans, **further)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def places(self) -> Array:
        return np.hstack([self.controls, self.coords])

    def has(self, name: str) -> bool:
        """Say whether any row differs from a plain reading in one of the further fields."""
        return bool(np.any(getattr(self, name) != _PLAIN[name]))

    def take(self, rows: Indices | Mask | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items()})

    def facts(self) -> list[Any]:
        """Return what the rows say, for a digest. Fields that say nothing do not change it."""
        parts = [
            self.values,
            self.sd,
            self.controls,
            self.coords,
            *[self.spans] * self.spans.any().item(),
        ]
        said = [name for name in _PLAIN if name not in _UNSAID and self.has(name)]
        return [*(part.tolist() for part in parts), *((n, getattr(self, n).tolist()) for n in said)]


def missed(gap: Array, side: Array | float) -> Array:
    """Return readings less predictions, given that `gap`. A limit is missed only from one side."""
    return np.where(side * gap < 0, 0, gap)


def numbered(names: Names) -> tuple[Names, Indices]:
    """Return the distinct names in the order in which they first come, and each one's number."""
    numbers = {name: k for k, name in enumerate(dict.fromkeys(names.tolist()))}
    return np.array(list(numbers), object), np.array([numbers[n] for n in names.tolist()], int)


def repeats(groups: Indices) -> Indices:
    """Count, for each entry, the earlier ones of its group."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty(len(groups), int)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts
