"""The flow and the public tasks against a real Prefect server: its graph, artifacts and events."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import pytest
import xarray as xr
from driving import until
from prefect import flow, states
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import Settings, temporary_settings

import uqcore
from uqcore.errors import InputError, UqflowError
from uqcore.report import figures, sections
from uqcore.report.page import Page
from uqcore.stages.summary import Figure, Summary, Table
from uqcore.store.overview import read_plan
from uqcore.study.changes import unsettled_change
from uqflow import tasks
from uqflow.flows import run_study
from uqflow.tasks import analysis, artifacts, overview
from uqflow.tasks.server import await_records

HOSTILE = "<script>alert(1)</script> [a](b) | `$(c)`"


def only(state):
    return FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})


def graph(api, state):
    """Return the names of each task run's parents, by its own name."""
    await_records()
    runs = {run.id: run for run in api.read_task_runs(flow_run_filter=only(state))}
    return {
        run.name: {runs[edge.id].name for edges in run.task_inputs.values() for edge in edges}
        for run in runs.values()
    }


def ends(api, state):
    await_records()
    return {run.name: run.state.name for run in api.read_task_runs(flow_run_filter=only(state))}


def shown(api, state):
    posted = api.read_artifacts(flow_run_filter=only(state))
    named = {re.sub(r".*-[0-9a-f]{4}-", "", each.key): each for each in posted if each.key}
    assert len(named) == len([each for each in posted if each.key])
    return named


@pytest.mark.slow
def test_a_design_that_waits_for_its_levels_runs_ends_with_the_same_runs_as_without_prefect(
    site, api
):
    site.write_levels({}, "y += x * x * (mesh == 'coarse')", design={"size": 6}, emulator={})
    (site.folder / "plain.yaml").write_text(site.path.read_text())

    flown, plain = run_study(site.path), uqcore.run(site.folder / "plain.yaml", report=False)

    assert flown.runs["run_wave"].max() > 0
    assert flown.runs["run_key"].values.tolist() == plain.runs["run_key"].values.tolist()


@pytest.mark.slow
def test_the_ui_has_the_graph_progress_failures_and_plots_and_nothing_is_drawn_twice(
    site, api, monkeypatch
):
    fail = f"if x > 0.9: raise ValueError({HOSTILE!r})"
    site.write(12, fail, validation={}, emulator={}, uncertainty={}, sensitivity={})

    state = run_study(site.path, return_state=True)

    parents = graph(api, state)
    assert parents["simulate"] == {"design", "propose for validation"}
    assert parents["validate"] == {"simulate"}
    assert parents["emulate"] == {"validate"}
    assert parents["uncertainty"] == parents["sensitivity"] == {"emulate"}
    assert parents["report"] >= {"uncertainty", "sensitivity"}
    assert api.read_flow_run(state.state_details.flow_run_id).name.startswith(site.folder.name)
    first = shown(api, state)
    assert first["progress"].data == 100
    assert "20 done, 2 failed, 0 running, 0 pending" in first["progress"].description
    assert "http://127.0.0.1:" in first["dashboard"].data
    assert artifacts.text(HOSTILE) in first["runs"].data
    assert "<script" not in str(first)
    assert "![plot](data:image/svg+xml" in first["validation"].data
    for name in ("uncertainty", "sensitivity", "validation", "runs"):
        assert first[name].data.rpartition("###")[2] in first["full-report"].data

    headings = re.findall(r"^### \[.*/(\S+)\)$", first["report"].data, re.MULTILINE)
    assert set(headings[:2]) == {str(first[name].id) for name in ("uncertainty", "sensitivity")}

    monkeypatch.setattr(figures, "render", None)
    again = shown(api, run_study(site.path, return_state=True))
    assert set(again) == {"progress", "report"}
    assert "20 done, 2 failed" in again["progress"].description
    for name in ("full-report", "validation"):
        assert f"(../../artifacts/artifact/{first[name].id})" in again["report"].data
    assert "2 runs failed and are left out" in again["report"].data
    assert artifacts.text(HOSTILE) in again["report"].data


