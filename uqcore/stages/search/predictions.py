"""Each run that the search chooses is predicted before it is made, which tests the search."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from uqcore.arrays import Array
from uqcore.emulators.base import ScalarEmulator
from uqcore.stages.base import Job
from uqcore.stages.search.belief import Belief
from uqcore.stages.summary import Summary, Table

TRACK_RECORD = "track_record"
_AT, _OF = "predicted_at", "predicted:"
_ROUNDING = 1e-9  # of an output's size, within which a run and an end of its interval are one


def predictions(belief: Belief, x: Array) -> dict[str, Array]:
    """Return notes that hold the mean and the 95% interval of each emulated number, `(3, n)`."""
    notes = {_AT: x}
    for name, emulator in belief.fitted.items():
        if isinstance(emulator, ScalarEmulator) and len(x):
            predicted = emulator.predict(x)
            notes[_OF + name] = np.array([predicted.mean, *predicted.interval(0.95)])
    return notes


def track_record(job: Job) -> dict[str, list[int]]:
    """Return, by output, how many of a stage's runs were as predicted, and of how many."""
    own, held = job.own.ok, defaultdict[str, list[bool]](list)
    rows = {point.tobytes(): row for row, point in enumerate(own.x)}
    for notes in job.notes:
        for name in (name for name in job.problem.outputs if _OF + name in notes):
            y = own.y(name)
            for point, (_, low, high) in zip(notes[_AT], notes[_OF + name].T, strict=True):
                if (row := rows.get(point.tobytes())) is not None:
                    slack = _ROUNDING * abs(y[row])
                    held[name].append(low - slack <= y[row] <= high + slack)
    return {name: [int(np.sum(each)), len(each)] for name, each in held.items()}


def summarise_record(record: Mapping[str, Sequence[int]]) -> Summary:
    if not record:
        return Summary()
    rows = [(name, predicted, held) for name, (held, predicted) in record.items()]
    header = ["Output", "Runs predicted", "Within their 95% interval"]
    return Summary(tables=[Table("Runs that were predicted before they were made", header, rows)])
