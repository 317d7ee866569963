"""What the runs so far say of the probability of failure in one scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uqcore.analysis.reliability.inputs import InputDistribution
from uqcore.analysis.reliability.limits import Cuts, EmulatedLimit
from uqcore.analysis.reliability.probability import FailureSample, probability_of
from uqcore.arrays import Array
from uqcore.stages.reliability.crashes import Crashes

NEGLIGIBLE = 1e-10
"""Inputs are followed out to seven sd, so a probability below this is not resolved."""
_WIDEST = 1000  # the relative width at which an interval whose median is 0 is cut off


@dataclass(frozen=True)
class Risk:
    sample: FailureSample
    """Of the inputs at which the solver works."""
    probability: float
    low: float
    high: float
    draws: Array
    crashing: float
    """The most probability that the inputs at which the solver crashes may have."""

    crashes: Crashes

    @property
    def width(self) -> float:
        """The relative width of the emulator's part of the interval, which runs can reduce."""
        low, middle, high = np.quantile(self.sample.emulator_draws, [0.025, 0.5, 0.975])
        return 0.0 if high < NEGLIGIBLE else float((high - low) / max(middle, high / _WIDEST))


def with_posteriors_error(risk: Risk, rng: np.random.Generator) -> Risk:
    """Widen the interval by the error of the smoothed posterior, if the inputs follow one."""
    if not (posterior := risk.sample.inputs.posterior):
        return risk
    errors = rng.standard_normal(len(risk.draws))
    draws = posterior.blur(risk.draws, errors)
    low, high = np.quantile(draws, [0.025, 0.975])
    return replace(risk, low=min(low, risk.low), high=max(high, risk.high), draws=draws)


def assess_risk(
    limits: Sequence[EmulatedLimit],
    inputs: InputDistribution,
    crashes: Crashes,
    count: int,
    rng: np.random.Generator,
    cuts: Cuts,
    failed: Array,
) -> Risk:
    """The low end counts no crash as a failure, and the high end counts every one."""
    sampled = partial(FailureSample, limits, inputs, count, rng, cuts=cuts, failed=failed)
    sample = sampled(lambda x: ~crashes.likely(x))
    low, middle, high = np.quantile(sample.draws, [0.025, 0.5, 0.975])
    if not crashes.matter:
        return Risk(sample, middle, low, max(high, NEGLIGIBLE), sample.draws, 0.0, crashes)
    crashing, error = probability_of(crashes.possible, inputs, count, rng)
    crashing = min(1.0, crashing + 2 * error)  # the high end of its own interval
    # Between the ends, the emulator's extrapolation into the crashes is the best guess there is.
    guess = np.median(sampled().draws)
    high = min(1.0, max(high + crashing, NEGLIGIBLE))
    # Nothing says whether the crashes are failures, so they are in half of the draws.
    draws = np.minimum(sample.draws + crashing * (rng.random(len(sample.draws)) < 0.5), 1)
    return Risk(sample, float(np.clip(guess, low, high)), low, high, draws, crashing, crashes)
