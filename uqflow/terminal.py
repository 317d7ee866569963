"""What the commands print. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from uqcore.stages.doubts import doubts_of
from uqcore.store import overview
from uqcore.store.folder import StudyFolder
from uqcore.store.overview import StageState
from uqcore.store.runs.leases import holder

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FINDINGS = 3
_EDITS = 8


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("", str(text)), style)


def say(text: object, style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(text, style), soft_wrap=True)


def print_rows(rows: list[tuple[str, Text]]) -> None:
    console, indent = Console(), 2 + max(len(label) for label, _ in rows)
    for label, text in rows:
        lines = (
            text.wrap(console, max(20, console.width - indent)) if console.is_terminal else [text]
        )
        for index, line in enumerate(lines):
            console.print(plain(("" if index else label).ljust(indent), "bold"), end="")
            console.print(line, soft_wrap=True)


def doubts(folder: StudyFolder, *, grave: bool = False) -> list[str]:
    """Return the reasons not to trust the study's results, or only those that are `grave`."""
    done = [
        name for name, state in overview.read_plan(folder)[0].items() if state == StageState.DONE
    ]
    found = doubts_of(*(overview.attributes(folder, name) for name in done))
    return [str(doubt) for doubt in found if not (grave and doubt.is_reservation)]


def show_status(folder: StudyFolder, edits: Sequence[str] = ()) -> None:
    """`edits` are the keys and files that have changed since the answers were computed."""
    tally, running = overview.read_tally(folder), holder(folder.locks)
    counts = f"{tally.done} done, {tally.failed} failed, {tally.running} running"
    rows = [("runs", plain(counts + f", {tally.pending} pending" * bool(tally.pending)))]
    if tally.failed and (failure := overview.attributes(folder, "runs").get("commonest_failure")):
        rows.append(("", plain(f"The commonest failure: {failure}", "yellow")))
    activities = overview.read_activities(folder) if running else {}
    for name, state in overview.read_plan(folder)[0].items():
        result = overview.attributes(folder, name)
        if name in activities:
            rows.append((name, plain(activities[name])))
            continue
        if state != StageState.DONE or not result:
            rows.append((name, plain(state, "red" if state == StageState.FAILED else "dim")))
            continue
        lines = [plain(finding) for finding in result["findings"][:_FINDINGS]] or [plain("done")]
        lines += [plain(f"Note: {warning}", "yellow") for warning in result["warnings"][:_FINDINGS]]
        lines += [plain("In doubt: see below.", "red")] * bool(result["doubts"])
        rows += [(name if i == 0 else "", line) for i, line in enumerate(lines)]
    rows += [(name, plain(activities[name])) for name in ("search", "report") if name in activities]
    print_rows(rows)
    for doubt in doubts(folder):
        say(f"Do not rely on this yet: {doubt}", "red")
    if edits:
        named = ", ".join(edits[:_EDITS]) + ", ..." * (len(edits) > _EDITS)
        say(f"These answers are out of date. Changed since they were computed: {named}", "yellow")
    if running:
        say(f"The study is running, as process {running['pid']}.")
    elif edits:
        say("`uqflow run` brings them up to date.", "yellow")
    elif folder.report.exists() and overview.report_is_outdated(folder):
        say(f"The report is older than these results: {folder.report}", "yellow")
        say("`uqflow run` brings it up to date.", "yellow")
    elif folder.report.exists():
        say(f"Report: {folder.report}")
