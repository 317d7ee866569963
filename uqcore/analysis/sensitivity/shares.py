"""Parts of an output's variance, as shares of it in each cell and over all the cells."""

from dataclasses import dataclass

import numpy as np

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, Indices

RESOLUTION = 1e-3  # a share that a drawn function may give to an input with none


@dataclass(frozen=True)
class Shares:
    """`cells` is `(m, k)` for m parts. `overall`, `(m,)`, weights each cell by its variance."""

    cells: Estimate
    overall: Estimate
    versions: Array  # (m, versions), from which `overall` comes before any widening

    @classmethod
    def of(cls, surrogate: Surrogate, versions: Array, most: Array | float = 1) -> "Shares":
        """Divide `(versions, 1 + m, p)` packed variances by the first, which is the whole.

        `most` is the largest that the shares, or each of the m, can be.
        """
        packed, unexplained = versions.swapaxes(0, 1), surrogate.residual + surrogate.noise
        cells = [
            _ratios(variances, unexplained[block], most)
            for block, variances in surrogate.unpack(packed)
        ]
        summed = surrogate.summed(versions).T
        return cls(
            Estimate.joined(cells).map(np.transpose),
            overall_shares(surrogate, versions, most),
            (summed[1:] / np.where(summed[0] > 0, summed[0], np.inf)).clip(0),
        )

    @classmethod
    def joined(cls, parts: list["Shares"]) -> "Shares":
        return cls(
            Estimate.joined([p.cells for p in parts]),
            Estimate.joined([p.overall for p in parts]),
            np.concatenate([p.versions for p in parts]),
        )

    def at(self, index: slice | Indices) -> "Shares":
        return Shares(self.cells.at(index), self.overall.at(index), self.versions[index])

    def unknown(self, most: float) -> "Shares":
        """Return the same values, with intervals that hold any share."""
        return Shares(self.cells.within(0, most), self.overall.within(0, most), self.versions)

    def at_most(self, bound: "Shares") -> "Shares":
        """Cap these shares by others that they cannot exceed, except through sampling error."""
        cells, overall = self.cells.at_most(bound.cells), self.overall.at_most(bound.overall)
        return Shares(cells, overall, self.versions)


def overall_shares(surrogate: Surrogate, versions: Array, most: Array | float = 1) -> Estimate:
    """Return `Shares.overall` alone, at a cost that does not grow with the cells."""
    unexplained = (surrogate.residual + surrogate.noise).sum(keepdims=True)
    return _ratios(surrogate.summed(versions).T[None], unexplained, most).at(0)


def _ratios(variances: Array, residual: Array, most: Array | float) -> Estimate:
    """Return `(k, m)` shares from `(k, 1 + m, versions)` variances.

    The variance that the emulator does not explain belongs to inputs unknown, so a part may have
    none of it or all. A drawn function depends a little on everything, and never has a share of
    exactly 0 as a simulator may: an interval that comes within 0.001 of 0 is extended to it.
    """
    whole = np.where(variances[:, :1] > 0, variances[:, :1], np.inf)
    value, low, high = Estimate.of(variances[:, 1:] / whole).map(lambda share: share.clip(0, most))
    modelled = variances[:, 0, :1].clip(np.finfo(float).tiny)
    unknown = residual[:, None] / (modelled + residual[:, None])
    low, high = low * (1 - unknown), high + unknown * (1 - high).clip(0)
    return Estimate(value, np.where(low < RESOLUTION, 0, low), high)
