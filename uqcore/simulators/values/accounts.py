"""How a file was read, in words, so that nothing about it is assumed in silence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqcore.arrays import Mask
from uqcore.simulators.tables.columns import FileTable

_MOST_LISTED = 20


@dataclass(frozen=True)
class Account:
    file: str
    facts: tuple[str, ...]
    """Whole sentences."""
    run_rows: tuple[int, ...] = ()
    """In a table of runs, the row on which each run starts."""

    def __str__(self) -> str:
        return f"{self.file}: {' '.join(self.facts)}"

    def with_failures(self, failed: Sequence[bool]) -> "Account":
        """Add which of a table's runs failed."""
        rows = [row for row, is_failed in zip(self.run_rows, failed, strict=True) if is_failed]
        fact = f"Failed runs: {len(rows):,}, on {_rows(rows)}." if rows else "No run failed."
        return replace(self, facts=(*self.facts, fact))


def account_of(
    table: FileTable, *, gaps: Mapping[str, Mask] | None = None, first_rows: Sequence[int] = ()
) -> Account:
    """Describe a table once it has been read. `gaps` flags, by name, the rows with no value."""
    titles = [f"'{title}'" if title else str(c + 1) for c, title in enumerate(table.header)]
    used = [title for c, title in enumerate(titles) if c in table.used]
    spare = [title for c, title in enumerate(titles) if c not in table.used]
    facts = [f"Read {_rows(table.rows)} ({len(table):,} in all)."]
    if table.skipped:
        facts.append(f"Left out as units, comments or summaries: {_rows(table.skipped)}.")
    facts.append(f"Columns used: {_listed(used)}.")
    if spare:
        facts.append(f"Columns left out: {_listed(spare)}.")
    if table.mark == ",":
        facts.append("The decimal mark is a comma.")
    facts += table.notes
    lines = np.asarray(table.rows)
    for name, lacking in (gaps or {}).items():
        if lacking.any():
            facts.append(f"'{name}' has no value on {_rows(lines[lacking].tolist())}.")
    starts = tuple(table.rows[row] for row in first_rows)
    return Account(table.name, tuple(dict.fromkeys(facts)), starts)


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _rows(rows: Iterable[int]) -> str:
    """Name rows, as in `rows 2 to 9, 12`."""
    numbers = np.unique(list(rows))
    stretches = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{s[0]} to {s[-1]}" if len(s) > 1 else str(s[0]) for s in stretches if len(s)]
    return f"{'row' if len(numbers) == 1 else 'rows'} {_listed(named)}"
