"""What the `tails` stage stores."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from uqcore.arrays import Array, Indices, Mask
from uqcore.stages.job import Job
from uqcore.stages.result import Group, Labels, labels, over, tree
from uqcore.stages.search.predictions import predicted_runs
from uqcore.stages.search.testing import Tests, is_surprise
from uqcore.stages.tails.question import ERROR, SD, is_large, spreads_over
from uqcore.stages.tails.sample import TailSample


class TailSpreads(Group):
    """The root. Each `error` is half of the width of an sd's interval, over the sd."""

    subject: Labels = over("subject")
    sd_before: Array = over("subject")
    """Before this stage's runs."""
    sd: Array = over("subject")
    error: Array = over("subject")
    is_moving: Mask = over("subject")
    """Whether the last wave took the sd beyond the tolerance and the interval that it had."""
    added: int
    untried: int
    """The ends of the inputs that a run could have reached, and none has."""
    tolerance: float
    tests: dict[str, Any]


class TailRuns(Group):
    """`predictions`: each run's value of each subject, and what had been predicted."""

    subject_position: Indices = over("prediction")
    point: Array = over("prediction", "input")
    value: Array = over("prediction")
    predicted: Array = over("prediction")
    predicted_low: Array = over("prediction")
    predicted_high: Array = over("prediction")
    surprise: Mask = over("prediction")


def describe_tails(job: Job, samples: Sequence[TailSample], tolerance: float) -> xr.DataTree:
    spreads, matters = spreads_over(samples), partial(is_large, job)
    names, (sd, error) = list(spreads), np.transpose(list(spreads.values()))

    def noted(position: int, what: str) -> Array:
        notes = job.notes[position] if job.notes else {}
        return np.array([notes.get(what + name, np.nan) for name in names], float)

    allowed = np.maximum(noted(-1, ERROR), tolerance) * noted(-1, SD)
    root = TailSpreads(
        subject=labels(names),
        sd_before=noted(0, SD),
        sd=sd,
        error=error,
        is_moving=abs(sd - noted(-1, SD)) > allowed,
        added=job.made,
        untried=sum(len(sample.scouts(job.with_alike.asked)) for sample in samples),
        tolerance=tolerance,
        tests=Tests.of(job, matters).record(),
    )
    runs = [each for each in predicted_runs(job, job.notes) if each.subject in names]

    def joined(parts: list[Any], kind: type = float) -> Any:
        return np.concatenate([np.zeros(0), *parts]).astype(kind)

    predictions = TailRuns(
        subject_position=joined([np.full(len(r.y), names.index(r.subject)) for r in runs], int),
        point=np.vstack([job.x[:0], *(r.x for r in runs)]),
        value=joined([r.y for r in runs]),
        predicted=joined([r.mean for r in runs]),
        predicted_low=joined([r.low for r in runs]),
        predicted_high=joined([r.high for r in runs]),
        surprise=joined([is_surprise(r, matters) for r in runs], bool),
    )
    return tree(root, predictions=predictions)
