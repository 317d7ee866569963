"""One simulation by FMPy, in a process that makes no other."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from uqcore.arrays import Array
from uqcore.simulators.fmu.timeline import ROUNDING, Timeline
from uqcore.simulators.outputs import Unreadable
from uqcore.simulators.python.simulator import explain

_DISCARD = 2  # among FMI's statuses, which run: OK, warning, discard, error, fatal
_LAST_WORDS = 5  # of the model's messages; a solver in trouble can log thousands
_RETRY, _GIVE_UP = 1, -1  # what a right-hand side returns to CVode when it has no value


def simulate(
    folder: Path,
    timeline: Timeline,
    tolerance: float | None,
    start_values: Mapping[str, Any],
    recorded: Collection[str],
) -> dict[str, Array]:
    """Return `time` and each recorded variable, or raise `Unreadable` in the model's own words."""
    import fmpy

    said: deque[str] = deque(maxlen=_LAST_WORDS)
    reached = timeline.start

    def log(*arguments: Any) -> None:
        status, _, message = arguments[-3:]  # FMI 2 and 3 differ in those before
        if status and (text := (message or b"").decode(errors="replace").strip()) not in said:
            print(text, flush=True)  # to the run's log, which outlasts a crash
            said.append(text)

    def has_advanced(time: float, _: object) -> bool:
        """FMPy would repeat without end a step that a model of FMI 2 discards."""
        nonlocal reached
        before, reached = reached, time
        return time > before

    try:
        # A flaw such as a unit with no definition does not keep a model from running.
        model = fmpy.read_model_description(str(folder), validate=False)
        if model.coSimulation is None:
            _mend_solver(timeline.end)
        arrays = {v.name for v in model.modelVariables if v.shape and prod(v.shape) == 1}
        result = fmpy.simulate_fmu(
            str(folder),
            model_description=model,
            start_time=timeline.start,
            stop_time=timeline.end,
            output_interval=timeline.sampling,
            relative_tolerance=tolerance,
            start_values={n: [v] if n in arrays else v for n, v in start_values.items()},
            output=sorted(recorded),
            logger=log,
            debug_logging=model.fmiVersion == "2.0",  # or it need not explain a failure
            step_finished=has_advanced if model.coSimulation else None,
            remote_platform=None,
        )
    except Exception as error:  # FMPy raises nothing narrower
        raise Unreadable(_with(said, explain(error).partition("\n")[0])) from None
    if (end := result["time"][-1]) < timeline.end - ROUNDING * timeline.step:
        reason = f"the model stopped at time {end:g}, before {timeline.end:g}"
        raise Unreadable(_with(said, reason))
    return {name: np.array(result[name], float) for name in result.dtype.names}


def _with(said: Collection[str], reason: str) -> str:
    """Put the model's last message first, as the first line is the one that a summary shows."""
    return "\n".join([*(" ".join(text.split())[:500] for text in reversed(list(said))), reason])


def _mend_solver(end: float) -> None:
    """Have CVode heed the model's status. FMPy loses it in a callback, and integrates on."""
    from fmpy import sundials
    from fmpy.fmi1 import FMICallException

    def heeded(callback: Callable[..., int], on_discard: int) -> Callable[..., int]:
        def call(solver: object, time: float, *arguments: object) -> int:
            try:  # CVode looks beyond the end, where a model may refuse to go
                return callback(solver, min(time, end), *arguments)
            except FMICallException as error:
                return on_discard if error.status == _DISCARD else _GIVE_UP

        return call

    solver = sundials.CVodeSolver
    solver.f, solver.g = heeded(solver.f, _RETRY), heeded(solver.g, _GIVE_UP)
