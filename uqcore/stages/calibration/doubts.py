"""When a calibration cannot be trusted."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.sampling.convergence import RHAT_LIMIT
from uqcore.stages.base import Problem
from uqcore.stages.calibration.result import Calibrated, ObservedOutput
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.observing.observed import failure_doubts
from uqcore.stages.summary import number

_REJECTED = 1e-3  # each output has three tests, and a sound study should rarely fail any


def calibration_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    found, observed = Calibrated.read(result), result["outputs"].children
    for name in filter(observed.__contains__, problem.outputs):
        fit = ObservedOutput.read(observed[name])
        if fit.reach["beyond"] and not discrepancy_bridges(fit):
            yield unreached(name, fit)
        yield from _misfits(name, fit)
    if not found.converged:
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"The calibration's chains had not converged at the cap of {found.evaluations:,} "
            f"evaluations: {mixing(found)}, where below {RHAT_LIMIT} and {found.wanted_ess:,} are "
            "wanted.",
            "Raise `calibration.max_evaluations`.",
        )
    yield from failure_doubts(found.failure_probability, "the posterior")


def mixing(found: Calibrated) -> str:
    return f"R-hat is at most {found.rhat:.3f}, with at least {found.ess:,.0f} effective draws"


def discrepancy_bridges(fit: ObservedOutput) -> bool:
    """Say whether the observations that the simulator cannot reach are few and near enough."""
    is_minority = fit.reach["beyond"] <= len(fit.site_value) / 2
    return bool(fit.kernel and is_minority and not fit.reach["far"])


def unreached(name: str, fit: ObservedOutput) -> Doubt:
    reach, m = fit.reach, len(fit.site_value)
    gap = abs(reach["value"] - np.clip(reach["value"], reach["low"], reach["high"]))
    which = (
        f"the observed {name}" if m == 1 else f"{reach['beyond']} of {m} observed values of {name}"
    )
    return Doubt(
        Kind.MISFIT,
        f"The simulator cannot reach {which} with any inputs that the priors allow: it gives "
        f"{number(reach['low'], gap)} to {number(reach['high'], gap)} where "
        f"{number(reach['value'], gap)} was observed.",
        "Check the units, the inputs' ranges and the model.",
    )


def _misfits(name: str, fit: ObservedOutput) -> Iterator[Doubt]:
    p, exact = fit.misfit, not fit.kernel
    remedy = (
        "Allow a `discrepancy`." if exact else "Look for outliers, or try another `discrepancy`."
    )
    if p["size"] < _REJECTED and not (exact and fit.reach["beyond"]):
        yield Doubt(
            Kind.MISFIT,
            f"The misses of {name} are larger than its errors can explain, so the posterior is "
            "too narrow.",
            remedy,
        )
    elif p["pattern"] < _REJECTED:
        yield Doubt(
            Kind.MISFIT,
            f"Neighbouring observations of {name} are missed in the same direction, so the "
            "posterior is too narrow.",
            remedy,
        )
    if p["replicates"] < _REJECTED:
        yield Doubt(
            Kind.MISFIT,
            f"The replicates of {name} scatter more than their stated sd.",
            f"Correct the `sd` of {name}, or leave it out to be estimated.",
        )