@pytest.mark.slow
@pytest.mark.parametrize("hurry", [False, True])
def test_one_artifact_follows_the_search_to_its_answer(site, api, hurry):
    site.write(4, reliability={"failure": {"y": {"above": 0.9}}}, hurry=hurry)

    state = run_study(site.path, return_state=True)

    posted = api.read_artifacts(flow_run_filter=only(state))
    [search] = [each for each in posted if each.key and each.key.endswith("-search")]
    assert "the probability of failure is" in search.data
    assert "settled" in search.data
    made = state.result().runs.sizes["run"]
    assert shown(api, state)["progress"].description.startswith(f"{made} done, 0 failed")


@pytest.mark.slow
def test_links_lead_into_a_cloud_workspace(site, api):
    """Only the UI's address is the workspace's: every request goes to the server on loopback."""
    workspace = Settings(api={"url": "https://api.prefect.cloud/api/accounts/a/workspaces/w"})

    with temporary_settings({"ui_url": workspace.ui_url}):
        posted = shown(api, run_study(site.write(3), return_state=True))

    home = "https://app.prefect.cloud/account/a/workspace/w"
    assert re.findall(r"\]\((\S+)\)", posted["report"].data) == [
        f"{home}/artifacts/artifact/{posted[name].id}" for name in ("full-report", "design", "runs")
    ]


@pytest.mark.slow
def test_a_study_whose_first_runs_fail_leaves_its_counts_and_no_traceback(site, api, caplog):
    state = run_study(site.write(3, "raise ValueError('no licence')"), return_state=True)

    assert state.is_failed()
    assert "0 done, 3 failed, 0 running, 0 pending" in shown(api, state)["progress"].description
    assert "no licence" in caplog.text
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.slow
def test_the_tasks_compose_in_a_flow_of_ones_own(site, api):
    @flow
    def own(path):
        study = uqcore.load_study(path)
        runs = tasks.simulate(study, tasks.design(study))
        return tasks.sensitivity(study, tasks.emulate(study, runs))

    site.write(8)
    site.path.write_text(
        "{inputs: {x: {uniform: [0, 1]}}, simulator: {python: 'model.py:simulate'}, outputs: {y: }}"
    )
    state = own(site.path, return_state=True)

    assert state.result()["y_total"].item() == pytest.approx(1, abs=0.01)
    assert graph(api, state) == {
        "design": set(),
        "simulate": {"design"},
        "emulate": {"simulate"},
        "sensitivity": {"emulate"},
    }
    assert not site.processes()


@pytest.mark.slow
def test_a_task_tells_a_stage_that_is_off_from_a_wrong_name(site, api):
    study = uqcore.load_study(site.write(3))

    @flow
    def own():
        with tasks.workers_for(study):
            runs = tasks.hurry(study, ["refine"], tasks.design(study))
            assert runs.sizes["run"] == 3
            assert not tasks.propose(study, "refine", runs).sizes["run"]
            with pytest.raises(InputError, match="Did you mean 'refine'"):
                tasks.propose(study, "refien", runs)
            with pytest.raises(InputError, match="`design` is no search"):
                tasks.hurry(study, "design", runs)

    own()


@pytest.mark.slow
def test_the_manuals_own_flows_make_a_whole_design_with_levels(site, api):
    manual = (Path(__file__).parents[2] / "docs/how-to/own-flows.md").read_text()
    names = {"flow": flow, "tasks": tasks, "uqcore": uqcore}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[-1], names)
    site.write_levels({}, "y += x * x * (mesh == 'coarse')", design={"size": 6}, emulator={})

    names["refined"](site.path)

    made = len(site.calls())
    assert uqcore.run(site.path, report=False).runs.sizes["run"] == made


@pytest.mark.slow
def test_a_rivals_counts_are_under_its_name(site, api, caplog):
    (site.folder / "seen.csv").write_text("y\n1\n")
    random = {"python": "model.py:simulate", "stochastic": True}
    for rivals, budget in ([], 50), (["other.yaml"], 60):
        abc = {"method": "rejection", "budget": budget, "rivals": rivals}
        site.write(0, design=False, simulator=random, observations={"file": "seen.csv"}, abc=abc)
        if not rivals:
            site.path.rename(site.folder / "other.yaml")
    (site.folder / "model.py").write_text("def simulate(x, seed): return 2 * x + seed % 7 / 70")

    run_study(site.path)

    assert "Runs: 60 done" in caplog.text
    assert "Runs of other: 50 done" in caplog.text
    assert "Runs: 50 done, 0 failed, 0 running, 0 pending" not in caplog.text


