"""Quantiles and probabilities, judged by the runs whose outputs lie about them.

Where an output bends sharply, a smooth emulator errs to one side all along the bend, and its own
draws do not show that. Its errors on the runs there, each predicted from the others, do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from uqcore.analysis.uncertainty.integration import Estimate
from uqcore.arrays import Array

_NEAREST = 6  # runs: more would reach outputs at which the emulator errs in another way


@dataclass(frozen=True)
class LeftOutRuns:
    """Each run's output, and its prediction from the others."""

    y: Array
    predicted: Array

    def bias(self, level: float) -> tuple[float, float]:
        """Return a 95% interval for the mean of the output less the emulator's, about a level."""
        gaps = np.minimum(abs(self.y - level), abs(self.predicted - level))
        errors = (self.y - self.predicted)[np.argsort(gaps)[:_NEAREST]]
        reach = stats.t.ppf(0.975, len(errors) - 1) * stats.sem(errors)
        return float(errors.mean() - reach), float(errors.mean() + reach)

    def _biases(self, levels: Sequence[float] | Array) -> Array:
        return np.reshape([self.bias(level) for level in levels], (-1, 2)).T[:, :, None]

    def quantiles(self, found: Estimate) -> Estimate:
        """Widen `(levels, 1)` quantiles, to hold what they would be without that bias."""
        low, high = found.value + self._biases(found.value[:, 0])
        return Estimate(found.value, np.minimum(found.low, low), np.maximum(found.high, high))

    def exceedances(self, found: Estimate, thresholds: Sequence[float], sample: Array) -> Estimate:
        """Do the same for `(thresholds, 1)` probabilities, given a `sample` of the emulator."""
        limits = np.reshape(thresholds, (-1, 1))
        shifted = (sample + self._biases(thresholds) > limits).mean(2, keepdims=True)
        low, high = (found.value + shifted - (sample > limits).mean(1, keepdims=True)).clip(0, 1)
        return Estimate(found.value, np.minimum(found.low, low), np.maximum(found.high, high))
