"""Correlation functions of scaled coordinates, with their derivatives and spectra."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from uqcore.arrays import Array, blocks
from uqcore.emulators.gp.process.matern import REACH, matern_product

_POWER = 1.9  # the convention: nearly Gaussian, but far better conditioned
_CACHED = 2**15  # numbers in a block that stays in the processor's cache
# These only choose between ways to work out the same numbers, by which is the quicker.
_MANY_INPUTS = 24  # from which distances come from a matrix product
_STRIP, _WHOLE = 48, 200  # the rows of a triangle at a time, unless it is radial and this small


@dataclass(frozen=True)
class Family:
    """A correlation k(h) = E exp(-s² h² / 2) of the distance h, for a random scale s."""

    stretch: float
    """Multiplies distances, so that one length scale means much the same in every family."""
    value: Callable[[Array], Array]
    decay: Callable[[Array], Array]
    """-k'(h) / (h k(h))."""
    scale: Callable[[Array, np.random.Generator], Array]
    """Draws s from uniform numbers, of which the smallest give the largest scales."""

    def __reduce__(self) -> tuple[Callable[[str], "Family"], tuple[str]]:
        """Pickle a family as its name, since its functions cannot be."""
        return _family, (next(name for name in FAMILIES if FAMILIES[name] is self),)


def _family(name: str) -> Family:
    return FAMILIES[name]


def squared_distances(a: Array, b: Array) -> Array:
    """Return |a|² + |b|² - 2 a·b, `(..., m, n)`, for points `(..., m, d)` and `(..., n, d)`."""
    squares = (a**2).sum(-1)[..., :, None] + (b**2).sum(-1)[..., None, :] - 2 * a @ b.mT
    return np.maximum(squares, 0)


def _distances(a: Array, b: Array) -> Array:
    if a.shape[1] < _MANY_INPUTS:
        return cdist(a, b)
    # Quicker for many inputs, whose points are too far apart for the cancellation to matter.
    norms = np.vecdot(a, a)[:, None] + np.vecdot(b, b)
    squares = norms - 2 * a @ b.T
    return np.sqrt(np.where(squares > 1e-14 * norms, squares, 0))  # so that equal points stay so


def _gaussian(h: Array) -> Array:
    k = h * h
    k *= -0.5
    return np.exp(k, out=k)


def _matern52(h: Array) -> Array:
    k = h * (1 / 3)
    k += 1
    k *= h
    k += 1
    decay = -h
    k *= np.exp(decay, out=decay)
    return k


def _matern_scale(smoothness: float) -> Callable[[Array, np.random.Generator], Array]:
    # 1 / s² is twice a Gamma(v) variable, which is Gamma(v + 1) U^(1/v).
    return lambda u, rng: (
        (2 * rng.gamma(smoothness + 1, size=u.shape) * u ** (1 / smoothness)) ** -0.5
    )


def _stable_scale(u: Array, rng: np.random.Generator) -> Array:
    # s² / 2 is a positive stable variable, by Kanter's (1975) formula.
    a, angle = _POWER / 2, np.pi * (1 - u)
    rest = np.sin((1 - a) * angle) / rng.exponential(size=u.shape)
    return np.sqrt(2 * np.sin(a * angle) / np.sin(np.pi * u) ** (1 / a) * rest ** (1 / a - 1))


# The stretches of Matérn 3/2 and 5/2 are the usual sqrt(2ν). Those below 1 give a correlation of
# about 0.6 at distance 1, as the Gaussian has.
FAMILIES = {
    "gaussian": Family(1.0, _gaussian, np.ones_like, lambda u, rng: np.ones_like(u)),
    "cauchy": Family(
        0.8,
        lambda h: 1 / (1 + h * h),
        lambda h: 2 / (1 + h * h),
        lambda u, rng: np.sqrt(-2 * np.log(u)),
    ),
    "power_exponential": Family(
        0.7,
        lambda h: np.exp(-(h**_POWER)),
        lambda h: _POWER * np.maximum(h, 1e-12) ** (_POWER - 2),
        _stable_scale,
    ),
    "matern12": Family(
        0.6, lambda h: np.exp(-h), lambda h: 1 / np.maximum(h, 1e-12), _matern_scale(0.5)
    ),
    "matern32": Family(
        3**0.5, lambda h: (1 + h) * np.exp(-h), lambda h: 1 / (1 + h), _matern_scale(1.5)
    ),
    "matern52": Family(
        5**0.5, _matern52, lambda h: (1 + h) / (3 + h * (3 + h)), _matern_scale(2.5)
    ),
}
MATERN = FAMILIES["matern52"]


