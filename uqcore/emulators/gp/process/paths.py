"""Whole functions drawn from a process, at a cost linear in the points evaluated.

A draw is a function from the prior, made of random Fourier features, plus the kriging of its
misfit at the runs (Wilson et al., 2020). Plain features fail for an accurate emulator: what the
runs leave unknown lies in frequencies too rare to be drawn. So frequencies are drawn in
proportion to the posterior variance that they carry, by adaptive importance sampling.
"""

import numpy as np
from scipy.ndimage import convolve1d

from uqcore.arrays import Array, Indices, blocks
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.sampling.populations import systematic

# Strata of the uniform numbers behind a frequency. Each is a quarter of the last, down to 6e-14,
# which is below the least share of the variance that the runs can leave.
_EDGES = np.append(0.25 ** np.arange(23), 0.0)
_MASS = -np.diff(_EDGES)
_ROUGH, _FAST = 16, 1e4  # the waves that stand for white noise, and their radians in a range
_OVERHANG = 0.15  # probes are drawn this far past each end and put back on it, where errors peak

# The rest tune the sampler, and are empirical. More probes, rounds, proposals and sweeps
# bring the draws' variance nearer to the process's, and take longer to set up.
_PROBES = 64
_ROUNDS, _PROPOSALS = 5, 512  # of adapting the odds
_CANDIDATES, _SWEEPS = 6, 20  # for each frequency that is kept: proposals, then Metropolis moves
_REDRAWN = (0.1, 0.6)  # the range of the share of a frequency's factors that a move draws afresh
_TAIL_DECAY = 0.8  # of the broad odds from stratum to stratum, so that rare ones are tried
_IN_TAILS = 3  # about how many factors of a frequency those odds make rare at once
_DEFENSIVE = 0.1  # the share that stays on the broad odds, which bounds the importance ratios
_MOST_RATE = 0.7  # how far the odds move in a round towards what was seen
_SMOOTHING = (0.1, 0.8, 0.1)  # of what was seen, so that the next stratum out gets its chance
_TRUNCATED = 0.995  # the quantile at which importance weights are cut back


class Paths:
    """Functions on a process's transformed scale, with its covariance times each of `scales`²."""

    def __init__(
        self, process: Process, scales: Array, frequencies: int, rng: np.random.Generator
    ) -> None:
        self._process, solved = process, process.solved
        smooth, amplitudes = _Spectrum(process, rng).draw(frequencies)
        # The jitter is white noise, which the same points must see again: very fast waves.
        rough = _FAST * rng.normal(size=(len(smooth), _ROUGH)) / process.coordinates.rates[:, None]
        self._frequencies = np.hstack([smooth, rough])
        amplitudes = np.tile(
            np.append(amplitudes, np.full(_ROUGH, (process.jitter / _ROUGH) ** 0.5)), 2
        )
        scales = scales * np.sqrt(process.variance * process.inflation)
        self._weights = rng.normal(size=(len(amplitudes), len(scales))) * np.outer(
            amplitudes, scales
        )
        seen = np.tile(np.arange(frequencies + _ROUGH) < frequencies, 2)
        # Matheron's rule: f + kriging of (z - f), for prior draws f at the runs, (n, count).
        prior = waves(process.points, smooth) @ self._weights[seen]
        prior += np.sqrt(process.diagonal)[:, None] * scales * rng.normal(size=prior.shape)
        beta, alpha = solved.solve(prior)
        self._beta, self._alpha = solved.beta[:, None] - beta, solved.alpha[:, None] - alpha

    def __call__(self, x: Array, unit: Array) -> Array:
        """Return the `(n, count)` values at points given in physical units and scaled."""
        process = self._process
        values, points = process.trend(x, unit) @ self._beta, process.coordinates(unit)
        for rows in blocks(len(x), len(self._weights), elements=2**16):
            values[rows] += process.kernel(points[rows], process.points) @ self._alpha
            values[rows] += waves(points[rows], self._frequencies) @ self._weights
        return values


def waves(points: Array, frequencies: Array) -> Array:
    """Return cosines, then sines. Both follow from one tangent, which is far quicker."""
    # With t = tan(a / 2): cos a = 2 / (1 + t²) - 1, and sin a = 2 t / (1 + t²).
    tangent = np.tan(points @ (frequencies / 2))
    both = np.empty((len(points), 2, tangent.shape[1]))
    twice = tangent * tangent
    twice += 1
    np.divide(2, twice, out=twice)
    np.subtract(twice, 1, out=both[:, 0])
    np.multiply(twice, tangent, out=both[:, 1])
    return both.reshape(len(points), -1)


