"""A calibration in words and tables."""

import numpy as np
import xarray as xr

from uqcore.inputs import Input
from uqcore.stages.calibration import figures
from uqcore.stages.calibration.doubts import OFTEN_OUTSIDE, WIDENED, mixing, more_runs
from uqcore.stages.calibration.fit_summary import MOST_OUTPUTS, summarise_fits
from uqcore.stages.calibration.result import Calibrated, LearntInputs, ObservedOutput
from uqcore.stages.observing import fit_figures
from uqcore.stages.observing.observed import shown_prior, summarise_failures
from uqcore.stages.observing.outliers import summarise_outliers
from uqcore.stages.problem import Problem
from uqcore.stages.summary import Summary, Table
from uqcore.wording import (
    amount,
    bracketed,
    coordinate,
    counted,
    decimals,
    estimate,
    listing,
    number,
    probability,
    rough,
    whole_percent,
)

_UNIDENTIFIED = 0.12  # the largest gap between prior and posterior distribution functions
_SURPRISING = 0.02  # a sound study then sends one false alert in fifty updates of an output
_TIED = 0.8  # with this correlation, knowing one input takes 40% off the other's sd
_MEDIANS = "Each estimate, here and in the text, is a median, with its 95% interval."
_CONFOUNDED = 2  # the discrepancy then makes more of an interval's width than all else
_PRIOR_MATTERS = 0.3  # by judgement: a shift of the mean, in sd, or of the logarithm of the sd
_MOST_CHECKED = 6  # inputs, in the table of what the priors do
_REDUCIBLE = 1.1  # with less, more runs could narrow the posterior by under a tenth


def summarise(result: xr.DataTree, problem: Problem) -> Summary:
    observed = result["outputs"].children
    outputs = {
        name: ObservedOutput.read(observed[name]) for name in problem.outputs if name in observed
    }
    fits = summarise_fits(outputs, problem)
    shown = list(outputs.items())[:MOST_OUTPUTS]
    pictures = [
        *(fit_figures.prediction(name, node, problem) for name, node in shown),
        figures.marginals(result, problem),
        figures.pairs(result, problem),
        *(fit_figures.discrepancy(name, node, problem) for name, node in shown),
        *(fit_figures.left_out(name, node, problem.outputs[name].unit) for name, node in shown),
        figures.history(result, problem),
    ]
    return (
        _parameters(result, problem)
        + fits
        + _identification(result, problem)
        + _priors(LearntInputs.read(result["inputs"]), problem)
        + summarise_sampling(Calibrated.read(result), problem)
        + _news(result)
        + Summary(figures=list(filter(None, pictures)))
    )


def _parameters(result: xr.DataTree, problem: Problem) -> Summary:
    inputs, said = LearntInputs.read(result["inputs"]), {}
    rows: list[list[str | int]] = []
    prior = shown_prior(problem).inputs
    for k, item in enumerate(prior):
        low, middle, high = item.distribution.ppf([0.025, 0.5, 0.975])
        before = "" if item.levels else _interval(item, middle, low, high)
        if item.levels:
            shares = np.bincount(result["posterior"][item.name].to_numpy().ravel())
            likeliest = probability(shares.max() / shares.sum())
            after = f"{item.levels[shares.argmax()]} (probability {likeliest})"
        else:
            after = _interval(item, inputs.median[k], inputs.low[k], inputs.high[k])
        rows.append([item.name, before, after, decimals(inputs.rhat[k], 3), round(inputs.ess[k])])
        said[f"{item.name} = {amount(after, item.unit)}"] = inputs.learnt[k]
    order = sorted(said, key=lambda text: -said[text]) if len(said) > 6 else list(said)
    header = ["input", "before (prior)", "after (posterior)", "R-hat", "effective draws"]
    finding = f"The observations give {listing(order, 6)}."
    table = Table("Calibrated inputs", header, rows, [item.unit for item in prior], _MEDIANS)
    point = [(item.name, inputs.median[k]) for k, item in enumerate(prior) if not item.levels]
    return Summary([finding], tables=[table], point=point)


def _interval(item: Input, *ends: float) -> str:
    return bracketed(ends, lambda end: coordinate(round(end))) if item.integer else estimate(*ends)


