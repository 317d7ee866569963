"""Regression adjustment of accepted parameters, and the check that the data can be reproduced."""

import numpy as np
from scipy.spatial import KDTree

from uqcore.arrays import Array, Indices, Mask
from uqcore.sampling.populations import Coordinates, effective_size, modes

_PENALTIES = np.logspace(-9, 2, 23)  # from plain least squares to almost no slope
_FEWEST_FITTED = 8  # effective points in a mode, below which a slope is mostly noise
_LOG_SLOPE = 0.69  # of E log(e² + 0.1) in the log variance, for a standard normal e
_OFFSET = 0.1  # of the mean square, which keeps a residual near 0 from ruling the logarithms
_ROUGHLY = 0.2  # a neighbour may be this much farther than the nearest, which speeds the search
_FARTHEST = 4  # in squared distance: s = 0 may be twice as far out as the farthest point


def adjust(
    coordinates: Coordinates, v: Array, differences: Array, weights: Array
) -> tuple[Array, Array]:
    """Move each point to where it would lie had its summaries equalled the observed ones.

    Within each mode, the parameters are regressed on `differences`, the summaries less the
    observed ones (Beaumont, Zhang and Balding, 2002), and so is the log of their squared
    residuals (Blum and Francois, 2010). The result is folded into the prior's support, and
    discrete parameters stay as they are. Also return the error that the slopes add to each mean.
    """
    adjusted, variance = v.copy(), np.zeros(v.shape[1])
    for rows in modes(v):
        if effective_size(weights[rows]) < _FEWEST_FITTED:
            continue
        share = weights[rows] / weights[rows].sum()
        ridge = _Ridge(differences[rows], share)
        centre, residual, error = ridge.fit(v[rows])
        size = np.log(residual**2 + _OFFSET * share @ residual**2 + 1e-300)
        size_at_observed, size_residual, _ = ridge.fit(size)
        # Rescale each residual from the spread at its own summaries to that at the observed ones.
        # The factor is at most e either way, since a log-linear spread is only a rough model.
        residual *= np.exp(
            np.clip((size_at_observed - size + size_residual) / (2 * _LOG_SLOPE), -1, 1)
        )
        adjusted[rows] = centre + residual
        variance += (error * weights[rows].sum() / weights.sum()) ** 2
    free = coordinates.continuous
    return coordinates.reflect(np.where(free, adjusted, v), v), np.sqrt(variance) * free


class _Ridge:
    """Weighted ridge regressions on summaries s, to be read at s = 0."""

    def __init__(self, s: Array, share: Array) -> None:
        centre = share @ s
        sd = np.sqrt(share @ (s - centre) ** 2)
        sd = np.where(sd > 1e-12 * np.abs(s).max(0), sd, np.inf)
        z = (s - centre) / sd
        # Along the principal axes of the weighted summaries, (n, k), a ridge is diagonal.
        _, size, right = np.linalg.svd(np.sqrt(share)[:, None] * z, full_matrices=False)
        self.share, self.power = share, size**2
        self.scores, self.target = z @ right.T, (-centre / sd) @ right.T

    def fit(self, y: Array) -> tuple[Array, Array, Array]:
        """Return each column's prediction, its leave-one-out residuals, and its slopes' error.

        The penalty minimises those residuals. Unlike fitted ones they do not shrink as summaries
        are added, so many summaries cannot make the posterior too narrow. A penalty is passed
        over if it leaves s = 0 far outside the sample, where a line is a guess.
        """
        share, mean = self.share, self.share @ y
        covariance, squares = (share[:, None] * self.scores).T @ (y - mean), self.scores**2
        centre, residuals = mean.copy(), (y - mean) / np.maximum(1 - share, 1e-9)[:, None]
        least, reach = share @ residuals**2, np.zeros(y.shape[1])
        for penalty in _PENALTIES:
            inverse = 1 / (self.power + penalty)
            distance, away = squares @ inverse, self.target**2 @ inverse
            if away > _FARTHEST * distance.max():
                continue
            # slopes = (Z'WZ + λI)⁻¹ Z'W y, (k, columns). A left-out residual is e / (1 - h).
            slopes = inverse[:, None] * covariance
            leverage = np.minimum(share * (1 + distance), 1 - 1e-9)
            residual = (y - mean - self.scores @ slopes) / (1 - leverage)[:, None]
            better = share @ residual**2 < least
            least[better], reach[better] = share @ residual[:, better] ** 2, away
            centre[better] = (mean + self.target @ slopes)[better]
            residuals[:, better] = residual[:, better]
        return centre, residuals, np.sqrt(least * reach / effective_size(share))


def predictive_rows(v: Array, draws: Array) -> Indices:
    """Return the data set nearest in its parameters to each posterior draw.

    Their outcomes played no part in the choice, so they stand for new runs from the posterior.
    """
    scale = np.maximum(draws.std(0), 1e-3 * v.std(0) + 1e-300)
    return KDTree(v / scale).query(draws / scale, eps=_ROUGHLY)[1]


def unreachable(predicted: Array, observed: Array) -> Mask:
    """Flag the summaries that lie beyond all their `(n, k)` predictions by an sd or more."""
    beyond = np.maximum(predicted.min(0) - observed, observed - predicted.max(0))
    slack = 1 + np.sqrt(2 * np.log(len(observed))) / 2  # some of many lie far out by chance
    return np.asarray(beyond > slack * predicted.std(0) + 1e-12 * np.abs(observed))
