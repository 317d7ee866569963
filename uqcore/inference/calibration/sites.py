"""Observations with their replicates pooled, which loses nothing of the likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Array, Indices


@dataclass(frozen=True)
class Sites:
    """The mean observation at each of m places, whose error variance is `known + share * sd²`.

    Rows with a stated error and rows whose sd is to be estimated are pooled separately.
    """

    controls: Array  # (m, c)
    coords: Array  # (m, a)
    spans: Array  # (m, a), the lengths around `coords` over which each is a mean
    values: Array  # (m,)
    known: Array  # (m,), 0 where the sd is estimated
    share: Array  # (m,), one over the number of replicates; 0 where the sd is stated
    counts: Indices  # (m,)
    scatter: Array  # (m,), the replicates' sum of squares, in stated variances where there are any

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

    def replicates(self, *, estimated: bool = True) -> tuple[float, int]:
        """Return the replicates' sum of squares and its degrees of freedom, for one kind of row."""
        chosen = (self.share > 0) == estimated
        return float(self.scatter[chosen].sum()), int((self.counts[chosen] - 1).sum())

    def variance(self, sd: Array) -> Array:
        """Return the error variances `(n, m)`, for n values of the estimated sd."""
        return self.known + self.share * sd[:, None] ** 2

    def take(self, chosen: Indices) -> "Sites":
        return Sites(**{name: value[chosen] for name, value in vars(self).items()})

    def unscaled(self) -> "Sites":
        """Keep only the ratios of the stated errors, and leave their size to be estimated."""
        if self.estimated:
            return self
        unit = self.typical_sd**2
        return replace(self, known=self.share, share=self.known / unit, scatter=self.scatter * unit)


def pool_replicates(
    values: Array, sd: Array, controls: Array, coords: Array, spans: Array | None = None
) -> Sites:
    """Average the rows at each place, by their precisions. `sd` is NaN where it is unknown."""
    spans = np.zeros_like(coords) if spans is None else spans
    keys, site = np.unique(
        np.column_stack([controls, coords, spans, np.isnan(sd)]), axis=0, return_inverse=True
    )
    estimated = keys[:, -1] > 0
    controls, coords, spans = np.hsplit(
        keys[:, :-1], controls.shape[1] + np.array([0, coords.shape[1]])
    )
    precision = np.where(np.isnan(sd), 1.0, 1 / np.maximum(sd, 1e-100) ** 2)
    total = np.bincount(site, precision)
    means = np.bincount(site, precision / total[site] * values)
    return Sites(
        controls=controls,
        coords=coords,
        spans=spans,
        values=means.astype(float),
        known=np.where(estimated, 0.0, 1 / total),
        share=np.where(estimated, 1 / total, 0.0),
        counts=np.bincount(site),
        scatter=np.bincount(site, precision * (values - means[site]) ** 2).astype(float),
    )
