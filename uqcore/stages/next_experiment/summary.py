"""What the report says of the measurements that are worth making, and when not to trust it."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from uqcore.inference.experiments.selection import by_worth
from uqcore.stages.doubts import Doubt, Kind
from uqcore.stages.next_experiment.result import Choice, Readings, Worth
from uqcore.stages.summary import Bars, Figure, Mark, Panel, Rule, Summary, Table
from uqcore.wording import (
    amount,
    counted,
    decimals,
    listing,
    number,
    percent,
    whole_percent,
    with_unit,
)

_LISTED, _DRAWN = 30, 10  # rows of a table, and bars of a figure
_SLIGHT = 0.02  # of the sd: a smaller gain is within the sampling error of the sd itself
_MODEL_SHARE = 0.3  # of the variance, from which the model's error moves the sd by a fifth
_FEWEST_DRAWS = 30  # with fewer, an sd is uncertain by over a tenth
_WIDER = 2.5  # times the sd, from which a twentieth of the draws hold a third of the variance
_FEWEST_MEMBERS = 25  # with fewer, two unrelated residuals often correlate by 0.4
_HOW_MANY = "The set has as many measurements as the study file asks for, under `choose`."
_BOUND_THEM = "Give the errors a range under `calibration.priors`, as in `sd: [LOW, HIGH]`."


def _open_errors(found: Choice) -> str:
    if found.sd_if_large <= _WIDER * found.sd_now:
        return ""
    return (
        f"The data leave the size of the errors open, and the sd of {found.target} rests on it: "
        f"{_sd(found, found.sd_now)} on average, but {_sd(found, found.sd_if_large)} if they are "
        "as large as the data allow."
    )


def choice_doubts(result: xr.DataTree) -> Iterator[Doubt]:
    found = Choice.read(result)
    if found.beyond_design:
        yield Doubt(
            Kind.EXTRAPOLATION,
            f"The best measurements rest on {listing(found.beyond_design, 3)}, beyond the runs.",
            "Add runs at the settings of the target and of the candidates, or leave those out.",
        )
    if not found.tail_counted and (unsure := _open_errors(found)):
        yield Doubt(Kind.UNSUITED_METHOD, unsure, _BOUND_THEM)
    if found.effective_draws < _FEWEST_DRAWS:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            f"The sd of {found.target} rests on about {decimals(found.effective_draws, 0)} extreme "
            "draws, so it and the worth of each measurement are unsteady.",
            "Give `next_experiment` a target with lighter tails, such as a `formula` for its "
            "logarithm, or bound the discrepancy under `calibration.priors`.",
        )
    if found.members is None:
        return
    measured = np.isin(Readings.read(result["readings"]).of_candidate, found.chosen).sum()
    is_notable = found.model_share > _MODEL_SHARE
    # Their residuals span only so many directions, which as many readings would seem to explain.
    if found.members < max(_FEWEST_MEMBERS, 2 * measured * is_notable):
        yield Doubt(
            Kind.NOT_CONVERGED,
            f"Only {found.members} members test how the candidates bear on {found.target}, so a "
            "measurement may look useful by chance.",
            "Raise the `budget`, so that the ensemble has more members.",
        )
    elif is_notable:
        yield Doubt(
            Kind.UNSUITED_METHOD,
            f"A linear model of the members misses {percent(min(found.model_share, 1))} of the "
            f"variance of {found.target}, so the worth of each measurement is rough.",
            "Raise the `budget` or, with few unknowns, use `calibration.method: emulator`.",
        )


def summarise_choice(result: xr.DataTree) -> Summary:
    found = Choice.read(result)
    summary = _best(found) + _choice(found) + Summary(warnings=list(_warnings(found)))
    if "observations" in result.children:
        summary += _worth(found, Worth.read(result["observations"]))
    return summary


def _sd(found: Choice, value: float) -> str:
    return amount(number(value), found.unit)


def _best(found: Choice) -> Summary:
    """Name the best set, without any at its end that would add nothing."""
    now, costs, best = found.sd_now, found.cost, int(found.sd_after.argmin())
    if min(found.sd_after[best], found.sd_chosen[-1]) >= (1 - _SLIGHT) * now:
        finding = (
            f"No candidate would narrow {found.target} by as much as {percent(_SLIGHT)} of its "
            f"sd, which is {_sd(found, now)}."
        )
        return Summary([finding])
    count = 1 + np.argmax(found.sd_chosen <= (1 + _SLIGHT) * found.sd_chosen[-1])
    chosen, after = found.chosen[:count], found.sd_chosen[count - 1]
    names = listing(found.label[chosen].tolist(), 10)
    gain, price, step = whole_percent(1 - after / now), "", f"Measure {names}."
    if costs is not None:
        cost = amount(number(costs[chosen].sum()), found.cost_unit)
        price = f", at a cost of {cost}"
        step = f"If {gain} less uncertainty is worth a cost of {cost}, measure {names}."
    findings = [
        f"To make {found.target} less uncertain, measure {names}.",
        f"The sd would fall by {gain}, from {_sd(found, now)} to about {_sd(found, after)}{price}.",
    ]
    if count > 1:
        alone = whole_percent(1 - found.sd_chosen[0] / now)
        findings[1] += f" With only {found.label[chosen[0]]}, it would fall by {alone}."
    if count < len(found.chosen):
        findings[1] += (
            f" Making it a set of {len(found.chosen)} would gain under {percent(_SLIGHT)} more."
        )
    if found.sd_after[best] < (1 - _SLIGHT) * found.sd_after[chosen[0]]:
        findings.append(
            f"The most telling single measurement is {found.label[best]}, which would leave an sd "
            f"of {_sd(found, found.sd_after[best])}."
        )
    return Summary(findings, advice=[step], headlines=findings[:2])


def _choice(found: Choice) -> Summary:
    now, chosen, costs, findings = found.sd_now, found.chosen, found.cost, []
    by_cost = "" if costs is None else " for its cost"
    if found.scatter:
        findings.append(
            "Each candidate tests a new specimen, and the target is in another. Specimens differ "
            f"by an sd of about {_sd(found, found.scatter)}, which no measurement removes."
        )
    gains = now - found.sd_after
    order = by_worth(gains, np.ones_like(gains) if costs is None else costs, now)
    sd, priced = with_unit("sd after", found.unit), [] if costs is None else [costs]
    header = ["candidate", *[with_unit("cost", found.cost_unit)] * len(priced), sd]
    rows = [
        [
            found.label[c],
            *(p[c] for p in priced),
            found.sd_after[c],
            whole_percent(gains[c] / (now or 1)),
        ]
        for c in order[:_LISTED]
    ]
    steps = [
        [found.label[c], *(p[c] for p in priced), s]
        for c, s in zip(chosen, found.sd_chosen, strict=True)
    ]
    tables = [
        Table("The best set, as each measurement is added", header, steps, caption=_HOW_MANY),
        Table(f"Each candidate alone, the best{by_cost} first", [*header, "narrower by"], rows),
    ]
    shown, whole = order[:_DRAWN], 100 / (now or 1)
    names = [found.label[c].partition(" (")[0] for c in shown]  # without what each one reads
    names = names if len(set(names)) == len(names) else found.label[shown].tolist()
    marks: list[Mark] = [Bars(names, whole * gains[shown])]
    if len(chosen) > 1:
        marks.append(Rule("x", whole * (now - found.sd_chosen[-1]), "the best set together", 1))
    caption = (
        f"Each bar is one of {counted(len(order), 'candidate')}, measured alone, with the "
        f"best{by_cost} first. The sd of {found.target} is now {_sd(found, now)}, as "
        "estimated here. Another section's estimate of it can differ a little."
    )
    panel = Panel(marks, "fall in the sd (%)")
    return Summary(
        findings,
        tables=tables[len(chosen) == 1 :],
        figures=[Figure("What each measurement would gain", [panel], caption, columns=1)],
    )


def _warnings(found: Choice) -> Iterator[str]:
    if found.exact:
        yield (
            f"The simulator is taken to be exact for {listing(found.exact)}, which no calibration "
            "has tested. If it may be wrong, say by how much under `next_experiment.discrepancy`."
        )
    if found.tail_counted and (unsure := _open_errors(found)):
        yield f"{unsure} {_BOUND_THEM}"
    if found.members is None and found.model_share > _MODEL_SHARE:
        yield f"Much of the sd of {found.target} is the emulator's error, which runs would remove."
    if found.not_given:
        yield (
            f"Nothing is gained from {counted(found.not_given, 'reading')} of the candidates, "
            "where the simulator gives no value."
        )


def _worth(found: Choice, worth: Worth) -> Summary:
    order = np.argsort(-worth.sd_without, kind="stable")
    parts = [k for k in order if not worth.group[k].startswith("all of ")]
    best = (parts or order)[0]
    without = _sd(found, worth.sd_without[best])
    finding = (
        f"Of the observations already made, {worth.group[best]} is worth the most: without it, the "
        f"sd would be about {without}."
    )
    if worth.sd_without[best] <= (1 + _SLIGHT) * found.sd_now:
        finding = f"No one group of the observations already made is needed for {found.target}."
    elif len(order) == 1:
        finding = f"Without the observations already made, the sd would be about {without}."
    header = [
        "observations",
        *(with_unit(f"sd {h}", found.unit) for h in ("without", "with these alone")),
    ]
    rows = [[worth.group[k], worth.sd_without[k], worth.sd_alone[k]] for k in order[:_LISTED]]
    return Summary([finding], tables=[Table("The worth of the observations made", header, rows)])
