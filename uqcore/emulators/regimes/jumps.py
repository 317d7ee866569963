"""Look for jumps: sets of runs whose outputs, all moved by one step, are much smoother."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from typing import Self

import numpy as np

from uqcore.arrays import Array, Indices, Mask
from uqcore.emulators.gp.process.likelihood import Factorisation
from uqcore.emulators.gp.process.posterior import Effort, ParameterPosterior

FEWEST_BESIDE = 2
"""The runs that each side of a jump must have. One alone cannot be told from a peak."""
MOST_JUMPS = 4
"""Each piece is a pool of its own, so this bounds the time to fit and to predict."""
SKETCH = Effort(tolerance=0.1, steps=20)
"""Enough to compare one piece with several, whose evidences must differ by far more."""
_RUNS_PER_JUMP = 8  # with fewer, steps could explain any output
# The breadth of the search is empirical, and trades missed jumps for time: the oblique
# directions, the best cuts that are improved run by run, and the refits without the steps.
_DIRECTIONS, _POLISHED, _ROUNDS = 30, 3, 5
_LEAST_GAIN = 1  # in log likelihood, for another round to be worth its refit
_JITTER = 1e-10  # more than a fit's, as longer length scales are worse conditioned
_FLIP = 1.5  # the log likelihood that a run must gain by being on the other side of a cut
_SMOOTHER = 3.0  # a jump shortens the fitted length scales, so longer ones are tried too
_TALL = 5.0  # in leave-one-out errors: noise that is parted into two sheets gives a step under 4


@dataclass(frozen=True)
class _StepLikelihood:
    """The likelihood of z - step * s under one smooth process, for sides s and the best step.

    A cut is a set of the first runs in one of the orders `ranked`, `(m, n)`.
    """

    projector: Array
    z: Array
    solved: Factorisation
    ranked: Indices
    lengths: Array
    """s'Ps for each cut, `(m, n)`, and 0 for those that are not allowed."""

    @classmethod
    def of(cls, solved: Factorisation, z: Array, orders: Array) -> Self:
        projector, ranked = solved.projector(), np.argsort(orders)
        # Each run adds to s'Ps its own entry, and twice those with the runs before it.
        added = [2 * np.vecdot(projector, o[:, None] > o) + projector.diagonal() for o in orders]
        lengths = np.take_along_axis(np.array(added), ranked, 1).cumsum(1)
        lengths[:, :-1][np.diff(np.sort(orders)) == 0] = 0
        lengths[:, : FEWEST_BESIDE - 1] = lengths[:, -FEWEST_BESIDE:] = 0
        return cls(projector, z, solved, ranked, lengths)

    @cached_property
    def alpha(self) -> Array:
        return self.projector @ self.z

    def cost(self, along: Array, lengths: Array) -> Array:
        """Return minus the log likelihood, from s'Pz and s'Ps for some sides s."""
        # Least squares takes (s'Pz)² / s'Ps from z'Pz.
        usable = lengths > 1e-9 * self.projector.trace()
        left = self.z @ self.alpha - along**2 / np.where(usable, lengths, np.inf)
        left = left.clip(1e-12 * self.solved.squares)
        return self.solved.half_log_det + self.solved.dof / 2 * np.log(left)

    def given(self, sides: Mask) -> "_StepLikelihood":
        """Return the likelihood that has allowed for a step at these sides."""
        pull = self.projector @ sides
        pull /= np.sqrt(abs(pull @ sides) + 1e-12 * self.projector.trace())
        lengths = self.lengths - pull[self.ranked].cumsum(1) ** 2
        return replace(self, projector=self.projector - np.outer(pull, pull), lengths=lengths)

    def cuts(self, count: int) -> list[Mask]:
        """Return the best cut in each of the best orders."""
        costs = self.cost(self.alpha[self.ranked].cumsum(1), self.lengths)
        best = np.argsort(costs.min(axis=1))[:count]
        return [np.argsort(self.ranked[k]) <= costs[k].argmin() for k in best]

    def gaps(self, count: int) -> list[Mask]:
        """Return the cuts at the widest gaps between the outputs."""
        ordered = np.sort(self.z)[FEWEST_BESIDE - 1 : len(self.z) + 1 - FEWEST_BESIDE]
        return [self.z > ordered[k] for k in np.argsort(-np.diff(ordered))[:count]]

    def polish(self, sides: Mask) -> Mask:
        """Move one run at a time to the other side, for as long as that pays."""
        sides = sides.copy()
        for _ in range(len(sides) // 4):  # a cut with more to move is the wrong one
            pull, turn = self.projector @ sides, np.where(sides, -1, 1)
            along, length = self.alpha @ sides, pull @ sides
            lengths = length + 2 * turn * pull + self.projector.diagonal()
            costs = self.cost(along + turn * self.alpha, lengths)
            if costs.min() > self.cost(along, length) - _FLIP:
                break
            sides[costs.argmin()] ^= True
        return sides

    def charged(self, jumps: list[Mask]) -> float:
        """Return the cost with these jumps, plus that of naming each as a cut and some flips."""
        cost = float(reduce(_StepLikelihood.given, jumps, self).cost(np.zeros(1), np.zeros(1))[0])
        for sides in jumps:
            wrong = sides.sum() + np.where(sides, -1, 1)[self.ranked].cumsum(1)
            cost += np.log(wrong.size) + _FLIP * min(wrong.min(), len(sides) - wrong.max())
        return cost

    def best(self, earlier: list[Mask]) -> tuple[float, list[Mask]]:
        """Return the best jumps: the earlier ones, a single one, or a staircase."""
        most, stairs = min(MOST_JUMPS, len(self.z) // _RUNS_PER_JUMP), self.cuts(1)
        tried = [earlier, *([cut] for cut in self.cuts(_POLISHED))]
        tried.append(min(map(self.gaps, range(1, most + 1)), key=self.charged))
        while len(stairs) < most:
            stairs = stairs + reduce(_StepLikelihood.given, stairs, self).cuts(1)
            for k in range(len(stairs) - 1):  # the first ones were misled by the last
                stairs[k] = self._without(stairs, k).cuts(1)[0]
            if self.charged(stairs) > self.charged(stairs[:-1]) + _FLIP:
                break
            tried.append(stairs)
        tried += [[self._without(t, k).polish(t[k]) for k in range(len(t))] for t in tried]
        return min(((self.charged(jumps), jumps) for jumps in tried), key=lambda pair: pair[0])

    def _without(self, jumps: list[Mask], k: int) -> "_StepLikelihood":
        return reduce(_StepLikelihood.given, jumps[:k] + jumps[k + 1 :], self)


def likely_jumps(plain: ParameterPosterior) -> list[Mask]:
    """Return the runs on one side of each jump that there seems to be.

    The cuts are along the output, its departure from a plane, each input and some oblique
    directions. The process is then fitted without the steps, which shows the sides more clearly.
    """
    runs, fitted, least = plain.runs, plain, plain.at.cost
    z = plain.model.transform(plain.at.theta).normalised(runs.scaled)
    plane = np.column_stack([np.ones(len(z)), runs.unit])
    directions = np.random.default_rng(0).normal(size=(runs.unit.shape[1], _DIRECTIONS))
    jumps: list[Mask] = []
    tall: list[Mask] = []
    for _ in range(_ROUNDS):
        # Surfaces that follow the output, and the sides so far, make cuts too.
        targets, bowl = np.column_stack([z, *jumps[:1]]), np.hstack([plane, runs.unit**2])
        flat, bent = (a @ np.linalg.lstsq(a, targets)[0] for a in (plane, bowl))
        orders = [z, z - flat[:, 0], runs.unit, fitted.at.points @ directions]
        orders += [flat[:, 0], bent[:, 0], flat[:, -1], bent[:, -1]]
        likelihoods = _likelihoods(fitted, z, np.column_stack(orders).T)
        cost, found, likelihood = min(
            ((*a.best(jumps), a) for a in likelihoods), key=lambda each: each[0]
        )
        if not found or cost > least - _LEAST_GAIN:
            break
        least, jumps, sides = cost, found, np.column_stack(found)
        pulls = likelihood.projector @ sides
        steps = np.linalg.lstsq(sides.T @ pulls, pulls.T @ z)[0]
        offsets = sides @ steps
        fitted = ParameterPosterior(
            plain.structure, runs.with_values(z - offsets), fitted.groups, SKETCH
        )
        squares = fitted.at.solved.left_out_errors() ** 2
        # Steps of one height can trade runs, so it is their sum that says where each run is.
        levels = np.unique(offsets)
        cuts = [offsets > level for level in levels[:-1]]
        # Each side is judged by itself, since a few runs in a long tail have errors of their own.
        errors = np.sqrt([max(squares[cut].mean(), squares[~cut].mean()) for cut in cuts])
        tall = list(compress(cuts, np.diff(levels) > _TALL * errors))
        # Steps of under half the height are not expected to grow to it in further rounds.
        if np.ptp(offsets) < _TALL / 2 * np.sqrt(squares.mean()):
            break
    return tall


def _likelihoods(fitted: ParameterPosterior, z: Array, orders: Array) -> list[_StepLikelihood]:
    at, nugget, likelihoods = fitted.at, fitted.model.nugget(fitted.at.theta), []
    for shrink in (1, _SMOOTHER):
        # What the runs fix of a Matérn 5/2 process is σ² / length⁵, so this keeps the noise as is.
        diagonal = _JITTER + nugget / shrink**5 * fitted.runs.relative_noise
        solved = Factorisation(at.kernel.among(at.points / shrink), diagonal, fitted.basis, z)
        likelihoods.append(_StepLikelihood.of(solved, z, orders))
    return likelihoods
