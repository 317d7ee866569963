"""Minimise a cheap function of the inputs under cheap constraints."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from uqcore.analysis.adaptive.optimisation import Domain
from uqcore.arrays import Array
from uqcore.designs import sobol
from uqcore.space import Space

Programme = Callable[[Array], Array]
"""From `(n, d)` points to `(n, 1 + m)` values of order 1: the objective, then m to keep <= 0."""

_PENALTY = 1e3  # a broken constraint outweighs any gain
_STEP = 1e-4  # of an input's range; large, since an emulator's mean has rounding noise
_SLACK = 1e-7  # constraints are met by this much, or rounding would break half of them
_SCATTERED = 512  # points, by default: more find smaller basins, at a prediction each
_ITERATIONS = 40  # of SLSQP; each costs d + 1 predictions, and the next look climbs again
_APART = 0.15  # the least distance between two starts, in the unit cube
_ROUNDS, _PARENTS = 3, 4  # of breeding from the best points, since SLSQP moves no discrete input
_FINEST = 0.03  # of the ranges, in those rounds; SLSQP does the rest


@dataclass(frozen=True)
class Solution:
    x: Array
    value: float
    violation: float

    @property
    def feasible(self) -> bool:
        return self.violation == 0


def _cost(values: Array) -> Array:
    return values[:, 0] + _PENALTY * _violation(values)


def _violation(values: Array) -> Array:
    return np.maximum(values[:, 1:], 0).sum(1)


def solve(
    programme: Programme,
    domain: Domain,
    starts: Array,
    rng: np.random.Generator,
    *,
    scattered: int = _SCATTERED,
    climbs: int = 3,
) -> Solution:
    """Return the best point, or if none is feasible the least infeasible.

    It scatters points, and refines the continuous inputs of the best few by SLSQP.
    """
    space = domain.space
    x = np.vstack([starts, domain.points(sobol(max(1, scattered), len(space), rng=rng))])
    x = _usable(domain, x, starts)
    cost = _cost(programme(x))
    for _ in range(_ROUNDS if scattered and any(item.discrete for item in space.inputs) else 0):
        near = domain.around(x[np.argsort(cost)[:_PARENTS]], scattered // _PARENTS, rng, _FINEST)
        more = _usable(domain, near, x)
        x, cost = np.vstack([x, more]), np.append(cost, _cost(programme(more)))
    u, order, chosen = space.to_unit(x), np.argsort(cost), list[int]()
    while len(chosen) < climbs and order.size:
        chosen.append(order[0])
        order = order[np.linalg.norm(u[order] - u[order[0]], axis=1) > _APART]
    climbed = np.vstack([_climb(programme, domain, u[i]) for i in chosen])
    x = _usable(domain, np.vstack([x[chosen], climbed]), x)
    values = programme(x)
    # A feasible point beats any other, however slightly that one breaks a constraint.
    best = np.lexsort((_cost(values), _violation(values) > 0))[0]
    return Solution(x[best], float(values[best, 0]), float(_violation(values)[best]))


def _usable(domain: Domain, x: Array, otherwise: Array) -> Array:
    usable = domain.holds(x) & domain.failures.safe(x)
    return x[usable] if usable.any() else otherwise[:1]


def _excesses(space: Space, x: Array) -> list[Array]:
    """Return by how much the inputs' own inequalities are broken, so that a climb follows them."""
    columns = space.operands(x) if space.constraints else {}
    found = [excess for each in space.constraints for excess in each.excesses(columns)]
    return [np.nan_to_num(excess) for excess in found if np.shape(excess)[:1] == (len(x),)]


def _climb(programme: Programme, domain: Domain, start: Array) -> Array:
    """Return points along the way from a start in the unit cube to SLSQP's local optimum.

    The last may be one that cannot be run, and the others then get as near as they can.
    """
    free = np.flatnonzero([not item.discrete for item in domain.space.inputs])
    known: dict[bytes, tuple[Array, Array]] = {}

    def points(v: Array) -> Array:
        u = np.tile(start, (len(v), 1))
        u[:, free] = v
        return domain.points(u)

    def at(v: Array) -> tuple[Array, Array]:
        """Return the values and their slopes, from one call for all the forward differences."""
        if v.tobytes() not in known:
            steps = np.where(v > 0.5, -_STEP, _STEP)
            x = points(np.vstack([v, v + np.diag(steps)]))
            values = np.hstack([programme(x), *_excesses(domain.space, x)])
            known[v.tobytes()] = values[0], (values[1:] - values[0]).T / steps
        return known[v.tobytes()]

    if not free.size:
        return points(start[None, free])
    limits = {
        "type": "ineq",
        "fun": lambda v: -at(v)[0][1:] - _SLACK,
        "jac": lambda v: -at(v)[1][1:],
    }
    end = minimize(
        lambda v: at(v)[0][0],
        start[free],
        jac=lambda v: at(v)[1][0].copy(),
        method="SLSQP",
        bounds=[(0, 1)] * len(free),
        constraints=[limits] if len(at(start[free])[0]) > 1 else [],
        options={"maxiter": _ITERATIONS, "ftol": 1e-8},
    ).x
    # Of the way there, each nearer the end than the last.
    shares = np.array([0.5, 0.9, 0.99, 0.999, 1])[:, None]
    return points(np.clip(start[free] + shares * (np.nan_to_num(end, nan=0.5) - start[free]), 0, 1))