class _Spectrum:
    """Frequencies in proportion to the posterior variance that they carry.

    Beside the nugget's part, the variance at a point is the mean, over the spectrum, of the
    squared error with which kriging predicts a wave. A frequency carries its mean share of that
    at some probe points. It is a product of normal and scale factors, each made from a uniform
    number whose stratum is drawn with adapted odds.
    """

    def __init__(self, process: Process, rng: np.random.Generator) -> None:
        self._process, self._rng = process, rng
        probes, self._kriging, self._variance = _probes(process, rng)
        self._points, self._d = np.vstack([probes, process.points]), probes.shape[1]
        kernel = process.kernel
        latents = self._d + (1 if kernel.radial else self._d)
        # A last stratum switches a scale off, as an ANOVA kernel does outside the input's share.
        on = np.ones((latents, 1))
        on[self._d :, 0] = 1 if kernel.shares is None else kernel.shares
        self._mass = np.hstack([on * _MASS, 1 - on])
        tails = np.append((1 - _TAIL_DECAY) * _TAIL_DECAY ** np.arange(len(_MASS)) + _MASS, 0)
        broad = self._mass + min(1, _IN_TAILS / latents) * tails
        self._odds = broad = broad / broad.sum(axis=1, keepdims=True)
        for _ in range(_ROUNDS):
            strata, factors, ratios = self._propose(_PROPOSALS)
            shares = _truncated(ratios.prod(axis=0) * self._carried(factors))
            seen = np.array([np.bincount(s, shares, len(tails)) for s in strata])
            seen[:, :-1] = convolve1d(seen[:, :-1], _SMOOTHING)
            # The rate halves when the effective sample, 1 / Σ shares², is a quarter of the factors.
            rate = _MOST_RATE / (1 + latents * (shares @ shares) / 4)
            self._odds = rate * seen + (1 - _DEFENSIVE - rate) * self._odds + _DEFENSIVE * broad

    def _propose(self, size: int) -> tuple[Indices, Array, Array]:
        """Return `(latents, size)` strata, factors, and ratios of true to proposed density."""
        kernel, rng, d = self._process.kernel, self._rng, self._d
        edges = self._odds.cumsum(axis=1)[:, :-1]
        strata = np.array([np.searchsorted(row, rng.random(size)) for row in edges])
        off, level = strata == len(_MASS), np.minimum(strata, len(_MASS) - 1)
        uniform = _EDGES[level] - _MASS[level] * rng.uniform(1e-12, 1, strata.shape)
        # Box and Muller's normal numbers, of which the smallest uniforms give the largest.
        normal = np.sqrt(-2 * np.log(uniform[:d])) * np.cos(2 * np.pi * rng.random((d, size)))
        factors = np.where(off, 0, np.vstack([normal, kernel.family.scale(uniform[d:], rng)]))
        ratios = self._mass / np.maximum(self._odds, 1e-300)
        return strata, factors, np.take_along_axis(ratios, strata, axis=1)

    def _carried(self, factors: Array) -> Array:
        frequencies, carried = factors[: self._d] * factors[self._d :], np.empty(factors.shape[1])
        for some in blocks(len(carried), len(self._points), elements=2**16):
            values = waves(self._points, frequencies[:, some])
            errors = (values[:_PROBES] - self._kriging @ values[_PROBES:]) ** 2
            carried[some] = (1 / self._variance @ errors).reshape(2, -1).sum(axis=0)
        return carried / _PROBES + 1e-30

    def draw(self, count: int) -> tuple[Array, Array]:
        """Return `(d, count)` frequencies and amplitudes: resampled, then moved by Metropolis."""
        rng, process = self._rng, self._process
        _, factors, ratios = self._propose(_CANDIDATES * count)
        carried = self._carried(factors)
        chosen = systematic(_truncated(ratios.prod(axis=0) * carried), count, rng)
        factors, ratios, carried = factors[:, chosen], ratios[:, chosen], carried[chosen]
        for _ in range(_SWEEPS):
            _, new, new_ratios = self._propose(count)
            kept = rng.random(factors.shape) > rng.uniform(*_REDRAWN, count)
            new, new_ratios = np.where(kept, factors, new), np.where(kept, ratios, new_ratios)
            new_carried = self._carried(new)
            moved = rng.random(count) < (new_ratios / ratios).prod(axis=0) * new_carried / carried
            for old, proposed in ((factors, new), (ratios, new_ratios), (carried, new_carried)):
                np.copyto(old, proposed, where=moved)
        # The waves make up the share of the variance that white noise does not.
        white = self._kriging**2 @ process.diagonal + process.jitter
        total = max(1 - np.mean(white / self._variance), 0)
        return factors[: self._d] * factors[self._d :], np.sqrt(total / count / carried)


def _truncated(weights: Array) -> Array:
    """Normalise importance weights, with the largest cut back so that none can swamp the rest."""
    weights = np.minimum(weights, np.quantile(weights, _TRUNCATED))
    return weights / weights.sum()


def _probes(process: Process, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return points among the runs and at their edges, with kriging weights and variances."""
    runs, solved = process.runs, process.solved
    ordered, (n, d) = np.sort(runs.x, axis=0), runs.x.shape
    ranks = (n - 1) * np.clip(rng.uniform(-_OVERHANG, 1 + _OVERHANG, (_PROBES, d)), 0, 1)
    ranks[:, runs.scaling.categorical] = ranks[:, runs.scaling.categorical].round()
    x = np.column_stack([np.interp(ranks[:, j], np.arange(n), ordered[:, j]) for j in range(d)])
    unit = runs.scaling(x)
    points = process.coordinates(unit)
    _, white, gap = process.condition(process.trend(x, unit, strict=False), points)
    # The kriging weights, (probes, n), are L⁻ᵀ(w + Q g).
    return points, (white + gap @ solved.q.T) @ solved.whitener, process.unexplained(white, gap)
