"""Keeping the audit trail's entries."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

from uqcore import __version__
from uqcore.settings import file_digest
from uqcore.spec.source import Source
from uqcore.store.versions import trail
from uqcore.store.versions.trail import Update
from uqcore.study.audit.edits import READ, differing, key_digests
from uqcore.study.audit.materials import Found, named_by, read_by
from uqcore.study.study import Study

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

    def meanings(update: Update) -> dict[str, str]:
        return {
            name: each.meaning
            for name, each in update.files.items()
            if each.meaning and (each.role != READ or name in both)
        }

    changed = differing(before.keys, now.keys) + differing(meanings(before), meanings(now))
    if not changed and (before.simulator, before.identity) != (now.simulator, now.identity):
        changed.append("the simulator")
    if before.uqflow != now.uqflow:
        changed.append(f"uqflow (to {now.uqflow})")
    return list(dict.fromkeys(changed))
