"""Inputs that an emulator all but ignores."""

import numpy as np

from uqcore.arrays import Array, Mask, Seed
from uqcore.emulators.base import Emulator

_POINTS = 100
_SHARE = 1e-4


def inert_inputs(emulator: Emulator, x: Array, *, rng: Seed) -> Mask:
    """Flag the inputs whose shuffling among the runs `x` hardly moves the predictive mean.

    Half the mean square of that change estimates the input's total effect (Jansen, 1999), and an
    input is inert where this is below 0.01% of the variance.
    """
    form, rng = emulator.components(), np.random.default_rng(rng)
    (n, d), gram = x.shape, form.basis.T @ form.basis
    base, other = x[rng.integers(n, size=(2, _POINTS))]
    points = np.where(np.eye(d + 1, d, -1, dtype=bool)[:, None], other, base).reshape(-1, d)
    means = np.column_stack([score.mean(points) for score in form.scores])
    means = means.reshape(d + 1, _POINTS, -1)
    change, about = means[1:] - means[0], means[0] - means[0].mean(0)
    return ((change @ gram) * change).sum((1, 2)) / 2 < _SHARE * ((about @ gram) * about).sum()
