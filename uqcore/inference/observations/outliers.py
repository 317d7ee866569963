"""Finding the readings that no fit to the others can explain, and fitting without them.

A fit that holds an outlier is bent by it. So that fit only names suspects, by Rosner's (1983)
deletion of the worst in turn. Each is then judged by a fit that never saw it. A limit is
judged as a reading is, from one side, but predicts no other row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import stats

from uqcore.arrays import Array, Indices, Mask
from uqcore.inference.observations.rows import Observed, missed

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
    side: Array  # (k,), as in `Observed`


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
    """Split the chosen rows into stretches of neighbours."""
    rows = np.flatnonzero(chosen)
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
    """Return each row's miss given the other readings that are kept, in sd: `(versions, k)`."""
    return np.array([_scores(group, k, out) for k in range(len(group.values))])


def _scores(group: Misses, version: int, out: Mask) -> Array:
    e, covariance = group.values[version], group.covariances[version]
    kept, z = ~out[group.rows] & (group.side == 0), np.empty(len(e))
    precision = np.linalg.inv(covariance[np.ix_(kept, kept)])
    # With P = K⁻¹, the miss of reading i given the others is (P e)_i / P_ii, with sd P_ii^-½.
    weights = precision @ e[kept]
    z[kept] = weights / np.sqrt(abs(precision.diagonal()) + 1e-300)
    # Any other row, with the covariances c, is expected at c'P e, and loses c'P c of its variance.
    cross = covariance[np.ix_(~kept, kept)]
    variance = covariance.diagonal()[~kept] - (cross @ precision * cross).sum(1)
    z[~kept] = (e[~kept] - cross @ weights) / np.sqrt(abs(variance) + 1e-300)
    return missed(z, group.side)


def _critical(count: int, kept: int) -> float:
    """The errors' size is known only from the readings that are kept, less a few for the fit."""
    return max(_LEAST, float(stats.t.isf(_FALSE_ALARM / 2 / count, max(kept - 3, 2))))


def _suspects(groups: Sequence[Misses], out: Mask, tried: Mask) -> list[int]:
    """Delete the worst in turn, and return those up to the last that stood out from the rest."""
    count, suspects = sum(int(np.sum(group.side == 0)) for group in groups), 0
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
    z, owner, is_exact = np.zeros(len(out)), np.zeros(len(out), int), np.zeros(len(out), bool)
    for k, group in enumerate(groups):
        z[group.rows], owner[group.rows] = abs(_scores(group, 0, out)), k
        is_exact[group.rows] = group.side == 0
    gone, ordinary = out.copy(), 0.0
    while (sizes := np.where(tried | gone, 0, z)).max() > ordinary:
        gone[worst := int(sizes.argmax())] = True
        group = groups[owner[worst]]
        z[group.rows] = abs(_scores(group, 0, gone))
        others = z[is_exact & ~gone]
        yield worst, float(sizes[worst] / np.sqrt(np.mean(others**2) + 1e-300))
        ordinary = _ORDINARY * np.median(others) / stats.norm.ppf(0.75)


def _on_a_plateau(observed: Observed) -> Mask:
    """Flag repeats of a floor, a ceiling or zero, which show nothing of an unknown error."""
    y = observed.values
    each = [y == level for level in (y.min(), y.max(), 0)]
    is_flat = np.any([same & (same.sum() >= _PLATEAU) for same in each], axis=0)
    return is_flat & np.isnan(observed.sd) & (observed.side == 0)


def _confirmed(groups: Sequence[Misses], out: Mask, is_flat: Mask) -> Outliers:
    """Judge the rows that are `out`. If the others miss by more than they should, so may these."""
    if not out.any():
        return Outliers(np.zeros(0, int), np.zeros(0))
    rows, levels, side = map(
        np.concatenate, zip(*((g.rows, g.levels, g.side) for g in groups), strict=True)
    )
    versions, gone = np.hstack([left_out_scores(group, out) for group in groups]), out[rows]
    squares, z = np.median(versions**2, axis=0), np.zeros(len(rows))
    # A limit that is met, or nearly, shows nothing of the errors' size.
    judges = ~gone & ~is_flat[rows] & ((side == 0) | (squares > 1))
    squares = squares[judges]
    for k in np.flatnonzero(gone & judges.any()):
        alike = np.argsort(abs(levels[judges] - levels[k]))[:_ALIKE]
        score = versions[abs(versions[:, k]).argmin(), k]
        size = np.sqrt(max(1, squares.mean(), squares[alike].mean()))
        z[k] = score if abs(score) > size * _critical(len(rows), len(squares)) else 0
    found = np.flatnonzero(z)
    are_systematic = len(found) > max(2, _MOST / 2 * len(rows)) or (z[1:] * z[:-1] > 0).any()
    found = found[np.argsort(rows[found])]
    return Outliers(rows[found], z[found], bool(are_systematic))
