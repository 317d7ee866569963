"""Gathering a study's results for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from uqcore import __version__
from uqcore.report.page import Page, render_page
from uqcore.report.runs import summarise_runs
from uqcore.report.sections import Section
from uqcore.report.sliders import Sliders, sliders_of
from uqcore.settings import digest
from uqcore.stages.base import Trait
from uqcore.stages.doubts import doubts_of
from uqcore.stages.summary import Summary, Table
from uqcore.store import overview
from uqcore.store.files import atomic
from uqcore.store.overview import StageState
from uqcore.study.audit.tables import trail_tables
from uqcore.study.exchange.disclosure import shown_runs, shown_settings
from uqcore.study.exchange.portable import handover_of
from uqcore.study.solvers import environments_of
from uqcore.study.steps.computing import result_of, stage_of, summary_of
from uqcore.study.steps.readings import accounts_of, cautions_of
from uqcore.study.study import Study

_LAYOUT = 7  # raised when a change to the page should rewrite reports that exist


def section_of(study: Study, name: str) -> Section:
    """Return a stored result as it is shown. Its figures are drawn at most once."""
    result = result_of(study, name)
    if name == "runs":
        summary = summarise_runs(shown_runs(study, result.to_dataset()), study.problem)
        read = [(account.file, " ".join(account.facts)) for account in accounts_of(study)]
        tables = [Table("How the files were read", ["file", "reading"], read)] if read else []
        summary += Summary(warnings=cautions_of(study), tables=tables)
        return Section(name, "Runs", summary, diagnostic=True)
    key = name, result.attrs["digest"]
    if key not in study.drawn:
        stage = stage_of(study, name)
        diagnostic = Trait.DIAGNOSTIC in stage.traits
        study.drawn[key] = Section(name, stage.title, summary_of(study, name), diagnostic)
    return study.drawn[key]


def write_report(
    study: Study,
    names: Sequence[str],
    errors: Mapping[str, str],
    own: Mapping[str, Summary] | None = None,
) -> Path:
    """Report the named results, why any stage could not finish, and a user's `own` sections.

    Those are not part of the report's digest, so they stay until a result changes.
    """
    shelf, stages = study.shelf, study.problem.stages
    names = [name for name in stages if name in names]
    results = [overview.attributes(shelf, name) for name in ("runs", *names)]
    read = list(map(str, [*accounts_of(study), *trail_tables(study.folder)]))
    state = digest(results, errors, __version__, _LAYOUT, shown_settings(study), read)
    if own or overview.read_plan(shelf)[1] != state or not shelf.report.exists():
        with study.board.working("report", "drawing the figures"):
            page = page_of(study, names, errors, own or {})
            html = render_page(replace(page, sliders=_sliders(study, names)))
        with atomic(shelf.report) as file:
            file.write(html.encode(errors="replace"))
    states = dict.fromkeys(stages, StageState.WAITING) | dict.fromkeys(names, StageState.DONE)
    overview.save_plan(shelf, states | dict.fromkeys(errors, StageState.FAILED), state)
    overview.note_reported(shelf)
    return shelf.report


def _sliders(study: Study, names: Sequence[str]) -> Sliders | None:
    if "emulator" not in names:
        return None
    try:
        return sliders_of(handover_of(study))
    except Exception as error:  # the rest of the report is worth more than this panel
        return Sliders(notes=[f"The sliders could not be made: {error!r}"])


def page_of(
    study: Study, names: Sequence[str], errors: Mapping[str, str], own: Mapping[str, Summary]
) -> Page:
    sections = [section_of(study, name) for name in (*_by_interest(study, names), "runs")]
    sections += [Section(f"own-{i}", *entry) for i, entry in enumerate(own.items(), 1)]
    sections.sort(key=lambda section: section.diagnostic)
    return Page(
        study.name,
        sections,
        {study.problem.stages[name].title: reason for name, reason in errors.items()},
        {
            "Study": study.path.name,
            "uqflow": __version__,
            "Seed": str(study.problem.seed),
            "Simulator": f"{study.identity} ({', '.join(study.definition)})",
            **environments_of(study, result_of(study, "runs").to_dataset()),
        },
        shown_settings(study),
        raised=doubts_of(*(result_of(study, name).attrs for name in names)),
        trail=trail_tables(study.folder),
    )


def _by_interest(study: Study, names: Sequence[str]) -> list[str]:
    """Put first the stages that answer what the study asks.

    Those are the ones in `only`, then those that no study runs unasked, of which the latest builds
    on the others, and then the usual ones in their order.
    """
    only = study.settings.only or []

    def rank(name: str) -> tuple[int, int]:
        stage = study.problem.stages[name]
        if name in only:
            return 0, only.index(name)
        if Trait.ACCOMPANIES in stage.traits:
            return 3, 0
        position = list(study.problem.stages).index(name)
        return (2, position) if stage.usual else (1, -position)

    return sorted(names, key=rank)
