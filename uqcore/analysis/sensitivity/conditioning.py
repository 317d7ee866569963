"""Samples of the inputs in which some are changed, and the others follow as they must."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky
from scipy.special import ndtr, ndtri

from uqcore.arrays import Array
from uqcore.space import Space


@dataclass(frozen=True)
class Sample:
    """Points `x` of a space, with the normal scores `z` behind them."""

    space: Space
    z: Array
    x: Array

    @classmethod
    def of(cls, space: Space, u: Array) -> "Sample":
        """Return the sample that `(n, d)` uniform points stand for."""
        z = ndtri(u)
        return cls.at(space, z if space.correlation is None else z @ cholesky(space.correlation))

    @classmethod
    def at(cls, space: Space, z: Array) -> "Sample":
        return cls(space, z, space.quantiles(ndtr(z)))

    def moved(self, z: Array) -> "Sample":
        """Return the sample at other scores, inverting distributions only where those differ."""
        x, changed = self.x.copy(), z != self.z
        for i in np.flatnonzero(changed.any(0)):
            rows = changed[:, i]
            x[rows, i] = self.space.inputs[i].quantile(ndtr(z[rows, i]))
        return Sample(self.space, z, x)

    def given(self, columns: Sequence[int], z: Array) -> Array:
        """Return points drawn given that `columns` have the scores `z`.

        For a Gaussian copula with correlation R, adding (z - z_S) R_SS^-1 R_S to the scores
        turns a joint sample into a conditional one.
        """
        columns, correlation = list(columns), self.space.correlation
        scores = self.z.copy()
        if correlation is not None:
            gain = np.linalg.solve(correlation[np.ix_(columns, columns)], correlation[columns])
            scores += (z - self.z[:, columns]) @ gain
        scores[:, columns] = z
        return self.moved(scores).x

    def swapped(self, columns: Sequence[int], other: "Sample") -> Array:
        """Return the points with `columns` taken from another sample, and the rest unmoved."""
        x = self.x.copy()
        x[:, list(columns)] = other.x[:, list(columns)]
        return x
