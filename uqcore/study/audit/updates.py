"""Keeping the audit trail's entries, and the tables in which a report shows them."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

from uqcore import __version__
from uqcore.settings import file_digest
from uqcore.spec.source import Source
from uqcore.stages.summary import Table, counted, listing
from uqcore.store import trail
from uqcore.store.folder import StudyFolder
from uqcore.store.trail import Update
from uqcore.study.audit.edits import READ, differing, key_digests
from uqcore.study.audit.materials import Found, named_by, read_by
from uqcore.study.study import Study

_MOST_UPDATES = 20  # in a report; a study on a schedule can have thousands
_MOST_FILES = 100
# A study's files are taken once, so that an edit while it runs is not credited with its answers.
_taken = WeakKeyDictionary[Source, tuple[dict[str, str], dict[str, Found]]]()


def note_update(study: Study, *, ended: bool = False, imported: Path | None = None) -> None:
    """Bring the trail up to date, before any run and once the answers have `ended`.

    An entry goes on until then, through any restart, unless the study is edited. Where nothing
    has changed and no run was added, nothing is written. The caller holds the folder's lock.
    """
    folder = study.folder
    if study.source not in _taken:
        _taken[study.source] = key_digests(study.source.data), named_by(study)
        for material, content, origin in _taken[study.source][1].values():
            if content is not None:
                trail.restrict(folder, material.copy, origin)
    keys, found = _taken[study.source]
    last, earlier, *_ = *islice(trail.updates(folder), 2), None, None
    now = _as_it_stands(study, keys, found, ended=ended)
    tables = {file_digest(imported): imported.name} if imported and imported.is_file() else {}
    now = replace(now, imported=(last.imported if last else {}) | tables)
    if last:
        now = _following(now, last, earlier)
        if now.number > last.number and not last.ended:  # it was given up, but made these runs
            trail.save(folder, replace(last, runs_after=now.runs_before))
    if now != last:
        for material, content, origin in found.values():
            if content is not None:
                trail.keep(folder, material.copy, content, origin)
        trail.save(folder, now)


def _following(now: Update, last: Update, earlier: Update | None) -> Update:
    """Return the entry that should be the latest: a new one, or `last` carried on or as it is."""
    changed = _changes(last, now)
    if not (last.ended or changed):
        carried = replace(now, number=last.number, began=last.began, runs_before=last.runs_before)
        return replace(carried, changed=_changes(earlier, now) if earlier else [])
    if not changed and (now.runs_after, now.imported) == (last.runs_after, last.imported):
        return last
    runs = last.runs_after if last.ended else now.runs_after
    return replace(now, number=last.number + 1, runs_before=runs, changed=changed)


def _as_it_stands(
    study: Study, keys: dict[str, str], found: dict[str, Found], *, ended: bool
) -> Update:
    study.ledger.refresh()
    time, runs = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", len(study.ledger.met)
    files = {name: each.material for name, each in found.items()}
    place = study.path if study.path.is_file() else study.directory
    return Update(
        number=1,
        began=time,
        ended=time if ended else "",
        runs_before=runs,
        runs_after=runs,
        changed=[],
        simulator=study.version,
        identity=study.identity,
        uqflow=__version__,
        study=os.path.relpath(place, study.folder.path),
        keys=keys,
        files=files | {name: each for name, each in read_by(study).items() if name not in files},
        imported={},
    )


def _changes(before: Update, now: Update) -> list[str]:
    """Name what differs. That a run was seen to read one more file, or not yet, is no change."""
    both = before.files.keys() & now.files.keys()

    def facts(update: Update) -> dict[str, str]:
        files = {
            name: each.meaning
            for name, each in update.files.items()
            if each.meaning and (each.role != READ or name in both)
        }
        versions = {"the simulator": update.simulator + update.identity, "uqflow": update.uqflow}
        return files | versions

    changed = differing(before.keys, now.keys) + differing(facts(before), facts(now))
    return list(dict.fromkeys(changed))


def trail_tables(folder: StudyFolder) -> list[Table]:
    """Return the latest updates, and the names and hashes of the last one's files."""
    latest = list(islice(trail.updates(folder), _MOST_UPDATES))
    if not latest:
        return []
    last = latest[0]
    files = [
        (_shown(name), each.role, "private" if each.guessable else each.sha256, bool(each.copy))
        for name, each in last.files.items()
    ]
    files += [(name, "imported runs", sha256, False) for sha256, name in last.imported.items()]
    files.sort(key=lambda row: row[-1])  # the data first
    return [
        Table(
            _title("Updates", len(latest), last.number),
            ["update", "began (UTC)", "new runs", "simulator", "what changed"],
            list(map(_row, latest)),
        ),
        Table(
            _title(f"Files of update {last.number}", _MOST_FILES, len(files)),
            ["file", "role", "SHA-256", "in the study folder"],
            [(*row, "copied" if kept else "hash only") for *row, kept in files[:_MOST_FILES]],
        ),
    ]


def _row(update: Update) -> tuple[int, str, int, str, str]:
    changed = listing(list(map(_shown, update.changed))) or "only the runs"
    if update.number == 1:
        earlier = f", after {counted(update.runs_before, 'run')}" if update.runs_before else ""
        changed = f"the trail begins{earlier}"
    version = f"v{update.simulator[:8]}"
    if update.identity != update.simulator:
        version += f", with the runs of v{update.identity[:8]}"
    return (
        update.number,
        update.began[:16].replace("T", " "),
        max(0, update.runs_after - update.runs_before),
        version,
        changed if update.ended else f"{changed} (not finished)",
    )


def _shown(name: str) -> str:
    """A reader of the report need not learn where on this machine a file is."""
    return Path(name).name if Path(name).is_absolute() else name


def _title(title: str, shown: int, total: int) -> str:
    return title if total <= shown else f"{title} ({shown} of {total:,})"
