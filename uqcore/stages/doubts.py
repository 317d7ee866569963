"""Reasons not to trust a result, as data. This module is quick to import.

A stage states its own in `Stage.doubts`. They are stored with its result, and with every result
that is built on it. Summaries, `--strict`, the terminal, the report and Prefect only show them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum, auto
from typing import Any


class Kind(StrEnum):
    """What is wrong. The values are stored, so they are part of the study folder's format."""

    FAILED_RUNS = auto()
    """Runs fail so often, or so near the answer, that it rests on guesses."""
    FAILURE_CODE = auto()
    """A value that was taken for a result may be the simulator's code for none."""
    EXTRAPOLATION = auto()
    """The runs do not cover the inputs' distribution."""
    INVALID_EMULATOR = auto()
    INVALID_DENSITY = auto()
    SUSPECT_EMULATOR = auto()
    """It is untested, or narrowly missed its test, as a sound one can by chance."""
    NOT_CONVERGED = auto()
    """A search or a sampler stopped before its answer had settled."""
    UNSUITED_METHOD = auto()
    """The method assumes something that does not hold here."""
    MISFIT = auto()
    """The observations disagree with the simulator, the priors or their stated errors."""
    INFEASIBLE = auto()
    """No inputs were found that keep the constraints."""
    UNKNOWN = auto()
    """The result was stored with the sentence alone."""


EVENTS = {Kind.INVALID_EMULATOR: "validation.failed"}
"""What is emitted when a new result raises a doubt of its own."""


@dataclass(frozen=True)
class Doubt:
    kind: Kind
    cause: str
    """What was seen, and what that does to the answer, in whole sentences."""
    remedy: str
    """What to do about it. The report also shows it apart from the cause, so it must read alone."""
    stage: str = field(default="", compare=False)
    """The result that raised it. This is filled in as it is stored."""

    @property
    def is_reservation(self) -> bool:
        """Whether `--strict` lets it pass."""
        return self.kind is Kind.SUSPECT_EMULATOR

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


def doubt_attributes(doubts: Iterable[Doubt]) -> dict[str, list[Any]]:
    """Return the attributes that hold a result's doubts: as records, and as sentences."""
    distinct = list(dict.fromkeys(doubts))
    return {
        "doubt_records": [asdict(doubt) | {"kind": doubt.kind.value} for doubt in distinct],
        "doubts": [str(doubt) for doubt in distinct],
        "reservations": [str(doubt) for doubt in distinct if doubt.is_reservation],
    }


def doubts_of(*results: Mapping[Any, Any]) -> list[Doubt]:
    """Return the distinct doubts of some results, given the attributes of each."""
    return list(dict.fromkeys(doubt for attrs in results for doubt in _stored(attrs)))


def _stored(attrs: Mapping[Any, Any]) -> list[Doubt]:
    if "doubt_records" in attrs:
        return [Doubt(**each | {"kind": Kind(each["kind"])}) for each in attrs["doubt_records"]]
    reservations = attrs.get("reservations", ())
    return [
        Doubt(Kind.SUSPECT_EMULATOR if sentence in reservations else Kind.UNKNOWN, sentence, "")
        for sentence in attrs.get("doubts", ())
    ]
