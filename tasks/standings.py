"""Each question's present answer and error, in the Prefect UI's log and as an artifact."""

from typing import cast
from uuid import UUID
from weakref import WeakKeyDictionary

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.actions import ArtifactUpdate

from uqcore.study.board import Board
from uqcore.study.study import Study
from uqflow.tasks.artifacts import bullets, key
from uqflow.tasks.server import attempt

_shown = WeakKeyDictionary[Board, dict[str, str]]()
_artifacts = WeakKeyDictionary[Board, UUID]()


def show_standings(study: Study) -> None:
    """Show what has changed since the last call."""
    now, before = dict(study.board.standings), _shown.get(study.board, {})
    if now == before:
        return
    _shown[study.board] = now
    for name, standing in now.items() - before.items():
        get_run_logger().info("%s: %s", name, standing)
    lines = bullets([f"{name}: {standing}" for name, standing in now.items()])
    attempt(lambda: _post(study, lines))


def _post(study: Study, lines: str) -> None:
    """Keep one artifact up to date, since one for each look would fill the flow's graph."""
    if posted := _artifacts.get(study.board):
        with get_client(sync_client=True) as client:
            client.update_artifact(posted, ArtifactUpdate(data=lines))
    else:
        made = create_markdown_artifact(lines, key(study, "search"), "The search so far")
        _artifacts[study.board] = cast(UUID, made)
