"""What a study assumes of its inputs, which a reader should check before any answer."""

from collections.abc import Collection, Mapping

import numpy as np

from uqcore.inputs import Input
from uqcore.space import Space
from uqcore.stages.summary import Table
from uqcore.wording import listing, number, setting, together

_MOST_ROWS = 60
_LEVELS = np.array([0.025, 0.5, 0.975])
_FILLED = 0.95  # of its whole range: an input that reaches so much of it is given by its ends


def inputs_table(space: Space, units: Mapping[str, str], searched: Collection[str] = ()) -> Table:
    """Give each input a row, and each vector or field one for all of its elements."""
    rows = []
    for item in space.inputs:
        if not item.array:
            rows.append([item.name, _role(item, searched), *_values(item)])
        elif space.inputs[(columns := space.arrays[item.array])[0]] is item:
            ends = space.subset(columns).quantiles(np.outer(_LEVELS, np.ones(len(columns))))
            is_alike = not np.ptp(ends, axis=1).any()
            which = "each like this" if is_alike else "of which this is the first"
            role = f"{_role(item, searched)}: {len(columns):,} values, {which}"
            rows.append([item.array, role, *_values(item)])
    for name, value in space.fixed.items():
        if isinstance(value, str | int | float):
            rows.append([name, "fixed", setting(value), ""])
    caption = "The study file, under Provenance, describes them in full."
    if space.correlation is not None:
        caption += " Some inputs are correlated."
    if space.constraints:
        caption += (
            f" The inputs also keep to {listing([f'`{c.text}`' for c in space.constraints])}."
        )
    title = "The inputs" if len(rows) <= _MOST_ROWS else f"The first {_MOST_ROWS} inputs"
    rows = rows[:_MOST_ROWS]
    return Table(
        title, ["input", "kind", "values", "median"], rows, [units[row[0]] for row in rows], caption
    )


def _role(item: Input, searched: Collection[str]) -> str:
    if item.name in searched:
        return "chosen by the search"
    if item.per:
        return f"differs with each {item.per}"
    return "set by you" if item.control else "uncertain"


def _values(item: Input) -> tuple[str, str]:
    """Word an input's range, and its median."""
    if item.levels:
        return ", ".join(map(str, item.levels)), ""
    low, middle, high = item.quantile(_LEVELS)
    median = number(middle, high - low)
    # A tabulated distribution has ends too, but far out in its tails.
    ends, inner = item.distribution.support(), item.quantile(np.array([1e-4, 1 - 1e-4]))
    if np.ptp(inner) >= _FILLED * np.ptp(ends):
        return " to ".join(number(end, abs(end) * 1e-4) for end in ends), median
    return f"{' to '.join(together([low, high], high - low))} in 95% of cases", median
