"""Finding the readings that no fit to the others can explain, and fitting without them.

A fit that holds an outlier is bent by it. So that fit only names suspects, by Rosner's (1983)
deletion of the worst in turn. Each is then judged by a fit that never saw it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import stats

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.observations.rows import Observed

Fit = TypeVar("Fit")
FEWEST = 5
"""Among fewer readings, an outlier cannot be told from a wrong model."""
VERSIONS = 6
"""How many draws of a fit each give their own tangent. An outlier must be one under all."""
_FALSE_ALARM = 0.01  # the chance that a sound output has any row named
_LEAST = 5.0  # sd: real errors have longer tails than normal ones, and those tails are no slips
_LENIENT = 0.8  # of the critical value, for a suspect, as the fit that judges it is bent
_MOST = 0.2  # of the readings: with more, it is the model that is wrong
_ORDINARY = 2.5  # times the typical score: none below it can mask another
_ALIKE = 6  # readings of like size, whose errors may all be larger than those of the others
_GROUP = 200  # readings that predict each other, at a cost of their cube
_PLATEAU = 3  # equal readings
_ROUNDS = 4


@dataclass(frozen=True)
class Misses:
    """Some rows' distribution before they were read, in versions of a linear model."""

    rows: Indices  # (k,), in their order along the series
    values: Array  # (versions, k), the readings less their expected values
    covariances: Array  # (versions, k, k)
    levels: Array  # (k,), the fitted values


@dataclass(frozen=True)
class Outliers:
    """Those of one output."""

    rows: Indices
    scores: Array
    """By how many of the errors' sd each is too high."""
    are_systematic: bool = False
    """Whether they are many, or neighbours that err alike, as if the model were at fault."""

    def kept(self, observed: Observed) -> Observed:
        return observed.take(np.delete(np.arange(len(observed)), self.rows))