@pytest.mark.slow
def test_an_upgrade_of_the_solver_is_a_notice_and_no_failure(
    site, api, tmp_path, monkeypatch, caplog
):
    (about := tmp_path / "site-packages" / "beams-1.dist-info").mkdir(parents=True)
    (about / "RECORD").write_text("beams.py,,\n")
    (solver := about.with_name("beams.py")).write_text("OFFSET = 1")
    monkeypatch.setenv("PYTHONPATH", str(solver.parent), prepend=os.pathsep)
    body = "y = __import__('beams').OFFSET + x"
    uqcore.run(site.write(3, body), report=False)
    about.rename(about.with_name("beams-2.dist-info"))
    solver.write_text("OFFSET = 200")

    state = run_study(site.write(4, body), return_state=True)

    assert (state.result().runs["y"] > 200).all()
    assert not [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert "beams 1 to 2" in shown(api, state)["notice"].data
    assert "beams 1 to 2" in caplog.text


@pytest.mark.slow
def test_tasks_compute_from_what_they_are_given_and_edits_never_replace_the_study(tmp_path, api):
    study = uqcore.Study(
        inputs={"x": {"uniform": [1, 2]}},
        simulator={"python": lambda x: x},
        outputs=["y"],
        only=["uncertainty"],
        store=tmp_path / "own.uq",
    )

    @flow
    def own():
        with tasks.workers_for(study):
            first = tasks.simulate(study, tasks.design(study))
            runs = tasks.simulate(study, first, xr.Dataset({"x": ("run", [1.0, 2.0])}))
            assert not first["y"].variable._in_memory
            assert first["y"].equals(first["x"].rename("y"))  # though the runs were stored anew
            emulator = tasks.emulate(study, runs)
            plain = tasks.uncertainty(study, emulator)
            scaled = tasks.emulate(study, runs.assign(y=1000 * runs["y"]))
            spread = tasks.uncertainty(study, scaled)
            with pytest.raises(InputError, match="has lost 'numbers'"):
                tasks.uncertainty(study, xr.Dataset(attrs=emulator.attrs))
            assert tasks.report(study, spread) != study.folder.report
            return plain["y_mean"].item(), spread["y_mean"].item()

    assert own() == pytest.approx((1.5, 1500), rel=0.01)
    assert uqcore.open_study(study.path)["uncertainty/y"]["mean"] == pytest.approx(1.5, rel=0.01)
    state = run_study(study, return_state=True)
    stages = state.result().runs["run_stage"].values.tolist()
    assert [name for name in stages if name != "tails"] == 8 * ["design"] + 2 * ["user"]
    assert api.read_flow_run(state.state_details.flow_run_id).parameters["path"] == "<Study>"


@pytest.mark.slow
def test_a_stage_shows_as_done_before_the_report_is_written(site, api, monkeypatch):
    site.write(4)
    seen = []
    monkeypatch.setattr(
        tasks, "report", lambda study, *_, errors: seen.append(read_plan(study.folder)[0])
    )

    run_study(site.path)

    assert seen == [{"design": "done"}]


@pytest.mark.slow
def test_a_doubt_names_each_flow_runs_state_and_a_failed_validation_is_one_event(site, api, caplog):
    site.write(
        8, "y = 1e3 * (x * 1e6 % 1) if count > 8 else y", validation={"size": 10}, emulator={}
    )
    state = run_study(site.path, workers=1, return_state=True)
    (results,) = flow(lambda: [run_study(site.path)], name="own")()

    (doubt,) = results["validation"].attrs["doubts"]
    stored = api.read_flow_run(state.state_details.flow_run_id).state
    assert (stored.name, stored.is_completed()) == ("Doubtful", True)
    assert doubt in stored.message
    assert f"Do not rely on this yet: {doubt}" in caplog.text
    assert results["validation"].attrs["findings"][0] in caplog.text
    assert "Runs: 18 done, 0 failed, 0 running, 0 pending" in caplog.text

    def events():
        wanted = {"event": {"prefix": ["uqflow."]}, "order": "DESC"}
        found = api.request("POST", "/events/filter", json={"filter": wanted}).json()["events"]
        ours = [e for e in found if e["payload"]["report"] == str(site.store / "report.html")]
        return len(ours) >= 3 and ours[::-1]

    failed, *doubtful = until(events)
    assert failed["event"] == "uqflow.validation.failed"
    assert failed["resource"]["prefect.resource.name"] == site.folder.name
    assert "y" in failed["payload"]["message"]
    assert [(each["event"], each["resource"]["uqflow.results"]) for each in doubtful] == [
        ("uqflow.study.doubtful", "new"),
        ("uqflow.study.doubtful", "unchanged"),
    ]
    assert doubtful[0]["payload"]["message"] == stored.message


@pytest.mark.slow
def test_a_stage_that_fails_leaves_no_task_pending(site, api, monkeypatch):
    def compute(study, stage, *given, real=analysis.compute):
        if stage == "emulator":
            raise UqflowError("it is singular")
        return real(study, stage, *given)

    monkeypatch.setattr(analysis, "compute", compute)

    state = run_study(site.write(4, emulator={}, uncertainty={}), return_state=True)

    assert "emulator could not finish: it is singular" in state.message
    assert ends(api, state) == {
        **dict.fromkeys(["design", "simulate", "describe design", "report"], "Completed"),
        "emulate": "Failed",
    }


def cancel_at(site, api, call):
    site.reach(call)
    for run in api.read_flow_runs():
        if run.parameters.get("path") == str(site.path):
            api.set_flow_run_state(run.id, states.Cancelling())


@pytest.mark.slow
def test_a_cancel_stops_the_solvers_of_a_flow_that_no_deployment_started(site, api, caplog):
    site.write(6)
    site.hold(after=2)

    with ThreadPoolExecutor() as threads:
        threads.submit(copy_context().run, cancel_at, site, api, 3)
        state = run_study(site.path, return_state=True)

    assert api.read_flow_run(state.state_details.flow_run_id).state.is_cancelled()
    assert not [
        record
        for record in caplog.records
        if record.name.endswith("_runs") and record.levelname == "ERROR"
    ]
    assert ends(api, state) == {"design": "Completed", "simulate": "Cancelled"}
    assert "2 done, 0 failed, 0 running, 4 pending" in shown(api, state)["progress"].description
    assert not site.processes()
    assert uqcore.open_study(site.store).runs.sizes["run"] == len(site.calls("ended")) == 2


@pytest.mark.slow
def test_a_cancel_during_the_check_of_an_edit_leaves_the_choice_open(site, api):
    uqcore.run(site.write(3), report=False)
    site.write(3, "y += 0")
    site.hold(after=3)

    with ThreadPoolExecutor() as threads:
        threads.submit(copy_context().run, cancel_at, site, api, 4)
        state = run_study(site.path, changed="check", return_state=True)
    site.free()

    assert state.is_cancelled()
    assert ends(api, state) == {"check the change": "Cancelled"}
    assert unsettled_change(uqcore.load_study(site.path))


def test_an_artifact_is_bounded_and_says_what_it_leaves_out():
    table = Table("rows", ["n"], [[n] for n in range(10_000)])
    section = sections.Section("a", "A", Summary(tables=[table], figures=[Figure("f", [])] * 5))
    vars(section)["pictures"] = [sections.Picture(Figure("f", []), ["x" * 400_000], None)] * 5

    content = artifacts.markdown(section)

    assert len(content) < 10**6
    assert "all 10,000 rows" in content
    assert "3 more tables and plots" in content


def test_the_full_report_links_to_a_section_that_finds_no_room(site, monkeypatch):
    study, parts = uqcore.load_study(site.write(2)), []
    for name, size in {"first": 500_000, "second": 500_000, "third": 10}.items():
        parts.append(sections.Section(name, name, Summary([f"The {name} finding."])))
        vars(parts[-1])["pictures"] = [sections.Picture(Figure("f", []), [name[0] * size], None)]
    monkeypatch.setitem(artifacts.POSTED, artifacts.key(study, "second"), "its-id")

    content = overview._full_report(study, Page("study", parts, {}, {}, ""), [])

    assert re.findall(r"!\[plot\]\((.)", content) == ["f", "t"]
    assert "[second](../../artifacts/artifact/its-id)\n\n- The second finding." in content
