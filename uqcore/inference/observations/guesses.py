"""Whether logarithms suit readings of whose errors nothing was said."""

from collections.abc import Callable, Iterable

import numpy as np

from uqcore.arrays import Mask
from uqcore.inference.observations.outliers import Misses, Outliers, screened
from uqcore.inference.observations.rows import Observed
from uqcore.inference.observations.scales import Scale


def better_scale(
    rows: Observed, guess: Scale, misses_on: Callable[[Scale, Mask], Iterable[Misses]]
) -> Scale:
    """Return the `guess`, or the plain scale if the exact readings are likelier on that.

    `misses_on` fits on a scale, with no discrepancy and without the flagged rows. One slip among
    large values would decide for logarithms, so the outliers of either scale have no say.
    """

    def screen(scale: Scale) -> tuple[list[Misses], dict[str, Outliers]]:
        return screened(
            {"": scale.rows(rows)}, lambda out: list(misses_on(scale, out[""])), lambda fit, _: fit
        )

    tried, out = {scale: screen(scale) for scale in (guess, Scale())}, np.zeros(len(rows), bool)
    for _, outliers in tried.values():
        out[outliers[""].rows] = True

    def log_density(scale: Scale) -> float:
        """That of y is that of g(y), plus log g'(y) for each reading (Box and Cox, 1964)."""
        total = 0.0
        for group in misses_on(scale, out) if out.any() else tried[scale][0]:
            kept = ~out[group.rows] & (group.side == 0)
            total += _log_density(group, kept)
            total += np.log(scale.slope(rows.values[group.rows[kept]])).sum()
        return total

    return max(tried, key=log_density)


def _log_density(group: Misses, kept: Mask) -> float:
    """Return the median over the versions, up to a constant."""
    misses, covariances = group.values[:, kept, None], group.covariances[:, kept][:, :, kept]
    squares = (misses * np.linalg.solve(covariances, misses)).sum((1, 2))
    return float(np.median(-squares - np.linalg.slogdet(covariances)[1]) / 2)
