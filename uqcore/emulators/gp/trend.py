"""The basis functions of a process's mean."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from uqcore.arrays import Array
from uqcore.emulators.gp.scaling import ROUNDING
from uqcore.errors import InputError
from uqcore.formulas import Formula

Mean = str | Sequence[str] | Callable[[Array], Array]
_MOST_TERMS = 1000  # bounds the memory and time of the basis, which is runs by terms
_DEPENDENT = 1e-7  # a standardised term with less than this of its own would be fitted to rounding


def evaluate_terms(terms: Sequence[str], names: Sequence[str], x: Array) -> Array:
    """Return the `(n, q)` values of formulas such as `a * log(b)` in the columns called `names`."""
    columns = {name: x[:, [j]] for j, name in enumerate(names)}
    ones, values = np.ones_like(x[:, :1]), [x[:, :0]]
    for term in terms:
        try:
            values.append(ones * Formula(term).value(columns))
        except (TypeError, ValueError) as error:
            raise InputError(f"The mean's term '{term[:60]}' cannot be read: {error}") from None
    return np.hstack(values)


def check_terms(terms: Sequence[str], names: Sequence[str]) -> None:
    """Raise an InputError unless each term is arithmetic on `names`."""
    evaluate_terms(terms, names, np.ones((1, len(names))))


class Trend:
    """A constant, and those of the mean's terms that the runs can tell apart, standardised."""

    def __init__(self, mean: Mean, names: Sequence[str], x: Array, unit: Array) -> None:
        self.mean, self._names = mean, names
        d = unit.shape[1]
        if mean == "quadratic" and d * (d + 3) // 2 > _MOST_TERMS:
            raise InputError(f"A quadratic mean in {d} inputs has more than {_MOST_TERMS} terms.")
        terms = self._finite_terms(x, unit)
        self._centre, span = terms.mean(axis=0), np.ptp(terms, axis=0)
        self._span = np.where(span > ROUNDING * np.abs(self._centre), span, np.inf)
        self._kept = np.arange(0)
        if terms.size:
            # A pivoted QR puts last the terms that are combinations of the others.
            r, order = linalg.qr((terms - self._centre) / self._span, mode="r", pivoting=True)
            self._kept = np.sort(order[: (np.abs(r.diagonal()) > _DEPENDENT).sum()])
        self.size = 1 + len(self._kept)

    def __call__(self, x: Array, unit: Array, *, strict: bool = True) -> Array:
        """Return the `(n, q)` basis at points given both in physical units and scaled.

        A term that is not finite is an error if `strict`, and otherwise takes its mean value.
        """
        if self.size == 1:
            return np.ones((len(x), 1))
        terms = self._finite_terms(x, unit) if strict else self.terms(x, unit)
        return np.ascontiguousarray(self.basis(np.where(np.isfinite(terms), terms, self._centre)))

    def basis(self, terms: Array) -> Array:
        """Return the constant, and the kept `terms` standardised."""
        kept = (terms[:, self._kept] - self._centre[self._kept]) / self._span[self._kept]
        return np.hstack([np.ones_like(terms[:, :1]), kept])

    def _finite_terms(self, x: Array, unit: Array) -> Array:
        terms = self.terms(x, unit)
        if not np.isfinite(terms).all():
            row, term = np.argwhere(~np.isfinite(terms))[0]
            raise InputError(f"Term {term + 1} of the mean is not finite at {x[row].tolist()}.")
        return terms

    def terms(self, x: Array, unit: Array) -> Array:
        """Return all of the mean's terms beside the constant, as they are."""
        if callable(self.mean):
            terms = np.asarray(self.mean(x), dtype=float)
            if terms.ndim not in (1, 2) or len(terms) != len(x):
                raise InputError(f"Expected mean(x) of shape ({len(x)}, q), not {terms.shape}.")
            return terms[:, None] if terms.ndim == 1 else terms
        if not isinstance(self.mean, str):
            return evaluate_terms(self.mean, self._names, x)
        if self.mean == "quadratic":
            i, j = np.triu_indices(unit.shape[1])
            return np.hstack([unit, unit[:, i] * unit[:, j]])
        return unit if self.mean == "linear" else unit[:, :0]
