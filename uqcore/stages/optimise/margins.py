"""Emulating an objective or a constraint on the scale that predicts it best."""

from dataclasses import replace

import numpy as np

from uqcore.analysis.reliability.limits import EmulatedLimit
from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator
from uqcore.stages.base import Job
from uqcore.stages.emulator.stage import fit_number
from uqcore.stages.shared.limits import Limit

_LOPSIDED = 5  # an excess that reaches this much farther one way than the other may be compressed
_DECADES = 20  # an input whose ends have this ratio may act through its logarithm


def emulated_objective(ok: Job, output: str, sign: float) -> EmulatedLimit:
    """Return an output as a limit at 0, whose excess is `sign` times the output over its scale."""
    y = ok.y(output)
    fits = [fit_number(job, output, lambda at: at.y(output)) for job in (ok, *_on_log_inputs(ok))]
    # Far from the optimum an output can be huge, so the better runs set the scale.
    better = np.sort(sign * y)[: len(y) // 2 + 1]
    scale = max(float(better.std()), min(float(y.std()), abs(float(np.median(better))))) or 1.0
    return EmulatedLimit(max(fits, key=lambda fit: _score(fit, y)), sign, 0.0, scale)


def emulated_constraint(ok: Job, limit: Limit) -> EmulatedLimit:
    """Emulate the excess g as it is, or as asinh(g / s), which keeps its sign and tames decades.

    s is the lesser of how far the runs reach on the two sides of the limit.
    """
    plain, g = limit.emulated(ok), limit.excess(ok)
    reach = min(abs(g.max()), abs(g.min())) if g.min() < 0 < g.max() else abs(g).min()
    if not 0 < _LOPSIDED * reach < abs(g).max():
        return plain

    def tamed(at: Job) -> Array:
        return np.arcsinh(limit.excess(at) / reach)

    t = tamed(ok)
    compressed = fit_number([ok, *_on_log_inputs(ok)][-1], limit.output, tamed, as_given=True)
    # The density of g is that of t times dt/dg = 1 / sqrt(s² + g²).
    score = _score(compressed, t) - np.log(np.hypot(reach, g)).sum()
    if score < _score(plain.emulator, limit.values(ok)):
        return replace(plain, scale=min(plain.scale, _LOPSIDED * reach))
    return EmulatedLimit(compressed, 1.0, 0.0, float(t.std()))


def _on_log_inputs(ok: Job) -> list[Job]:
    """Return the job with its inputs that span decades marked as logarithmic, if it has any."""
    space, (low, high) = ok.problem.space, (ok.x.min(0), ok.x.max(0))
    ends = np.array([item.law.support() for item in space.inputs], float)
    low, high = np.minimum(low, ends[:, 0]), np.maximum(high, ends[:, 1])
    wide = (low > 0) & (high > _DECADES * low)
    inputs = tuple(
        replace(item, logarithmic=True) if spans and not (item.levels or item.logarithmic) else item
        for item, spans in zip(space.inputs, wide, strict=True)
    )
    if all(new is old for new, old in zip(inputs, space.inputs, strict=True)):
        return []
    return [replace(ok, problem=replace(ok.problem, space=replace(space, inputs=inputs)))]


def _score(emulator: ScalarEmulator, y: Array) -> float:
    """Return the log density of the runs, each predicted from the others."""
    p = emulator.leave_one_out()
    low, high = p.interval(0.5)
    step = np.maximum((high - low) / 10, 1e-12 * (np.ptp(y) or 1))
    return float(np.log(np.maximum(p.cdf(y + step) - p.cdf(y - step), 1e-12) / (2 * step)).sum())
