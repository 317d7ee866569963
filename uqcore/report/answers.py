"""The report's opening: each answer, with how far it can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from uqcore.report.sections import Section
from uqcore.stages.doubts import Doubt
from uqcore.wording import listing


class Tone(StrEnum):
    """The colour of a verdict, as a class in `web/report.css`."""

    SOUND = "sound"
    NEUTRAL = "neutral"
    WARNING = "warning"
    DOUBT = "doubt"


@dataclass(frozen=True)
class Answer:
    section: Section
    tone: Tone
    verdict: str
    reasons: Sequence[str]

    @property
    def headlines(self) -> Sequence[str]:
        return self.section.summary.headlines or self.section.summary.findings[:1]


def answer_of(section: Section, supports: Sequence[Section], raised: Sequence[Doubt]) -> Answer:
    """Judge a result by its own doubts and tests, or else by those of the results it rests on."""
    summary = section.summary
    if summary.doubts:
        reasons = [doubt.cause for doubt in raised if doubt.stage == section.name]
        if len(reasons) < len(summary.doubts):
            reasons.append("What it rests on is in doubt.")
        return Answer(section, Tone.DOUBT, "In doubt.", reasons)
    if summary.untested:
        verdict = "Partly tested." if summary.assurances else "Untested."
        return Answer(section, Tone.WARNING, verdict, [*summary.assurances, *summary.untested])
    if summary.assurances:
        return Answer(section, Tone.SOUND, "Tested.", summary.assurances)
    tested = [each.title for each in supports if each.summary.assurances]
    basis = f"The method behind this answer passed its tests: see {listing(tested)}."
    reasons = [basis] if tested else []
    if gaps := [sentence for each in supports for sentence in each.summary.untested]:
        return Answer(
            section, Tone.WARNING, "Partly tested." if tested else "Untested.", [*reasons, *gaps]
        )
    if tested:
        return Answer(section, Tone.SOUND, "Tested indirectly.", reasons)
    return Answer(section, Tone.NEUTRAL, "Not confirmed by fresh runs.", section.passed)
