"""What the report says of a trade-off."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr

from uqcore.analysis.fronts.criteria import LEAST_RISK, log_risk
from uqcore.arrays import Array, Mask
from uqcore.stages.optimise.front.result import KeptAlong, TradeOff, Tried, objectives_of
from uqcore.stages.optimise.result import Kept
from uqcore.stages.optimise.wording import Asked, with_interval, written
from uqcore.stages.summary import (
    Choices,
    Colour,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Rule,
    Summary,
    Table,
)
from uqcore.wording import amount, bracketed, listing, number, percent, probability, with_unit

_FINEST = 1e-2  # of an objective's span along the front, which is then shown to three digits
_ROOM = 0.02  # by judgement: a front that may yet grow by this share is worth more runs
_AROUND = 0.3  # of the front's span: runs farther from it than this are not drawn


class _Shown:
    """A stored front, in the study's own words."""

    def __init__(self, result: xr.DataTree, asked: Asked, knee: int) -> None:
        front, self.asked, self.aims, self.knee = result["front"].dataset, asked, asked.aims, knee
        self.x, self.ends = asked.searched.matrix(front), objectives_of(front, asked.aims)
        self.y, self.kept = self.ends[..., 0], KeptAlong.read(result["limits"])
        self.best = (self.y * [aim.sign for aim in self.aims]).argmin(0)
        self.units = [aim.unit(asked.problem) for aim in self.aims]
        self.labels = [with_unit(a.subject, u) for a, u in zip(self.aims, self.units, strict=True)]

    @property
    def has_widths(self) -> bool:
        """Whether an interval is wide enough to be shown."""
        cells = product(range(len(self.y)), range(len(self.aims)))
        return any(self.value(row, k, whole=True) != self.value(row, k) for row, k in cells)

    def value(self, row: int, k: int, *, whole: bool = False) -> str:
        """Word an objective, and if `whole` its interval."""
        ends = self.ends[row, k] if whole else self.ends[row, k, [0, 0, 0]]
        if self.aims[k].event and self.aims[k].sign > 0:
            return bracketed(ends, probability)
        span = 1 - ends[0] if self.aims[k].event else np.ptp(self.y[:, k]) or abs(ends[0]) / 100
        return with_interval(ends, _FINEST * span)

    def amount(self, row: int, k: int, *, whole: bool = False) -> str:
        return amount(self.value(row, k, whole=whole), self.units[k])

    def outcome(self, row: int) -> str:
        each = enumerate(self.aims)
        return listing([f"{aim.phrase} is {self.amount(row, k, whole=True)}" for k, aim in each])

    def where(self, row: int, said: Sequence[str]) -> str:
        """Word a design's inputs, but for those that have been `said` as aims."""
        inputs = self.asked.design(self.x[row], said)
        return inputs and f", with {inputs}"

    def change(self, start: int, end: int, k: int) -> str:
        aim, step = self.aims[k], self.y[end, k] - self.y[start, k]
        if aim.event:
            return f"takes {aim.phrase} from {self.value(start, k)} to {self.value(end, k)}"
        size = amount(number(abs(step)), self.units[k])
        return f"{'raises' if step > 0 else 'lowers'} {aim.phrase} by {size}"

    def step(self, start: int, end: int, first: int = 0) -> str:
        """Say what a move between two designs does, from the aim `first` on."""
        order = [*range(first, len(self.aims)), *range(first)]
        return listing(
            [self.change(start, end, k) for k in order if self.y[start, k] != self.y[end, k]]
        )

    def name(self, row: int) -> str:
        marks = [aim.best for aim, best in zip(self.aims, self.best, strict=True) if best == row]
        marks += ["knee"] * (row == self.knee and len(self.y) > 2)
        return f"{row}: {listing(marks)}" if marks else str(row)

    def table(self) -> Table:
        asked, names = self.asked, {aim.name for aim in self.aims}
        inputs = [
            (j, item) for j, item in enumerate(asked.searched.inputs) if item.name not in names
        ]
        # The two sides of a band have one value, and are shown once.
        limits = {
            f"risk of breaking: {words}" if asked.is_random else _label(asked, k): k
            for k, words in enumerate(asked.required)
            if asked.is_random or asked.limits[k].output not in names
        }
        rows = []
        for row, x in enumerate(self.x):
            kept = asked.kept(Kept(**{key: value[row] for key, value in vars(self.kept).items()}))
            cells = [self.value(row, k, whole=True) for k in range(len(self.aims))]
            cells += [written(item, x[j], 0.0) for j, item in inputs]
            rows.append([self.name(row), *cells, *(kept[k] for k in limits.values())])
        header = [
            "Design",
            *self.labels,
            *(with_unit(item.name, item.unit) for _, item in inputs),
            *limits,
        ]
        return Table("The designs of the front", header, rows)


def _label(asked: Asked, k: int) -> str:
    limit = asked.limits[k]
    return with_unit(limit.subject(asked.problem), asked.problem.outputs[limit.output].unit)


