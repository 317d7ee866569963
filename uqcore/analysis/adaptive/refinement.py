"""Estimate where an emulator is wrong, and choose the runs that most reduce its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition, integrated_variance
from uqcore.analysis.validation.diagnostics import varying_cells
from uqcore.arrays import Array, Indices, Seed
from uqcore.emulators.base import Emulator, ScalarEmulator
from uqcore.space import Space
from uqcore.space_filling import nearest, squared_distances

# A batch costs a joint covariance of the shortlist for each leading score of each worst output.
_SCORES, _OUTPUTS, _SHORTLIST = 3, 4, 400
_NEIGHBOURS = 6  # runs whose errors set a point's inflation: fewer are more local, and noisier
_POWER = 1.5  # of the inflation: higher gathers runs at a peak sooner, and explores less
_FLOOR = 0.05  # on the inflation, since a few small errors may be luck
_PROBES = 32  # points at which inputs' effects are compared, which need only be rough
_LEAST_SCALE = 0.02  # of the most active input's, so that an idle one still parts two runs
_LEAST_CHANCE = 0.01  # of a typical point's, for the shortlist, whose weights are its inverse


@dataclass(frozen=True)
class ErrorMap:
    """The errors of one output's emulator, fitted to runs `x` and `y`, over a `pool` of points."""

    emulator: Emulator
    space: Space
    x: Array
    y: Array
    pool: Array

    @cached_property
    def scores(self) -> list[tuple[ScalarEmulator, float]]:
        """The processes that add most to the uncertainty, each with its weight in the output."""
        form = self.emulator.components()
        weights = (form.basis**2).sum(0) / self._cells.size
        pairs = list(zip(form.scores, weights.tolist(), strict=True))
        if len(pairs) > _SCORES:
            pairs.sort(
                key=lambda pair: -pair[1] * _variance(pair[0], self.pool[: 2 * _PROBES]).mean()
            )
        return pairs[:_SCORES]

    @cached_property
    def variance(self) -> Array:
        """The emulator's own variance at the pool, without the runs' noise."""
        return np.sum([weight * _variance(s, self.pool) for s, weight in self.scores], axis=0)

    def rms_error(self) -> float:
        """Estimate the root mean square error over the pool, from the leave-one-out errors.

        Each run counts for the share of the pool that is nearest to it, so the estimate is not
        swayed by runs that were put where the error is largest.
        """
        return float(np.sqrt(self._left_out[0][nearest(*self._scaled)[0]].mean()))

    def inflation(self) -> Array:
        """Return, at the pool, how far the errors of the nearest runs exceed their variance.

        A stationary process has the same variance around a peak as on a plain. Its leave-one-out
        errors tell the two apart.
        """
        squared, variance = self._left_out
        ratios = squared / np.maximum(variance, 1e-6 * variance.mean() + 1e-300)
        distances = squared_distances(*self._scaled)
        count = min(_NEIGHBOURS, len(self.x))
        near = np.argpartition(distances, count - 1, axis=1)[:, :count]
        weights = 1 / (np.take_along_axis(distances, near, 1) + 1e-12)
        local = (weights * ratios[near]).sum(1) / weights.sum(1)
        return (local / (ratios.mean() + 1e-300) + _FLOOR) ** _POWER

    @cached_property
    def _cells(self) -> Indices:
        varying = np.flatnonzero(varying_cells(self.y))
        return varying if varying.size else np.zeros(1, np.intp)

    @cached_property
    def _left_out(self) -> tuple[Array, Array]:
        """Each run's squared error and predicted variance, as means over an array's cells."""
        p = self.emulator.leave_one_out()
        both = np.stack([(self.y - p.mean) ** 2, p.variance]).reshape(2, len(self.x), -1)
        squared, variance = np.nan_to_num(both[..., self._cells]).mean(-1)
        return squared, variance

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        """The pool and the runs in the unit cube, shrunk along the inputs that matter little."""
        x, d = self.pool[:_PROBES], len(self.space)
        moved = np.repeat(x[None], d + 1, axis=0)
        moved[np.arange(d), :, np.arange(d)] = np.roll(x, 1, axis=0).T
        effect = np.zeros(d)
        for score, weight in self.scores:
            means = score.mean(moved.reshape(-1, d)).reshape(d + 1, -1)
            effect += np.sqrt(weight) * abs(means[:-1] - means[-1]).mean(1)
        scale = np.sqrt(effect / (effect.max() + 1e-300)) + _LEAST_SCALE
        return self.space.to_unit(self.pool) * scale, self.space.to_unit(self.x) * scale


def where_errors_are(maps: Sequence[ErrorMap], excess: Array, size: int, rng: Seed) -> Acquisition:
    """Offer `size` points or more of the maps' pool, to reduce the integrated squared error.

    A run at c lowers the variance at r by cov(r, c)^2 / var(c) (Cohn, 1996), whatever its result.
    That is summed over r, weighted by the inflation there, and over outputs, weighted by the
    square of their `excess`: the error over its target.
    """
    worst = np.argsort(-excess)[:_OUTPUTS]
    weights = np.array([maps[i].inflation() for i in worst])
    errors = weights * [maps[i].variance for i in worst]
    units = excess[worst, None] ** 2 / (errors.sum(1, keepdims=True) + 1e-300)
    kept, chance = _shortlist((units * errors).sum(0), max(_SHORTLIST, 2 * size), rng)
    scores, stakes = zip(
        *(
            (score, share * weight[kept] / chance)
            for i, weight in zip(worst, units * weights, strict=True)
            for score, share in maps[i].scores
        ),
        strict=True,
    )
    return Acquisition(maps[0].pool[kept], scores, integrated_variance(stakes))


def _shortlist(error: Array, size: int, rng: Seed) -> tuple[Indices, Array]:
    """Sample the pool, more densely where the error is large. Return each point's chance too."""
    if len(error) <= size:
        return np.arange(len(error)), np.ones(len(error))
    root = np.sqrt(error / (error.mean() + 1e-300)) + _LEAST_CHANCE
    rank = np.random.default_rng(rng).random(len(root)) / root  # priority sampling
    order = np.argsort(rank)
    return order[:size], np.minimum(1, root[order[:size]] * rank[order[size]])


def _variance(score: ScalarEmulator, x: Array) -> Array:
    variance = score.predict(x).variance
    return np.maximum(variance - score.noise_at(x), 1e-6 * variance)
