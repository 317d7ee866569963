"""Fit an emulator to runs at several levels of fidelity, from the cheapest up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from uqcore.arrays import Array, Seed
from uqcore.emulators.base import Components, Emulator, ScalarEmulator
from uqcore.emulators.fidelity.emulator import Frame, LevelEmulator
from uqcore.emulators.fidelity.link import Links, sample_links
from uqcore.emulators.fit import fit_emulator
from uqcore.emulators.gp.scaling import logged
from uqcore.emulators.limits import UNLIMITED
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.emulators.naming import Naming
from uqcore.space_filling import nearest

Level = tuple[Array, Array]
"""The points `(n, d)` and outputs of the runs at one level."""

FEWEST_ALONE = 3  # runs: a mean, a variance and one to spare
# A level below that is less likely to be related is left out, lest it spoil a good fit. With
# one that is nearly sure to be, a fit of these runs alone is not worth its time.
_UNLIKELY, _SURE = 0.25, 0.99
_MOST_LINKED = 300  # with more runs, a level has no need of the one below, and linking is slow
# The scores of an array, each of which is a slow fit, and the share of its variance they may miss.
_MOST_SCORES, _LEFT_OUT = 12, 1e-6
# The link's variance is multiplied by 1 + this / n: n runs cannot show every way it may be wrong.
_CAUTION = 3.0


def fit_levels(levels: Sequence[Level], /, *, rng: Seed, **options: Any) -> Emulator:
    """Return an emulator of the last level. The options are those of `fit_emulator`.

    The levels need not share points. A cheaper one with too few runs is passed over.
    """
    rng = np.random.default_rng(rng)
    levels = [*(each for each in levels[:-1] if len(each[0]) >= FEWEST_ALONE), levels[-1]]
    if len(levels) == 1 or len(levels[-1][0]) > _MOST_LINKED:
        return fit_emulator(*levels[-1], rng=rng, **options)
    return (_fit_number if levels[-1][1].ndim == 1 else _fit_array)(levels, rng, options)


def _fit_number(
    levels: Sequence[Level], rng: np.random.Generator, options: dict[str, Any]
) -> ScalarEmulator:
    (x, y), (x_below, y_below) = levels[-1], levels[-2]
    below = fit_levels(levels[:-1], rng=rng, **options)
    assert isinstance(below, ScalarEmulator)
    frame = _frame(x, y, x_below, y_below, below, options)
    runs, unit = frame.points(x, below), frame.unit(x_below)
    # The error below is 0 at its runs, so it stays correlated over about two gaps between them.
    spacing = 2 * float(np.median(nearest(unit, unit, skip=np.arange(len(unit)))[1])) or 1.0
    # ρ by least squares, drawn towards 1 as if by one more run.
    m, scaled = runs.mean - runs.mean.mean(), frame.scaled(y)
    gain = abs(float((m @ scaled + 1) / (m @ m + 1)))
    prior = Links(np.zeros((0, 0)), True, -frame.centre / frame.spread, spacing, gain)
    scores, evidence = sample_links(prior, runs, scaled, rng)
    trust, alone = 1.0, None
    if len(y) >= FEWEST_ALONE:
        trust = float(expit(evidence - _evidence_alone(prior, runs, scaled, rng)))
        trust = 0.0 if trust < _UNLIKELY else 1.0 if trust > _SURE else trust
        alone = fit_emulator(x, y, rng=rng, **options) if trust < 1 else None
    assert alone is None or isinstance(alone, ScalarEmulator)
    low, high = options.get("valid") or UNLIMITED
    limits = max(low, below.limits[0] if y.min() >= below.limits[0] == 0 else low), high
    naming = Naming(options.get("names"), options.get("levels") or {})
    links, inflation = replace(prior, scores=scores), 1 + _CAUTION / len(y)
    return LevelEmulator(below, alone, float(trust), links, frame, x, y, naming, limits, inflation)


def _evidence_alone(prior: Links, runs: Any, y: Array, rng: np.random.Generator) -> float:
    """Return the log evidence of a level that owes nothing to the one below, in its own scale."""
    spread = float(y.std()) or 1e-9
    evidence = sample_links(replace(prior, related=False), runs, (y - y.mean()) / spread, rng)[1]
    return evidence - (len(y) - 1) * float(np.log(spread))


def _frame(
    x: Array, y: Array, x_below: Array, y_below: Array, below: Emulator, options: dict[str, Any]
) -> Frame:
    every, columns = np.vstack([x, x_below]), np.arange(x.shape[1])
    logarithmic = np.isin(columns, options.get("logarithmic", ()))
    levels = np.where(np.isin(columns, options.get("categorical", ())), every.max(0) + 1, 0)
    offset = float(np.mean(y - below.mean(x)))
    every = logged(every, np.flatnonzero(logarithmic))
    span = np.where(np.ptp(every, axis=0) > 0, np.ptp(every, axis=0), 1)
    spread = max(float(y_below.std()), float(y.std())) or 1e-9 * max(abs(float(y[0])), 1e-100)
    return Frame(
        logarithmic, levels.astype(int), every.min(0), span, float(y_below.mean()), offset, spread
    )


def _fit_array(
    levels: Sequence[Level], rng: np.random.Generator, options: dict[str, Any]
) -> LinearEmulator:
    """Link the scores of principal axes that all the levels share, since few runs span few axes."""
    last = levels[-1][1]
    centre, missing = last.mean(0), np.isnan(last).any(0)
    centred = [np.where(missing, 0, np.nan_to_num(y - np.mean(y, axis=0))) for _, y in levels]
    # Each level counts alike, or the many cheap runs would crowd out what only costly ones show.
    _, sizes, axes = np.linalg.svd(
        np.vstack([y / len(y) ** 0.5 for y in centred]), full_matrices=False
    )
    left = np.cumsum(sizes[::-1] ** 2)[::-1]
    basis = axes[: int(np.clip(np.sum(left > _LEFT_OUT * left[0]), 1, _MOST_SCORES))].T
    plain = {k: v for k, v in options.items() if k not in ("kind", "components", "coords", "valid")}
    plain |= {"transform": "none", "pool": "single" if plain.get("pool") == "single" else "quick"}
    scores = [
        _fit_number([(x, y @ axis) for (x, _), y in zip(levels, centred, strict=True)], rng, plain)
        for axis in basis.T
    ]
    residual = (centred[-1] - centred[-1] @ basis @ basis.T).T / np.sqrt(max(1, len(last) - 1))
    valid = options.get("valid")
    limits = (
        None if valid is None else np.array([np.broadcast_to(end, centre.shape) for end in valid])
    )
    return LinearEmulator(Components(centre, basis, scores, residual, limits), "principal")