def summarise_front(result: xr.DataTree, asked: Asked) -> Summary:
    found = TradeOff.read(result)
    if not found.feasible:
        return asked.infeasible(found, Kept.read(result["limits"]))
    front = _Shown(result, asked, found.knee)
    findings, table = _findings(front), front.table()
    are_runs = not (asked.is_random or asked.problem.space.is_extrapolated)
    findings += [*asked.conditions, *["Each design is a run that was made."] * are_runs]
    if are_runs and not found.noise and front.has_widths:
        findings.append(
            "The intervals allow for noise, as from a mesh, that the runs are too few to rule out. "
            "If the solver has none, set `emulator: {noise: false}`."
        )
    if found.room:
        share = percent(max(found.room, 1e-4))
        how = "could still move" if found.room > _ROOM else "would hardly move"
        findings.append(
            f"More runs {how} the front as a whole (by about {share} of its hypervolume), though "
            "single designs may be bettered."
        )
    advice = ["Make more runs to fill in the front."] * (found.room > _ROOM and not found.unsettled)
    tried = Tried.read(result["progress"]) if "progress" in result.children else None
    panel, x, y = _plane(front, tried) if len(asked.aims) == 2 else _parallel(front)
    inputs = [dict(zip(asked.searched.names, at.tolist(), strict=True)) for at in front.x]
    caption = "Along the front, a gain in one aim costs something in another."
    if len(asked.aims) > 2:
        caption += " Each line is a design, and the best of each aim is at the bottom."
    figure = Figure(
        "The trade-off", [panel], caption, choices=Choices(table, x, y, inputs, found.knee)
    )
    summary = Summary(findings, tables=[table], figures=[figure], advice=advice)
    summary += Summary(headlines=[findings[0], *asked.conditions])
    return summary + asked.of_search(found, "The front")


def _findings(front: _Shown) -> list[str]:
    aims, knee, count = front.aims, front.knee, len(front.y)
    subjects = listing([aim.phrase for aim in aims])
    there = front.outcome(knee) + front.where(knee, [aim.name for aim in aims])
    if count == 1:
        return [f"One design is the best found in every aim: {there}."]
    start = "the knee" if count > 2 else "the other"
    findings = [
        f"No design is best in {subjects} at once, and {count:,} good compromises were found. "
        f"{'In the most balanced (the knee),' if count > 2 else 'In one,'} {there}."
    ]
    for k, (aim, best) in enumerate(zip(aims, front.best, strict=True)):
        if best != knee:
            said = f"The {aim.best} found is {front.amount(best, k, whole=True)}"
            if best in front.best[:k]:
                findings.append(f"{said}, in design {best} too.")
            else:
                step = f"Going there from {start} {front.step(knee, best, k)}"
                findings.append(f"{said}{front.where(best, [aim.name])}. {step}.")
    if len(aims) == 2 and 0 < knee < count - 2:
        findings.append(
            f"The next step from the knee, to design {knee + 1}, {front.step(knee, knee + 1, 1)}."
        )
    if any(
        a.event and _merit(front, k).min() < np.log(10 * LEAST_RISK) for k, a in enumerate(aims)
    ):
        findings.append(f"No risk below about {probability(LEAST_RISK)} was sought.")
    return findings


def _plane(front: _Shown, tried: Tried | None) -> tuple[Panel, Array, Array]:
    """Draw one aim against the other, and return where each design is."""
    is_log = [bool(aim.event) and aim.sign > 0 for aim in front.aims]
    floor = np.where(is_log, front.y.min(0, where=front.y > 0, initial=1) / 10, -np.inf)
    (x, left, right), (y, low, high) = np.maximum(front.ends, floor[:, None]).transpose(1, 2, 0)
    marks: list[Mark] = []
    if tried:
        reach = _AROUND * np.ptp(front.y, axis=0) if len(x) > 1 else np.inf
        near = (tried.result >= front.y.min(0) - reach) & (tried.result <= front.y.max(0) + reach)
        groups: list[tuple[Mask, str, Colour]] = [
            (tried.feasible, "other runs", 2),
            (~tried.feasible, "breaks a limit", "grey"),
        ]
        for rows, label, colour in groups:
            if (rows := rows & near.all(1)).any():
                marks.append(Points(tried.result[rows, 0], tried.result[rows, 1], label, colour))
    marks += [
        Line(x, y),
        Line(np.ravel([left, right, np.nan * x], "F"), np.repeat(y, 3), colour="grey"),
        Points(x, y, "the front", 0, low, high),
        Points(x[front.best], y[front.best], "its ends", "black"),
    ]
    if len(x) > 2:
        marks.append(Points(x[front.knee], y[front.knee], "its knee", "alarm"))
    return (
        Panel(marks, front.labels[0], front.labels[1], "", is_log[0], is_log[1]),
        x[:, None],
        y[:, None],
    )


def _parallel(front: _Shown) -> tuple[Panel, Array, Array]:
    """Draw each design as a line across the aims, and return where each is."""
    merits = np.transpose([_merit(front, k) for k in range(len(front.aims))])
    y = 100 * (merits - merits.min(0)) / (np.ptp(merits, axis=0) + 1e-300)
    x, ticks = np.arange(len(front.aims)), []
    for k, label in enumerate(front.labels):
        ticks.append(
            f"{label}: {front.value(front.best[k], k)} to {front.value(y[:, k].argmax(), k)}"
        )
    marks: Sequence[Mark] = [
        Line(x, y, "the front"),
        Line(x, y[front.best], "its ends", "black"),
        Line(x, y[front.knee], "its knee", "alarm"),
    ]
    posts = [Rule("x", k) for k in range(len(ticks))]
    panel = Panel([*posts, *marks], y="% from best to worst", ticks=ticks)
    return panel, np.broadcast_to(x, y.shape), y


def _merit(front: _Shown, k: int) -> Array:
    aim, y = front.aims[k], front.y[:, k]
    if not aim.event:
        return aim.sign * y
    return log_risk(y if aim.sign > 0 else 1 - y)
