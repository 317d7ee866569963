"""Predictions that are mixtures of transformed Student-t variables, each held within limits."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from uqcore.arrays import Array, Indices, Mask, blocks
from uqcore.emulators.base import Prediction, ScalarEmulator
from uqcore.emulators.gp.process.conditioned import NODES_AT_LIMIT, Process
from uqcore.emulators.gp.training import Training
from uqcore.emulators.predictions import mixture_moments, piled, student_scale
from uqcore.errors import InputError

_PROBIT_TOLERANCE = 1e-6  # a quantile is solved for to about this share of an sd
_MOST_STEPS = 60  # enough for bisection alone to use every digit


class Part(NamedTuple):
    """One member's weight at each point, and its distribution there on its transformed scale."""

    member: Process
    weight: Array
    centre: Array
    variance: Array
    dof: float

    def scale(self, points: Indices | slice = slice(None)) -> Array:
        return student_scale(self.variance[points], self.dof)


class Mixture(Prediction):
    """The outputs, given parts that share one scaling. What passes a limit piles up on it."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self._weights = parts, np.array([part.weight for part in parts])
        self._low, self._span = parts[0].member.runs.low, parts[0].member.runs.span
        self._limits = np.unique([part.member.runs.limits for part in parts])
        means, variances = np.empty((2, *self._weights.shape))
        for k, (member, _, centre, variance, dof) in enumerate(parts):
            for rows in blocks(means.shape[1], 2 * NODES_AT_LIMIT):
                means[k, rows], variances[k, rows] = member.moments(
                    centre[rows], variance[rows], dof
                )
        mean, variance = mixture_moments(zip(self._weights, means, variances, strict=True))
        self.mean, self.variance = self._unscaled(mean), self._span**2 * variance

    def _unscaled(self, scaled: Array) -> Array:
        return np.clip(self._low + self._span * scaled, self._limits[0], self._limits[-1])

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        if not 0 < level < 1:
            raise InputError(f"Expected a level between 0 and 1, such as 0.95, not {level}.")
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def cdf(self, y: Array) -> Array:
        y = np.asarray(y, dtype=float)
        if not self._span:
            return (y >= self.mean).astype(float)
        return self._cdf((y - self._low) / self._span, y, slice(None))

    def _cdf(self, scaled: Array, y: Array, points: Indices | slice) -> Array:
        """Take the outputs both scaled and as they are, in which a limit is exact."""
        total = np.zeros(())
        for part in self._parts:
            z = (part.member.transform.forward(scaled) - part.centre[points]) / part.scale(points)
            share = piled(special.stdtr(part.dof, z), y, part.member.runs.limits)
            total = total + part.weight[points] * share
        return np.clip(total, 0, 1)

    def _quantile(self, p: float) -> Array:
        """Solve for the mixture's quantile, which lies between those of its members."""
        latent = (t.centre + t.scale() * special.stdtrit(t.dof, p) for t in self._parts)
        ends = np.array([t.member.output(z) for t, z in zip(self._parts, latent, strict=True)])
        quantile = (self._weights * ends).sum(0)
        if len(ends) == 1 or not quantile.size:
            return self._unscaled(quantile)
        # The distribution function has a step at each limit, which may hold the quantile.
        on_step = np.full(len(quantile), np.nan)
        for limit in self._limits[np.isfinite(self._limits)]:
            below, upto = self.cdf(np.nextafter(limit, -np.inf)), self.cdf(limit)
            on_step[(below < p) & (p <= upto)] = limit
        free = np.flatnonzero(np.isnan(on_step))

        def miss(scaled: Array, points: Indices) -> Array:
            # On the probit scale the distribution function is nearly straight.
            share = self._cdf(scaled, self._low + self._span * scaled, points)
            return special.ndtri(share.clip(1e-16, 1 - 1e-16)) - special.ndtri(p)

        least, most = ends.min(axis=0)[free], ends.max(axis=0)[free]
        margin = 1e-12 + 1e-9 * (most - least)  # one member may have all the weight
        bracket = least - margin, most + margin
        found = find_root(
            miss,
            bracket,
            args=(free,),
            tolerances={"fatol": _PROBIT_TOLERANCE},
            maxiter=_MOST_STEPS,
        )
        quantile[free] = np.where(np.isfinite(found.x), found.x, quantile[free])
        return np.where(np.isnan(on_step), self._unscaled(quantile), on_step)


class MixedEmulator(ScalarEmulator):
    """An emulator whose predictions are a `Mixture`."""

    runs: Training

    @abstractmethod
    def parts(self, x: Array) -> list[Part]:
        """Return the parts of the prediction at checked points."""

    @abstractmethod
    def left_out_parts(self) -> list[Part]:
        """Return the parts at every run of the study, each given the others."""

    def predict(self, x: Array) -> Prediction:
        return Mixture(self.parts(self.runs.points(x)))

    def leave_one_out(self) -> Prediction:
        """Predict each run from the others, leaving exact repeats out together.

        The parameters have seen the run, so the errors are smaller than those at new points, and
        the variances are not inflated for the fitting of the parameters.
        """
        return Mixture(self.left_out_parts())

    def outside(self, x: Array) -> Mask:
        return self.runs.scaling.outside(self.runs.points(x))
