"""The basis functions of a process's mean."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from uqcore.arrays import Array
from uqcore.emulators.gp.terms import evaluate_terms
from uqcore.errors import InputError

Mean = str | Sequence[str] | Callable[[Array], Array]
_MOST_TERMS = 1000


class Trend:
    """A constant, and those of the mean's terms that the runs can tell apart, standardised."""

    def __init__(self, mean: Mean, names: Sequence[str], x: Array, unit: Array) -> None:
        self._mean, self._names = mean, names
        d = unit.shape[1]
        if mean == "quadratic" and d * (d + 3) // 2 > _MOST_TERMS:
            raise InputError(f"A quadratic mean in {d} inputs has more than {_MOST_TERMS} terms.")
        terms = self._finite_terms(x, unit)
        self._centre, span = terms.mean(axis=0), np.ptp(terms, axis=0)
        self._span = np.where(span > 1e-14 * np.abs(self._centre), span, np.inf)
        self._kept = np.arange(0)
        if terms.size:
            # A pivoted QR puts last the terms that are combinations of the others.
            r, order = linalg.qr((terms - self._centre) / self._span, mode="r", pivoting=True)
            self._kept = np.sort(order[: (np.abs(r.diagonal()) > 1e-7).sum()])
        self.size = 1 + len(self._kept)

    def __call__(self, x: Array, unit: Array, *, strict: bool = True) -> Array:
        """Return the `(n, q)` basis at points given both in physical units and scaled.

        A term that is not finite is an error if `strict`, and otherwise takes its mean value.
        """
        basis = np.ones((len(x), self.size))
        if self.size > 1:
            terms = self._finite_terms(x, unit) if strict else self._terms(x, unit)
            terms = np.where(np.isfinite(terms), terms - self._centre, 0)
            basis[:, 1:] = (terms / self._span)[:, self._kept]
        return basis

    def _finite_terms(self, x: Array, unit: Array) -> Array:
        terms = self._terms(x, unit)
        if not np.isfinite(terms).all():
            row, term = np.argwhere(~np.isfinite(terms))[0]
            raise InputError(f"Term {term + 1} of the mean is not finite at {x[row].tolist()}.")
        return terms

    def _terms(self, x: Array, unit: Array) -> Array:
        if callable(self._mean):
            terms = np.asarray(self._mean(x), dtype=float)
            if terms.ndim not in (1, 2) or len(terms) != len(x):
                raise InputError(f"Expected mean(x) of shape ({len(x)}, q), not {terms.shape}.")
            return terms[:, None] if terms.ndim == 1 else terms
        if not isinstance(self._mean, str):
            return evaluate_terms(self._mean, self._names, x)
        if self._mean == "quadratic":
            i, j = np.triu_indices(unit.shape[1])
            return np.hstack([unit, unit[:, i] * unit[:, j]])
        return unit if self._mean == "linear" else unit[:, :0]
