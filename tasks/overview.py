"""The report in the Prefect UI: an overview of every update, and the full page of each version.

Markdown is the most that the UI shows, and it is behind the server's login. The UI refuses a page
of HTML, and the files that the server offers beside it need no login.
"""

from collections.abc import Iterator, Mapping, Sequence

from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from uqcore.report.page import Page
from uqcore.stages.doubts import doubts_of
from uqcore.stages.summary import Summary, Table
from uqcore.store.overview import attributes, read_plan
from uqcore.study.steps.computing import stage_of
from uqcore.study.steps.reporting import page_of, section_of
from uqcore.study.study import Study
from uqflow.tasks import artifacts, log
from uqflow.tasks.artifacts import bullets, doubts, key, notes, post, table, text, within_size
from uqflow.tasks.server import attempt

_FULL = "full-report"
_FINDINGS = 3


def _home() -> str:
    """Return the start of a link from one page of the UI to another.

    A server's address may not last, or may not be the browser's, so its links are relative: every
    page that shows an artifact lies two levels down. A workspace in Prefect Cloud has one address.
    """
    settings = get_current_settings()
    ui, cloud = settings.ui_url or "", settings.cloud.ui_url
    return ui.rstrip("/") if cloud and ui.startswith(cloud) else "../.."


def _link(study: Study, name: str, title: str) -> str:
    artifact = artifacts.POSTED.get(key(study, name))
    return f"[{title}]({_home()}/artifacts/artifact/{artifact})" if artifact else title


def _troubles(study: Study, names: Sequence[str], errors: Mapping[str, str]) -> Iterator[str]:
    yield from doubts(_doubts(study, names))
    for name, reason in errors.items():
        yield f"> **{stage_of(study, name).title} could not finish.** {text(reason)}"


def _doubts(study: Study, names: Sequence[str]) -> list[str]:
    return list(map(str, doubts_of(*(attributes(study.shelf, name) for name in names))))


def _overview(study: Study, page: Page, troubles: list[str]) -> Iterator[str]:
    """The answers come first, each with its verdict, as they do in the report."""
    yield from (f"## {text(study.name)}", f"**{_link(study, _FULL, 'Open the full report')}**")
    yield from troubles
    answers = {answer.section.name: answer for answer in page.answers}
    for section in sorted(page.sections, key=lambda section: section.name not in answers):
        yield f"### {_link(study, section.name, text(section.title))}"
        if answer := answers.get(section.name):
            yield bullets(answer.headlines)
            yield f"**{text(answer.verdict)}** {text(' '.join(answer.reasons))}"
        else:
            yield bullets(section.summary.findings[:_FINDINGS])
        yield from notes(section.summary.warnings)
        if section.name == "runs":
            yield from map(table, section.summary.tables)


def _full_report(study: Study, page: Page, troubles: list[str]) -> str:
    """Return the report's sections in its order. One that finds no room is linked."""
    verdict = troubles or [f"**{text(page.verdict)}**", bullets([*page.assurances, *page.untested])]
    opening = [f"# {text(study.name)}", *verdict, "## What to do next", bullets(page.next_steps)]
    provenance = Table("Provenance", ["what", "which"], list(page.provenance.items()))
    closing = [
        *map(table, [provenance, *page.trail]),
        f"The sliders, the downloads and the study file are in {text(study.shelf.report)}",
    ]
    blocks = [
        f"## {_link(study, section.name, text(section.title))}\n\n"
        f"{bullets(section.summary.findings)}\n\nThe heading leads to its tables and plots."
        for section in page.sections
    ]
    room = artifacts.MOST_CHARACTERS - sum(len(b) + 2 for b in (*opening, *blocks, *closing))
    for place, section in enumerate(page.sections):
        whole = artifacts.markdown(section, said=list(map(str, page.raised)))
        if len(whole) <= room:
            blocks[place], room = whole, room - len(whole)
    return within_size([*opening, *blocks, *closing])


def publish_report(
    study: Study, names: Sequence[str], errors: Mapping[str, str], own: Mapping[str, Summary]
) -> None:
    """Show the report that was just written, and log the failed runs and the doubts."""
    page, troubles = page_of(study, names, errors, own), [*_troubles(study, names, errors)]

    def draw() -> tuple[str, str]:
        return "The full report", _full_report(study, page, troubles)

    state = read_plan(study.shelf)[1], flow_run.id if own else ""
    artifacts.post_version(study, _FULL, state, draw)
    content = within_size(_overview(study, page, troubles))
    attempt(lambda: post(study, "report", content, "Start here: the findings, and the full report"))
    for warning in section_of(study, "runs").summary.warnings:
        log.warning(f"Runs: {warning}")
    for doubt in _doubts(study, names):
        log.warning(f"Do not rely on this yet: {doubt}")
    log.info(f"The report is under Artifacts, as {key(study, 'report')}.")


def publish_notice(study: Study, notice: str) -> None:
    """Show what became of the earlier runs after an edit."""
    attempt(lambda: post(study, "notice", text(notice), "Notice"))
