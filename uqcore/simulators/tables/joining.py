"""One table from several files, such as one of inputs and one of outputs."""

import re
from dataclasses import replace

import numpy as np

from uqcore.errors import InputError
from uqcore.simulators.tables.columns import UNTITLED, FileTable, spellings

_RUN_LABEL = re.compile(r"(.*_)?(id|run|case|index|name|sample|member)?")


def joined(first: FileTable, second: FileTable) -> FileTable:
    """Join on the columns that both have, or else row by row.

    A row of the first may have several in the second, or none.
    """
    titles = {spellings(title)[2]: c for c, title in enumerate(first.header)}
    shared = {
        c: titles[t]
        for c, h in enumerate(second.header)
        if not h.startswith(UNTITLED) and (t := spellings(h)[2]) in titles
    }
    if shared := shared or _labels(first, second):
        left, right = _matched(first, second, shared)
    elif len(first) == len(second):
        left = right = list(range(len(first)))
    else:
        raise InputError(
            f"{first.name} has {len(first):,} rows and {second.name} has {len(second):,}. Give "
            "both a column such as `run` that says which belong together."
        )
    how = "on " + ", ".join(f"'{second.header[c]}'" for c in shared) if shared else "row by row"
    first.used.update(shared.values())
    ours = [column[left] for column in first.columns]
    added = {
        c: len(ours) + k for k, c in enumerate(sorted({*range(len(second.header))} - {*shared}))
    }
    for c in added:
        column = second.columns[c]
        column = column.astype(float) if column.dtype.kind in "biu" else column
        blank = np.full_like(
            column, np.nan if column.dtype.kind == "f" else "", shape=(1, *column.shape[1:])
        )
        ours.append(np.concatenate([column, blank])[right])
    return replace(
        first,
        name=f"{first.name} with {second.name}",
        header=[*first.header, *(second.header[c] for c in added)],
        columns=ours,
        rows=[first.rows[row] for row in left],
        mark=first.mark if first.mark == second.mark else "",
        axes=first.axes | {added[c]: axes for c, axes in second.axes.items() if c in added},
        units=first.units | {added[c]: unit for c, unit in second.units.items() if c in added},
        counts=first.counts | second.counts,
        notes=[*first.notes, *second.notes, f"{second.name} was joined {how}."],
    )


def _labels(first: FileTable, second: FileTable) -> dict[int, int]:
    """Pair the columns that hold the same labels of runs under different titles."""
    ours = _keys(first, [0]) if _RUN_LABEL.fullmatch(spellings(first.header[0])[2]) else []
    titles = {c: spellings(title)[2] for c, title in enumerate(second.header)}
    theirs = {c: _keys(second, [c]) for c, title in titles.items() if _RUN_LABEL.fullmatch(title)}
    same = [c for c, keys in theirs.items() if set(keys) == set(ours)]
    same = [c for c in same if titles[c].startswith("input")] or same  # as PEST++ writes them
    if any(theirs[c] != theirs[same[0]] for c in same):
        raise InputError(f"{second.name}: give the column of runs the title it has in {first.name}")
    return dict.fromkeys(same[:1], 0)


def _keys(table: FileTable, columns: list[int]) -> list[tuple[object, ...]]:
    parts = [
        [table.text(row, c) if np.isnan(x) else x for row, x in enumerate(table.loose_numbers(c))]
        for c in columns
    ]
    return list(zip(*parts, strict=True))


def _matched(
    first: FileTable, second: FileTable, shared: dict[int, int]
) -> tuple[list[int], list[int]]:
    """Return the rows that belong together, with -1 where the second table has none."""
    # One column that tells the rows apart is enough. One with no title only counts them.
    alone = [[c] for c in sorted(shared, key=lambda c: not second.header[c])]
    for columns in (*alone, list(shared)):
        ours, theirs = _keys(first, [shared[c] for c in columns]), _keys(second, columns)
        row_of = {key: row for row, key in enumerate(ours)}
        if len(row_of) == len(ours) and row_of.keys() >= set(theirs):
            pairs = [(row_of[key], row) for row, key in enumerate(theirs)]
            pairs += [(row_of[key], -1) for key in row_of.keys() - set(theirs)]
            left, right = zip(*sorted(pairs), strict=True) if pairs else ((), ())
            return list(left), list(right)
    if ours == theirs:  # replicates, in the same order
        return list(range(len(ours))), list(range(len(ours)))
    row = next((row for row, key in enumerate(theirs) if key not in row_of), None)
    names = ", ".join(f"'{second.header[c]}'" for c in shared)
    if row is None:
        raise InputError(f"{first.name}: {names} must differ between rows, to match {second.name}")
    raise InputError(
        f"{second.name}, row {second.rows[row]}: no row of {first.name} has its {names}"
    )
