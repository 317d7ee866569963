"""The audit trail as a report shows it: names and hashes, and none of the source."""

from itertools import islice
from pathlib import Path

from uqcore.stages.summary import Table
from uqcore.store.folder import StudyFolder
from uqcore.store.versions import trail
from uqcore.store.versions.trail import Update
from uqcore.wording import counted, listing

_MOST_UPDATES = 20  # a study on a schedule can have thousands
_MOST_FILES = 100


def trail_tables(folder: StudyFolder) -> list[Table]:
    """Return the latest updates, and each version of their files."""
    latest = list(islice(trail.updates(folder), _MOST_UPDATES))
    if not latest:
        return []
    files = _file_rows(latest)
    return [
        Table(
            _title("Updates", len(latest), latest[0].number),
            ["update", "began (UTC)", "new runs", "simulator", "what changed"],
            list(map(_update_row, latest)),
        ),
        Table(
            _title("Files", _MOST_FILES, len(files)),
            ["file", "role", "last used in update", "SHA-256", "in the study folder"],
            files[:_MOST_FILES],
        ),
    ]


def _update_row(update: Update) -> tuple[int, str, int, str, str]:
    changed = listing(list(map(_shown, update.changed))) or "only the runs"
    if update.number == 1:
        earlier = f", after {counted(update.runs_before, 'run')}" if update.runs_before else ""
        changed = f"the trail begins{earlier}"
    version = update.simulator[:8]
    if update.identity != update.simulator:
        version += f", with the runs of {update.identity[:8]}"
    return (
        update.number,
        update.began[:16].replace("T", " "),
        max(0, update.runs_after - update.runs_before),
        version,
        changed if update.ended else f"{changed} (not finished)",
    )


def _file_rows(latest: list[Update]) -> list[tuple[str, str, int, str, str]]:
    """Return a row for each version: the latest first, and of those the data, which are fewer."""
    rows: dict[tuple[str, str], tuple[str, str, int, str, str]] = {}
    for update in latest:
        for sha256, name in update.imported.items():
            rows.setdefault((name, sha256), (name, "imported runs", update.number, sha256, "hash"))
        for name, each in sorted(update.files.items(), key=lambda item: bool(item[1].copy)):
            shown = "not shown" if each.guessable else each.sha256
            row = _shown(name), each.role, update.number, shown, "copy" if each.copy else "hash"
            rows.setdefault((name, each.sha256), row)
    return list(rows.values())


def _shown(name: str) -> str:
    """A reader of the report need not learn where on this machine a file is."""
    return Path(name).name if Path(name).is_absolute() else name


def _title(title: str, shown: int, total: int) -> str:
    return title if total <= shown else f"{title} ({shown} of {total:,})"
