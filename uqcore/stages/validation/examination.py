"""Testing a study's emulators on runs that they have not seen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache

import numpy as np

from uqcore.analysis.adaptive.candidates import is_new
from uqcore.analysis.validation.holdout import Holdout, combine, folds, hold_out, watched_cells
from uqcore.analysis.validation.verdict import (
    NEGLIGIBLE,
    SUSPECT_ERROR,
    TOO_WIDE,
    VAGUE,
    Assessment,
    Verdict,
    judge,
    spread,
)
from uqcore.arrays import Array, Indices, Mask
from uqcore.emulators.base import Emulator
from uqcore.progress import counting
from uqcore.stages.averaging.extrapolation import (
    PROBES,
    Extrapolation,
    gap_sentence,
    prior_extrapolation,
)
from uqcore.stages.budget import Purpose, made_for
from uqcore.stages.emulator.stage import (
    FEWEST_RUNS,
    fewest_runs,
    fit_emulators,
    is_noisy,
    is_plain,
    require_runs,
)
from uqcore.stages.job import Job, Mesh
from uqcore.stages.problem import Trait
from uqcore.stages.randomness import knows_all

FEWEST_TESTS = 5
# Fewer runs at the last level of fidelity may all miss the places where the errors are. The error
# is then given as no less than the emulator expects, which the many cheap runs have set.
_TELLING_TESTS = 30
_FEW_PROBES = 512
_WIDER = 2  # times the final sd: such intervals are those of another emulator
_STREAM = "validation"  # whichever stage asks, so that the same runs get the same verdict


class Scheme(StrEnum):
    """How the runs were held out."""

    FRESH = "fresh runs"
    CROSS_VALIDATION = "cross-validation"
    EXHAUSTIVE = "exhaustive"
    """Every point has been run, so there is nothing to predict."""
    NONE = "none"
    """The runs are too few."""


@dataclass(frozen=True)
class Examined:
    """The test of one output."""

    assessment: Assessment
    held: Holdout
    cells: Indices
    exact: bool


@dataclass(frozen=True)
class Examination:
    scheme: Scheme
    rounds: list[Mask] = field(default_factory=list)
    """Of the successful runs, those that each round holds out."""
    outputs: dict[str, Examined] = field(default_factory=dict)
    extrapolation: Extrapolation = field(default_factory=Extrapolation)

    def verdict(self, name: str) -> Verdict:
        if self.outputs:
            return self.outputs[name].assessment.verdict
        return Verdict.VALID if self.scheme is Scheme.EXHAUSTIVE else Verdict.SUSPECT


def examine(job: Job, look: Callable[[str, Emulator, Job], None] | None = None) -> Examination:
    """Test each output. `look` is shown the first round's emulators, with the runs they saw."""
    ok, problem = require_runs(replace(job, stream=_STREAM, mesh=Mesh.FINEST)), job.problem
    if knows_all(ok):
        return Examination(Scheme.EXHAUSTIVE)
    scheme, rounds = _rounds(ok)
    if not rounds:
        return Examination(Scheme.NONE)
    cells = {name: cells_of(ok, name) for name in problem.outputs}
    exact = {name: scheme is Scheme.FRESH and is_plain(problem, name) for name in cells}
    parts: dict[str, list[Holdout]] = {name: [] for name in cells}
    spreads = {}
    for number, rows in enumerate(counting(rounds, len(rounds), "testing", job.progress)):
        seen, unseen = _without(ok, rows), ok.where(rows)
        fitted = fit_emulators(seen)
        for name in cells:
            emulator = fitted.pop(name)  # so that its factorisations are freed after use
            x, y, rng = unseen.x, unseen.y(name), ok.rng("reference", name, number)
            parts[name].append(hold_out(emulator, x, y, cells[name], rng=rng, exact=exact[name]))
            if number == 0:
                spreads[name] = typical_spread(ok, ok.y(name), emulator)
            if look and number == 0:
                look(name, emulator, seen)
    outputs, names = {}, problem.space.names
    final = fit_emulators(ok) if ok.cheaper_runs and ok.size < _TELLING_TESTS else {}
    extrapolation = prior_extrapolation(replace(job, stream=_STREAM))

    @cache
    def gap_in_training() -> str | None:
        tested = np.isin(job.runs["run_key"], ok.runs["run_key"][rounds[0]])
        trained = job.where(~tested) if scheme is Scheme.FRESH else job
        return prior_extrapolation(replace(trained, stream=_STREAM)).gap

    for name in cells:
        held, noisy = combine(parts[name]), is_noisy(problem, name)
        found = judge(held, spreads[name], exact=exact[name], noisy=noisy, names=names)
        if extrapolation.gap and found.verdict is Verdict.VALID:
            cause = f"It passes only where there are runs. {gap_sentence(extrapolation)}"
            found = replace(found, verdict=Verdict.SUSPECT, cause=cause)
        elif found.verdict is not Verdict.VALID and (gap := gap_in_training()):
            found = replace(found, cause=f"It was fitted to runs that leave a gap. {gap}.")
        if final and spreads[name]:
            found = _beside_final(found, held, _expected_error(ok, final[name]), spreads[name])
        outputs[name] = Examined(found, held, cells[name], exact[name])
    return Examination(scheme, rounds, outputs, extrapolation)


