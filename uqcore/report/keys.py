"""A figure's colours, and the key to them as a picture of its own."""

import html
import textwrap

from uqcore.stages.summary import (
    Band,
    Bars,
    Colour,
    Figure,
    Heatmap,
    Histogram,
    Line,
    Mark,
    Points,
    Zones,
)

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#6a51a3", "#999933")
_NAMED = {"grey": "#8a8f98", "black": "#1c2430", "alarm": "#d5300f"}
_WIDTH, _ROW, _SAMPLE, _LETTER = 340, 18, 26, 7.2  # pixels, for a type of 12 pixels


def colour_of(colour: Colour) -> str:
    return _NAMED[colour] if isinstance(colour, str) else _PALETTE[colour % len(_PALETTE)]


def key_of(figure: Figure) -> str | None:
    """Return an SVG image that is narrow enough for a phone, or None if no mark has a label."""
    marks = (mark for panel in figure.panels if panel for mark in panel.marks)
    samples = {m.label: _sample(m) for m in marks if m.label and not isinstance(m, Heatmap)}
    if not samples:
        return None
    x, y, entries = 0.0, 0, []
    for label, sample in samples.items():
        lines = textwrap.wrap(label, int((_WIDTH - _SAMPLE) / _LETTER))
        width = _SAMPLE + _LETTER * len(label)
        if x and x + width > _WIDTH:
            x, y = 0, y + _ROW
        words = "".join(
            f'<text x="{_SAMPLE}" y="{13 + _ROW * i}">{html.escape(line)}</text>'
            for i, line in enumerate(lines)
        )
        entries.append(f'<g transform="translate({x:.0f} {y})">{sample}{words}</g>')
        x, y = x + width + 10, y + _ROW * max(0, len(lines) - 1)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _ROW}" '
        f'viewBox="0 0 {_WIDTH} {y + _ROW}" font-size="12" font-family="sans-serif">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(entries)}</svg>'
    )


def _sample(mark: Mark) -> str:
    assert not isinstance(mark, Heatmap)
    colour = colour_of(mark.colour)
    if isinstance(mark, Points):
        return f'<circle cx="10" cy="9" r="3.5" fill="{colour}"/>'
    if isinstance(mark, Band | Zones | Histogram | Bars):
        opacity = {Band: 0.22, Zones: 0.12, Histogram: 0.55, Bars: 1}[type(mark)]
        return f'<rect y="4" width="20" height="10" fill="{colour}" opacity="{opacity}"/>'
    dashes = "none" if isinstance(mark, Line) and not mark.dashed else "5 3"
    return f'<path d="M0 9h20" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>'
