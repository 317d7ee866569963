"""Catching a table's column that is in another unit than the study's. Nothing is converted."""

import re
import unicodedata

from uqcore.errors import InputError
from uqcore.simulators.tables.columns import FileTable

_IN_TITLE = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")
_PREFIXED = re.compile(r"([nμumckMG]?)((?:Pa|Hz|Wh|Ω|ohm|bar|mol|[VAWNJFHLmgs])(?![a-zA-Z]).*)")
_TEMPERATURE = re.compile(r"(?:°|deg) ?([CF])|(K)")


def _parts(unit: str) -> tuple[str, str]:
    """Return a unit's scale, and what it is a scale of."""
    unit = unicodedata.normalize("NFKC", unit).strip()
    if found := _TEMPERATURE.fullmatch(unit):
        return found[1] or found[2], "temperature"
    if found := _PREFIXED.fullmatch(unit):
        return found[1].replace("u", "μ"), found[2]
    return "", unit


def check_unit(table: FileTable, column: int, unit: str) -> None:
    """Refuse a title such as `stress (kPa)` for an output in MPa.

    Units are free text, so only another SI prefix or temperature scale is surely a difference.
    """
    title = table.header[column]
    if not (unit and (given := _IN_TITLE.search(title))):
        return
    (our_scale, ours), (their_scale, theirs) = _parts(unit), _parts(given[1])
    if ours == theirs and our_scale != their_scale:
        raise InputError(
            f"{table.name}: column '{title}' is in {given[1]}, but the study's `unit` is {unit}. "
            "Units are never converted: convert the column, or correct whichever is wrong."
        )
