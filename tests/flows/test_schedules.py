"""`uqflow serve` and `uqflow deploy`, against a real Prefect server."""

import os
import re
import signal
from datetime import UTC, datetime, timedelta
from logging import ERROR, WARNING
from pathlib import Path

import httpx
import psutil
import pytest
from driving import outcome, until
from prefect import states
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, LogFilter

from uqcore import load_study, open_study
from uqcore.errors import InputError
from uqcore.store.folder import StudyFolder
from uqcore.store.runs.leases import holder
from uqflow.flows import schedules


def deployed(api, site):
    def find():
        return [d for d in api.read_deployments() if d.parameters["path"] == str(site.path)]

    (deployment,) = until(find)
    return deployment


def runs_named(api, deployment, *names):
    wanted = {"deployment_id": {"any_": [deployment.id]}, "state": {"name": {"any_": names}}}
    return api.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))


def ending(api, run):
    until(lambda: api.read_flow_run(run.id).state.is_final())
    return api.read_flow_run(run.id).state.name


def logs(api, run, level=0):
    wanted = LogFilter(flow_run_id={"any_": [run.id]}, level={"ge_": level})
    return "\n".join(log.message for log in api.read_logs(wanted))


def only(run):
    return FlowRunFilter(id={"any_": [run.id]})


def counts(api, run):
    posted = api.read_artifacts(flow_run_filter=only(run))
    (card,) = [each for each in posted if each.key and each.key.endswith("-progress")]
    return card.description


def task_ends(api, run):
    """Wait until each task of a flow run has ended, and return the names of their states."""

    def ended():
        found = [task.state for task in api.read_task_runs(flow_run_filter=only(run))]
        return all(state and state.is_final() for state in found) and {s.name for s in found}

    return until(ended)


def pause(api, run, seconds=3600):
    """Do as the UI's dialog does, and wait until the study has taken it in."""
    api.set_flow_run_state(run.id, states.Suspended(timeout_seconds=seconds), force=True)
    until(lambda: "Paused until" in logs(api, run))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("every day", None, None), "--cron: expected five fields"),
        (("0 6 * * *", 60, None), "not both"),
        (("0 6 * * *", None, "Europe/Olso"), "Did you mean 'Europe/Oslo'"),
    ],
)
def test_a_bad_schedule_is_named(options, message):
    with pytest.raises(InputError, match=message):
        schedules.schedule_of(*options)


@pytest.mark.slow
def test_deploying_again_replaces_the_schedule_and_a_wrong_pool_is_named(site, api):
    study, parameters = load_study(site.write(2)), {"path": str(site.path)}
    api.create_work_pool(WorkPoolCreate(name="laboratory", type="process"))

    def deploy(pool, *options):
        schedule = schedules.schedule_of(*options)
        schedules.deploy(schedules.deployment_of(study, parameters, schedule), pool)
        return [entry.schedule for entry in deployed(api, site).schedules]

    with pytest.raises(InputError, match="Did you mean 'laboratory'"):
        deploy("labratory", None, None, None)
    assert deploy("laboratory", "0 6 1 1 *", None, "Europe/Oslo")[0].timezone == "Europe/Oslo"
    (schedule,) = deploy("laboratory", None, 86_400, None)
    assert schedule.interval == timedelta(days=1)
    assert deploy("laboratory", None, None, None) == []


@pytest.mark.slow
def test_a_served_study_recalibrates_when_its_observations_change(site, server, api):
    def observe(value):
        (site.folder / "new.csv").write_text("y\n" + f"{value}\n" * 3)
        (site.folder / "new.csv").rename(site.folder / "field.csv")

    def posterior_mean():
        return open_study(site.store)["calibration/posterior"]["x"].mean().item()

    def alerts():
        wanted = {"event": {"name": ["uqflow.observations.outside-band"]}}
        return api.request("POST", "/events/filter", json={"filter": wanted}).json()["events"]

    observe(0.6)
    observations = {"file": "field.csv", "sd": {"y": 0.02}}
    site.write(8, emulator={}, observations=observations, calibration={"discrepancy": "none"})
    command = site.start("serve", site.path, "--interval", "20s", server=server)
    deployment = deployed(api, site)
    until(lambda: runs_named(api, deployment, "Completed"))
    assert posterior_mean() == pytest.approx(0.3, abs=0.01)
    assert not alerts()

    observe(1.4)
    until(alerts)

    assert posterior_mean() == pytest.approx(0.7, abs=0.01)
    assert len(site.calls()) == 8
    command.terminate()
    status, said = outcome(command)
    assert (status, "Completed: updated calibration, design" in said) == (0, True)
    assert deployed(api, site).paused
    assert until(lambda: not site.processes())


