"""When an ensemble calibration cannot be trusted."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.stages.budget import raise_budget
from uqcore.stages.calibration.doubts import factor_doubts, misfit_doubts, trend_doubts
from uqcore.stages.calibration.ensemble.result import EnsembleChecks, MemberFits
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.observing.outliers import outlier_doubts
from uqcore.stages.problem import Problem
from uqcore.wording import counted, listing, rough

_OFTEN_WILD = 0.2  # of the sane members: more could be a region that the posterior should avoid


def ensemble_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    checks = EnsembleChecks.read(result)
    for name in problem.observations:
        fit = MemberFits.read(result["outputs"][name])
        if fit.tests:
            yield from misfit_doubts(name, fit.tests, not fit.discrepancy_sd)
            yield from trend_doubts(name, fit.tests, fit.scale)
        if fit.discrepancy_sds is not None:
            yield from factor_doubts(name, fit.discrepancy_sds, fit.scale, problem)
    more = raise_budget(problem, "calibration")
    if checks.untested:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "The observations have changed since the budget was spent, so no wave has tested the "
            "posterior against them.",
            f"{more}.",
        )
    if checks.collapsed:
        yield Doubt(
            Kind.NOT_CONVERGED,
            "The ensemble has collapsed or not yet settled: fresh runs from its posterior point to "
            "another one.",
            f"{more}.",
        )
    if checks.curved:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            "The posterior is too curved for an ensemble: within it, the simulator departs from a "
            f"plane by {rough(np.sqrt(checks.curvature))} times the observations' error.",
            f"{more}. If that does not help, use `method: emulator`.",
        )
    if checks.conflict:
        yield Doubt(
            Kind.MISFIT,
            "The prior conflicts with the data, which call for inputs that it rules out.",
            "Widen the inputs' distributions, or check the observations and their units.",
        )
    elif checks.misfit:
        yield Doubt(
            Kind.MISFIT,
            "The simulator cannot match the observations within their errors.",
            "Check the observations' `sd`, or allow for a `discrepancy`.",
        )
    yield from outlier_doubts(checks.outliers)
    if len(checks.wild or ()) > _OFTEN_WILD * checks.members:
        yield wild_members(checks)
    if checks.failed_members > checks.members:
        yield failed_members(checks)


def wild_members(checks: EnsembleChecks) -> Doubt:
    runs = checks.wild or []
    return Doubt(
        Kind.FAILED_RUNS,
        f"Left out as blown up, with values far beyond all others: {counted(len(runs), 'member')}, "
        f"in {'run' if len(runs) == 1 else 'runs'} {listing(runs, 12)}.",
        "Mend the simulator there, or give the output a `valid` range so that such runs fail.",
    )


def failed_members(checks: EnsembleChecks) -> Doubt:
    return Doubt(
        Kind.FAILED_RUNS,
        f"{counted(checks.failed_members, 'member')} failed, and the posterior does not avoid "
        "such inputs.",
        "Mend the simulator where it fails, or narrow the inputs' ranges.",
    )
