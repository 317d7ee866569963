"""When a run starts, is sampled and ends, and how its samples become an output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, isclose

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.errors import SettingError
from uqcore.simulators.command.parsers import reduced
from uqcore.simulators.fmu.description import Description
from uqcore.simulators.outputs import Output
from uqcore.simulators.values.missing import is_code

# In a run, where nothing gives a step; and the fewest samples of Model Exchange, where they do not
# alter the solution. Interpolating among so many is about as exact as CVode's default tolerance.
_STEPS = 500
_OTHER_SCALE = (
    100  # beyond this ratio, the model's end would give a run under 5 or over 50,000 steps
)
ROUNDING = 1e-6
"""The share of a step within which two times are the same."""


@dataclass(frozen=True)
class Timeline:
    start: float
    stop: float
    step: float
    """Between communication points. It can alter the solution, so no output has a say in it."""
    sampling: float
    """The step, or a whole part of it."""
    end: float
    """The stop, or the first time after it that a model with a fixed step can reach."""

    def sampled(self, times: Array) -> Mask:
        """Flag the times at which a run has a sample."""
        at_end = abs(times - self.end) < ROUNDING * self.step
        return at_end | _is_whole((times - self.start) / self.sampling)

    def regular(self, times: Array) -> Mask:
        """Flag the communication points among a run's times, of which the last is one."""
        return _is_whole((times - self.start) / self.step) | (times == times[-1])

    def until_stop(self, time: Array, series: Array, *, continuous: bool) -> tuple[Array, Array]:
        """Return a run's samples, with a last one at the stop in place of any later ones."""
        n = np.searchsorted(time, self.stop + ROUNDING * self.step)
        if n == len(time) or time[n - 1] > self.stop - ROUNDING * self.step:
            return time[:n], series[:n]
        share = (self.stop - time[n - 1]) / (time[n] - time[n - 1]) if continuous else 0
        last = (1 - share) * series[n - 1] + share * series[n]
        return np.append(time[:n], self.stop), np.concatenate([series[:n], [last]])

    def held(self, times: Array, time: Array, series: Array) -> Array:
        """Return a discrete variable at other times, which is its latest sample."""
        return series[np.searchsorted(time, times + ROUNDING * self.step).clip(1) - 1]

    def distinct(self, time: Array) -> Array:
        """Date the sample before each event just earlier, so that interpolation keeps the jump."""
        return time - ROUNDING * self.step * _is_before_event(time)

    def reduce(
        self,
        how: str,
        time: Array,
        series: Array,
        missing: Sequence[float] | None,
        *,
        continuous: bool,
    ) -> Array:
        """Make one number of a variable at the communication points and on both sides of events."""
        early = _is_before_event(time)
        if how == "sum":  # one term a step, however many events there were
            kept = self.regular(time) & ~early
        else:
            kept = self.regular(time) | early | np.roll(early, 1)
        time, series = time[kept], series[kept].reshape(kept.sum(), -1)
        value = reduced(series.ravel(), how, missing)  # which refuses undeclared codes for no value
        if how != "mean":
            return value
        # The trapezoidal rule. A discrete variable holds its value until the next sample.
        after, before = np.diff(time, append=time[-1]), np.diff(time, prepend=time[0])
        spans = (before + after) / 2 if continuous else after
        weights = spans[:, None] * ~is_code(series, missing or ())
        with np.errstate(all="ignore"):
            return np.asarray((weights * series).sum() / weights.sum())


def _is_before_event(time: Array) -> Mask:
    return np.append(np.diff(time) == 0, False)


def _is_whole(steps: Array | float) -> Mask:
    return np.asarray(abs(steps - np.round(steps)) < ROUNDING)


def times_of(output: Output) -> Array:
    """Return the model's times at which an output is wanted, which for a number are none."""
    return output.grids[output.dims[0]] if output.dims else np.empty(0)


def plan(
    model: Description, outputs: Mapping[str, Output], stop: float | None, step: float | None
) -> Timeline:
    """Return the timeline for a study's `stop` and `step`, or raise `SettingError`."""
    start, internal = model.experiment.get("startTime", 0.0), model.internal_step
    horizon = model.experiment.get("stopTime", start) if stop is None else stop
    if stop is None:
        lasts = (float(times_of(output).max()) for output in outputs.values() if output.dims)
        stop = max(lasts, default=model.experiment.get("stopTime", start + 1))
    if stop <= start:
        raise SettingError("simulator.stop", f"a run must end after its start, {start:g}")
    if step and internal and not _is_whole(max(step / internal, 0.5)):
        reason = f"it must be a whole multiple of the FMU's fixed internal step, {internal:g}"
        raise SettingError("simulator.step", reason)
    if step:
        sampling = step
    else:
        # The outputs give time its scale only where the model's own end says nothing of it.
        is_apt = 1 / _OTHER_SCALE <= (horizon - start) / (stop - start) <= _OTHER_SCALE
        step = model.experiment.get("stepSize") or ((horizon if is_apt else stop) - start) / _STEPS
        if internal and not _is_whole(max(step / internal, 0.5)):
            step = internal * max(1, round(step / internal))
        parts = ceil(_STEPS * step / (stop - start) * (1 - ROUNDING))
        sampling = step if model.co_simulation else step / parts
    end, least = stop, internal if model.variable_step else step
    if least:
        end = start + max(1, ceil((stop - start) / least - ROUNDING)) * least
    return Timeline(start, stop, step, sampling, stop if isclose(end, stop) else end)