@pytest.mark.slow
def test_served_runs_never_overlap_and_survive_a_cancel_and_a_crash(site, server, api):
    site.write(6)
    site.hold(after=2)
    command = site.start("serve", site.path, "--cron", "0 0 1 1 *", "--workers", 1, server=server)
    deployment = deployed(api, site)

    first = api.create_flow_run_from_deployment(deployment.id)
    site.reach(3, command)
    assert ending(api, api.create_flow_run_from_deployment(deployment.id)) == "Skipped"

    api.set_flow_run_state(first.id, states.Cancelling())
    assert ending(api, first) == "Cancelled"
    until(lambda: not site.processes("uqcore.runner") and not site.processes("dask_worker"))
    assert len(site.calls("ended")) == 2
    until(lambda: counts(api, first).startswith("2 done, 0 failed, 0 running, 4 pending"))

    crashing = api.create_flow_run_from_deployment(deployment.id)
    site.reach(4, command)
    psutil.Process(site.processes("dask_worker")[0].ppid()).kill()
    site.free()
    assert ending(api, crashing) == "Crashed"

    assert ending(api, api.create_flow_run_from_deployment(deployment.id)) == "Completed"
    assert len(site.calls("ended")) == len(set(site.calls("ended"))) == 6

    site.write(7)
    site.hold(after=0)
    last = api.create_flow_run_from_deployment(deployment.id)
    site.reach(len(site.calls()) + 1, command)
    os.killpg(command.pid, signal.SIGINT)
    assert outcome(command)[0] == 0
    assert ending(api, last) == "Cancelled"
    assert task_ends(api, last) <= {"Completed", "Cancelled"}
    assert not logs(api, first, WARNING)
    assert "Finished in state Running" not in logs(api, first) + logs(api, last)
    assert until(lambda: not site.processes())


@pytest.mark.slow
def test_a_cancel_ends_the_solvers_in_a_pause_and_before_a_resumed_run_starts(site, server, api):
    site.write(4)
    site.hold(after=0)
    command = site.start("serve", site.path, "--workers", 1, server=server)
    deployment = deployed(api, site)

    def cancel(run):
        assert site.processes("uqcore.runner")
        api.set_flow_run_state(run.id, states.Cancelling(), force=True)
        assert ending(api, run) == "Cancelled"
        until(lambda: not site.processes("uqcore.runner"))
        until(lambda: counts(api, run).startswith("0 done, 0 failed, 0 running, 4 pending"))
        until(lambda: not site.processes("-m prefect.") and not site.processes("flows.handover"))

    paused = api.create_flow_run_from_deployment(deployment.id)
    site.reach(1, command)
    pause(api, paused)
    assert api.read_flow_run(paused.id).state.state_details.pause_timeout is None
    assert holder(StudyFolder(site.store).locks)
    cancel(paused)

    resumed = api.create_flow_run_from_deployment(deployment.id)
    site.reach(2, command)
    pause(api, resumed)
    no_worker_is_free = datetime.now(UTC) + timedelta(days=1)
    resuming = states.Scheduled(name="Resuming", scheduled_time=no_worker_is_free)
    api.set_flow_run_state(resumed.id, resuming)
    until(lambda: not holder(StudyFolder(site.store).locks))
    cancel(resumed)

    command.terminate()
    assert outcome(command)[0] == 0
    assert not site.calls("ended")
    assert not logs(api, paused, WARNING) + logs(api, resumed, WARNING)
    assert until(lambda: not site.processes())


@pytest.mark.slow
def test_a_run_that_fails_in_a_pause_is_logged_and_a_resumed_flow_run_keeps_its_name(
    site, server, api
):
    site.write(3, "if count == 2: raise ValueError('no mesh')")
    site.hold(after=1)
    command = site.start("serve", site.path, "--workers", 1, server=server)
    run = api.create_flow_run_from_deployment(deployed(api, site).id)
    site.reach(2, command)
    name = api.read_flow_run(run.id).name

    pause(api, run)
    site.free()
    until(lambda: "Runs: 1 done, 1 failed, 0 running" in logs(api, run))
    api.resume_flow_run(run.id)
    ending(api, run)

    assert logs(api, run).count("Run 2 failed: ValueError: no mesh") == 1
    assert api.read_flow_run(run.id).name == name
    command.terminate()
    assert outcome(command)[0] == 0


