"""Measurements that are means over periods: how long those are, and where they lie on a grid."""

from datetime import datetime, timedelta

import numpy as np

from uqcore.arrays import Array, Indices
from uqcore.errors import InputError
from uqcore.inference.calibration.interpolation import whole_cells
from uqcore.simulators.tables.columns import FileTable
from uqcore.simulators.values.coordinates import Coordinate
from uqcore.simulators.values.dates import as_date, period_of
from uqcore.simulators.values.time_columns import Times

_OVERHANG = 0.05  # of a period, so that an hourly grid which stops at 23:00 covers its last day


def periods_of(table: FileTable, times: Times, axis: Coordinate, over: str | None) -> list[str]:
    """Return each row's period, and note them. It is empty where the grid needs no averaging."""
    periods = [over or (written.period if written else "") for written in times.written]
    days = {written.moment.date() for written in times.written if written}
    are_last = len(days) > 1 and all((day + timedelta(days=1)).day == 1 for day in days)
    if over and period_of(over).months and are_last:
        raise InputError(
            f"{table.name}: each date is the last of its month, and `over` counts from a date on. "
            "Date each mean by the first day of its period."
        )
    for period in sorted(set(periods)):
        table.notes.append(_said(period, is_stated=bool(over)))
    return ["" if period == axis.period else period for period in periods]


def counted_ends(table: FileTable, starts: Array, axis: Coordinate, over: str | None) -> Array:
    """Return where the periods end that start at these numbers, if they count time."""
    if not (over and axis.clock) or np.isnan(starts).any():
        return starts
    table.notes.append(_said(over, is_stated=True))
    dates = axis.clock.dates(starts).astype(datetime)
    return axis.clock.count(np.array([as_date(period_of(over).after(start)) for start in dates]))


def _said(period: str, *, is_stated: bool) -> str:
    if not period:
        return "A value is taken as a reading at its date. For daily means, say `over: 1d`."
    which = "Each value" if is_stated else "A value whose date has no day"
    return f"{which} is taken as the mean over {period}, from its date on."


def middles_and_spans(
    starts: Array, lengths: Array, axis: Coordinate, file: str, lines: Indices
) -> tuple[Array, Array]:
    """Return each period's middle and length. One that is a single cell of the grid is a point."""
    spans, last = lengths.copy(), axis.grid.max()
    for row in np.flatnonzero(lengths).tolist():
        start, end = starts[row], starts[row] + lengths[row]
        if cells := whole_cells(axis.edges, start, end):
            spans[row] = 0 if cells.stop - cells.start == 1 else lengths[row]
        elif end - last > _OVERHANG * lengths[row]:
            raise InputError(
                f"{file}, row {lines[row]}: it is the mean from {axis.label(start)} to "
                f"{axis.label(end)}, but the simulator stops at {axis.label(last)}. Check `over`, "
                "widen the output's `coords`, or remove the row."
            )
        else:
            spans[row] = min(end, last) - start
    return starts + spans / 2, spans
