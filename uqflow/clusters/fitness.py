"""Whether a cluster has what a study needs, as one of its workers finds it."""

import pickle
import secrets
import shutil
import time
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from uqcore import __version__
from uqcore.errors import UqflowError
from uqcore.runner.worker.remote import perform
from uqcore.runner.worker.survey import ANSWER, QUESTION, Survey, software, survey
from uqcore.store.files import LONGEST_LAG, read_json, scratch_name, wait_for, write_json
from uqcore.study.steps.simulating import setup_of
from uqcore.study.study import Study
from uqcore.wording import duration
from uqflow.clusters.roster import Member, Roster, WorkerLost

_MOST_SKEW = 30.0  # seconds; with much more, `status` takes a live run for dead


class Grade(StrEnum):
    """Each is the colour in which it is shown."""

    GOOD = "green"
    DOUBTFUL = "yellow"
    BAD = "red"


class Finding(NamedTuple):
    subject: str
    grade: Grade
    text: str


def examine(study: Study, roster: Roster, member: Member) -> list[Finding]:
    """Test a worker that has joined, and so has the right version and sees the folder."""
    place, question = scratch_name(study.folder.report), {"token": secrets.token_hex(8)}
    try:
        write_json(place / QUESTION, question)
        call = pickle.dumps(partial(survey, place, setup_of(study).simulator))
        try:
            found: Survey = roster.submit(member, perform, call, f"survey{place.stem}").result()
            asked = time.time()
            clock = roster.client.run(time.time, workers=[member.address])[member.address]
        except (WorkerLost, OSError) as error:
            raise UqflowError(f"The trial's worker was lost: {error}. Try again.") from None
        except (ImportError, AttributeError, TypeError) as error:
            raise UqflowError(
                f"The worker cannot load the study ({error}). Install the driver's uqflow and "
                "packages in the workers' Python."
            ) from None
        skew = clock - (asked + time.time()) / 2
        is_seen = bool(found.refused) or wait_for(lambda: read_json(place / ANSWER) == question)
    finally:
        shutil.rmtree(place, ignore_errors=True)
    assert roster.client.scheduler
    route = f"{found.host} and {roster.client.scheduler.address} reach each other"
    return [
        Finding("route", Grade.GOOD, route),
        _of_folder(found, is_seen),
        _of_software(found),
        _of_solver(found),
        _of_clocks(found, skew),
        *_of_files(found),
    ]


def _of_folder(found: Survey, is_seen: bool) -> Finding:
    if is_seen:
        return Finding("folder", Grade.GOOD, f"is the same on {found.host}")
    text = (
        f"What {found.host} wrote is not seen here after {duration(LONGEST_LAG)}. Put the study on "
        "a file system that is shared, not copied, or have its caches shortened (`actimeo`)."
    )
    return Finding("folder", Grade.BAD, text)


def _of_software(found: Survey) -> Finding:
    differences = [
        f"{name} is {found.software[name]} there and {ours} here"
        for name, ours in software().items()
        if found.software[name] != ours
    ]
    if not differences:
        return Finding("uqflow", Grade.GOOD, f"is the same {__version__}")
    remedy = "Use one installation for both: see `cluster.python`, or `cluster.image`."
    return Finding("uqflow", Grade.BAD, f"{'; '.join(differences)}. {remedy}")


def _of_solver(found: Survey) -> Finding:
    if not found.lack:
        return Finding("solver", Grade.GOOD, "lacks nothing that shows before a run")
    remedy = "Install it for the workers, or load it in `cluster.setup`."
    return Finding("solver", Grade.BAD, f"On {found.host}: {found.lack} {remedy}")


def _of_clocks(found: Survey, skew: float) -> Finding:
    gaps = {"this machine's": skew, "the file system's": -found.file_skew}
    wrong = [
        f"{duration(abs(gap))} {'ahead of' if gap > 0 else 'behind'} {whose}"
        for whose, gap in gaps.items()
        if abs(gap) > _MOST_SKEW
    ]
    if not wrong:
        return Finding("clocks", Grade.GOOD, f"agree within {_MOST_SKEW:g} s")
    text = (
        f"That of {found.host} is {' and '.join(wrong)}. No run is lost by it, but `status` and "
        "the runs' times will be wrong. Have the site synchronise them."
    )
    return Finding("clocks", Grade.DOUBTFUL, text)


def _of_files(found: Survey) -> Iterator[Finding]:
    remedy = "Set `store` to a folder on another shared file system"
    for operation, error in found.refused.items():
        yield Finding("files", Grade.BAD, f"{found.host} cannot {operation}: {error}. {remedy}.")
    for operation, error in found.limited.items():
        text = f"{found.host} cannot {operation} there: {error}. {remedy}, if a run must."
        yield Finding("files", Grade.DOUBTFUL, text)
    if not (found.refused or found.limited):
        yield Finding("files", Grade.GOOD, "can be created, appended to, dated and renamed")
