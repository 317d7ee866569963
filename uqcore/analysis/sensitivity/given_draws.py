"""Sensitivity over inputs that are known only through draws, such as a posterior's.

Draws cannot be conditioned on some inputs, so E[Y | X_S] is a regression on polynomials of X_S.
No point is made up, so the indices follow any dependence, along a curved ridge too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from uqcore.analysis.sensitivity.information import hat_functions
from uqcore.analysis.sensitivity.shares import Shares
from uqcore.analysis.uncertainty.integration import Estimate, Integral
from uqcore.analysis.uncertainty.surrogate import Surrogate
from uqcore.arrays import Array, Indices, Mask
from uqcore.inputs import Input
from uqcore.space import Space

_KNOTS = np.array([0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995])  # of a main effect
_ORDERS = 12  # of learning the inputs, each with its reverse, for each left-out sample
_DRAWS_PER_TERM = 30  # so that the terms explain at most a thirtieth of the variance by chance
_MOST_TERMS = 120  # each order of each left-out sample factorises their Gram matrix
_OWN_DEGREE, _JOINT_DEGREE = 5, 3  # higher follow more curvature, and swing more in the tails
_LEADING = 12  # inputs whose products are offered: already 442 terms, more than are fitted
_MARGINAL_DRAWS = 2**14  # which give a distribution function to 0.4%


@dataclass(frozen=True)
class Drawn:
    """The distribution of one input's draws."""

    values: Array

    def ppf(self, p: ArrayLike) -> Array:
        return self.values[
            np.minimum(np.multiply(p, len(self.values)), len(self.values) - 1).astype(int)
        ]

    def cdf(self, x: ArrayLike) -> Array:
        return np.searchsorted(self.values, x, "right") / len(self.values)

    def std(self) -> float:
        return float(self.values.std())


def marginals(space: Space, x: Array) -> Space:
    """Return the inputs with the distributions that they each have in `x`."""
    columns = zip(space.inputs, np.sort(x.T), strict=True)
    inputs = tuple(replace(item, distribution=Drawn(column)) for item, column in columns)
    return replace(space, inputs=inputs, correlation=None)


def as_constrained(space: Space) -> Space:
    """Return the inputs with the distributions that their constraints leave to each, to show."""
    if not space.constraints:
        return space
    drawn = marginals(space, space.sample(_MARGINAL_DRAWS, rng=0)).inputs
    bound = {i for each in space.constraints for i in space.sources(each)}
    inputs = tuple(drawn[i] if i in bound else item for i, item in enumerate(space.inputs))
    return replace(space, inputs=inputs)


@dataclass(frozen=True)
class GivenDraws:
    """Several equal samples of the inputs, and an output at them."""

    surrogate: Surrogate
    space: Space
    x: Array  # (samples, n, d)
    best: Array  # (samples, n, r)
    drawn: Array  # (count, n, r), at the first sample
    rng: np.random.Generator

    @classmethod
    def of(
        cls, surrogate: Surrogate, space: Space, samples: Sequence[Array], rng: np.random.Generator
    ) -> "GivenDraws":
        best = np.concatenate([surrogate.best(x) for x in samples])
        drawn, centre = surrogate.draws(samples[0]), best.mean((0, 1))
        drawn = drawn - (drawn - best[0]).mean(1, keepdims=True)
        return cls(surrogate, space, np.array(samples), best - centre, drawn - centre, rng)

    def fixing_errors(self, sets: Sequence[Sequence[int]]) -> Shares:
        """Return half the mean squared change when each set alone takes another draw's values."""
        product, others = self.surrogate.product, np.roll(self.x, 1, axis=0)
        best, drawn = [product(self.best, self.best)], [product(self.drawn, self.drawn)]
        first = self.surrogate.draws(self.x[0])
        plain = np.concatenate([self.surrogate.best(x) for x in self.x])
        for columns in sets:
            moved = self.x.copy()
            moved[..., list(columns)] = others[..., list(columns)]
            # A swap that breaks a constraint is not made, and the others count for more.
            allowed = np.array([self.space.allows(x) for x in moved])
            moved, share = np.where(allowed[..., None], moved, self.x), allowed.mean() or 1.0
            step = np.concatenate([self.surrogate.best(x) for x in moved]) - plain
            best.append(product(step, step) / 2 / share)
            step = self.surrogate.draws(moved[0]) - first
            drawn.append(product(step, step) / 2 / share)
        integral = Integral(np.stack(best, axis=1), np.stack(drawn, axis=1))
        return Shares.of(self.surrogate, integral.versions(self.rng), np.inf)

    def shares(self, sets: Sequence[Sequence[int]], rough: Array) -> tuple[Shares, ...]:
        """Return each set's Shapley effect, Var E[Y | X_S] / V and E Var[Y | all but S] / V.

        What the polynomials miss could be any input's doing, and widens every interval.
        """
        samples, n, d = self.x.shape
        features, uses = _polynomials(self.space, self.x.reshape(-1, d), rough)
        features = features.reshape(samples, n, -1)
        grams, moments = features.mT @ features, features.mT @ self.best
        gram, moment = grams.sum(0), moments.sum(0)

        def parts(gram: Array, moments: Array, rows: int, seed: int) -> Array:
            orders = np.random.default_rng(seed).random((_ORDERS, d)).argsort(1)
            found = _Regression(self.surrogate, gram / rows, moments / rows, uses)
            steps = np.mean([found.steps(order) for order in (*orders, *orders[:, ::-1])], axis=0)
            shapley = [steps[list(columns)].sum(0) for columns in sets]
            whole = steps.sum(0)
            left = [
                whole - found.explained(np.delete(range(d), columns).tolist()) for columns in sets
            ]
            return np.stack([whole, *shapley, *map(found.explained, sets), *left], axis=1)

        # The jackknife over the samples gives the sampling error, and removes most of the bias of
        # a regression. Each has orders of its own, so their error is in it too.
        replicates = np.concatenate(
            [
                samples * parts(gram, moment[None], samples * n, k)
                - (samples - 1)
                * parts(gram - grams[k], (moment - moments[k])[None], (samples - 1) * n, k)
                for k in range(samples)
            ]
        )
        on_first = parts(
            grams[0], features[0].T @ np.concatenate([self.best[:1], self.drawn]), n, 0
        )
        versions = Integral(replicates, replicates[0] + on_first[1:] - on_first[0]).versions(
            self.rng
        )
        missed = self.best - features @ linalg.lstsq(gram, moment)[0]
        residual = self.surrogate.variance(missed.reshape(samples * n, -1))
        wider = replace(self.surrogate, residual=self.surrogate.residual + residual)
        every = Shares.of(wider, versions)
        return tuple(every.at(rows) for rows in np.arange(3 * len(sets)).reshape(3, -1))

    def main_effect(self, column: int, at: Array) -> Estimate:
        """Return E[Y | X_i] - E[Y] of the average over cells, at the values `at`."""
        item, cells = self.space.inputs[column], ~np.isnan(self.surrogate.centre)
        weights = self.surrogate.basis[cells].mean(0)
        hats = [hat_functions(item, x[:, column], _KNOTS) for x in self.x]
        # Each sample's errors about the common fit, so that a level it lacks does no harm.
        inverse = hat_functions(item, at, _KNOTS) @ np.linalg.pinv(sum(h.T @ h for h in hats))
        y, samples = self.best @ weights, len(hats)
        fit = np.linalg.lstsq(np.concatenate(hats), y.ravel())[0]
        centre = hat_functions(item, at, _KNOTS) @ fit
        errors = [inverse @ h.T @ (part - h @ fit) for h, part in zip(hats, y, strict=True)]
        replicates = centre + samples * np.array(errors)
        shifts = samples * (self.drawn @ weights - y[0]) @ hats[0] @ inverse.T
        return Estimate.of(Integral(replicates, replicates[0] + shifts).versions(self.rng).T)


