"""Decide whether an output is one smooth piece or several, and fit them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from uqcore.arrays import Mask
from uqcore.emulators.gp.mixture import MixedEmulator
from uqcore.emulators.gp.pool import PooledEmulator, constant_pool
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.model import Structure
from uqcore.emulators.gp.process.posterior import ParameterPosterior
from uqcore.emulators.gp.selection import DECISIVE, SEARCHED, is_hard
from uqcore.emulators.gp.training import Training
from uqcore.emulators.regimes.gate import fit_gate
from uqcore.emulators.regimes.jumps import FEWEST_BESIDE, MOST_JUMPS, SKETCH, likely_jumps
from uqcore.emulators.regimes.plateaus import censored, find_plateaus, is_gridded, predicts_ties
from uqcore.emulators.regimes.split import SplitEmulator
from uqcore.errors import InputError

_FEWEST_RUNS = 10  # fewer cannot show that two smooth pieces are likelier than one
_FEWEST_LIVE = 3  # runs off the plateaus: a mean, a variance and one to spare
_SPLIT_COST = 2 * DECISIVE  # a false jump does much harm, so it needs 400 to 1
_SLIGHT_SKEW = 0.7  # the transform then changes the slope by less than a factor of 2
_DOF = 10  # as a pool of few runs has; only the mean is used, which hardly depends on it
_CLEAR = 1e-9  # of the output's range: beside a plateau, the output is at least this far from it


@dataclass(frozen=True)
class Smooth:
    """One smooth piece: the structures at their modes, and how to make a pool of them."""

    found: Sequence[ParameterPosterior]
    pool: Callable[[], PooledEmulator]

    @property
    def evidence(self) -> float:
        return max(posterior.evidence for posterior in self.found)


FitSmooth = Callable[[Training], Smooth]


def fit_regimes(runs: Training, fit: FitSmooth, *, noisy: bool) -> MixedEmulator:
    """Fit the runs with their plateaus and jumps. Ties among `noisy` runs only set limits."""
    plateaus = find_plateaus(runs)
    if not plateaus:
        return _with_jumps(runs, fit, fit(runs), MOST_JUMPS)[0]()
    y, tied = runs.y[runs.rows], np.any(plateaus, axis=0)
    floor, ceiling = plateaus[0][y.argmin()], plateaus[-1][y.argmax()]
    low, high = y.min() if floor else runs.limits[0], y.max() if ceiling else runs.limits[1]
    runs = runs.within((low, high))
    if noisy or is_gridded(runs):
        plain = fit(runs).pool()
        if noisy or predicts_ties(plain, tied):
            return plain
    gap = _CLEAR * runs.span
    clear = runs.within((low + gap * floor, high - gap * ceiling))
    live, emulator = ~tied, _beside_plateaus(clear, ~tied, fit)
    if emulator is None:
        live = plateaus.pop()
        emulator = constant_pool(runs.take(np.flatnonzero(live)))
    inner, evidence = emulator, 0.0
    for plateau in plateaus:
        live = live | plateau
        gate, part = fit_gate(runs.unit[live], plateau[live])
        emulator = SplitEmulator(gate, constant_pool(runs.take(np.flatnonzero(plateau))), emulator)
        evidence += part
    signs = 1.0 * (ceiling & (y == high)) - 1.0 * (floor & (y == low))
    if (tied == (signs != 0)).all() and _may_be_cut_off(inner, ~tied):
        cut_off, rival = censored(inner, runs, signs)
        if rival > max(evidence, -DECISIVE):
            return cut_off
    return emulator


def _may_be_cut_off(inner: MixedEmulator, live: Mask) -> TypeGuard[PooledEmulator]:
    """Say whether an output meets its floor at an angle, so that its values show where that is.

    One that needs a strong skew levels off as it nears the floor, or falls ever more steeply.
    """
    if not isinstance(inner, PooledEmulator) or len(inner.runs.rows) != live.sum():
        return False
    return bool(inner.weights @ [abs(m.transform.skew) for m in inner.members] < _SLIGHT_SKEW)


def _beside_plateaus(runs: Training, live: Mask, fit: FitSmooth) -> MixedEmulator | None:
    """Fit the runs that are on no plateau, with the help of the others if they are too few."""
    if not live.any():
        return None
    own = runs.take(np.flatnonzero(live))
    if live.sum() < _FEWEST_LIVE or (smooth := _attempt(fit, own)) is None:
        return fit(runs).pool()
    return _with_jumps(own, fit, smooth, MOST_JUMPS - 1)[0]()


def _attempt(fit: FitSmooth, runs: Training) -> Smooth | None:
    try:
        return fit(runs)
    except InputError:  # the user's mean has more terms than this piece has runs
        return None


def _with_jumps(
    runs: Training, fit: FitSmooth, smooth: Smooth, depth: int
) -> tuple[Callable[[], MixedEmulator], float]:
    """Return how to build the likelier of one piece and two, and its log evidence."""
    whole = smooth.pool, smooth.evidence
    if not depth or len(runs.rows) < _FEWEST_RUNS or not is_hard(smooth.found):
        return whole
    sample, plain = runs.subset(SEARCHED, np.random.default_rng(0)), smooth.found[0]
    if sample is not runs:
        structure = Structure(form="radial", noisy=plain.structure.noisy)
        plain = ParameterPosterior(structure, sample, {}, SKETCH)
    if (sides := _sides(runs, plain)) is None or sides.all() or not sides.any():
        return whole
    # With many runs the evidences are of unlike samples, so one sample decides.
    if sample is not runs:
        sampled = fit(sample)
        if _with_jumps(sample, fit, sampled, depth)[1] == sampled.evidence:
            return whole
    gate, evidence = fit_gate(runs.unit, sides)
    builders = []
    for side in (sides, ~sides):
        own = runs.take(np.flatnonzero(side))
        if (piece := _attempt(fit, own)) is None:
            return whole
        build, part = _with_jumps(own, fit, piece, depth - 1)
        builders.append(build)
        evidence += part
    # Two pieces have twice the parameters with which to be lucky.
    luck = max(smooth.found, key=lambda posterior: posterior.evidence).determined
    if sample is runs and evidence < smooth.evidence + _SPLIT_COST + luck:
        return whole
    return lambda: SplitEmulator(gate, builders[0](), builders[1]()), evidence


def _sides(runs: Training, plain: ParameterPosterior) -> Mask | None:
    """Return the runs on one side of a jump, if a quick fit of each side bears it out.

    `plain` is a simple process, of the runs or of a sample of them.
    """
    sample = plain.runs
    if not (jumps := likely_jumps(plain)):
        return None
    cells = [np.ones(len(sample.rows), bool)]
    fewest = max(FEWEST_BESIDE, plain.basis.shape[1] + 1)
    cuts = []
    for jump in jumps:
        for cell in list(cells):
            if min((cell & jump).sum(), (cell & ~jump).sum()) >= fewest:
                cuts.append((sample.unit[cell], jump[cell]))
                cells.append(cell & ~jump)
                cell &= jump
    if not cuts or len(cuts[0][1]) < len(sample.rows):
        return None
    pieces = (sample.take(np.flatnonzero(cell)) for cell in cells)
    fits = [ParameterPosterior(plain.structure, piece, {}, SKETCH) for piece in pieces]
    gain = sum(piece.evidence for piece in fits) - plain.evidence - _SPLIT_COST
    if gain < 0 or gain + sum(fit_gate(*cut)[1] for cut in cuts) < 0:
        return None
    sides = cuts[0][1]
    if len(sample.rows) == len(runs.rows):
        return sides
    # Each of the other runs joins the side of the piece that predicts it best.
    x, y = runs.x[runs.rows], runs.y[runs.rows]
    pools = [
        PooledEmulator([Process(p.runs, p.structure, p.at.theta)], np.ones(1), _DOF) for p in fits
    ]
    nearest = np.argmin([abs(pool.mean(x) - y) for pool in pools], axis=0)
    return np.array([sides[cell].all() for cell in cells])[nearest]
