"""Shapley effects: shares of the variance that add up to 1 even when inputs are dependent."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from uqcore.analysis.sensitivity.conditioning import Sample
from uqcore.analysis.sensitivity.shares import Shares
from uqcore.analysis.uncertainty.integration import Sampler
from uqcore.analysis.uncertainty.surrogate import Functions, Surrogate
from uqcore.arrays import Array, Indices
from uqcore.space import Space

_ORDERS = 16  # in a sample, each with an equal block of it: the smallest sample has 16 points


def shapley_effects(
    surrogate: Surrogate, space: Space, sets: Sequence[Sequence[int]], sampler: Sampler
) -> Shares:
    """Return the Shapley effect (Owen, 2014) of each set, as the sum over its inputs.

    The inputs are drawn afresh one after another, each time given those not yet reached. Half the
    mean squared change of the output is then E Var(Y | not yet reached), and an input's effect is
    its average step in that, over random orders (Song, Nelson and Staum, 2016). The steps add up
    to the variance exactly, and the cost is d + 1 evaluations a point (Goda, 2021).
    """
    d = len(space)
    members = np.array([np.isin(np.arange(d), columns) for columns in [range(d), *sets]], float)

    def variances(f: Functions, u: Array) -> Array:
        orders = _orders(u[2, : _ORDERS // 2])
        walk = _walk(space, orders, ndtri(u[0]), ndtri(u[1]))
        start = f(next(walk))
        shape = surrogate.product(start[:, :1], start[:, :1]).shape
        reached, steps = np.zeros((_ORDERS, *shape)), np.zeros((d, *shape))
        for position, x in enumerate(walk):
            for row, change in enumerate(np.split(f(x) - start, _ORDERS, axis=1)):
                variance = surrogate.product(change, change) / (2 * _ORDERS)
                steps[orders[row, position]] += variance - reached[row]
                reached[row] = variance
        return members @ steps.swapaxes(0, 1)

    return Shares.of(surrogate, sampler.integrate(variances, surrogate, copies=3))


def _orders(u: Array) -> Indices:
    """Return an order of the inputs for each row of uniform numbers, and its reverse."""
    forward = np.argsort(u, axis=1)
    return np.concatenate([forward, forward[:, ::-1]])


def _walk(space: Space, orders: Indices, old: Array, new: Array) -> Iterator[Array]:
    """Yield a sample, and then that sample as each further input of an order is drawn afresh.

    Each order has an equal block of the rows. Under the upper-triangular factor of the reordered
    correlation, an input's score depends only on its own normal number and those of later inputs.
    """
    d = len(space)
    correlation = np.eye(d) if space.correlation is None else space.correlation
    factors = np.empty((len(orders), d, d))
    for factor, order in zip(factors, orders, strict=True):
        backwards = np.ix_(order[::-1], order[::-1])
        factor[backwards] = np.linalg.cholesky(correlation[backwards]).T
    old, new = old.reshape(len(orders), -1, d), new.reshape(len(orders), -1, d)
    z = old @ factors
    sample = Sample.at(space, z.reshape(-1, d))
    yield sample.x
    rows = np.arange(len(orders))
    for inputs in orders.T:
        z = z + (new - old)[rows, :, inputs][:, :, None] * factors[rows, inputs][:, None, :]
        sample = sample.moved(z.reshape(-1, d))
        yield sample.x
