"""When a calibration cannot be trusted."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from uqcore.arrays import Array
from uqcore.inference.observations.scales import Scale
from uqcore.sampling.convergence import RHAT_LIMIT
from uqcore.stages.budget import Purpose, allowed, demands, raise_budget
from uqcore.stages.calibration.result import Calibrated, ObservedOutput
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.observing.observed import failure_doubts
from uqcore.stages.observing.outliers import outlier_doubts
from uqcore.stages.problem import Problem
from uqcore.wording import counted, decimals, number, rough, whole_percent

REJECTED = 1e-3  # each output has four tests, and a sound study should rarely fail any
_OFF_BY_A_FACTOR = 0.4  # the sd of a discrepancy whose 95% range is over twofold either way
_OFF_IF_UNASKED = 0.1  # where logarithms were only a guess, any clear discrepancy speaks against it
WIDENED = 1.15  # the emulator then makes about a quarter of the posterior's variance
OFTEN_OUTSIDE = 0.2  # by judgement: a posterior's tails may leave the runs, but not its body


def calibration_doubts(result: xr.DataTree, problem: Problem) -> Iterator[Doubt]:
    found, observed = Calibrated.read(result), result["outputs"].children
    for name in filter(observed.__contains__, problem.outputs):
        fit = ObservedOutput.read(observed[name])
        if fit.reach["beyond"] and not discrepancy_bridges(fit):
            yield unreached(name, fit)
        yield from misfit_doubts(
            name, fit.misfit, not fit.kernel, is_unreached=bool(fit.reach["beyond"])
        )
        yield from trend_doubts(name, fit.misfit, fit.scale)
        yield from factor_doubts(name, fit.discrepancy_sd, fit.scale, problem)
    yield from sampling_doubts(found, problem)


def sampling_doubts(found: Calibrated, problem: Problem) -> Iterator[Doubt]:
    yield from outlier_doubts(found.outliers)
    if not found.converged:
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"The calibration's chains had not converged at the cap of {found.evaluations:,} "
            f"evaluations: {mixing(found)}, where below {RHAT_LIMIT} and {found.wanted_ess:,} are "
            "wanted.",
            "Raise `calibration.max_evaluations`.",
        )
    yield from failure_doubts(found.failure_probability, "the posterior")
    yield from _untested(found, problem)


def more_runs(problem: Problem) -> str:
    """Word the advice to make more runs where the posterior is."""
    if not problem.executable:
        return "Add runs near the posterior."
    if demands(problem, Purpose.REFINE):
        return f"{raise_budget(problem, 'refine')}, or loosen `refine.target` to leave more of it."
    room = "" if problem.budget is None else ", and raise the study's `budget`"
    return f"Add `refine: {{}}`{room}, for more runs where the posterior is."


def _untested(found: Calibrated, problem: Problem) -> Iterator[Doubt]:
    """Where a study makes no test runs, its own runs stand in if they pin the posterior down."""
    untested = "No run has checked this posterior against the observations"
    if found.surprises:
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"The emulator mispredicted {counted(found.surprises, 'fresh run')} at draws of the "
            "posterior, which may therefore be in the wrong place.",
            more_runs(problem),
        )
    elif found.tests == 0 and found.outside_design > OFTEN_OUTSIDE:
        cause = f"{untested}, and {whole_percent(found.outside_design)} of it lies beyond the runs."
        yield Doubt(Kind.EXTRAPOLATION, cause, more_runs(problem))
    elif found.tests == 0 and (
        allowed(problem, Purpose.FOCUS) or found.emulator_widening > WIDENED
    ):
        yield Doubt(Kind.SUSPECT_EMULATOR, f"{untested}.", more_runs(problem))


def mixing(found: Calibrated) -> str:
    rhat, draws = decimals(found.rhat, 3), decimals(found.ess, 0)
    return f"R-hat is at most {rhat}, with at least {draws} effective draws"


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


def trend_doubts(name: str, p: Mapping[str, float], scale: Scale) -> Iterator[Doubt]:
    """Doubt an error of unknown size that is wrongly taken as absolute, or as relative."""
    test, trend, other = ("growing", "grow with", "relative")
    if scale.is_logarithmic:
        test, trend, other = ("shrinking", "are a smaller share at", "absolute")
    if p.get(test, 1) < REJECTED:
        yield Doubt(
            Kind.MISFIT,
            f"The errors of {name} {trend} its larger values, so its readings are weighed wrongly.",
            f"Set `sd: {{{name}: {other}}}` in `observations`, or both parts, as in `2% + 0.01`.",
        )


def factor_doubts(
    name: str, discrepancy_sds: Array, scale: Scale, problem: Problem
) -> Iterator[Doubt]:
    """In logarithms, small values that the simulator misses by decades can rule the whole fit."""
    rows = problem.observations[name]
    most = _OFF_BY_A_FACTOR if rows.has("relative") else _OFF_IF_UNASKED
    if scale.is_logarithmic and np.quantile(discrepancy_sds, 0.05) > most:
        yield Doubt(
            Kind.MISFIT,
            f"In logarithms, the simulator misses {name} by a factor of about "
            f"{rough(np.exp(np.median(discrepancy_sds)))}, so its least values may rule the fit.",
            "Check any limits, and state the `sd`. If there is a background, give that an absolute "
            "part of at least its size, as in `5% + 0.1`.",
        )


def misfit_doubts(
    name: str, p: Mapping[str, float], exact: bool, *, is_unreached: bool = False
) -> Iterator[Doubt]:
    remedy = "Allow a `discrepancy`." if exact else "Check its `sd`, or try another `discrepancy`."
    if p["size"] < REJECTED and not (exact and is_unreached):
        yield Doubt(
            Kind.MISFIT,
            f"The misses of {name} are larger than its errors can explain, so the posterior is "
            "too narrow.",
            remedy,
        )
    elif p["pattern"] < REJECTED:
        yield Doubt(
            Kind.MISFIT,
            f"Neighbouring observations of {name} are missed in the same direction, so the "
            "posterior is too narrow.",
            remedy,
        )
    if p["replicates"] < REJECTED:
        yield Doubt(
            Kind.MISFIT,
            f"The replicates of {name} scatter more than their stated sd.",
            f"Correct the `sd` of {name}, or leave it out to be estimated.",
        )