@dataclass(frozen=True)
class Kernel:
    """A correlation between points, in one of three forms.

    Radial: k(|a - b|). Product: the product over coordinates of k(|a_j - b_j|). ANOVA: the
    product of 1 - w_j + w_j k(|a_j - b_j|), which is a sum of main effects and interactions
    that tends to an additive function as the `shares` w tend to 0.
    """

    family: Family
    radial: bool
    shares: Array | None = None

    def __call__(self, a: Array, b: Array) -> Array:
        """Return the `(m, n)` correlations between `(m, d)` and `(n, d)` points."""
        if self.radial or self.family is not MATERN or len(a) * len(b) < _CACHED // 4:
            return self._direct(a, b)
        shares = np.ones(a.shape[1]) if self.shares is None else self.shares
        near = np.maximum(abs(a).max(axis=0), abs(b).max(axis=0)) < REACH
        out = matern_product(a[:, near], b[:, near], shares[near])
        if not near.all():
            rest = replace(self, shares=None if self.shares is None else shares[~near])
            out *= rest._direct(a[:, ~near], b[:, ~near])
        return out

    def _direct(self, a: Array, b: Array) -> Array:
        out = np.empty((len(a), len(b)))
        if self.radial:
            for rows in blocks(len(a), len(b), elements=max(_CACHED, len(b) * a.shape[1])):
                out[rows] = self.family.value(_distances(a[rows], b))
            return out
        first, second = a.T[:, :, None], np.ascontiguousarray(b.T)[:, None, :]
        for rows in blocks(len(a), b.size, elements=_CACHED):
            gap = first[:, rows] - second
            self._factors(np.abs(gap, out=gap)).prod(axis=0, out=out[rows])
        return out

    def among(self, a: Array) -> Array:
        """Return the `(n, n)` correlations among points, of which half are worked out."""
        out = np.empty((len(a), len(a)))
        strip = len(a) if self.radial and len(a) < _WHOLE else _STRIP
        for rows in blocks(len(a), 1, elements=strip):
            out[rows, : rows.stop] = self._direct(a[rows], a[: rows.stop])
            out[: rows.start, rows] = out[rows, : rows.start].T
        return out

    def within(self, a: Array) -> Array:
        """Return the `(s, m, m)` correlations within each of the sets of points `(s, m, d)`."""
        sets, m, d = a.shape
        if m * m * d > _CACHED // 4:
            return np.stack([self.among(points) for points in a])
        out = np.empty((sets, m, m))
        for rows in blocks(sets, m * m * d, elements=_CACHED):
            columns = np.ascontiguousarray(a[rows].transpose(2, 0, 1))
            gap = np.abs(columns[..., None] - columns[..., None, :])
            if self.radial:
                out[rows] = self.family.value(np.sqrt(np.einsum("j...,j...->...", gap, gap)))
            else:
                out[rows] = self._factors(gap).prod(axis=0)
        return out

    def _factors(self, gap: Array) -> Array:
        factors = self.family.value(gap)
        if self.shares is not None:
            shares = self.shares.reshape(-1, *[1] * (gap.ndim - 1))
            factors *= shares
            factors += 1 - shares
        return factors

    def slopes(
        self, a: Array, matrix: Array, weights: Array, vectors: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Contract the derivatives of `matrix`, the correlations of `a`, without storing them.

        With M_j[i, k] the derivative of matrix[i, k] in a[i, j], and N_j the derivative of the
        matrix in logit(w_j), return the row sums of `weights` * M_j, `(d, n)`; M_j @ vectors[j],
        `(d, n, r)`; the sum of `weights` * N_j, `(d,)`; and N_j @ vectors[j, :, 0], `(d, n)`.
        """
        n, d = a.shape
        totals, moved = np.zeros(d), np.zeros((d, n))
        if self.radial:
            return *self._radial_slopes(a, matrix, weights, vectors), totals, moved
        sums, products = np.empty((d, n)), np.empty(vectors.shape)
        columns, first = np.ascontiguousarray(a.T), vectors[0, :, 0]
        # Each block of rows stops at the diagonal: M_j is antisymmetric, and N_j symmetric.
        for rows in blocks(n, a.size, elements=max(_CACHED, 8 * a.size)):
            left, upto = slice(rows.start), slice(rows.stop)
            slope = columns[:, None, upto] - columns[:, rows, None]
            gap, varying, weight = np.abs(slope), matrix[rows, upto], weights[rows, upto]
            if self.shares is not None:
                shares = self.shares[:, None, None]
                # K is a product of factors F_j = 1 - w_j + w_j k_j, and the part of it that
                # moves with coordinate j is K (1 - (1 - w_j) / F_j). N_j is that less w_j K.
                varying = varying - varying * (1 - shares) / self._factors(gap)
                change = varying - shares * matrix[rows, upto]
                twice = weight * np.where(np.arange(rows.stop) < rows.start, 2, 1)
                totals += change.reshape(d, -1) @ twice.ravel()
                moved[:, rows] = change @ first[upto]
                moved[:, left] += first[rows] @ change[..., left]
            # M_j = (a_k - a_i) decay(|a_k - a_i|) times that part: (d, rows, upto).
            slope *= self.family.decay(gap)
            slope *= varying
            products[:, rows] = slope @ vectors[:, upto]
            products[:, left] -= slope[..., left].mT @ vectors[:, rows]
            slope *= weight
            sums[:, rows] = slope.sum(axis=2)
            sums[:, left] -= slope[..., left].sum(axis=1)
        return sums, products, totals, moved

    def _radial_slopes(
        self, a: Array, matrix: Array, weights: Array, vectors: Array
    ) -> tuple[Array, Array]:
        """Here M_j[i, k] is one matrix times a[k, j] - a[i, j], so matrix products suffice."""
        n, d = a.shape
        pull = matrix * self.family.decay(_distances(a, a))
        np.fill_diagonal(pull, 0)
        # With B = K decay(h): M_j v = B (a_j v) - a_j (B v), for all j in one product.
        flat = vectors.transpose(1, 0, 2)
        both = pull @ np.stack([flat * a[:, :, None], flat], axis=1).reshape(n, -1)
        both = both.reshape(n, 2, d, -1)
        pull *= weights
        sums = pull @ a - a * pull.sum(axis=1)[:, None]
        return sums.T, (both[:, 0] - a[:, :, None] * both[:, 1]).transpose(1, 0, 2)
