"""Before a question settles, fresh runs at random test its answer where it lies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

import numpy as np

from uqcore.arrays import Array, Mask
from uqcore.settings import digest
from uqcore.stages.job import Job
from uqcore.stages.problem import Problem
from uqcore.stages.search.predictions import Predicted, predicted_points, predicted_runs
from uqcore.wording import counted, percent

TEST = "test"
"""The note that marks a wave of tests. It holds the `stamp` of what they test."""
_EFFORT = {"budget", "batch", "tolerance"}  # settings that change the runs, but not the question
Matters = Callable[[Predicted], Mask]
"""Flags the errors that are large enough to bear on an answer."""

_SURPRISE = 2.0  # times the 95% interval's reach: a sound emulator errs so once in a thousand runs
_MATERIAL = 0.05  # of an output's sd: a smaller error moves no answer that a user would notice
_USUAL_MISS = 0.5  # the root mean square miss of a sound emulator, whose interval reaches 2 sd
_MOST_MISS = 3.0  # so that one freak error, which was too small to matter, cannot set an interval


def stamp(job: Job) -> Array:
    """Return a digest of a stage's question, since a test of one says nothing of another."""
    stage = job.problem.stages.get(job.name)
    asked = stage and stage.model_dump(mode="json", exclude_defaults=True, exclude=_EFFORT)
    return np.array(int(digest(asked, dict(job.problem.scenarios))[:12], 16), float)


def is_material(runs: Predicted) -> Mask:
    return abs(runs.y - runs.mean) > _MATERIAL * runs.spread


def widening(misses: Array) -> float:
    """Return the factor, at least 1, by which some errors exceeded the emulator's own sd."""
    size = np.sqrt(np.mean(np.minimum(misses, _MOST_MISS) ** 2)) if len(misses) else 0.0
    return max(1.0, float(size) / _USUAL_MISS)


def is_surprise(runs: Predicted, matters: Matters) -> Mask:
    return (runs.misses > _SURPRISE) & matters(runs)


@dataclass(frozen=True)
class Tests:
    """A stage's latest unbroken series of test waves."""

    ended: int
    answered: int
    """Those that ended with a result, or with a crash where that is one."""
    runs: list[Predicted]
    surprises: Array
    """The points at which a run was far outside its interval, by an amount that matters."""
    are_last: bool
    """Whether the stage has aimed no runs since."""

    @classmethod
    def of(cls, job: Job, matters: Matters | None = None) -> Self:
        asked = stamp(job)
        last = max((i for i, notes in enumerate(job.notes) if notes.get(TEST) == asked), default=-1)
        waves = list(takewhile(lambda notes: notes.get(TEST) == asked, job.notes[: last + 1][::-1]))
        points, made = predicted_points(job, waves), {point.tobytes() for point in job.asked}
        ended, runs = sum(point.tobytes() in made for point in points), predicted_runs(job, waves)
        surprises = [r.x[is_surprise(r, matters or is_material)] for r in runs]
        distinct = np.unique(np.vstack([points[:0], *surprises]), axis=0)
        good = {point.tobytes() for point in job.ok.asked}
        answered = max(
            [sum(point.tobytes() in good for point in points), *(len(r.y) for r in runs)]
        )
        return cls(ended, answered, runs, distinct, last == len(job.notes) - 1)

    @property
    def passed(self) -> bool:
        """Whether they were the stage's last runs, and none was a surprise."""
        return self.are_last and self.answered > 0 and not len(self.surprises)

    def widening(self, subject: str) -> float:
        return next((widening(runs.misses) for runs in self.runs if runs.subject == subject), 1.0)

    def record(self) -> dict[str, Any]:
        """Return what a result stores of them, as an attribute."""
        held = [runs.held for runs in self.runs]
        errors = [abs(r.y - r.mean)[~r.held] / r.spread for r in self.runs if r.spread]
        return {
            "largest_miss": float(np.nanmax(np.concatenate([[0.0], *errors]))),
            "runs": self.answered,
            "predictions": sum(map(len, held)),
            "held": int(sum(map(np.sum, held))),
            "passed": self.passed,
        }


def searched_sentence(runs: int, rounds: int, problem: Problem) -> str:
    levels = ", counting those of every level of fidelity" if problem.space.fidelity else ""
    return f"The search made {counted(runs, 'run')} in {counted(rounds, 'round')}{levels}."


def tested_sentence(record: Mapping[str, Any], answer: str, where: str) -> str:
    """Word a passed test, as `The optimum was tested by 4 fresh runs around it. ...`."""
    sentence = f"{answer} was tested by {counted(record['runs'], 'fresh run')} {where}."
    held, values = record["held"], record["predictions"]
    if not values:
        return sentence
    if held == values:
        return f"{sentence} Every result was within its predicted 95% interval."
    size = "none by enough to matter"
    if largest := record.get("largest_miss"):
        size += f": the largest such error is {percent(largest)} of its spread among the runs"
    return (
        f"{sentence} Of {values:,} output values, {values - held:,} fell outside the predicted "
        f"95% interval, but {size}."
    )
