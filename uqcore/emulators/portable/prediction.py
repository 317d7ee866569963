"""What `predict` gives, as nodes, for each kind of emulator."""

from typing import NamedTuple

import numpy as np
from scipy import special

from uqcore.emulators.base import Emulator
from uqcore.emulators.fidelity.emulator import LevelEmulator
from uqcore.emulators.gp import pool
from uqcore.emulators.gp.mixture import MixedEmulator, Part
from uqcore.emulators.multi.column import JointOutput
from uqcore.emulators.multi.linear import LinearEmulator
from uqcore.emulators.portable import processes
from uqcore.emulators.portable.graph import Node, NotPortable, Traced, side_by_side
from uqcore.emulators.portable.levels import linked_moments
from uqcore.emulators.regimes.split import SplitEmulator

_ENDS = (0.025, 0.975)
# A part's distribution function is drawn straight between its quantiles at these probabilities,
# which moves the end of an interval by about a thousandth of an sd.
_RUNGS = special.ndtr(np.linspace(-4, 4, 129))


class TracedPrediction(NamedTuple):
    """The moments and the 95% interval of a new run, with a column for each cell."""

    mean: Traced
    variance: Traced
    low: Traced
    high: Traced


def trace(emulator: Emulator, x: Node) -> TracedPrediction:
    """Record the prediction at the points `x`, or raise `NotPortable`."""
    if isinstance(emulator, JointOutput):
        return _linear(emulator.alone, x)
    if isinstance(emulator, LinearEmulator):
        return _linear(emulator, x)
    if isinstance(emulator, MixedEmulator):
        return _mixture(_parts(emulator, x))
    if isinstance(emulator, LevelEmulator):
        return _level(emulator, x)
    raise NotPortable(f"it is a {type(emulator).__name__}")


def trace_outside(emulator: Emulator, x: Node) -> Traced:
    """Record whether points within the inputs' ranges are off a correlated design."""
    if isinstance(emulator, JointOutput):
        emulator = emulator.whole
    if isinstance(emulator, LinearEmulator):
        return trace_outside(emulator.form.scores[0], x)
    if isinstance(emulator, LevelEmulator):
        apart = emulator.alone if emulator.trust < 0.5 else None
        return trace_outside(apart or emulator.below, x)
    if isinstance(emulator, MixedEmulator):
        return processes.off_design(emulator.runs.scaling, x)
    raise NotPortable(f"it is a {type(emulator).__name__}")


def _parts(emulator: MixedEmulator, x: Node) -> list[Part]:
    """`MixedEmulator.parts`."""
    runs = emulator.runs
    unit = processes.unit_of(runs.scaling, x)
    if isinstance(emulator, SplitEmulator):
        p = processes.chance(emulator.gate, unit)
        sides = ((p, emulator.inside), (1 - p, emulator.beside))
        return [
            part._replace(weight=share * part.weight)
            for share, side in sides
            for part in _parts(side, x)
        ]
    if not isinstance(emulator, pool.PooledEmulator):
        raise NotPortable(f"it is a {type(emulator).__name__}")
    relative_noise, parts = processes.relative_noise_at(runs, unit), []
    least = 0.0 if runs.whole is runs else pool._ROUNDING**2
    for weight, member in zip(emulator.weights, emulator.members, strict=True):
        centre, variance = processes.marginal(member, x, unit)
        variance = variance + member.noise * relative_noise + least
        parts.append(Part(member, weight, centre, variance, emulator.dof))
    return parts


