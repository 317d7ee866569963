"""A study as a Prefect deployment: served from this process, or run by a work pool."""

import asyncio
import signal
import threading
from collections.abc import Callable, Mapping
from typing import Any
from zoneinfo import available_timezones

from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from uqcore.errors import InputError, suggest
from uqcore.study.study import Study
from uqflow.flows.study import run_study
from uqflow.tasks.artifacts import key, text


def schedule_of(cron: str | None, interval: float | None, timezone: str | None) -> Schedule | None:
    """Return the schedule that the command's options describe, if any."""
    if cron is not None and interval is not None:
        raise InputError("Give either --cron or --interval, not both.")
    if timezone and timezone not in (zones := available_timezones()):
        raise InputError(f"--timezone: '{timezone}' is unknown. {suggest(timezone, sorted(zones))}")
    if cron is None:
        return None if interval is None else Interval(interval, timezone=timezone)
    try:
        return Cron(cron, timezone=timezone)
    except ValueError:
        raise InputError(
            f"--cron: expected five fields, as in '0 6 * * *', not '{cron}'."
        ) from None


def deployment_of(
    study: Study, parameters: Mapping[str, Any], schedule: Schedule | None
) -> RunnerDeployment:
    """Describe a study's deployment.

    It has no concurrency limit, whose slot a crashed run would hold for minutes. The study's own
    lock keeps runs apart, and ends with the process that holds it.
    """
    return RunnerDeployment.from_flow(
        run_study,
        name=key(study, ""),
        schedules=[schedule] if schedule else [],
        paused=False,
        parameters=dict(parameters),
        description=f"Keeps the study {text(study.path)} up to date.",
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def serve(
    deployment: RunnerDeployment, announce: Callable[[str], None], *, login: bool = False
) -> None:
    """Start the deployment's runs from this process. When stopped, pause its schedule."""
    runner = Runner(limit=2, query_seconds=2, prefetch_seconds=1)  # one works, one finds it busy
    added = runner.add_deployment(deployment)
    announce(login_link(added) if login else _link(added))
    # Ctrl-C reaches a flow run only as the runner's cancel: its process inherits this thread's
    # mask, while another thread takes the signal here.
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    asyncio.run(runner.start())


def deploy(deployment: RunnerDeployment, pool: str) -> str:
    """Register the deployment with a work pool, whose workers have uqflow and see the study."""
    with get_client(sync_client=True) as client:
        pools = [known.name for known in client.read_work_pools()]
    if pool not in pools:
        raise InputError(
            f"--pool: the server has no work pool '{pool}'. {suggest(pool, pools)} "
            "`prefect work-pool create NAME --type process` makes one."
        )
    return _link(deployment.apply(work_pool_name=pool))


def login_link(deployment: object) -> str:
    """Return the way to a deployment through the login. Any other page first shows an error."""
    page = f"/deployments/deployment/{deployment}"
    return f"{get_current_settings().ui_url}/v2/login?redirectTo={page}"


def _link(deployment: object) -> str:
    return f"{get_current_settings().ui_url}/deployments/deployment/{deployment}"