def _identification(result: xr.DataTree, problem: Problem) -> Summary:
    inputs, prior = LearntInputs.read(result["inputs"]), shown_prior(problem)
    names, findings, warnings, advice = inputs.input, [], [], []
    blind = inputs.learnt < _UNIDENTIFIED
    if ties := [pair for pair in figures.correlations(result, problem) if abs(pair[2]) > _TIED]:
        words = [f"{a} with {b} (correlation {decimals(r, 2)})" for a, b, r in ties]
        findings.append(
            "Some inputs can make up for each other, so the observations show them better "
            f"together than apart: {listing(words, 3)}."
        )
    if blind.any():
        tied = {name for a, b, _ in ties for name in (a, b)}
        words = [
            f"{name} (except in combination)" if name in tied else name for name in names[blind]
        ]
        findings.append(
            f"The observations add next to nothing to what was known of {listing(words)}."
        )
    factors = inputs.discrepancy_widening
    if (is_mixed := factors > _CONFOUNDED).any():
        wider = listing([rough(factor) for factor in factors[is_mixed]], 4)
        mixed = listing(names[is_mixed].tolist(), 4)
        findings.append(
            f"An error in the simulator can look like a change in {mixed}. That makes the "
            f"interval {wider} times as wide as it would be for an exact simulator."
        )
    if several := list(names[inputs.modes > 1]):
        warnings.append(
            f"The posterior of {listing(several)} has separate peaks, which one interval hides."
        )
    for item, side in zip(prior.inputs, inputs.pressed, strict=True):
        if side:
            warnings.append(
                f"The observations push {item.name} against the {'upper' if side > 0 else 'lower'} "
                "end of the range that the study file gives it. Widen that range if such values "
                "are possible. If they are not, look for a fault in the simulator."
            )
            end, way = ("top", "higher") if side > 0 else ("bottom", "lower")
            at = amount(number(item.distribution.support()[int(side > 0)]), item.unit)
            advice.append(
                f"The distribution of {item.name} peaks at {at}, the {end} of its range. If it can "
                f"be {way}, widen the range. If not, check the simulator."
            )
    return Summary(findings, warnings, advice=advice)


def _priors(inputs: LearntInputs, problem: Problem) -> Summary:
    known = ~np.isnan(inputs.prior_shift).any(1)
    shift, factor = inputs.prior_shift[known], inputs.prior_sd_factor[known]
    learnt = inputs.learnt >= _UNIDENTIFIED
    score = np.maximum(abs(shift), abs(np.log(factor))) / _PRIOR_MATTERS * learnt
    items, changes = shown_prior(problem).inputs, inputs.change[known]
    rows, warnings = [], []
    for j in np.sort(np.argsort(-score.max(0))[:_MOST_CHECKED]):
        item, k = items[j], score[:, j].argmax()
        moved = amount(rough(shift[k, j] * inputs.sd[j]), item.unit)
        way = "wider" if factor[k, j] > 1 else "narrower"
        width = f"{whole_percent(abs(factor[k, j] - 1))} {way}"
        rows.append([item.name, changes[k], moved, width])
        if score[k, j] > 1:
            warnings.append(
                f"The estimate of {item.name} still depends on what was assumed beforehand. With "
                f"{changes[k]}, its mean would move by {moved}, and its interval would be {width}. "
                "Check that assumption."
            )
    header = ["input", "the change that matters most", "moves its mean by", "makes its interval"]
    table = Table("How much the assumptions matter", header, rows)
    steady = "Moderate changes to what was assumed beforehand leave these estimates much the same."
    return Summary([steady] * bool(learnt.any() and not warnings), warnings, tables=[table])


def summarise_sampling(found: Calibrated, problem: Problem) -> Summary:
    findings, warnings = [], []
    if found.converged:
        findings.append(f"The sampling of the inputs and the errors converged: {mixing(found)}.")
    passed = []
    if found.tests and not found.surprises:
        tests = counted(found.tests, "fresh run")
        passed.append(
            f"The emulator was tested by {tests} of the simulator, at several inputs that the "
            "observations allow. No result was far enough from its prediction to matter."
        )
    if found.refinement_runs > (found.tests or 0):
        findings.append(f"{found.refinement_runs} runs were added where the posterior is.")
    if (factor := found.emulator_widening) > WIDENED:
        remedy = more_runs(problem)
        if found.reducible_widening < _REDUCIBLE:
            remedy = "It comes from noise in the runs, or from detail that they do not resolve."
        warnings.append(
            f"The emulator's error widens the posterior by up to a factor of {number(factor)}. "
            f"{remedy}"
        )
    if found.mesh_widening > WIDENED:
        warnings.append(
            "The mesh's own error widens the posterior by up to a factor of "
            f"{number(found.mesh_widening)}. A finer level would narrow it. More runs would not."
        )
    if found.tests != 0 and found.outside_design > OFTEN_OUTSIDE:
        warnings.append(
            f"{whole_percent(found.outside_design)} of the posterior lies beyond the runs, where "
            "the emulator extrapolates."
        )
    failures = summarise_failures(found.failure_probability, "the posterior")
    return (
        summarise_outliers(found.outliers)
        + Summary(findings, warnings, assurances=passed)
        + failures
    )


def _news(result: xr.DataTree) -> Summary:
    total = Summary()
    for name, news in Calibrated.read(result).news.items():
        text = (
            f"{news['outside']} of {news['count']} checked new observations of {name} fell "
            "outside the previous 95% band"
        )
        if news["outside"] and news["p"] < _SURPRISING:
            text += ", by more than chance explains."
            total += Summary(warnings=[text], alerts=[("observations.outside-band", text)])
        else:
            total += Summary([f"{text}, as chance allows."])
    return total
