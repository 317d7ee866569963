"""Each question's present answer and error, in the Prefect UI's log and as an artifact."""

from weakref import WeakKeyDictionary

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from uqcore.study.board import Board
from uqcore.study.study import Study
from uqflow.tasks.artifacts import bullets, key
from uqflow.tasks.server import attempt

_shown = WeakKeyDictionary[Board, dict[str, str]]()


def show_standings(study: Study) -> None:
    """Show what has changed since the last call."""
    now, before = dict(study.board.standings), _shown.get(study.board, {})
    if now == before:
        return
    _shown[study.board] = now
    for name, standing in now.items() - before.items():
        get_run_logger().info("%s: %s", name, standing)
    lines = bullets([f"{name}: {standing}" for name, standing in now.items()])
    attempt(lambda: create_markdown_artifact(lines, key(study, "search"), "The search so far"))
