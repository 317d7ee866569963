"""Hamiltonian Monte Carlo for a posterior that a normal distribution roughly describes."""

from collections.abc import Callable

import numpy as np

from uqcore.arrays import Array

CHAINS = 4  # the usual number for R-hat
_WARM_UP = 15  # steps; few, as the chains start near the mode and tune only one number
_MOST_LEAPS = 16  # gradients for a draw; with a shorter step it turns less than a quarter
_START = 0.3  # sd from the mode: apart, but where the normal approximation holds
_FIRST_STEP, _LONGEST_STEP = 0.3, 0.8  # in radians: six leaps to a quarter turn, and two
_ACCEPTANCE = 0.8  # the usual aim for Hamiltonian Monte Carlo
_JITTER = (0.7, 1.1)  # on the step, so that no path comes back to its start every time
_LAST_GAIN = 0.4  # on the miss of that aim; it falls from 1.4, to move fast and then settle


def hamiltonian(
    log_density: Callable[[Array], tuple[Array, Array]],
    mode: Array,
    root: Array,
    draws: int,
    *,
    rng: np.random.Generator,
) -> Array:
    """Return `(CHAINS, draws, P)` draws, given a square root of the approximate covariance.

    `log_density` maps `(CHAINS, P)` points to their values and gradients. In whitened
    coordinates, the normal part of the motion is a rotation and is solved exactly, so that only
    the rest limits the step (Shahbaba, Lan, Johnson and Neal, 2014). A quarter turn gives a
    nearly independent draw. The step is tuned during a warm-up, which is dropped.
    """

    def remainder(z: Array) -> tuple[Array, Array]:
        value, gradient = log_density(mode + z @ root.T)
        return value + (z**2).sum(1) / 2, gradient @ root + z

    z = _START * rng.normal(size=(CHAINS, len(mode)))
    (value, force), step = remainder(z), _FIRST_STEP
    kept = np.empty((CHAINS, draws, len(mode)))
    for i in range(-_WARM_UP, draws):
        leaps = min(int(np.ceil(np.pi / 2 / step)), _MOST_LEAPS)
        angle = min(step, np.pi / 2 / leaps) * rng.uniform(*_JITTER, size=(CHAINS, 1))
        speed = rng.normal(size=z.shape)
        before = value - (z**2 + speed**2).sum(1) / 2
        new, new_value, new_force = z, value, force
        for _ in range(leaps):
            # A half kick from the remainder, an exact rotation, and another half kick.
            speed = speed + angle / 2 * new_force
            cos, sin = np.cos(angle), np.sin(angle)
            new, speed = cos * new + sin * speed, cos * speed - sin * new
            new_value, new_force = remainder(new)
            speed = speed + angle / 2 * new_force
        gain = np.nan_to_num(new_value - (new**2 + speed**2).sum(1) / 2 - before, nan=-np.inf)
        chance = np.exp(np.minimum(gain, 0))
        moved = rng.random(CHAINS) < chance
        z[moved], value[moved], force[moved] = new[moved], new_value[moved], new_force[moved]
        if i < 0:
            change = (chance.mean() - _ACCEPTANCE) * (_LAST_GAIN - i / _WARM_UP)
            step = min(step * np.exp(change), _LONGEST_STEP)
        else:
            kept[:, i] = mode + z @ root.T
    return kept
