"""The prior of the logistic Gaussian process, and the choice of its hyperparameters.

The latent field is a shape common to all inputs plus one that varies with them. Each has a
variance and a length scale in the response, and the second has a length scale per input.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.special import log_softmax

from uqcore.arrays import Array, blocks
from uqcore.emulators.kernel_names import DensityKernel
from uqcore.emulators.slgp.fourier import LENGTH_BOUNDS, LENGTH_SD, Fourier, spectrum
from uqcore.emulators.slgp.logistic import Counts, LogisticField, Mode

# The size of the model, which trades fine detail for time: the cosines of the response, the
# directions of the inputs' features, and the weights kept of their products, whose cost is cubic.
ORDERS, _DIRECTIONS, _WEIGHTS = 32, 64, 450
SEARCHED_SITES = 1500  # enough to set the few hyperparameters; a step's time is in proportion
_SAMPLED, _FILLERS = 500, 200  # the sites, and the points between, that set those directions
# A weight is dropped if its prior variance times the runs is below the first, so that they cannot
# move it, and it is also below the second as a share of the largest.
_UNNOTICED, _SLIGHT = 0.02, 1e-3
# The normal priors of the log sd and log response length of the common and the varying part. They
# expect a factor of e in the density, over a fifth of the bins. The bounds are about 3 sds away.
_CENTRE = np.log([1.0, 0.2, 1.0, 0.2])
_SPREAD = np.array([1.2, 0.8, 1.2, 0.8])
_BOUNDS = -4.5, np.array([3.5, 1, 3.5, 1])
# The search ends after this many steps that each gain less log evidence than would change a fit.
_PATIENCE, _LEAST_GAIN = 3, 0.3
_ROUGH_STEPS, _ROUGH_TOLERANCE = 8, 2.0  # for each mode on the way, which starts near the last
_DIFFERENCE = 1e-5  # the step of a forward difference


@dataclass(frozen=True)
class Prior:
    kernel: DensityKernel
    fourier: Fourier
    shape: Array
    """The log sd and the log response length of the common part, then of the varying part."""

    @classmethod
    def usual(cls, kernel: DensityKernel, fourier: Fourier) -> "Prior":
        return cls(kernel, fourier, _CENTRE)

    def log_sd(self, shape: Array) -> Array:
        """Return the log sd of the `(2, q)` weights of the two parts' response features."""
        frequency = np.pi * np.arange(1, ORDERS + 1) * np.exp(shape[1::2, None])
        return shape[::2, None] + (np.log(2) + log_softmax(spectrum(self.kernel, frequency), 1)) / 2

    def field(self, u: Array, counts: Counts) -> tuple[LogisticField, Array]:
        """Return the model at the sites, and the directions of feature space that it keeps.

        Those are the principal ones at the sites and at mixtures of their coordinates, which
        fill the gaps between them. Weights too small for the runs to notice are left out.
        """
        some = u[:: -(-len(u) // _SAMPLED)]
        filler = np.random.default_rng(0).permuted(np.resize(some, (_FILLERS, u.shape[1])), axis=0)
        sample = self.fourier(np.vstack([some, filler]))
        size = self.fourier.size
        power, directions = linalg.eigh(sample.T @ sample / len(sample), driver="evd")
        power, directions = power[: size - _DIRECTIONS - 1 : -1], directions[:, ::-1]
        sd = np.exp(self.log_sd(self.shape))[np.minimum(np.arange(_DIRECTIONS + 1), 1)]
        # A weight's variance is its direction's power times its cosine's: (directions, q).
        variance = (np.append(1, power)[:, None] * sd**2)[:, : len(counts.base) - 1]
        cut = np.sort(variance, axis=None)[-_WEIGHTS:][0]
        cut = max(cut, min(_UNNOTICED / counts.runs.sum(), _SLIGHT * variance[1:].max()))
        rows, columns = np.nonzero(variance >= min(cut, variance[1:].max()))
        directions = directions[:, : rows.max()]
        features = np.vstack([self.features(u[b], directions) for b in blocks(len(u), size)])
        return LogisticField(counts, features, rows, columns, sd[rows, columns]), directions

    def features(self, u: Array, directions: Array) -> Array:
        return np.column_stack([np.ones(len(u)), self.fourier(u) @ directions])


@dataclass(frozen=True)
class Search:
    """An ascent of the Laplace evidence, by steps that follow only the signs of its gradient.

    Such steps (Riedmiller and Braun, 1993) tolerate an approximate gradient and a basis that
    changes on the way.
    """

    u: Array
    counts: Counts
    best: Prior
    score: float = -np.inf
    """The log posterior of `best`, less the base measure and a constant."""
    near: Array | None = None

    def climb(self, iterations: int, first_step: float) -> "Search":
        found, prior, near = self, self.best, self.near
        step = np.full(4 + self.u.shape[1], first_step)
        before, stalled = np.zeros(len(step)), 0
        for _ in range(iterations):
            field, directions = prior.field(self.u, self.counts)
            mode = field.mode(near, steps=_ROUGH_STEPS, tolerance=_ROUGH_TOLERANCE)
            surprise = np.append((prior.shape - _CENTRE) / _SPREAD, prior.fourier.surprise)
            score, near = mode.evidence - surprise @ surprise / 2, mode.coefficients
            stalled = 0 if score > found.score + _LEAST_GAIN else stalled + 1
            if score > found.score:
                found = replace(self, best=prior, score=score, near=near)
            if stalled == _PATIENCE:
                break
            slope = self._slope(prior, field, directions, mode)
            slope -= surprise / np.append(_SPREAD, np.full(self.u.shape[1], LENGTH_SD))
            # A step is halved whenever its slope changes sign.
            step *= np.where(slope * before < 0, 0.5, 1.0)
            move, before = step * np.clip(slope, -1, 1), slope
            lengths = np.clip(prior.fourier.log_lengths + move[4:], *LENGTH_BOUNDS)
            shape = np.clip(prior.shape + move[:4], *_BOUNDS)
            prior = Prior(prior.kernel, prior.fourier.at(lengths), shape)
        return found

    def _slope(self, prior: Prior, field: LogisticField, directions: Array, mode: Mode) -> Array:
        by_sd, by_feature = field.evidence_slopes(mode)
        at = np.minimum(field.rows, 1), field.columns
        changes = [
            prior.log_sd(prior.shape + h) - prior.log_sd(prior.shape)
            for h in _DIFFERENCE * np.eye(4)
        ]
        by_length = prior.fourier.slope(
            self.u, prior.fourier(self.u), by_feature[:, 1:] @ directions.T
        )
        return np.append([by_sd @ change[at] / _DIFFERENCE for change in changes], by_length)
