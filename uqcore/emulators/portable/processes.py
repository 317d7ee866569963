"""The means and variances of single processes, as nodes.

Each function follows the method that it names, which cannot be traced as it is: for speed, that
works in blocks, in place or through compiled code.
"""

from collections.abc import Iterator
from functools import reduce
from math import comb
from operator import add, mul

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.gp.latent.field import WHITE, Field
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.kernels import MATERN, Kernel
from uqcore.emulators.gp.training import NOISE_REACH, Training, cautious_noise
from uqcore.emulators.portable.graph import Node, NotPortable, Traced
from uqcore.emulators.regimes.gate import DOF, SAME, Gate


def _gaps(a: Node, b: Array) -> Iterator[Traced]:
    """Yield each coordinate's `(n, m)` differences, which keep digits that a'b would lose."""
    return (a[:, [j]] - b[:, j] for j in range(a.width))


def squared_distances(a: Node, b: Array) -> Traced:
    return reduce(add, (gap * gap for gap in _gaps(a, b)))


def _correlations(kernel: Kernel, a: Node, b: Array) -> Traced:
    """`Kernel.__call__`."""
    if kernel.radial:
        return kernel.family.value(np.sqrt(squared_distances(a, b)))
    factors = (kernel.family.value(abs(gap)) for gap in _gaps(a, b))
    if kernel.shares is not None:
        factors = (w * factor + (1 - w) for w, factor in zip(kernel.shares, factors, strict=True))
    return reduce(mul, factors)


def marginal(member: Process, x: Traced, unit: Traced) -> tuple[Traced, Traced]:
    """`Process.marginal`."""
    solved, graph, runs, trend = member.solved, x.graph, member.points, member.trend
    if trend.size > 1 and callable(trend.mean):
        raise NotPortable("its mean is a Python function")
    basis = trend.basis(trend.terms(x, unit)) if trend.size > 1 else np.ones_like(x[:, :1])
    points: Traced = member.coordinates(unit)
    cross = _correlations(member.kernel, points, runs)
    # The (m, m) whitener is most of an emulator's size, so it comes with a way to make it again.
    among = _correlations(member.kernel, graph.constant(runs), runs)
    whitener = graph.apply("Whitener", among, member.diagonal, value=solved.whitener.T)
    white = cross @ whitener
    gap = basis @ solved.r_inverse - cross @ (solved.whitener.T @ solved.q)
    share = member.unexplained(white, gap)
    return basis @ solved.beta + cross @ solved.alpha, share * (member.variance * member.inflation)


def _latent(field: Field, unit: Traced, inverse: Array) -> tuple[Traced, Traced]:
    """`Field.marginal`."""
    kernel = field.kernel
    plain = kernel.terms(unit)
    distances = np.sqrt(squared_distances(unit * kernel.rates, field.unit * kernel.rates))
    cross = 1 + plain @ kernel.terms(field.unit).T + kernel.size**2 * MATERN.value(distances)
    variance = 1 + np.vecdot(plain, plain) + kernel.size**2 - np.vecdot(cross @ inverse, cross)
    return cross @ field.alpha, np.maximum(variance, 0) + WHITE


def relative_noise_at(runs: Training, unit: Traced) -> Traced:
    """`Training.relative_noise_at`."""
    if (field := runs.noise_field) is None:
        return 1.0
    moments = _latent(field, unit.clip(-NOISE_REACH, NOISE_REACH), field.inverse)
    return cautious_noise(*moments, field.ceiling)


def chance(edge: Gate, unit: Traced) -> Traced:
    """`Gate.chance`."""
    mean, variance = _latent(edge.field, unit, edge.inverse)
    # For even ν, Student's distribution function at t is 1/2 + s/2 Σ C(2j, j) ((1 - s²) / 4)^j
    # over j < ν/2, where s = t / sqrt(ν + t²).
    s = mean / np.sqrt(DOF * variance + mean**2)
    series = sum(comb(2 * j, j) * ((1 - s * s) / 4) ** j for j in range(int(DOF) // 2))
    known = (squared_distances(unit, edge.field.unit) < SAME**2) @ edge.signs
    return (0.5 + s * series / 2 + known).clip(0, 1)
