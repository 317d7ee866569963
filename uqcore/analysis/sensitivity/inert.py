"""Inputs that an emulator shows to do next to nothing."""

import numpy as np

from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Emulator

_POINTS, _DRAWS = 64, 20  # an effect to about a tenth; a further draw is larger once in 21 times
_SHARE = 0.01  # of a cell's sd: a ten-thousandth of its variance


def slight_effects(emulator: Emulator, x: Array, *, rng: Seed) -> dict[int, float]:
    """Return, by column, the most that an input may do, if that is under 1% of every cell's sd.

    The effect is the root of half the mean squared change when the input is shuffled among the runs
    `x` (Jansen, 1999). It must be slight in the emulator's mean, and in every drawn function.
    """
    form, rng = emulator.components(), np.random.default_rng(rng)
    n, d = x.shape
    base, other = x[rng.integers(n, size=(2, _POINTS))]
    # Row 0 is the base sample, and row j + 1 has column j shuffled: (d + 1, points, d).
    points = np.where(np.eye(d + 1, d, -1, dtype=bool)[:, None], other, base)

    def size(change: Array) -> Array:
        """Return each cell's root mean square, from `(points, r)` scores."""
        moments = change.T @ change / _POINTS
        return np.sqrt(np.einsum("kr,kr->k", form.basis @ moments, form.basis).clip(0))

    means = np.stack([score.mean(points.reshape(-1, d)) for score in form.scores], axis=-1)
    means = means.reshape(d + 1, _POINTS, -1)
    sd = size(means[0] - means[0].mean(0))
    limit = _SHARE * np.maximum(sd, 1e-6 * sd.max())
    slight = [j for j in range(d) if (size(means[j + 1] - means[0]) / 2**0.5 < limit).all()]
    if not slight:
        return {}
    chosen = points[[0, *(j + 1 for j in slight)]].reshape(-1, d)
    drawn = np.stack([score.draws(_DRAWS, rng=rng)(chosen) for score in form.scores], axis=-1)
    before, *after = np.split(drawn, len(slight) + 1, axis=1)
    most = [np.max([size(change) for change in each - before], axis=0) / 2**0.5 for each in after]
    return {j: float(m.max()) for j, m in zip(slight, most, strict=True) if (m < limit).all()}
