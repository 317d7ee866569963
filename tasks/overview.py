"""The artifact that opens a study in the Prefect UI: what went wrong, then what was found."""

from collections.abc import Iterator, Mapping, Sequence

from prefect.artifacts import create_markdown_artifact
from prefect.settings import get_current_settings

from uqcore.stages.doubts import doubts_of
from uqcore.store.overview import attributes
from uqcore.study.steps.computing import stage_of
from uqcore.study.steps.reporting import section_of
from uqcore.study.study import Study
from uqflow.tasks.artifacts import POSTED, bullets, doubts, key, notes, table, text, within_size
from uqflow.tasks.server import attempt

_HEADLINES = 3


def _home() -> str:
    """Return the start of a link from one page of the UI to another.

    A server's address may not last, or may not be the browser's, so its links are relative: every
    page that shows an artifact lies two levels down. A workspace in Prefect Cloud has one address.
    """
    settings = get_current_settings()
    ui, cloud = settings.ui_url or "", settings.cloud.ui_url
    return ui.rstrip("/") if cloud and ui.startswith(cloud) else "../.."


def _heading(study: Study, name: str, title: str) -> str:
    artifact = POSTED.get(key(study, name))
    return f"### [{title}]({_home()}/artifacts/artifact/{artifact})" if artifact else f"### {title}"


def _blocks(study: Study, names: Sequence[str], errors: Mapping[str, str]) -> Iterator[str]:
    yield from (f"## {text(study.name)}", f"The full report is {text(study.shelf.report)}")
    results = {name: attributes(study.shelf, name) for name in names}
    yield from doubts([str(doubt) for doubt in doubts_of(*results.values())])
    for name, reason in errors.items():
        yield f"> **{stage_of(study, name).title} could not finish.** {text(reason)}"
    runs = section_of(study, "runs").summary
    yield from (_heading(study, "runs", "Runs"), bullets(runs.findings), *notes(runs.warnings))
    for name, said in results.items():
        yield _heading(study, name, stage_of(study, name).title)
        yield from (bullets(said["findings"][:_HEADLINES]), *notes(said["warnings"]))
    yield from map(table, runs.tables)


def publish_overview(study: Study, names: Sequence[str], errors: Mapping[str, str]) -> None:
    """Show each result's headlines and warnings, with a link to the plots of this very version."""
    content = within_size(_blocks(study, names, errors))
    attempt(lambda: create_markdown_artifact(content, key(study, "report"), "Findings"))


def publish_notice(study: Study, notice: str) -> None:
    """Show what became of the earlier runs after an edit."""
    attempt(lambda: create_markdown_artifact(text(notice), key(study, "notice"), "Notice"))
