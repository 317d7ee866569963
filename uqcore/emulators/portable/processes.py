"""The means and variances of single processes, as nodes. Each follows the method that it names."""

import ast
from collections.abc import Iterator
from functools import reduce
from math import comb
from operator import add, mul

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.gp import scaling, terms, training
from uqcore.emulators.gp.latent.field import MATERN, WHITE, Field
from uqcore.emulators.gp.process.conditioned import Process
from uqcore.emulators.gp.process.kernels import Kernel
from uqcore.emulators.gp.trend import Trend
from uqcore.emulators.portable.graph import Node, NotPortable, Traced, ones, side_by_side
from uqcore.emulators.regimes import gate


def logged(x: Node, columns: list[int]) -> Traced:
    """Return the points with the logarithms of some columns."""
    each: list[Traced] = [x.columns(j) for j in range(x.width)]
    return side_by_side([np.log(c) if j in columns else c for j, c in enumerate(each)])


def at_level(column: Traced, level: float) -> Traced:
    return abs(column - level) < 0.5


def unit_of(scale: scaling.Scaling, x: Node) -> Traced:
    """`Scaling.__call__`."""
    unit = (logged(x, scale.logarithmic) - scale._low) / np.where(scale._fixed, 1, scale._span)
    unit = (unit - 0.5) * ~scale._fixed
    if not scale.categorical:
        return unit
    return side_by_side(
        [
            unit.columns(j) if np.isnan(code) else scaling._LEVEL * at_level(x.columns(j), code)
            for j, code in zip(scale.owners.tolist(), scale._codes, strict=True)
        ]
    )


def off_design(scale: scaling.Scaling, x: Node) -> Traced:
    """The part of `Scaling.outside` that the inputs' ranges do not show."""
    centre, axes, limit = scale._ellipsoid
    return (((unit_of(scale, x) - centre) @ axes) ** 2).total() > limit


def _gaps(a: Node, b: Array) -> Iterator[Traced]:
    """Yield each coordinate's `(n, m)` differences, which keep digits that a'b would lose."""
    return (a.columns(j) - b[:, j] for j in range(a.width))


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


def _basis(trend: Trend, x: Node, unit: Traced) -> Traced:
    """`Trend.__call__`."""
    mean, kept = trend._mean, trend._kept
    if trend.size == 1:
        return ones(x)
    if callable(mean):
        raise NotPortable("its mean is a Python function")
    if not isinstance(mean, str):
        named = {"pi": np.pi} | {name: x.columns(j) for j, name in enumerate(trend._names)}
        texts: list[str] = [mean[int(k)].strip().replace("^", "**") for k in kept]
        trees = [ast.parse(text, mode="eval") for text in texts]
        values = side_by_side([terms._value(tree.body, named) for tree in trees])
    elif mean == "quadratic":
        i, j = np.triu_indices(unit.width)
        values = side_by_side([unit, unit.columns(*i) * unit.columns(*j)]).columns(*kept)
    else:
        values = unit.columns(*kept)
    return side_by_side([ones(x), (values - trend._centre[kept]) / trend._span[kept]])


def marginal(member: Process, x: Node, unit: Traced) -> tuple[Traced, Traced]:
    """`Process.marginal`."""
    solved, graph, runs = member.solved, x.graph, member.points
    basis = _basis(member.trend, x, unit)
    points: Traced = member.coordinates(unit)
    cross = _correlations(member.kernel, points, runs)
    # The (m, m) whitener is most of an emulator's size, so it comes with a way to make it again.
    among = _correlations(member.kernel, graph.constant(runs), runs)
    whitener = graph.apply("Whitener", among, member.diagonal, value=solved.whitener.T)
    white = cross @ whitener
    gap = basis @ solved.r_inverse - cross @ (solved.whitener.T @ solved.q)
    share = np.maximum(1 - (white**2).total() + (gap**2).total(), 0) + member.jitter
    return basis @ solved.beta + cross @ solved.alpha, share * (member.variance * member.inflation)


def _latent(field: Field, unit: Traced, inverse: Array) -> tuple[Traced, Traced]:
    """`Field.marginal`."""
    kernel = field.kernel
    bends, slopes = 2 * np.exp(kernel.theta[:-4] + kernel.theta[-4:-2, None])
    plain = side_by_side([slopes * unit, bends * (unit * unit - 1 / 12)])
    distances = np.sqrt(squared_distances(unit * kernel.rates, field.unit * kernel.rates))
    cross = 1 + plain @ kernel.terms(field.unit).T + kernel.size**2 * MATERN.value(distances)
    variance = 1 + (plain**2).total() + kernel.size**2 - (cross @ inverse * cross).total()
    return cross @ field.alpha, np.maximum(variance, 0) + WHITE


def relative_noise_at(runs: training.Training, unit: Traced) -> Traced:
    """`Training.relative_noise_at`."""
    if runs.noise_field is None:
        return ones(unit)
    near = unit.clip(-training._LEVEL_BEYOND, training._LEVEL_BEYOND)
    mean, variance = _latent(runs.noise_field, near, runs.noise_field.inverse)
    return np.exp(mean + np.minimum(variance, training._MOST_VARIANCE))


def chance(edge: gate.Gate, unit: Traced) -> Traced:
    """`Gate.chance`."""
    mean, variance = _latent(edge.field, unit, edge.inverse)
    # For even ν, Student's distribution function at t is 1/2 + s/2 Σ C(2j, j) ((1 - s²) / 4)^j
    # over j < ν/2, where s = t / sqrt(ν + t²).
    s = mean / np.sqrt(gate._DOF * variance + mean**2)
    series = sum(comb(2 * j, j) * ((1 - s * s) / 4) ** j for j in range(int(gate._DOF) // 2))
    known = (squared_distances(unit, edge.field.unit) < gate._SAME**2) @ edge.signs
    return (0.5 + s * series / 2 + known).clip(0, 1)
