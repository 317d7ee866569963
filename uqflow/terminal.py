"""What the commands print. Users' text is never read as markup or as terminal codes."""

import re
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from uqcore.stages.doubts import doubts_of
from uqcore.status import Status
from uqcore.store import overview
from uqcore.store.folder import StudyFolder
from uqcore.store.leases import holder
from uqcore.store.overview import StageState

if TYPE_CHECKING:
    from uqcore.study.study import Study

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FINDINGS = 3


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("", str(text)), style)


def say(text: object, style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(text, style), soft_wrap=True)


def _print_rows(rows: list[tuple[str, Text]]) -> None:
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


def show_status(folder: StudyFolder) -> None:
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
    _print_rows(rows)
    for doubt in doubts(folder):
        say(f"Do not rely on this yet: {doubt}", "red")
    if running:
        say(f"The study is running, as process {running['pid']}.")
    elif folder.report.exists() and overview.report_is_outdated(folder):
        say(f"The report is older than these results: {folder.report}", "yellow")
        say("`uqflow run` brings it up to date.", "yellow")
    elif folder.report.exists():
        say(f"Report: {folder.report}")


def show_plan(study: "Study") -> None:
    from uqcore.study.changes import unsettled_change, unsettled_inputs
    from uqcore.study.outlook import outlook
    from uqcore.study.readiness import obstacles
    from uqcore.study.steps.datasets import outcomes_of
    from uqcore.study.steps.planning import planned_points, proposers
    from uqcore.study.steps.readings import accounts_of, cautions_of

    problem, space = study.problem, study.problem.space
    inputs = [item.name + " (control)" * item.control for item in space.inputs if not item.array]
    inputs += [f"{name} ({len(columns):,} values)" for name, columns in space.arrays.items()]
    inputs += [f"{name} = {formula.text}" for name, formula in space.derived.items()]
    if fidelity := space.fidelity:
        inputs.append(f"{fidelity.name} (results are for {fidelity.levels[-1]})")
    inputs += [f"{name} = {value}" for name, value in space.fixed.items()]
    outputs = [
        name + f" ({' x '.join(map(str, output.shape))})" * bool(output.dims)
        for name, output in problem.outputs.items()
    ]
    rows = [("inputs", ", ".join(inputs)), ("outputs", ", ".join(outputs))]
    if problem.observations:
        counts = (f"{len(data.values)} of {name}" for name, data in problem.observations.items())
        rows.append(("observations", ", ".join(counts)))
    rows.append(("stages", ", ".join(problem.stages)))
    wanted = [
        f"{'up to ' * stage.adaptive}{stage.most_runs(problem):,} for {stage.name}"
        for stage in proposers(study)
    ]
    if problem.budget is not None:
        wanted.append(f"within a budget of {problem.budget:,}")
    planned, records = planned_points(study), study.ledger.records
    made = [records[point.key] for point in planned if point.key in records]
    existing = f"{len(made):,} exist{'s' * (len(made) == 1)} already"
    if failed := sum(outcome.status != Status.OK for outcome in outcomes_of(problem, made)):
        existing += f", of which {failed:,} failed"
    rows.append(("runs", "; ".join(filter(None, [", ".join(wanted), existing]))))
    if search := outlook(study):
        rows.append(("search", str(search)))
    rows += [("" if k else "files", str(each)) for k, each in enumerate(accounts_of(study))]
    if problem.executable:
        rows.append(("cluster", study.settings.cluster.describe()))
    rows.append(("folder", str(study.folder.path)))
    say(f"{study.path.name} is valid.", "green")
    _print_rows([(label, plain(text)) for label, text in rows])
    for caution in (*cautions_of(study), *obstacles(study)):
        say(caution, "yellow")
    if change := unsettled_change(study) or unsettled_inputs(study):
        say(f"{change} See `--changed` in `uqflow run --help`.", "yellow")
