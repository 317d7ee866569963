"""The report: one HTML file with its pictures inside it."""

import base64
import hashlib
import html
import platform
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from importlib.resources import files
from itertools import chain

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqcore.report.answers import Answer, Tone, answer_of
from uqcore.report.sections import Section, cell, csv_address, is_crowded
from uqcore.report.sliders import Sliders
from uqcore.report.terms import terms_in
from uqcore.stages.doubts import Doubt
from uqcore.stages.summary import Table
from uqcore.wording import with_unit

_MOST_STEPS = 3  # a longer list hides which to take first
_SLIDER_SCRIPTS = ("graph.js", "sliders.js")


@dataclass(frozen=True)
class Page:
    """All that a report shows."""

    name: str
    sections: Sequence[Section]
    """Those that answer the study's questions come first."""
    errors: Mapping[str, str]
    """Why a stage could not finish, by its title."""
    provenance: Mapping[str, str]
    settings: str
    sliders: Sliders | None = None
    raised: Sequence[Doubt] = ()
    """The results' doubts, the earliest stage's first. A user's section has only sentences."""
    trail: Sequence[Table] = ()
    """The audit trail, for the Provenance."""
    rests_on: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The sections that each is built on, by name."""
    meanings: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The unit and the description of each scenario, and of the inputs and outputs with one."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The unit of each input, output and scenario."""
    inputs: Table | None = None
    emulated: str = "the simulator"
    """What the sliders predict."""

    @cached_property
    def answers(self) -> list[Answer]:
        """What opens the report. A study with no question opens with its first finding."""
        found = [section for section in self.sections if section.summary.findings]
        answers = []
        for section in [each for each in found if each.is_answer] or found[:1]:
            supports = [s for s in self.sections if s.name in self.rests_on.get(section.name, ())]
            answers.append(answer_of(section, supports, self.raised))
        return answers

    @property
    def point(self) -> dict[str, float]:
        """The inputs at the answers. Where two give the same input, the first holds."""
        return dict(pair for section in reversed(self.sections) for pair in section.summary.point)

    def not_in_answers(self, sentences: Sequence[str]) -> list[str]:
        """Return those sentences of the verdict that no answer has beside it."""
        said = {reason for answer in self.answers for reason in answer.reasons}
        return [sentence for sentence in sentences if sentence not in said]

    def explained(self, text: str | None = None) -> list[tuple[str, str]]:
        """Return the labels and descriptions of the names in a text, or of all names."""
        return [
            (with_unit(name, unit), description)
            for name, (unit, description) in self.meanings.items()
            if text is None or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
        ]

    @cached_property
    def first_explained(self) -> list[list[tuple[str, str]]]:
        """For each answer, the names that it is the first to use. The last entry has the rest."""
        shares: list[list[tuple[str, str]]] = []
        for text in (*(" ".join(answer.headlines) for answer in self.answers), None):
            shares.append([pair for pair in self.explained(text) if pair not in chain(*shares)])
        return shares

    @property
    def terms(self) -> list[tuple[str, str]]:
        return terms_in(" ".join([*(section.words for section in self.sections), *self.doubts]))

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(d for section in self.sections for d in section.summary.doubts))

    @property
    def causes(self) -> list[str]:
        """The doubts without their remedies, which are often shared and are in `next_steps`."""
        causes = {str(doubt): doubt.cause for doubt in self.raised}
        return [causes.get(sentence, sentence) for sentence in self.doubts]

    @property
    def cautions(self) -> int:
        return sum(len(section.summary.warnings) for section in self.sections)

    @property
    def assurances(self) -> list[str]:
        return [sentence for section in self.sections for sentence in section.summary.assurances]

    @property
    def untested(self) -> list[str]:
        return [sentence for section in self.sections for sentence in section.summary.untested]

    @property
    def verdict(self) -> str:
        if self.doubts or self.errors:
            return "Do not rely on this yet." if self.doubts else "This study is not complete."
        if self.untested:
            return "No check has raised a doubt, but not everything was tested."
        if self.assurances:
            return "You can rely on this study, as far as what it assumes is right."
        return "No check has raised a doubt, but no fresh runs have tested the answers."

    @property
    def tone(self) -> Tone:
        if self.doubts or self.errors:
            return Tone.DOUBT
        if self.untested:
            return Tone.WARNING
        return Tone.SOUND if self.assurances else Tone.NEUTRAL

    @property
    def next_steps(self) -> list[str]:
        """What to do next: every remedy, and then other advice as far as there is room."""
        steps = list(dict.fromkeys(doubt.remedy for doubt in self.raised if doubt.remedy))
        # Advice that is drawn from an answer waits until the answer can be trusted.
        advising = [section for section in self.sections if section.diagnostic or not self.raised]
        advice = dict.fromkeys(step for section in advising for step in section.summary.advice)
        if self.errors:
            steps.insert(0, "Mend what stopped the stages above, and run the study again.")
        steps += list(advice)[: max(0, _MOST_STEPS - len(steps))]
        if self.doubts and not steps:
            return ["Settle the doubts above, and run the study again. Its runs are kept."]
        if steps or self.assurances:
            return steps or ["No further runs are called for."]
        return ["You can use each answer, within its interval. No more runs are needed for that."]


def _prose(text: str) -> str:
    """Escape a sentence, set `keys` as code, and keep numbers such as 1e-7 on one line."""
    marked = re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
    return re.sub(r"\b\d[\d.]*e-\d+", r'<span class="whole">\g<0></span>', marked)


def _named(text: str, page: Page) -> str:
    """Do as `_prose`, set the study's names apart, and keep a unit on its number's line."""
    names = sorted((name for name in page.names if len(name) > 1), key=len, reverse=True)
    units = [re.escape(unit) for unit in page.names.values() if unit]
    if units:
        text = re.sub(rf"(?<=[\d)]) (?=(?:{'|'.join(units)})(?!\w))", "\N{NO-BREAK SPACE}", text)
    # The parts of a split by a pattern with one group are in turn plain text and a match.
    parts = re.split(
        rf"(`[^`]+`|(?<!\w)(?:{'|'.join(map(re.escape, names)) or '(?!)'})(?!\w))", text
    )
    return "".join(f"<var>{html.escape(p)}</var>" if p in names else _prose(p) for p in parts)


def render_page(page: Page, template: str = "report.html.j2") -> str:
    pages = Environment(
        loader=PackageLoader("uqcore.report", "web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"cell": cell, "prose": _prose, "csv": csv_address, "crowded": is_crowded}
    pages.filters["named"] = partial(_named, page=page)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "xarray"))
    software = f"Python {platform.python_version()}, {libraries}"
    scripts = ["report.js", "choices.js", *(_SLIDER_SCRIPTS if page.sliders else ())]
    script = "\n".join((files("uqcore.report") / "web" / name).read_text() for name in scripts)
    return pages.get_template(template).render(
        page=page,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        provenance={**page.provenance, "Libraries": software},
    )