def groups_of(observed: Observed, chosen: Mask) -> list[Indices]:
    """Split the chosen exact readings into stretches of neighbours."""
    rows = np.flatnonzero(chosen & (observed.side == 0))
    rows = rows[np.lexsort([rows, *observed.places[rows].T[::-1]])]
    return np.array_split(rows, -(-len(rows) // _GROUP)) if len(rows) else []


def screened(
    observations: Mapping[str, Observed],
    fit: Callable[[Mapping[str, Mask]], Fit],
    misses: Callable[[Fit, str], Iterable[Misses]],
) -> tuple[Fit, dict[str, Outliers]]:
    """Return a fit without the outliers, and those. `fit` is told which rows to leave out."""
    out = {name: np.zeros(len(rows), bool) for name, rows in observations.items()}
    tried = {name: rows.is_certain.copy() for name, rows in observations.items()}
    first = found = fit(out)
    outliers = {name: Outliers(np.zeros(0, int), np.zeros(0)) for name in observations}
    for round in range(_ROUNDS + 1):
        wanted = dict(out)
        for name, rows in observations.items():
            if np.sum(rows.side == 0) < FEWEST or rows.is_certain.all():
                continue
            groups = list(misses(found, name))
            outliers[name] = _confirmed(groups, out[name], _on_a_plateau(rows))
            wanted[name] = np.isin(np.arange(len(rows)), outliers[name].rows)
            if round < _ROUNDS:
                wanted[name][_suspects(groups, out[name], tried[name])] = True
            tried[name] |= wanted[name]
        if all(np.array_equal(out[name], wanted[name]) for name in out):
            break
        out = wanted
        found = fit(out) if any(each.any() for each in out.values()) else first
    return found, outliers


def left_out_scores(group: Misses, out: Mask) -> Array:
    """Return each reading's error given the other ones that are kept, in sd: `(versions, k)`."""
    kept, gone = np.flatnonzero(~out[group.rows]), np.flatnonzero(out[group.rows])
    scores = np.empty_like(group.values)
    for z, e, covariance in zip(scores, group.values, group.covariances, strict=True):
        precision = np.linalg.inv(covariance[np.ix_(kept, kept)])
        z[kept] = _scores(precision, e[kept])
        cross = covariance[np.ix_(gone, kept)]
        variance = covariance.diagonal()[gone] - (cross @ precision * cross).sum(1)
        z[gone] = (e[gone] - cross @ precision @ e[kept]) / np.sqrt(abs(variance) + 1e-300)
    return scores


def _scores(precision: Array, e: Array) -> Array:
    """With P = K⁻¹, the miss of reading i given the others is (P e)_i / P_ii, with sd P_ii^-½."""
    return precision @ e / np.sqrt(abs(precision.diagonal()) + 1e-300)


def _critical(count: int, kept: int) -> float:
    """The errors' size is known only from the readings that are kept, less a few for the fit."""
    return max(_LEAST, float(stats.t.isf(_FALSE_ALARM / 2 / count, max(kept - 3, 2))))


def _suspects(groups: Sequence[Misses], out: Mask, tried: Mask) -> list[int]:
    """Delete the worst in turn, and return those up to the last that stood out from the rest."""
    count, suspects = sum(len(group.rows) for group in groups), 0
    deleted = list[int]()
    if count < FEWEST:
        return deleted
    for row, ratio in _deletions(groups, out, tried):
        if len(deleted) + out.sum() >= max(1, int(_MOST * count)):
            break
        deleted.append(row)
        if ratio > _LENIENT * _critical(count, count - len(deleted) - int(out.sum())):
            suspects = len(deleted)
    return deleted[:suspects]


def _deletions(groups: Sequence[Misses], out: Mask, tried: Mask) -> Iterator[tuple[int, float]]:
    """Yield the worst row, and its score over the root mean square of the others without it."""
    z, owner = np.full(len(out), np.nan), np.zeros(len(out), int)
    systems = []
    for k, group in enumerate(groups):
        kept = np.flatnonzero(~out[group.rows])
        precision = np.linalg.inv(group.covariances[0][np.ix_(kept, kept)])
        rows, e = group.rows[kept], group.values[0, kept]
        systems.append((rows, e, precision))
        z[rows], owner[rows] = _scores(precision, e), k
    is_first = True
    while np.isfinite(z[~tried]).any():
        worst = int(np.nanargmax(np.where(tried, np.nan, abs(z))))
        size = abs(z[worst])
        if size < _ORDINARY * np.nanmedian(abs(z)) / stats.norm.ppf(0.75) and not is_first:
            return
        rows, e, precision = systems[owner[worst]]
        # Without reading i, the precision is P - p p' / P_ii, for its column p.
        rest, column = rows != worst, precision[rows == worst][0]
        precision = (precision - np.outer(column, column / column[~rest]))[np.ix_(rest, rest)]
        systems[owner[worst]] = rows[rest], e[rest], precision
        z[worst], z[rows[rest]], is_first = np.nan, _scores(precision, e[rest]), False
        yield worst, float(size / np.sqrt(np.nanmean(z**2) + 1e-300))


def _on_a_plateau(observed: Observed) -> Mask:
    """Flag repeats of a floor, a ceiling or zero, which show nothing of an unknown error."""
    y = observed.values
    each = [y == level for level in (y.min(), y.max(), 0)]
    return np.isnan(observed.sd) & np.any(
        [same & (same.sum() >= _PLATEAU) for same in each], axis=0
    )


def _confirmed(groups: Sequence[Misses], out: Mask, is_flat: Mask) -> Outliers:
    """Judge the rows that are `out`. If the others miss by more than they should, so may these."""
    if not out.any():
        return Outliers(np.zeros(0, int), np.zeros(0))
    rows, levels = (np.concatenate([getattr(g, k) for g in groups]) for k in ("rows", "levels"))
    versions, gone = np.hstack([left_out_scores(group, out) for group in groups]), out[rows]
    judges = ~gone & ~is_flat[rows]
    squares, z = np.median(versions[:, judges] ** 2, axis=0), np.zeros(len(rows))
    for k in np.flatnonzero(gone & judges.any()):
        alike = np.argsort(abs(levels[judges] - levels[k]))[:_ALIKE]
        score = versions[abs(versions[:, k]).argmin(), k]
        size = np.sqrt(max(1, squares.mean(), squares[alike].mean()))
        z[k] = score if abs(score) > size * _critical(len(rows), len(squares)) else 0
    found = np.flatnonzero(z)
    are_systematic = len(found) > max(2, _MOST / 2 * len(rows)) or (z[1:] * z[:-1] > 0).any()
    found = found[np.argsort(rows[found])]
    return Outliers(rows[found], z[found], bool(are_systematic))
