"""A study's results in the Prefect UI, and its events."""

import html
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.sorting import ArtifactSort
from prefect.events import emit_event
from prefect.runtime import flow_run, task_run

from uqcore.report.sections import Section, cell
from uqcore.settings import digest
from uqcore.stages.summary import Table
from uqcore.store.overview import attributes
from uqcore.study.steps.reporting import section_of
from uqcore.study.study import Study
from uqcore.wording import with_unit
from uqflow.tasks.server import attempt

MOST_CHARACTERS = 900_000  # Prefect Cloud refuses a request of about a megabyte
_MOST_LINES = 50
POSTED: dict[str, UUID] = {}
"""By its key, the artifact that shows a result as it now stands."""
_ACTIVE = re.compile(r"[\\`*_\[\]|~#$@]|^[-+=]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.")


def text(words: object) -> str:
    """Escape all that Markdown or HTML could act on, and cut what is too long to read."""
    words = " ".join(str(words).split())
    words = words if len(words) <= 1000 else f"{words[:1000]}…"
    return _ACTIVE.sub(r"\\\g<0>", html.escape(words, quote=False))


def key(study: Study, name: str) -> str:
    """Return the key under which the UI lists each version of a result."""
    label = f"{study.name[:40]}-{digest(str(study.shelf.path))[:4]}-{name}"
    return re.sub("[^a-z0-9]+", "-", label.lower()).strip("-")


def table(content: Table) -> str:
    header, *rows = (
        [text(with_unit(cell(name), unit)), *(text(cell(value)) for value in values)]
        for (name, *values), unit in zip(
            (content.header, *content.rows[:_MOST_LINES]),
            chain([""], content.units, repeat("")),
            strict=False,
        )
    )
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    if len(content.rows) > _MOST_LINES:
        lines.append(f"\nThe report has all {len(content.rows):,} rows.")
    if content.caption:
        lines.append(f"\n{text(content.caption)}")
    return "\n".join([f"### {text(content.title)}\n", *lines])


def doubts(sentences: Sequence[str]) -> list[str]:
    return [f"> **Do not rely on this yet.** {text(doubt)}" for doubt in sentences[:_MOST_LINES]]


def notes(warnings: Sequence[str]) -> list[str]:
    return [f"> **Note.** {text(warning)}" for warning in warnings]


def bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {text(sentence)}" for sentence in sentences[:_MOST_LINES])


def _blocks(section: Section, said: Collection[str]) -> Iterator[str]:
    summary = section.summary
    unsaid = [doubt for doubt in summary.doubts if doubt not in said]
    yield from (f"## {text(section.title)}", *doubts(unsaid), bullets(summary.findings))
    yield from notes(summary.warnings)
    yield from map(table, summary.tables)
    for picture in section.pictures:
        images = " ".join(f"![plot]({image})" for image in picture.images)
        yield f"### {text(picture.figure.title)}\n\n{images}\n\n{text(picture.figure.caption)}"


def markdown(section: Section, said: Collection[str] = ()) -> str:
    """Return a section, less the doubts that were `said` above it."""
    return within_size(_blocks(section, said))


def within_size(blocks: Iterable[str]) -> str:
    """Join as many blocks of Markdown as an artifact can hold."""
    shown, size, left_out = [], 0, 0
    for block in blocks:
        if size + len(block) > MOST_CHARACTERS:
            left_out += 1
        else:
            shown.append(block)
            size += len(block) + 2
    return "\n\n".join(
        shown + [f"The report has {left_out} more tables and plots."] * (left_out > 0)
    )


def post(study: Study, name: str, data: object, description: str, kind: str = "markdown") -> UUID:
    """Keep one artifact of this name up to date in the flow run, also once that is resumed."""
    label, run = key(study, name), {"flow_run_id": flow_run.id, "task_run_id": task_run.id}
    owner = "flow_run_id" if flow_run.id else "task_run_id"
    own = ArtifactFilter.model_validate({"key": {"any_": [label]}, owner: {"any_": [run[owner]]}})
    client = get_client(sync_client=True)
    for posted in client.read_artifacts(artifact_filter=own, limit=1):
        client.update_artifact(posted.id, ArtifactUpdate(data=data, description=description))
        return posted.id
    new = ArtifactCreate(key=label, type=kind, data=data, description=description, **run)
    return client.create_artifact(new).id


def post_version(
    study: Study, name: str, state: object, draw: Callable[[], tuple[str, str]]
) -> None:
    """Post a title and Markdown that depend on `state` alone, unless the server has just these."""
    version, label = f"version {digest(state)[:8]}", key(study, name)
    missing = []
    POSTED.pop(label, None)

    def look() -> None:
        latest = get_client(sync_client=True).read_artifacts(
            artifact_filter=ArtifactFilter(key=ArtifactFilterKey(any_=[label])),
            sort=ArtifactSort.CREATED_DESC,
            limit=1,
        )
        if latest and version in (latest[0].description or ""):
            POSTED[label] = latest[0].id
        else:
            missing.append(label)

    def send() -> None:
        POSTED[label] = post(study, name, content, f"{title}, {version}")

    attempt(look)
    if missing:
        title, content = draw()
        attempt(send)


def publish(study: Study, name: str) -> None:
    """Show a stored result."""

    def draw() -> tuple[str, str]:
        section = section_of(study, name)
        return section.title, markdown(section)

    post_version(study, name, attributes(study.shelf, name), draw)


def emit(
    study: Study, event: str, payload: Mapping[str, object], labels: Mapping[str, str] = {}
) -> None:
    """Emit an event of the study. An automation can choose by its `labels`."""
    resource = {
        "prefect.resource.id": f"uqflow.study.{study.name}",
        "prefect.resource.name": study.name,
        **labels,
    }
    emit_event(f"uqflow.{event}", resource, payload={**payload, "report": str(study.shelf.report)})


def announce(study: Study, name: str) -> None:
    """Emit the alerts of a new result as events, such as `uqflow.validation.failed`."""
    for alert, sentence in section_of(study, name).summary.alerts:
        emit(study, alert, {"message": sentence, "stage": name})
