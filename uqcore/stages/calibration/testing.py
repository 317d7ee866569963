"""Fresh runs at draws of a posterior, which test what the emulator said of the observed values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

import numpy as np
from scipy import stats

from uqcore.arrays import Array
from uqcore.inference.calibration.response import Response
from uqcore.inference.observations.scales import Scale
from uqcore.stages.job import Job
from uqcore.stages.observing.comparing import Compared
from uqcore.stages.observing.observed import cells_of, prior_of
from uqcore.stages.search.question import Notes
from uqcore.stages.search.testing import TEST

_AT, _CENTRE, _COVARIANCE = "test_at", "test_centre", "test_covariance"
_MOST_CELLS = 200  # of an output, which are stored for each candidate
_SURPRISE = 4.0  # sd, in root mean square: a sound emulator errs so once in a thousand runs
_WITHIN = 0.99  # of the tested posterior, in which the body of a later one must lie


@dataclass(frozen=True)
class Located:
    """A rough posterior, which says where runs are wanted. Sequences are by observed output."""

    theta: Array
    """Draws in no order. With specimens, they are those of any specimen."""
    widening: float
    reducible: float
    """By what factor the emulator's error widens it, and the part that more runs would remove."""
    compared: Sequence[Compared]
    responses: Sequence[Response]
    noise: Sequence[Array]
    """The typical variance of the error at each of a response's sites."""
    discrepancy: Sequence[float]
    """The same, of the discrepancy."""


def candidates(
    job: Job, found: Located, count: int, rng: np.random.Generator
) -> tuple[Array, Notes]:
    """Return draws of the posterior at observed settings, and notes that hold their predictions."""
    problem = job.problem
    settings = np.vstack([rows.controls for rows in problem.observations.values()])
    x = np.empty((count, len(problem.space)))
    x[:, problem.space.parameters] = rng.choice(found.theta, count)
    x[:, problem.space.controls] = rng.choice(settings, count)
    scores = prior_of(problem).marginal_scores(found.theta)
    notes = {_AT: x, _CENTRE: scores.mean(0), _COVARIANCE: np.atleast_2d(np.cov(scores.T))}
    for each, noise, gap in zip(found.compared, found.noise, found.discrepancy, strict=True):
        name, predicted, rows = each.name, each.emulator.of_runs.predict(x), each.given_rows()
        mean, variance = predicted.mean.reshape(count, -1), predicted.variance.reshape(count, -1)
        missing = np.isnan(mean[0, : problem.outputs[name].size])
        cells = np.unique(
            cells_of(problem, name).weights(rows.coords, rows.spans, missing).argmax(1)
        )
        cells = cells[:: -(-len(cells) // _MOST_CELLS)]
        # An error that all sites share is hidden by the discrepancy, and by their mean's noise.
        hidden = gap + np.median(noise) / len(noise)
        notes[f"test_cells:{name}"] = cells.astype(float)
        notes[f"test:{name}"] = np.array([mean[:, cells], np.sqrt(variance[:, cells] + hidden)])
        if each.scale.knee:
            notes[f"test_knee:{name}"] = np.array(each.scale.knee)
    return x, notes


@dataclass(frozen=True)
class PosteriorTests:
    """The successful runs of the latest unbroken series of test waves."""

    runs: int
    surprises: int
    are_last: bool
    """Whether the stage has aimed no runs since."""
    notes: Notes

    @classmethod
    def of(cls, job: Job) -> Self:
        last = max((i for i, notes in enumerate(job.notes) if TEST in notes), default=-1)
        waves = list(takewhile(lambda notes: TEST in notes, job.notes[: last + 1][::-1]))
        ok, misses = job.ok, []
        rows = {point.tobytes(): row for row, point in enumerate(ok.asked)}
        for notes in waves:
            for k, point in enumerate(notes[_AT]):
                if (row := rows.pop(point.tobytes(), None)) is not None:
                    misses.append(_miss(ok.where([row]), notes, k))
        surprises = int(np.sum(np.array(misses) > _SURPRISE))
        return cls(len(misses), surprises, last == len(job.notes) - 1, waves[0] if waves else {})

    def count(self, job: Job, theta: Array) -> int | None:
        """Return how many test these draws, or None if most draws have been run, as levels may."""
        made = {row.tobytes() for row in job.ok.x[:, job.problem.space.parameters]}
        if np.mean([row.tobytes() in made for row in theta]) > 1 / 2:
            return None
        return self.runs if self.cover(job, theta, wider=job.problem.space.is_extrapolated) else 0

    def cover(self, job: Job, theta: Array, *, wider: bool = False) -> bool:
        """Say whether they were drawn from a posterior that holds most of these draws.

        Draws that are `wider` by a mesh's error, which no run can test, need only lie around it.
        """
        if not self.runs:
            return False
        gaps = prior_of(job.problem).marginal_scores(theta) - self.notes[_CENTRE]
        covariance = self.notes[_COVARIANCE] + 1e-12 * np.eye(gaps.shape[1])
        covariance += wider * np.cov(gaps.T)
        squares = (gaps * np.linalg.solve(covariance, gaps.T).T).sum(1)
        return bool(np.median(squares) < stats.chi2.ppf(_WITHIN, gaps.shape[1]))


def _miss(run: Job, notes: Notes, k: int) -> float:
    """Return the root mean square error of a run's worst output, in the sd that was allowed."""
    sizes = [0.0]
    for name in run.problem.observations:
        if f"test:{name}" in notes:
            y = run.y(name).ravel()[notes[f"test_cells:{name}"].astype(int)]
            if (knee := notes.get(f"test_knee:{name}")) is not None:
                y = Scale(float(knee))(y)
            mean, sd = notes[f"test:{name}"][:, k]
            sizes.append(np.sqrt(np.mean(np.nan_to_num((y - mean) / sd) ** 2)))
    return max(sizes)
