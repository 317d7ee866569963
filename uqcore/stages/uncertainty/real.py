"""The distribution of an observed output of the real system, in a calibrated study."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.uncertainty.integration import Estimate, Integral, quantiles
from uqcore.analysis.uncertainty.propagation import NONE_SEEN, RANGE
from uqcore.arrays import Array, blocks
from uqcore.stages.calibration.real import RealOutput
from uqcore.stages.uncertainty.result import Distribution
from uqcore.stages.uncertainty.statistics import Statistics


def even_scores(count: int, rng: np.random.Generator) -> Array:
    """Return standard normal scores, one from each of `count` equally likely strata."""
    return ndtri((rng.permutation(count) + rng.random(count)) / count)


@dataclass(frozen=True)
class RealSample:
    """The emulator's error is part of what is not known of the real system, so it is in `y`.

    The figures' intervals then hold only the error of sampling the posterior.
    """

    y: Array  # (samples, n, k)
    limits: Sequence[float]
    draws: int
    seed: int

    @classmethod
    def of(
        cls,
        real: RealOutput,
        samples: Sequence[Array],
        limits: Sequence[float],
        draws: int,
        seed: int,
    ) -> "RealSample":
        n, rng = real.affordable(samples[0]) // len(samples), np.random.default_rng(seed)
        x = np.stack([each[:n] for each in samples])
        z = np.concatenate([even_scores(x.shape[1], rng) for _ in samples])
        y = real.values(real.emulated(np.concatenate(x)), z)
        return cls(y.reshape(*x.shape[:2], -1), limits, draws, seed)

    def _estimate(self, replicates: Array, value: Array | None = None) -> Estimate:
        """Give `(samples, ..., k)` figures, or the `value` of all samples together, an interval."""
        parts = []
        for cells in blocks(self.y.shape[2], self.draws * replicates[0, ..., 0].size):
            some = replicates[..., cells]
            integral = Integral(some, np.repeat(some[:1], self.draws, axis=0))
            versions = integral.versions(np.random.default_rng(self.seed))
            parts.append(Estimate.of(np.moveaxis(versions, 0, -1)))
        found = Estimate(*np.concatenate(parts, axis=-1))
        return found if value is None else found.map(lambda end: end + value - found.value)

    def _above(self) -> Array:
        shares = [(self.y > limit).mean(1) for limit in self.limits]
        return np.reshape(shares, (-1, len(self.y), self.y.shape[2])).swapaxes(0, 1)

    def statistics(self, levels: Sequence[float]) -> Statistics:
        every = np.concatenate(self.y)
        each = quantiles(self.y.swapaxes(1, 2), levels, offset=0.5).swapaxes(1, 2)
        *pooled, low, high = quantiles(every.T, [*levels, *RANGE], offset=0.5).T
        chance, unseen = self._estimate(self._above()), NONE_SEEN / len(every)
        return {
            Distribution.mean.name: self._estimate(self.y.mean(1)),
            Distribution.sd.name: self._estimate(self.y.std(1), every.std(0)).map(
                lambda sd: sd.clip(0)
            ),
            Distribution.quantile.name: self._estimate(each, np.array(pooled)),
            Distribution.exceedance.name: Estimate(
                chance.value, chance.low.clip(0, 1 - unseen), chance.high.clip(unseen, 1)
            ),
            **Distribution.range.between(low, high),
        }

    def less(self, base: "RealSample") -> dict[str, Estimate]:
        """Return the changes from another scenario, whose points and scores are the same."""
        return {
            Distribution.mean.name: self._estimate(self.y.mean(1) - base.y.mean(1)),
            Distribution.exceedance.name: self._estimate(self._above() - base._above()),
        }

    def scattered(self) -> tuple[Array, Array]:
        """Return the first cell as `with_scatter` does."""
        return self.y[..., 0], np.repeat(self.y[:1, :, 0], self.draws, axis=0)