def _without(ok: Job, rows: Mask) -> Job:
    """Hold some points out at every level. A cheap run there would spare the test its error."""
    cheaper = [at.where(is_new(at.x, ok.x[rows]) | _is_thin(at)).runs for at in ok.levels[:-1]]
    return replace(ok.where(~rows), cheaper_runs=cheaper)


def _is_thin(at: Job) -> bool:
    return at.ok.size < 2 * FEWEST_RUNS


def _beside_final(found: Assessment, held: Holdout, expected: float, scale: float) -> Assessment:
    """Allow for the error that the final emulator expects, where a few runs have tested it.

    With one of those left out, the intervals can be many times as wide as its own.
    """
    error = max(found.rmse, expected)
    if found.cause == TOO_WIDE and np.nanmean(held.sd) > _WIDER * expected:
        found = replace(
            found, verdict=Verdict.VALID, cause="With so few runs, that is a weak test."
        )
    if found.verdict is Verdict.VALID and found.relative_error < NEGLIGIBLE <= error / scale:
        found = replace(found, cause="The few runs showed less error than it expects elsewhere.")
    if found.verdict is Verdict.VALID and expected > SUSPECT_ERROR * scale:
        found = replace(found, verdict=Verdict.SUSPECT, cause=VAGUE)
    return replace(found, rmse=error, relative_error=error / scale)


def _expected_error(ok: Job, emulator: Emulator) -> float:
    """Return the root mean square error that an emulator expects of itself over the inputs."""
    variance = emulator.predict(ok.problem.space.sample(_FEW_PROBES, rng=0)).variance
    return float(np.sqrt(np.nanmean(variance)))


def cells_of(ok: Job, name: str) -> Indices:
    return watched_cells(ok.with_alike.ok.y(name))


def typical_spread(ok: Job, y: Array, emulator: Emulator) -> float:
    """Return an output's sd, without the runs that a search aimed somewhere if there are others.

    After a change or with cheap levels, too few runs are a sample of the inputs, so the emulator
    gives it.
    """
    if (ok.inherited or ok.cheaper_runs) and not ok.problem.stochastic:
        return spread(emulator.mean(ok.problem.space.sample(PROBES, rng=0))) or spread(y)
    even = y[~ok.aimed]
    return (spread(even) if len(even) > 1 else 0.0) or spread(y)


def _rounds(ok: Job) -> tuple[Scheme, list[Mask]]:
    """Refinement builds on the runs that were made for the test, so they are then not fresh."""
    if not ok.size:
        return Scheme.NONE, []
    fresh, refined = made_for(ok, Purpose.TEST), made_for(ok, Purpose.REFINE).any()
    has_others = (~fresh).sum() >= (fewest_runs(ok) if ok.nearby else FEWEST_RUNS)
    if fresh.sum() >= FEWEST_TESTS and has_others and not refined:
        return Scheme.FRESH, [fresh]
    # Runs in the tails were tested as they were made, and nothing near them is left if they go.
    is_typical = ~np.isin(ok.runs["run_stage"].values, ok.problem.having(Trait.TESTS_TAILS))
    rounds = [rows & is_typical for rows in folds(ok.x, rng=ok.rng("folds"))]
    rounds = [rows for rows in rounds if rows.any()]
    return Scheme.CROSS_VALIDATION, [rows for rows in rounds if (~rows).sum() >= fewest_runs(ok)]
