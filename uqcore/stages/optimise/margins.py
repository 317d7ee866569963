"""Emulating an objective or a constraint on the scale that predicts it best."""

from dataclasses import replace
from functools import partial

import numpy as np

from uqcore.analysis.adaptive.margins import Either, Margin, continued
from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator
from uqcore.emulators.gp.options import Noise
from uqcore.emulators.known import Known
from uqcore.errors import InputError
from uqcore.stages.emulator.stage import Emulation, fit_number
from uqcore.stages.job import Job
from uqcore.stages.randomness import noise_setting
from uqcore.stages.search.belief import Belief
from uqcore.stages.search.limits import Limit

_LOPSIDED = 5  # an excess that reaches this much farther one way than the other may be compressed
_FAR_WORSE = 10  # times the errors. Less may be luck, as a fit flatters the runs that it has seen
_STEP = 0.1  # of a prediction's quartile range: narrow for a density, yet clear of rounding


def emulated_objective(belief: Belief, output: str, sign: float) -> Margin:
    """Return an output as a limit at 0, whose excess is `sign` times the output over its scale."""
    y = belief.ok.y(output)
    # Far from the optimum an output can be huge, so the better runs set the scale.
    better = np.sort(sign * y)[: len(y) // 2 + 1]
    scale = max(float(better.std()), min(float(y.std()), abs(float(np.median(better))))) or 1.0
    if output in (names := belief.ok.problem.space.names):
        return Margin(Known(names.index(output), belief.ok.x), sign, 0.0, scale)
    fits = [belief.scalar(output)]
    if belief.on_log_inputs:
        fits.append(belief.number(output, "itself", lambda at: at.y(output), logs=True))
    return Margin(max(fits, key=lambda fit: _score(fit, y)), sign, 0.0, scale)


def emulated_constraint(belief: Belief, limit: Limit) -> Margin:
    """Emulate the excess g as it is, or as asinh(g / s), which keeps its sign and tames decades.

    s is the lesser of how far the runs reach on the two sides of the limit.
    """
    if len(limit.sides) > 1:
        upper, lower = (Margin(**vars(side.emulated(belief))) for side in limit.sides)
        return Either(**vars(upper), sides=(upper, lower))
    ok = belief.ok
    plain, g = Margin(**vars(limit.emulated(belief))), limit.excess(ok)
    if sloping := continued(plain):
        return sloping
    reach = min(abs(g.max()), abs(g.min())) if g.min() < 0 < g.max() else abs(g).min()
    if not 0 < _LOPSIDED * reach < abs(g).max():
        return plain

    def tamed(at: Job) -> Array:
        return np.arcsinh(limit.excess(at) / reach)

    t = tamed(ok)
    compressed = belief.number(limit.output, limit, tamed, as_given=True, logs=True)
    # The density of g is that of t times dt/dg = 1 / sqrt(s² + g²).
    score = _score(compressed, t) - np.log(np.hypot(reach, g)).sum()
    if score < _score(plain.emulator, limit.values(ok)):
        return replace(plain, scale=min(plain.scale, _LOPSIDED * reach))
    return Margin(compressed, 1.0, 0.0, float(t.std()))


def allowing_noise(ok: Job, name: str, emulator: ScalarEmulator) -> list[ScalarEmulator]:
    """Return fits to an output that take it to be noisy, for the noise that `emulator` may miss.

    That one admits noise only at odds of 20 to 1, and then takes its size as known. These draw the
    size. In one it follows the output's transform, and in the other it is even. Any that predicts
    the runs far worse is left out, as it has taken a jump or a plateau for noise.
    """
    if _noise_option(ok, name) is False:
        return []
    y, fit = ok.y(name), partial(fit_number, ok, name, lambda at: at.y(name))
    fits = [fit(as_given=is_even, noise=True, length_scales="laplace") for is_even in (False, True)]
    least = _score(emulator, y) - len(y) * np.log(_FAR_WORSE)
    return [each for each in fits if _score(each, y) > least]


def denying_noise(ok: Job, name: str, emulator: ScalarEmulator) -> list[ScalarEmulator]:
    """Return a fit through every run, if `emulator` has found noise that may be real detail.

    Noise averages out of a statistic. A peak that was taken for noise does not.
    """
    if _noise_option(ok, name) != "auto" or not emulator.noise_at(ok.x).any():
        return []
    try:
        return [fit_number(ok, name, lambda at: at.y(name), noise=False)]
    except InputError:  # runs at one point differ, so the noise is real
        return []


def _noise_option(ok: Job, name: str) -> Noise:
    is_output = name in ok.problem.outputs
    return is_output and noise_setting(ok, ok.problem.stage(Emulation).of(name).noise)


def _score(emulator: ScalarEmulator, y: Array) -> float:
    """Return the log density of the runs, each predicted from the others."""
    p = emulator.leave_one_out()
    low, high = p.interval(0.5)
    # A prediction may be a mixture or warped, so its density is (F(y + h) - F(y - h)) / 2h.
    step = np.maximum(_STEP * (high - low), 1e-12 * (np.ptp(y) or 1))
    return float(np.log(np.maximum(p.cdf(y + step) - p.cdf(y - step), 1e-12) / (2 * step)).sum())