@dataclass(frozen=True)
class _Regression:
    """Least squares on terms F, from F'F / n and F'Y / n. The first term is the constant."""

    surrogate: Surrogate
    gram: Array  # (p, p)
    moments: Array  # (count, p, r)
    uses: Mask  # (p, d), the inputs in each term

    def _components(self, terms: Indices) -> Array:
        """Return L⁻¹F'Y / n for L L' = F'F / n. Each row's square is what its term adds."""
        gram = self.gram[np.ix_(terms, terms)] + 1e-11 * np.eye(len(terms))
        count, _, r = self.moments.shape
        flat = self.moments[:, terms].swapaxes(0, 1).reshape(len(terms), -1)
        solved = linalg.solve_triangular(np.linalg.cholesky(gram), flat, lower=True)
        return solved.reshape(-1, count, r).swapaxes(0, 1)

    def _variance(self, components: Array) -> Array:
        padded = np.concatenate([components, 0 * self.moments[:, :1]], axis=1)
        return self.surrogate.product(padded, padded) * padded.shape[1]

    def steps(self, order: Indices) -> Array:
        """Return, by input, what it adds to the variance explained by those earlier in `order`."""
        place = np.argsort(order)
        last = np.where(self.uses, place, -1).max(1)
        terms = np.argsort(last, kind="stable")
        components = self._components(terms)
        return np.array([self._variance(components[:, last[terms] == at]) for at in place])

    def explained(self, columns: Sequence[int]) -> Array:
        within = np.flatnonzero(~np.delete(self.uses, np.array(columns, int), axis=1).any(1))
        return self._variance(self._components(within)[:, 1:])


def _polynomials(space: Space, x: Array, rough: Array) -> tuple[Array, Mask]:
    """Return as many `(n, p)` terms as the draws can fit, and the inputs that each one uses.

    Every input is there, and further terms are ranked by the `rough` shares of their inputs.
    """
    linear = [
        (j, column) for j, item in enumerate(space.inputs) for column in _coded(item, x[:, j])
    ]
    # A term's rank is the product of its factors' weights. Each is under 1, so low degrees come
    # first, and the fourth root lets a minor input's square precede a major one's high powers.
    weight = np.array([0.5 * (rough[j] + 1e-4) ** 0.25 for j, _ in linear])
    leading = np.argsort(-weight, kind="stable")[:_LEADING].tolist()
    higher = {(k,) * degree for k in range(len(linear)) for degree in range(2, _OWN_DEGREE + 1)}
    for degree in range(2, _JOINT_DEGREE + 1):
        higher |= set(combinations_with_replacement(sorted(leading), degree))
    room = min(_MOST_TERMS, len(np.unique(x, axis=0)) // _DRAWS_PER_TERM)
    ranked = sorted(higher, key=lambda term: (-weight[list(term)].prod(), term))[:room]
    terms = [(), *((k,) for k in range(len(linear))), *ranked]
    features = np.column_stack(
        [np.prod([np.ones(len(x)), *(linear[k][1] for k in term)], axis=0) for term in terms]
    )
    uses = np.array([np.isin(range(len(space)), [linear[k][0] for k in term]) for term in terms])
    return features / np.sqrt((features**2).mean(0)).clip(1e-300), uses


def _coded(item: Input, x: Array) -> list[Array]:
    """Return an input as standardised columns: none if it is held, and several for levels."""
    columns = [1.0 * (x == level) for level in np.unique(x)[1:]] if item.levels else [x]
    if item.logarithmic:
        columns = [np.log(x)]
    return [(each - each.mean()) / each.std() for each in columns if np.ptp(each) > 0]
