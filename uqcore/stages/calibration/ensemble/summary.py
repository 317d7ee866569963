"""What the report says of an ensemble calibration."""

import numpy as np
import xarray as xr

from uqcore.stages.calibration.ensemble.doubts import ensemble_doubts, failed_members, wild_members
from uqcore.stages.calibration.ensemble.figures import (
    field_figures,
    fit_figure,
    marginal_figures,
    misfit_figure,
    series_of,
)
from uqcore.stages.calibration.ensemble.result import EnsembleChecks, MemberFits, Unknowns
from uqcore.stages.calibration.fit_summary import discrepancy_finding
from uqcore.stages.observing.observed import error_size, left_out, prior_of
from uqcore.stages.observing.outliers import summarise_outliers
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import amount, counted, estimate, rough, whole_percent

_MOST_ROWS = 40


def summarise_ensemble(result: xr.DataTree, problem: Problem) -> Summary:
    checks, unknowns = EnsembleChecks.read(result), Unknowns.read(result["inputs"])
    fits = {name: MemberFits.read(result[f"outputs/{name}"]) for name in problem.observations}
    first, last = np.sqrt(np.nanmean(np.hstack([fit.misfit for fit in fits.values()]), axis=1))[
        [0, -1]
    ]
    count = sum(int(fit.used.sum()) for fit in fits.values())
    best = int(unknowns.width_over_prior.argmin())
    known = estimate(unknowns.median[best], unknowns.low[best], unknowns.high[best])
    findings = [
        f"After calibration, the simulator's typical miss of the {counted(count, 'observation')} "
        f"is {rough(last)} times their measurement error, where 1 to 1.4 is a good fit. Before, "
        f"it was {rough(first)} times.",
        f"Of the {len(unknowns.input):,} unknown inputs, the best determined is "
        f"{unknowns.input[best]} = {amount(known, _units(problem).get(unknowns.input[best], ''))}.",
        f"The observations fix about {counted(round(checks.learnt), 'combination')} of those "
        "inputs, such as sums, so single ones can stay uncertain. Predictions allow for that.",
        f"The calibration tried {counted(checks.members, 'set')} of inputs in "
        f"{counted(checks.waves, 'round')}.",
    ]
    for name, fit in fits.items():
        unit, scale = problem.outputs[name].unit, fit.scale
        if fit.noise_sd:
            size = error_size(fit.noise_sd, scale, unit)
            findings.append(f"The observation error of {name} has an sd of about {size}.")
        if fit.discrepancy_sd and fit.discrepancy_sds is not None:
            findings.append(discrepancy_finding(name, fit.discrepancy_sds, scale, unit))
    unused = {name: int(np.sum(~fit.used & fit.is_kept)) for name, fit in fits.items()}
    warnings = [left_out(count, name) for name, count in unused.items() if count]
    figures = [fit_figure(name, fit, problem) for name, fit in fits.items()]
    figures += [misfit_figure(fits, problem), *field_figures(result, problem)]
    figures += marginal_figures(result, unknowns, prior_of(problem))
    tables = [_unknowns(unknowns, problem), _misfits(fits, problem)]
    whole = Summary(findings, warnings, tables=tables, figures=figures, headlines=findings[:2])
    return whole + summarise_outliers(checks.outliers) + _checked(result, problem)


def _checked(result: xr.DataTree, problem: Problem) -> Summary:
    checks, warnings = EnsembleChecks.read(result), []
    if checks.underdetermined:
        warnings.append(
            "With fewer runs than unknown inputs, the intervals are wider than they need be. "
            "Raise the `budget` to narrow them."
        )
    if 0 < checks.failed_members <= checks.members:
        warnings.append(failed_members(checks).cause)
    if checks.wild:
        warnings.append(str(wild_members(checks)))
    passed = (
        "The last round made fresh runs at the calibrated inputs. Their miss of the observations "
        "was small enough to be put down to the known errors."
    )
    return Summary(
        warnings=warnings, assurances=[] if any(ensemble_doubts(result, problem)) else [passed]
    )


def _unknowns(found: Unknowns, problem: Problem) -> Table:
    order = np.argsort(found.width_over_prior, kind="stable")[:_MOST_ROWS]
    rows = [
        [
            found.input[i],
            estimate(found.median[i], found.low[i], found.high[i]),
            whole_percent(found.width_over_prior[i]),
        ]
        for i in order
    ]
    title = (
        "The unknowns" if len(order) == len(found.input) else "The unknowns that were learnt best"
    )
    units = [_units(problem).get(name, "") for name in found.input[order]]
    caption = (
        "The uncertainty left is the sd after calibration, as a share of that before. For a skewed "
        "input it is that of a scale that removes the skew, such as the logarithm."
    )
    return Table(title, ["input", "median", "uncertainty left"], rows, units, caption)


def _units(problem: Problem) -> dict[str, str]:
    return {item.name: item.unit for item in problem.space.inputs}


def _misfits(fits: dict[str, MemberFits], problem: Problem) -> Table:
    rows: list[list[str | int | float]] = []
    for name, fit in fits.items():
        for title, own in series_of(name, fit, problem).items():
            first, last = np.sqrt(fit.misfit[:, own].mean(1))[[0, -1]]
            rows.append(
                [f"{name} at {title}" if title else name, len(own), rough(first), rough(last)]
            )
    header = ["group", "observations", "before calibration", "after"]
    title = "The typical miss, in multiples of the measurement error"
    return Table(title, header, rows, caption="A small group can be above 1.4 by chance.")
