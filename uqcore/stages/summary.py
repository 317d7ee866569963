"""What a stage has to say, as data. The terminal, the report and the Prefect UI render it.

All text is plain text. Marks with the same `colour` look alike; 0 is the main one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from numpy.typing import ArrayLike

from uqcore.wording import with_unit

Colour = int | Literal["grey", "black", "alarm"]
LOG_SPAN = 20
"""The ratio of its ends below which an axis is linear, even if a logarithmic one is asked for."""
HEADLINES = 3
"""The most that one answer should have: enough for three scenarios, or three outputs."""


@dataclass(frozen=True)
class Line:
    """A curve, or one thin curve per row where `y` has two axes."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    colour: Colour = 0
    dashed: bool = False


@dataclass(frozen=True)
class Band:
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    label: str = ""
    colour: Colour = 0


@dataclass(frozen=True)
class Points:
    """Dots, with vertical intervals if `low` and `high` are given."""

    x: ArrayLike
    y: ArrayLike
    label: str = ""
    colour: Colour = 0
    low: ArrayLike | None = None
    high: ArrayLike | None = None


@dataclass(frozen=True)
class Bars:
    """Horizontal bars. Several `Bars` of one panel are grouped by name."""

    names: Sequence[str]
    values: ArrayLike
    label: str = ""
    colour: Colour = 0
    low: ArrayLike | None = None
    high: ArrayLike | None = None


@dataclass(frozen=True)
class Histogram:
    """The density of a sample."""

    values: ArrayLike
    label: str = ""
    colour: Colour = 0


@dataclass(frozen=True)
class Heatmap:
    """`values` is `(len(x), len(y))`, with NaN left blank. `diverging` centres the scale on 0."""

    x: ArrayLike
    y: ArrayLike
    values: ArrayLike
    label: str = ""
    diverging: bool = False
    limits: tuple[float, float] | None = None
    notes: Sequence[tuple[float, float, str]] = ()
    """Short texts to write on it, each after its x and y."""


@dataclass(frozen=True)
class Rule:
    """A reference line across the panel, where `axis` equals `at`."""

    axis: Literal["x", "y"]
    at: float
    label: str = ""
    colour: Colour = "grey"


@dataclass(frozen=True)
class Zones:
    """Shading of the panel's whole height, from each of `starts` to the same one of `ends`."""

    starts: ArrayLike
    ends: ArrayLike
    label: str = ""
    colour: Colour = "alarm"


Mark = Line | Band | Points | Bars | Histogram | Heatmap | Rule | Zones


def ribbon(
    x: ArrayLike, y: ArrayLike, low: ArrayLike, high: ArrayLike, label: str = "", colour: Colour = 0
) -> list[Mark]:
    """Return a curve within its interval."""
    return [Band(x, low, high, colour=colour), Line(x, y, label, colour)]


@dataclass(frozen=True)
class Panel:
    marks: Sequence[Mark]
    x: str = ""
    y: str = ""
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    ticks: Sequence[str] = ()
    """Names for the places 0, 1, ... across it, such as the levels of a categorical input."""
    y_ticks: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]
    units: Sequence[str] = ()
    """That of each row, if the rows are of different quantities."""
    caption: str = ""
    """What its columns mean, where their headings cannot say."""


@dataclass(frozen=True)
class Choices:
    """Designs in a figure of one panel, of which a reader of the report can pick one."""

    table: Table
    """With a row for each, whose first cell names it."""
    x: ArrayLike
    y: ArrayLike
    """`(n, k)`: the points of each in the panel."""
    inputs: Sequence[Mapping[str, float]]
    """Where each puts the report's sliders."""
    first: int = 0


@dataclass(frozen=True)
class Figure:
    """Panels in rows of `columns`; None leaves a place empty.

    The caption says how to read it. Its first sentence may be shown with the first panel alone.
    """

    title: str
    panels: Sequence[Panel | None]
    caption: str = ""
    columns: int = 3
    choices: Choices | None = None


@dataclass(frozen=True)
class Summary:
    findings: Sequence[str] = ()
    """The results in plain sentences, the most important first."""
    warnings: Sequence[str] = ()
    """What the reader should know before relying on this result."""
    doubts: Sequence[str] = ()
    """Reasons not to trust it. A stage leaves this to be filled from its `Stage.doubts`."""
    alerts: Sequence[tuple[str, str]] = ()
    """Events to emit when the result is new, as (name, sentence). A doubt brings its own."""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    """The first one goes with the first finding, and opens the report with it."""
    assurances: Sequence[str] = ()
    """A short sentence on each check that was passed, for the top of the report."""
    untested: Sequence[str] = ()
    """What no run has tested, in sentences. The report then does not vouch for the study."""
    advice: Sequence[str] = ()
    """What else to do next, after the remedies of any doubts, each as a short command."""
    headlines: Sequence[str] = ()
    """The answer with its conditions, for the report's opening, if the first finding is not all."""
    point: Sequence[tuple[str, float]] = ()
    """The inputs' values at the answer, by name, where the report's sliders start."""
    limits: Sequence[tuple[str, float]] = ()
    """The thresholds that were asked about, by output, which the sliders' plots mark."""

    def with_axes_in(self, units: Mapping[str, str]) -> "Summary":
        """Add its unit to each axis of the figures that has one of these names."""

        def labelled(panel: Panel) -> Panel:
            x, y = (with_unit(name, units.get(name, "")) for name in (panel.x, panel.y))
            return replace(panel, x=x, y=y)

        figures = [replace(f, panels=[p and labelled(p) for p in f.panels]) for f in self.figures]
        return replace(self, figures=figures)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(**{k: (*mine, *getattr(other, k)) for k, mine in vars(self).items()})