@pytest.mark.slow
def test_a_served_study_resumes_at_its_pauses_timeout_and_says_what_an_edit_did(site, server, api):
    body = "if count == 1: raise ValueError('no mesh')"
    site.write(4, body)
    site.hold(after=1)
    command = site.start("serve", site.path, "--workers", 1, server=server)
    deployment = deployed(api, site)
    run = api.create_flow_run_from_deployment(deployment.id)
    site.reach(2, command)

    pause(api, run, seconds=1)
    until(lambda: "Runs: 0 done, 1 failed, 1 running, 2 pending" in logs(api, run))
    site.free()

    assert ending(api, run) == "Completed"
    assert len(site.calls()) == 4
    assert counts(api, run).startswith("3 done, 1 failed, 0 running, 0 pending")
    assert "no mesh" in counts(api, run)
    assert task_ends(api, run) <= {"Completed", "Cancelled"}
    until(lambda: "The report is under Artifacts" in logs(api, run))
    assert "Run 1 failed: ValueError: no mesh" in logs(api, run)
    assert "0 failed" not in logs(api, run).partition("Paused until")[2]
    assert not logs(api, run, ERROR)

    site.write(4, body + "; y += 0")
    edited = api.create_flow_run_from_deployment(deployment.id, parameters={"changed": "reuse"})
    assert ending(api, edited) == "Completed"
    until(lambda: "They are reused" in logs(api, edited))

    site.write(4, desing={})
    broken = api.create_flow_run_from_deployment(deployment.id)
    assert ending(api, broken) == "Failed"
    assert "Did you mean 'design'" in api.read_flow_run(broken.id).state.message
    command.terminate()
    status, said = outcome(command)
    assert (status, "It has no schedule" in said) == (0, True)
    assert re.search("Failed: .*Did you mean 'design'", said), said
    assert "Traceback" not in logs(api, run) + logs(api, broken)
    assert "hook" not in logs(api, broken)


@pytest.mark.slow
def test_a_deployment_runs_on_a_process_pool_and_skips_its_backlog(site, server, api):
    site.write(3)
    pool = site.start(
        "work-pool", "create", "here", "--type", "process", module="prefect", server=server
    )
    assert pool.wait() == 0
    assert outcome(site.start("deploy", site.path, "--pool", "here", server=server))[0] == 0
    deployment = deployed(api, site)

    def overdue(hours):
        state = states.Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours))
        return api.create_flow_run_from_deployment(
            deployment.id, state=state, tags=["auto-scheduled"]
        )

    runs = [overdue(hours) for hours in (3, 2, 1)]
    options = ["--pool", "here", "--limit", 1, "--run-once"]
    site.start("worker", "start", *options, module="prefect", server=server).communicate()

    assert [ending(api, run) for run in runs] == ["Completed", "Skipped", "Skipped"]
    assert open_study(site.store).runs.sizes["run"] == 3


@pytest.mark.slow
def test_the_shipped_prefect_file_deploys_a_study(site, server, api):
    api.create_work_pool(WorkPoolCreate(name="studies", type="process"))
    shipped = Path(__file__).parents[2] / "deploy" / "prefect.yaml"
    arguments = ["--no-prompt", "deploy", "--prefect-file", shipped, "--all"]
    command = site.start(*arguments, module="prefect", server=server, STUDY=str(site.write(2)))
    assert command.wait() == 0, command.communicate()

    run = api.create_flow_run_from_deployment(deployed(api, site).id)
    options = ["--pool", "studies", "--run-once"]
    site.start("worker", "start", *options, module="prefect", server=server).communicate()

    assert ending(api, run) == "Completed"


@pytest.mark.slow
def test_a_commands_own_server_needs_the_login_that_it_prints(site, tmp_path):
    site.write(3)
    own = {"PREFECT_HOME": str(tmp_path), "PREFECT_UI_STATIC_DIRECTORY": str(tmp_path / "ui")}
    command = site.start("serve", site.path, "--interval", 15, **own)
    said = ""
    while not (login := re.search(r"Log in with (\S+):(\S+)", said)):
        said += command.stdout.readline() or pytest.fail(said)
    flows = re.search(r"http://127.0.0.1:\d+", said)[0] + "/api/flows/count"

    assert "/login?redirectTo=/deployments/deployment/" in said
    for address in (flows, flows.replace("flows/count", "artifacts/filter")):
        assert httpx.post(address, trust_env=False).status_code == 401
    assert httpx.post(flows, auth=login.groups(), trust_env=False).json() == 1
    until(lambda: len(site.calls("ended")) == 3)
    command.terminate()
    assert outcome(command)[0] == 0
