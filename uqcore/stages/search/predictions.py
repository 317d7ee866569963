"""Each run that the search chooses is predicted before it is made, which tests the search."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.emulators.base import ScalarEmulator
from uqcore.stages.job import Job
from uqcore.stages.search.belief import CRASH, Belief, extreme_name, extreme_values
from uqcore.stages.search.question import Notes
from uqcore.stages.summary import Summary, Table

TRACK_RECORD = "track_record"
_AT, _OF = "predicted_at", "predicted:"
_ROUNDING = 1e-9  # of an output's size, within which a run and an end of its interval are one


@dataclass(frozen=True)
class Predicted:
    """Runs that gave a number, and what an emulator had said of it before they were made."""

    subject: str
    """An output's name, or for an array as in `the largest stress`."""
    x: Array  # (n, d)
    y: Array
    mean: Array
    low: Array
    high: Array
    spread: float
    """The sd of that number over all the runs."""

    @property
    def misses(self) -> Array:
        """Each error, over the reach of its 95% interval on that side."""
        reach = np.where(self.y > self.mean, self.high - self.mean, self.mean - self.low)
        return abs(self.y - self.mean) / (abs(reach) + _ROUNDING * abs(self.y) + 1e-300)

    @property
    def held(self) -> Mask:
        return self.misses <= 1


def predictions(belief: Belief, x: Array) -> dict[str, Array]:
    """Return notes that hold the mean and the 95% interval of each emulated number, `(3, n)`."""
    notes = {_AT: x}
    for name, emulator in (belief.fitted | belief.derived).items():
        if isinstance(emulator, ScalarEmulator) and len(x):
            predicted = emulator.of_runs.predict(x)
            notes[_OF + name] = np.array([predicted.mean, *predicted.interval(0.95)])
    return notes


def predicted_points(job: Job, waves: Sequence[Notes]) -> Array:
    """Return the points of some of a stage's waves, whether or not they have been run."""
    return np.vstack([job.x[:0], *(notes[_AT] for notes in waves if _AT in notes)])


def predicted_runs(job: Job, waves: Sequence[Notes]) -> list[Predicted]:
    """Compare the runs of some of a stage's waves with their predictions, for each number."""
    rows = {point.tobytes(): row for row, point in enumerate(job.asked)}
    found = defaultdict[str, list[tuple[int, Array]]](list)
    for notes in waves:
        for key in (key for key in notes if key.startswith(_OF)):
            for point, stated in zip(notes[_AT], notes[key].T, strict=True):
                if (row := rows.get(point.tobytes())) is not None:
                    found[key.removeprefix(_OF)].append((row, stated))
    compared = []
    for subject, y in _numbers(job) if found else ():
        if known := [(row, stated) for row, stated in found[subject] if not np.isnan(y[row])]:
            made, ends = [row for row, _ in known], np.transpose([stated for _, stated in known])
            (mean, low, high), sd = ends, float(np.nanstd(y))
            compared.append(Predicted(subject, job.x[made], y[made], mean, low, high, sd))
    return compared


def _numbers(job: Job) -> Iterator[tuple[str, Array]]:
    yield CRASH, np.where(job.succeeded, 0.0, 1.0)
    for name, output in job.problem.outputs.items():
        if output.dims:
            yield from ((extreme_name(name, s), extreme_values(job, name, s)) for s in (1, -1))
        else:
            yield name, job.y(name)


def track_record(job: Job) -> dict[str, list[int]]:
    """Return, by output, how many of a stage's runs were as predicted, and of how many."""
    compared = predicted_runs(job, job.notes)
    return {each.subject: [int(each.held.sum()), len(each.y)] for each in compared}


def summarise_record(
    record: Mapping[str, Sequence[int]], *, has_test: bool, has_levels: bool
) -> Summary:
    if not record:
        return Summary()
    rows = [(name, predicted, held) for name, (held, predicted) in record.items()]
    header = ["Output", "Runs predicted", "Within their 95% interval"]
    left_out = "made before there was an emulator" + ", or at a cheaper level" * has_levels
    caption = (
        f"Only this section's runs are counted, less any that were {left_out}. These runs are "
        "harder to predict than most, so more than 1 in 20 can fall outside their interval."
    )
    caption += " The fresh runs that tested the answer are among them." * has_test
    title = "Runs that were predicted before they were made"
    return Summary(tables=[Table(title, header, rows, caption=caption)])
