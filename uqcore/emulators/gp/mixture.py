"""The predictive distribution of a pool: a mixture of transformed Student-t variables."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from uqcore.arrays import Array, Indices, blocks
from uqcore.emulators.base import Prediction
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.errors import InputError


class Mixture(Prediction):
    """The outputs, given each member's mean and variance, in `parts`, on its transformed scale."""

    def __init__(
        self,
        members: Sequence[Process],
        weights: Array,
        parts: Sequence[tuple[Array, Array]],
        dof: float,
    ) -> None:
        self._weights, self._transforms, self._dof = weights, [m.transform for m in members], dof
        self._low, self._span = low, span = members[0].runs.low, members[0].runs.span
        self._centres, self._variances = np.array(parts).swapaxes(0, 1)
        means, variances = np.empty_like(self._centres), np.empty_like(self._centres)
        for k, member in enumerate(members):
            for rows in blocks(means.shape[1], 64):
                part = self._centres[k, rows], self._variances[k, rows]
                means[k, rows], variances[k, rows] = member.moments(*part, dof)
        mean = weights @ means
        self.mean = low + span * mean
        # The law of total variance over the members, from (members, n) moments.
        self.variance = span**2 * (weights @ (variances + (means - mean) ** 2))

    @cached_property
    def _scales(self) -> Array:
        return np.sqrt(self._variances * (1 - 2 / self._dof))

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        if not 0 < level < 1:
            raise InputError(f"Expected a level between 0 and 1, such as 0.95, not {level}.")
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def cdf(self, y: Array) -> Array:
        y = np.asarray(y, dtype=float)
        if not self._span:
            return (y >= self.mean).astype(float)
        return self._cdf((y - self._low) / self._span, slice(None))

    def _cdf(self, scaled: Array, points: Indices | slice) -> Array:
        shares = [
            special.stdtr(self._dof, (transform.forward(scaled) - centre[points]) / scale[points])
            for transform, centre, scale in zip(
                self._transforms, self._centres, self._scales, strict=True
            )
        ]
        return np.clip(np.tensordot(self._weights, shares, 1), 0, 1)

    def _quantile(self, p: float) -> Array:
        """Solve for the mixture's quantile, which lies between those of its members."""
        latent = self._centres + self._scales * special.stdtrit(self._dof, p)
        ends = np.array([t.inverse(z) for t, z in zip(self._transforms, latent, strict=True)])
        quantile = self._weights @ ends
        if len(ends) > 1 and quantile.size:
            # On the probit scale the distribution function is nearly straight.
            found = find_root(
                lambda y, i: (
                    special.ndtri(self._cdf(y, i).clip(1e-16, 1 - 1e-16)) - special.ndtri(p)
                ),
                (ends.min(axis=0), ends.max(axis=0)),
                args=(np.arange(len(quantile)),),
                tolerances={"fatol": 1e-6},
                maxiter=40,
            )
            quantile = np.where(np.isfinite(found.x), found.x, quantile)
        return self._low + self._span * quantile