def _mixture(parts: list[Part]) -> TracedPrediction:
    """`Mixture`."""
    runs, limits = parts[0].member.runs, np.unique([part.member.runs.limits for part in parts])

    def unscaled(scaled: Traced) -> Traced:
        return (runs.low + runs.span * scaled).clip(limits[0], limits[-1])

    each = [(t.weight, *t.member.moments(t.centre, t.variance, t.dof)) for t in parts]
    mean: Traced = sum(weight * centre for weight, centre, _ in each)
    variance = sum(weight * (own + (centre - mean) ** 2) for weight, centre, own in each)
    ladders = []
    for t in parts:
        rungs = special.stdtrit(t.dof, _RUNGS) * np.sqrt(1 - 2 / t.dof)
        ladder = t.member.transform.inverse(t.centre + np.sqrt(t.variance) * rungs)
        ladders += [t.weight, ladder, t.member.limits]
    low, high = (unscaled(mean.graph.apply("Quantile", p, _RUNGS, *ladders)) for p in _ENDS)
    return TracedPrediction(unscaled(mean), runs.span**2 * variance, low, high)


def _student_interval(centre: Traced, variance: Traced, dof: float) -> list[Traced]:
    scale = np.sqrt(variance * (1 - 2 / dof))
    return [centre + scale * special.stdtrit(dof, p) for p in _ENDS]


def _noise_at(emulator: Emulator, x: Node) -> Traced:
    """`ScalarEmulator.noise_at`."""
    if isinstance(emulator, LevelEmulator):
        return emulator.noise_variance
    if isinstance(emulator, SplitEmulator):
        p = processes.chance(emulator.gate, processes.unit_of(emulator.runs.scaling, x))
        return p * _noise_at(emulator.inside, x) + (1 - p) * _noise_at(emulator.beside, x)
    if not isinstance(emulator, pool.PooledEmulator):
        raise NotPortable(f"it is a {type(emulator).__name__}")
    runs = emulator.runs
    if not emulator.members[0].noisy:
        return 0.0
    scaled = ((trace(emulator, x).mean - runs.low) / runs.span).clip(0, 1)
    noise = sum(
        weight * m.noise * (1 if m.transform.linear else m.transform.slope(scaled) ** -2)
        for weight, m in zip(emulator.weights, emulator.members, strict=True)
    )
    return (
        runs.span**2 * noise * processes.relative_noise_at(runs, processes.unit_of(runs.scaling, x))
    )


def _level(level: LevelEmulator, x: Node) -> TracedPrediction:
    """`LevelEmulator.predict`."""
    below, trust = trace(level.below, x), level.trust
    mean, variance = linked_moments(
        level, x, below.mean, below.variance - _noise_at(level.below, x)
    )
    variance = variance + level.noise_variance
    if level.alone:
        other = trace(level.alone, x)
        between = trust * (1 - trust) * (mean - other.mean) ** 2
        variance = trust * variance + (1 - trust) * other.variance + between
        mean = trust * mean + (1 - trust) * other.mean
    low, high = (end.clip(*level.limits) for end in _student_interval(mean, variance, level.dof))
    return TracedPrediction(mean.clip(*level.limits), variance, low, high)


def _linear(emulator: LinearEmulator, x: Node) -> TracedPrediction:
    """`LinearPrediction`."""
    form, basis = emulator.form, emulator.form.basis.T
    each = [trace(score, x) for score in form.scores]
    scores = TracedPrediction(*(side_by_side(nodes) for nodes in zip(*each, strict=True)))
    middle = np.nan_to_num(form.centre)
    centre = middle + scores.mean @ basis
    # The basis is squared in the graph, so that a file holds it once.
    loads = x.graph.constant(basis)
    variance = scores.variance @ (loads * loads) + emulator.residual_variance
    ends = _student_interval(centre, variance, max(3.0, min(s.dof for s in form.scores)))
    if emulator.pure:
        pure = np.isin(np.arange(len(middle)), [cell for cell, _ in emulator.pure])
        pairs = zip(ends, (scores.low, scores.high), strict=True)
        ends = [end * ~pure + (middle + own @ basis) * pure for end, own in pairs]
    # Runtimes differ on the greater of a number and NaN, so missing cells are marked last.
    mean, low, high = (form.held(value) + 0 * form.centre for value in (centre, *ends))
    return TracedPrediction(mean, variance, low, high)
