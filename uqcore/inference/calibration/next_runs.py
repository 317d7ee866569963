"""Where new runs most reduce the emulator's error."""

from collections.abc import Callable, Sequence

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.inference.calibration.response import Response

_CANDIDATES = 400


def choose_runs(
    responses: Sequence[Response],
    tolerances: Sequence[Array],
    theta: Array,
    count: int,
    safe: Callable[[Array], Mask],
    rng: np.random.Generator,
) -> Array:
    """Choose `count` runs among the parameters `theta`, each at one of the observed settings.

    The emulator's covariances among the candidates are summed over outputs and components, each
    over the variance that is tolerated at the sites. Only points that are `safe` to run count.
    """
    settings = np.unique(np.vstack([response.cells.settings for response in responses]), axis=0)
    size, code = max(_CANDIDATES, 2 * count), responses[0].code
    pairs = np.column_stack([rng.choice(theta, size), rng.choice(settings, size)])
    x = np.unique(pairs, axis=0)[:, np.argsort([*code.parameters, *code.controls])]
    if not len(x := x[safe(x)]):
        return x
    covariance = np.zeros((len(x), len(x)))
    for response, tolerance in zip(responses, tolerances, strict=True):
        weights = (response.cells.basis**2 / tolerance[:, None]).sum(0)
        for score, weight in zip(response.code.components.scores, weights, strict=True):
            covariance += weight * score.joint(x)[1]
    return x[most_informative([(covariance, 0.0, np.ones(len(x)))], count)]


def most_informative(fields: Sequence[tuple[Array, float, Array]], count: int) -> list[int]:
    """Pick candidates in turn, each to remove the most variance given the earlier (Cohn, 1996).

    A field is the covariance among the candidates, which is overwritten, the variance of a run's
    noise, and the weight of each candidate's variance.
    """
    size = len(fields[0][0])
    floors = [noise + 1e-6 * abs(c.diagonal()).max() + 1e-300 for c, noise, _ in fields]
    chosen: list[int] = []
    for _ in range(min(count, size)):
        # A run at c removes Σ_r weight_r cov(r, c)² / (var(c) + noise).
        gain = np.zeros(size)
        for (covariance, _, weight), floor in zip(fields, floors, strict=True):
            gain += (weight @ covariance**2) / (abs(covariance.diagonal()) + floor)
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        for (covariance, *_), floor in zip(fields, floors, strict=True):
            # Conditioning on it leaves C - c c' / (C_cc + noise), for its column c.
            column = covariance[best] / np.sqrt(abs(covariance[best, best]) + floor)
            covariance -= np.outer(column, column)
    return chosen
