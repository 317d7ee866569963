"""Where new runs most reduce the emulator's error at the observed sites."""

from collections.abc import Sequence

import numpy as np

from uqcore.analysis.adaptive.lookahead import Acquisition, integrated_variance
from uqcore.arrays import Array
from uqcore.inference.calibration.response import Response

_CANDIDATES = 400  # a joint covariance of this size takes a few milliseconds
_MOST_SCORES = 24  # each costs such a covariance, and the least of more add next to nothing
_PROBES = 32  # candidates at which the scores are ranked


def at_observed_sites(
    responses: Sequence[Response],
    tolerances: Sequence[Array],
    theta: Array,
    count: int,
    rng: np.random.Generator,
) -> Acquisition:
    """Offer `count` runs or more among the parameters `theta`, each at an observed setting.

    Each component's variance counts by what it adds at the sites, over what is tolerated there.
    """
    settings = np.unique(np.vstack([response.cells.settings for response in responses]), axis=0)
    size, code = max(_CANDIDATES, 2 * count), responses[0].code
    pairs = np.column_stack([rng.choice(theta, size), rng.choice(settings, size)])
    x = np.unique(pairs, axis=0)[:, np.argsort([*code.parameters, *code.controls])]
    weighted = []
    for response, tolerance in zip(responses, tolerances, strict=True):
        weights = (response.cells.basis**2 / tolerance[:, None]).sum(0)
        weighted += list(zip(response.code.components.scores, weights, strict=True))
    probes = rng.choice(x, _PROBES)
    weighted.sort(key=lambda pair: -pair[1] * pair[0].predict(probes).variance.mean())
    scores, weights = zip(*weighted[:_MOST_SCORES], strict=True)
    return Acquisition(x, scores, integrated_variance([np.full(len(x), w) for w in weights]))
