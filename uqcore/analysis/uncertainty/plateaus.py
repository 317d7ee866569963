"""Outputs that are exactly at a floor or a ceiling for some of the inputs.

A smooth emulator wavers about such a plateau, and would put half of it on either side. So a second
emulator, of whether a run is on the plateau, says where it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqcore.analysis.uncertainty.propagation import Evaluations, with_scatter
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, Mask
from uqcore.emulators.base import Emulator


@dataclass(frozen=True)
class Plateau:
    value: float
    side: float
    """1 for a floor, and -1 for a ceiling."""
    membership: Emulator
    """An emulator of 1 for the runs on the plateau, and 0 for the others."""


def tied(y: Array, value: Array) -> Mask:
    """Flag the cells of `(n, k)` runs that vary, but are at `value` in at least 3 runs and 2%."""
    count = (y == value).sum(0)
    return (count >= max(3, len(y) / 50)) & (count < len(y))


def flattened(
    surrogate: Surrogate,
    scores: Evaluations,
    samples: Sequence[Array],
    plateaus: Sequence[Plateau],
    *,
    rng: np.random.Generator,
) -> tuple[Surrogate, Evaluations]:
    """Return a scalar and its values at `samples`, with its scatter in them and flat plateaus.

    The score is the output less the first plateau's value, so that a value on it is exact.
    """
    origin, zero = plateaus[0].value, np.zeros(1)
    best, drawn = with_scatter(surrogate, scores, rng)
    step = 1e-9 * np.ptp(best)
    for plateau in plateaus:
        on = plateau.membership
        # The edge may lie anywhere between a run on the plateau and the next one off it.
        draws = on.draws(len(drawn), rng=rng)(samples[0]) + rng.uniform(-0.3, 0.3, (len(drawn), 1))
        best, drawn = (
            np.where(
                member > 0.5,
                plateau.value,
                plateau.side * np.maximum(plateau.side * y, plateau.side * plateau.value + step),
            )
            for y, member in ((best, np.stack([on.mean(x) for x in samples])), (drawn, draws))
        )
    flat = replace(
        surrogate, centre=zero + origin, basis=np.ones((1, 1)), residual=zero, noise=zero
    )
    return flat, Evaluations(best[..., None] - origin, drawn[..., None] - origin)
