"""Observations with their replicates pooled, which loses nothing of the likelihood."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.inference.observations.rows import Observed, numbered

_APART = 60  # correlation lengths: the cap keeps slow subnormal numbers out of LAPACK


@dataclass(frozen=True)
class Sites:
    """The mean observation at each of m places, whose error variance is `known + share * sd²`.

    Rows with a stated error and rows whose sd is to be estimated are pooled separately. A limit,
    and a reading whose error is tied to others, is a site by itself.
    """

    controls: Array  # (m, c)
    coords: Array  # (m, a)
    spans: Array  # (m, a), the lengths around `coords` over which each is a mean
    values: Array  # (m,)
    known: Array  # (m,), 0 where the sd is estimated
    share: Array  # (m,), one over the number of replicates; 0 where the sd is stated
    counts: Indices  # (m,)
    scatter: Array  # (m,), the replicates' sum of squares, in stated variances where there are any
    side: Array  # (m,), as in `Observed`, like `position`
    series: Indices  # (m,), -1 for an error that is correlated with no other
    position: Array  # (m,)
    offsets: Array  # (m, g), the sd of each instrument's shared error, in its own readings

    def __len__(self) -> int:
        return len(self.values)

    @property
    def places(self) -> Array:
        return np.hstack([self.controls, self.coords])

    @property
    def estimated(self) -> bool:
        """Whether any error is to be estimated."""
        return bool(self.share.any())

    @property
    def mixed(self) -> bool:
        return self.estimated and not self.share.all()

    @property
    def typical_sd(self) -> float:
        """The sd at the mean precision of single observations, which a vague one hardly moves."""
        return float(np.sqrt(self.counts.sum() / np.sum(1 / self.known)))

    @cached_property
    def correlation(self) -> Array | None:
        """That of the errors along their series, if there are any."""
        if (self.series < 0).all():
            return None
        together = (self.series[:, None] == self.series) & (self.series >= 0)
        gaps = np.minimum(abs(self.position[:, None] - self.position), _APART)
        return np.where(together, np.exp(-gaps), np.eye(len(self)))

    def replicates(self, *, estimated: bool = True) -> tuple[float, int]:
        """Return the replicates' sum of squares and its degrees of freedom, for one kind of row."""
        chosen = (self.share > 0) == estimated
        return float(self.scatter[chosen].sum()), int((self.counts[chosen] - 1).sum())

    def variance(self, sd: Array) -> Array:
        """Return the error variances `(n, m)`, for n values of the estimated sd."""
        return self.known + self.share * sd[:, None] ** 2

    def dependence(self, sd: Array, columns: int | None = None) -> Array | float:
        """Return the errors' `(n, m, m)` covariance less `variance`, or its first columns."""
        first = slice(columns)
        shared = self.offsets @ self.offsets[first].T if self.offsets.size else 0.0
        if self.correlation is None:
            return shared
        sizes = np.sqrt(self.variance(sd))
        between = self.correlation[:, first] - np.eye(len(self), columns)
        return shared + between * sizes[:, :, None] * sizes[:, None, first]

    def covariance(self, sd: float) -> Array:
        """Return that of the errors, `(m, m)`, for one value of the estimated sd."""
        each = np.array([sd])
        return (np.diag(self.variance(each)[0])[None] + self.dependence(each))[0]

    def take(self, chosen: Indices) -> "Sites":
        return Sites(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def unscaled(self) -> "Sites":
        """Keep only the ratios of the stated errors, and leave their size to be estimated."""
        if self.estimated:
            return self
        unit = self.typical_sd**2
        return replace(self, known=self.share, share=self.known / unit, scatter=self.scatter * unit)


def single_sites(rows: Observed) -> Sites:
    """Return each row as a site, in the same order."""
    estimated, (names, instrument) = np.isnan(rows.sd), numbered(rows.instrument)
    offsets = (instrument[:, None] == np.flatnonzero(names != "")) * rows.shared_sd[:, None]
    return Sites(
        controls=rows.controls,
        coords=rows.coords,
        spans=rows.spans,
        values=rows.values.astype(float),
        known=np.where(estimated, 0.0, np.maximum(rows.sd, 1e-100) ** 2),
        share=1.0 * estimated,
        counts=np.ones(len(rows), int),
        scatter=np.zeros(len(rows)),
        side=rows.side,
        series=np.where(rows.series == "", -1, numbered(rows.series)[1]),
        position=rows.position,
        offsets=offsets,
    )


def pool_replicates(rows: Observed) -> Sites:
    """Average the rows at each place, by their precisions."""
    each = single_sites(rows)
    is_alone = (each.side != 0) | (each.series >= 0) | each.offsets.any(1)
    keys = np.column_stack([each.places, each.spans, each.share, is_alone * np.cumsum(is_alone)])
    _, first, site = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    precision, sites = 1 / (each.known + each.share), each.take(first)
    total = np.bincount(site, precision)
    means = np.bincount(site, precision / total[site] * each.values)
    return replace(
        sites,
        values=means.astype(float),
        known=(1 - sites.share) / total,
        share=sites.share / total,
        counts=np.bincount(site),
        scatter=np.bincount(site, precision * (each.values - means[site]) ** 2).astype(float),
    )
