"""What it is worth to learn an input before making a decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.analysis.sensitivity.shares import RESOLUTION
from uqcore.analysis.uncertainty.integration import REPLICATES, Estimate, Integral, Sampler
from uqcore.arrays import Array
from uqcore.inputs import Input
from uqcore.space import Space

Losses = Callable[[Array], Array]
"""Versions of the loss of each of m decisions: `(n, d)` points to `(count, n, m)` values."""

# Probabilities: even in the middle, and closer in the tails, where a decision may switch.
_KNOTS = np.array([0.002, 0.02, 0.06, *np.linspace(0.12, 0.88, 9), 0.94, 0.98, 0.998])
_QUADRATURE = 1024  # quantiles of an input, over which its fitted spline is averaged


@dataclass(frozen=True)
class Information:
    loss: Estimate  # (m,)
    """The expected loss of each decision."""
    perfect: Estimate  # ()
    """By how much learning every input would lower the best of those."""
    partial: Estimate  # (d,)
    """By how much learning one input would."""


def value_of_information(
    best: Losses, draws: Losses, space: Space, sampler: Sampler, samples: Sequence[Array] = ()
) -> Information:
    """Return the expected value of perfect information on all inputs, and on each.

        EVPPI_i = min_a E[L_a] - E[min_a E[L_a | X_i]]

    The inner expectation is a regression of the loss on a linear spline of X_i (Strong, Oakley
    and Brennan, 2014), so one sample serves all the inputs, dependent or not. Given `samples`
    are used in place of the sampler's.
    """
    samples = samples or [space.from_unit(sampler.points(1)[0]) for _ in range(REPLICATES)]
    losses, drawn = [best(x) for x in samples], draws(samples[0])

    def versions(statistic: Callable[[Array, Array], Array]) -> Array:
        replicates = np.concatenate(list(map(statistic, losses, samples)))
        return Integral(replicates, statistic(drawn, samples[0])).versions(sampler.rng)

    def partial(i: int) -> Array:
        item = space.inputs[i]
        fits = versions(lambda loss, x: np.linalg.pinv(hat_functions(item, x[:, i])) @ loss)
        given = (
            hat_functions(item, item.quantile((np.arange(_QUADRATURE) + 0.5) / _QUADRATURE)) @ fits
        )
        return _regret(given).min(-1)

    perfect = Estimate.of(versions(lambda loss, x: _regret(loss)).min(-1).clip(0))
    each = Estimate.of(np.array([partial(i) for i in range(len(space))]))
    each = each.at_most(perfect)
    resolved = each.low > RESOLUTION * perfect.value
    return Information(
        Estimate.of(versions(lambda loss, x: loss.mean(1)).T),
        perfect,
        each._replace(low=np.where(resolved, each.low, 0)),
    )


def _regret(loss: Array) -> Array:
    """Return what each decision loses on average against the best one at each point."""
    return (loss - loss.min(-1, keepdims=True)).mean(1)


def hat_functions(item: Input, x: Array, at: Array = _KNOTS) -> Array:
    """Return the hat functions on the input's quantiles `at`, or one indicator per category."""
    knots = np.arange(len(item.levels)) if item.levels else np.unique(item.quantile(at))
    return np.column_stack([np.interp(x, knots, height) for height in np.eye(len(knots))])
