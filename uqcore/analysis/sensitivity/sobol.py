"""Sobol' indices of inputs, groups and pairs, by the pick-and-freeze method.

A and B are independent samples of the inputs, and A_S is A with the inputs S taken from B.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from uqcore.analysis.sensitivity.conditioning import Sample
from uqcore.analysis.sensitivity.shares import Shares, overall_shares
from uqcore.analysis.uncertainty.integration import Estimate, Sampler
from uqcore.analysis.uncertainty.surrogate import Functions, Surrogate
from uqcore.arrays import Array, Indices, Mask
from uqcore.space import Space

_MINOR = 0.003  # an index under this is small enough to be known only roughly
_THINNING = 8  # of the points, for such an index
_TIE_BREAK = 0.01  # of a total index, so that of inputs with no room the larger come first


def rough_totals(
    surrogate: Surrogate, space: Space, *, rng: np.random.Generator, size: int = 64
) -> Array:
    """Return total indices, scaled to add up to 1. By default they are good to a quarter."""
    a, b = (Sample.of(space, u) for u in Sampler(size, np.arange(len(space)), rng).points(2))
    at_a = surrogate.best(a.x)
    steps = [surrogate.best(a.swapped([i], b)) - at_a for i in range(len(space))]
    squares = np.array([surrogate.summed(surrogate.product(step, step))[0] for step in steps])
    return squares / (squares.sum() or 1)


def relative_error(surrogate: Surrogate, x: Array) -> float:
    """Return the emulator's typical error at some points, over the output's sd."""
    best = surrogate.best(x)
    error, spread = surrogate.draws(x) - best, best - best.mean(1, keepdims=True)
    squares = [surrogate.summed(surrogate.product(each, each)).mean() for each in (error, spread)]
    return float(np.sqrt(max(squares[0], 0) / squares[1])) if squares[1] > 0 else 0.0


def sobol_indices(
    surrogate: Surrogate,
    space: Space,
    sets: Sequence[Sequence[int]],
    sampler: Sampler,
    rough: Array,
) -> tuple[Shares, Shares]:
    """Return the first-order and total index of each set of inputs.

        first = E[f(B) (f(A_S) - f(A))] / V        total = E[(f(A_S) - f(A))^2] / 2V

    (Saltelli et al., 2010; Jansen, 1999). The error of both shrinks with the total index, so sets
    whose `rough` total is tiny get an eighth of the points.

    With dependent inputs, the other inputs follow S in the first formula, which remains
    Var E[Y | X_S] / V. They stay put in the second, which remains the error of fixing S.
    """
    minor = np.array([rough[list(columns)].sum() < _MINOR for columns in sets])
    minor &= space.correlation is None
    tiers = [(np.flatnonzero(~minor), sampler), (np.flatnonzero(minor), sampler.thinned(_THINNING))]
    parts = [
        _pick_freeze(surrogate, space, [sets[i] for i in at.tolist()], s)
        for at, s in tiers
        if len(at)
    ]
    back = np.argsort(np.concatenate([at for at, _ in tiers]))
    shares = Shares.joined(parts)
    first, total = shares.at(2 * back), shares.at(2 * back + 1)
    return first.at_most(total) if space.correlation is None else first, total


def _pick_freeze(
    surrogate: Surrogate, space: Space, sets: Sequence[Sequence[int]], sampler: Sampler
) -> Shares:
    def variances(f: Functions, u: Array) -> Array:
        a, b = Sample.of(space, u[0]), Sample.of(space, u[1])
        at_a, at_b, whole = _centred(surrogate, f(a.x), f(b.x))
        parts = [whole]
        for columns in sets:
            if len(columns) == len(space):  # all the inputs explain all the variance
                parts += [whole, whole]
                continue
            step = known = f(a.swapped(columns, b)) - at_a
            if _linked(space, columns):
                known = f(a.given(columns, b.z[:, list(columns)])) - at_a
            parts += [surrogate.product(at_b, known), surrogate.product(step, step) / 2]
        return np.stack(parts, axis=1)

    most = np.tile([1, 1 if space.correlation is None else np.inf], len(sets))
    return Shares.of(surrogate, sampler.integrate(variances, surrogate, copies=2), most)


def _centred(surrogate: Surrogate, at_a: Array, at_b: Array) -> tuple[Array, Array, Array]:
    """Return f(A), f(B) less the mean, and the variance."""
    both = np.concatenate([at_a, at_b], axis=1)
    both -= both.mean(1, keepdims=True)
    return at_a, both[:, at_a.shape[1] :], surrogate.product(both, both)


def _linked(space: Space, columns: Sequence[int]) -> bool:
    """Say whether any of these inputs is correlated with one that is not among them."""
    if space.correlation is None:
        return False
    return bool(np.delete(space.correlation[list(columns)], columns, axis=1).any())


def likely_pairs(first: Array, total: Array, most: int) -> Indices:
    """Return the `(m, 2)` pairs of inputs whose own indices leave most room for an interaction."""
    spare = total - first + _TIE_BREAK * total
    pairs = np.column_stack(np.triu_indices(len(first), 1))
    return pairs[np.argsort(-spare[pairs].prod(1), kind="stable")[:most]]


def interaction_indices(
    surrogate: Surrogate, space: Space, pairs: Indices, sampler: Sampler
) -> Estimate:
    """Return the second-order index of each pair of independent inputs, over all the cells.

    With D = f(A_ij) - f(A_i) - f(A_j) + f(A), it is E[f(B) D] / V, and at most E[D^2] / 4V (Liu
    and Owen, 2006). D is exactly 0 for a pair that does not interact, and so is the error, so
    a pair gets all the points only if an eighth of them leave it in question.
    """
    found = np.array(_second_order(surrogate, space, pairs, deepcopy(sampler).thinned(_THINNING)))
    if (open_ := found[2] >= _MINOR).any():
        found[:, open_] = _second_order(surrogate, space, pairs[open_], sampler)
    return Estimate(*found)


def _second_order(surrogate: Surrogate, space: Space, pairs: Indices, sampler: Sampler) -> Estimate:
    def variances(f: Functions, u: Array) -> Array:
        a, b = Sample.of(space, u[0]), Sample.of(space, u[1])
        at_a, at_b, whole = _centred(surrogate, f(a.x), f(b.x))
        alone = {i: f(a.swapped([i], b)) for i in np.unique(pairs)}
        parts = [whole]
        for i, j in pairs:
            mixed = f(a.swapped([i, j], b)) - alone[i] - alone[j] + at_a
            parts += [surrogate.product(at_b, mixed), surrogate.product(mixed, mixed) / 4]
        return np.stack(parts, axis=1)

    shares = overall_shares(surrogate, sampler.integrate(variances, surrogate, copies=2))
    return shares.at(slice(0, None, 2)).at_most(shares.at(slice(1, None, 2)))


def fixable(total: Array, limit: float) -> Mask:
    """Flag the most inputs whose total indices together, which bound the group's, stay in limit."""
    order = np.argsort(total, kind="stable")
    return (np.cumsum(total[order]) < limit)[np.argsort(order)]
