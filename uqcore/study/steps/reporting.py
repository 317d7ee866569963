"""Gathering a study's results for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from uqcore import __version__
from uqcore.report.assumptions import inputs_table
from uqcore.report.page import Page, render_page
from uqcore.report.runs import soundness_of, summarise_runs
from uqcore.report.sections import Section
from uqcore.report.sliders import Sliders, sliders_of
from uqcore.settings import digest
from uqcore.stages.averaging.scenarios import scenario_settings
from uqcore.stages.doubts import doubts_of
from uqcore.stages.optimise.searches import searched_space
from uqcore.stages.problem import Trait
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

_FORECASTS = ("uncertainty", "reliability")
_LAYOUT = 10  # raised when a change to the page should rewrite reports that exist


def section_of(study: Study, name: str) -> Section:
    """Return a stored result as it is shown. Its figures are drawn at most once."""
    result = result_of(study, name)
    if name == "runs":
        summary = summarise_runs(shown_runs(study, result.to_dataset()), study.problem)
        read = [(account.file, " ".join(account.facts)) for account in accounts_of(study)]
        tables = [Table("How the files were read", ["file", "reading"], read)] if read else []
        summary += Summary(warnings=cautions_of(study), tables=tables)
        return Section(
            name, "Runs", summary, diagnostic=True, soundness=soundness_of(result.to_dataset())
        )
    key = name, result.attrs["digest"]
    if key not in study.drawn:
        stage = stage_of(study, name)
        study.drawn[key] = Section(
            name,
            stage.title,
            summary_of(study, name),
            diagnostic=Trait.DIAGNOSTIC in stage.traits,
            is_answer={Trait.DIAGNOSTIC, Trait.ACCOMPANIES}.isdisjoint(stage.traits),
            soundness=stage.soundness,
        )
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
            html = render_page(replace(page, sliders=_sliders(study, names, page)))
        with atomic(shelf.report) as file:
            file.write(html.encode(errors="replace"))
    states = dict.fromkeys(stages, StageState.WAITING) | dict.fromkeys(names, StageState.DONE)
    overview.save_plan(shelf, states | dict.fromkeys(errors, StageState.FAILED), state)
    overview.note_reported(shelf)
    return shelf.report


def _sliders(study: Study, names: Sequence[str], page: Page) -> Sliders | None:
    if "emulator" not in names:
        return None
    try:
        limits = {limit for section in page.sections for limit in section.summary.limits}
        return sliders_of(handover_of(study), page.point, limits)
    except Exception as error:  # the rest of the report is worth more than this panel
        return Sliders(notes=[f"The sliders could not be made: {error!r}"])


def page_of(
    study: Study, names: Sequence[str], errors: Mapping[str, str], own: Mapping[str, Summary]
) -> Page:
    sections = [section_of(study, name) for name in (*_by_interest(study, names), "runs")]
    sections += [Section(f"own-{i}", *entry) for i, entry in enumerate(own.items(), 1)]
    sections.sort(key=lambda section: section.diagnostic)
    searched = searched_space(study.problem).names if "optimise" in names else []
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
        rests_on={name: _needed(study, name) for name in names},
        meanings=_meanings(study),
        names=_units(study),
        inputs=inputs_table(study.problem.space, _units(study), searched),
        emulated=_emulated(study),
    )


def _meanings(study: Study) -> dict[str, tuple[str, str]]:
    inputs, outputs = study.settings.inputs, study.settings.outputs
    found = {name: (spec.unit, spec.description) for name, spec in inputs.items()}
    found |= {name: (spec.unit, spec.description) for name, spec in outputs.items()}
    found = {name: meaning for name, meaning in found.items() if meaning[1]}
    for name in study.problem.scenarios:
        setting = scenario_settings(study.problem, name) or "nothing set"
        found.setdefault(name, ("", f"the scenario with {setting}"))
    return found


def _units(study: Study) -> dict[str, str]:
    units = dict.fromkeys(study.problem.scenarios, "")
    units |= {name: spec.unit for name, spec in study.settings.inputs.items()}
    return units | {name: spec.unit for name, spec in study.settings.outputs.items()}


def _emulated(study: Study) -> str:
    if not (fidelity := study.problem.space.fidelity):
        return "the simulator"
    if fidelity.sizes:
        return f"the simulator with an infinitely fine {fidelity.name}"
    return f"the simulator at level {fidelity.levels[-1]}"


def _needed(study: Study, name: str) -> set[str]:
    """Name the stages whose results this one is built on, directly or not."""
    needs = stage_of(study, name).needs(study.problem)
    return set(needs).union(*(_needed(study, need) for need in needs))


def _by_interest(study: Study, names: Sequence[str]) -> list[str]:
    """Put first the stages that the study file names, in its order, and then the usual ones.

    A forecast comes before the calibration that it is made from.
    """
    problem = study.problem
    order = [*(study.settings.only or []), *study.source.data, *problem.stages]
    posteriors = problem.having(Trait.GIVES_POSTERIOR)

    def rank(name: str) -> tuple[bool, float]:
        sources = _needed(study, name).intersection(posteriors) if name in _FORECASTS else ()
        place = min([order.index(name), *(order.index(source) - 0.5 for source in sources)])
        return Trait.ACCOMPANIES in problem.stages[name].traits, place

    return sorted(names, key=rank)
