"""How far an emulator's predictions may differ from one processor or library to the next.

A process's variance is σ² (1 - t'A⁻¹t + ...), a difference that for a smooth output is about 1e-12
of its terms. Rounding the correlations t and A alone, as any `exp` must, moves it by about
ε σ² |A⁻¹t|², which can be several percent of it. No order of the arithmetic avoids that, so a copy
of an emulator is held to a bound that is measured on the emulator itself.
"""

from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.base import Emulator
from uqcore.emulators.restore import restore

# Added to the kernels' parameters, which are mostly logarithms. It changes the last digits of every
# correlation, and so every rounding after them, and changes an exact prediction by nothing to see.
_NUDGE = 1e-12
_TRIALS = 8  # each factorises the emulator again, and fewer would need a wider margin
# A new difference over the trials' root mean square follows about Student's t with 8 degrees of
# freedom, which passes 16 twice in ten million times.
_MARGIN = 16


def rounding_bounds(emulator: Emulator, x: Array) -> tuple[Array, Array]:
    """Return, for each cell, bounds on the rounding errors of the mean and sd at all of `x`.

    The points share a bound, since a variance that is cut off at 0 can hide its error at one.
    """
    rng, state = np.random.default_rng(0), emulator.state()
    own = _mean_and_sd(emulator, x)  # (2, n, ...)
    squares = np.zeros_like(own)
    for _ in range(_TRIALS):
        squares += (_mean_and_sd(restore(_nudged(state, rng)), x) - own) ** 2
    mean, sd = _MARGIN * np.sqrt(squares.max(axis=1) / _TRIALS)
    return mean, sd


def _mean_and_sd(emulator: Emulator, x: Array) -> Array:
    prediction = emulator.predict(x)
    return np.array([prediction.mean, np.sqrt(prediction.variance)])


def _nudged(state: Any, rng: np.random.Generator) -> Any:
    if isinstance(state, list):
        return [_nudged(part, rng) for part in state]
    if not isinstance(state, dict):
        return state
    nudged = {key: _nudged(part, rng) for key, part in state.items()}
    if isinstance(theta := state.get("theta"), np.ndarray):
        nudged["theta"] = theta + _NUDGE * rng.standard_normal(theta.shape)
    return nudged
