"""Where workers come from. A fleet has a Dask client, and keeps as many workers as are wanted."""

import logging
import math
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import dask
from distributed import Client, LocalCluster, Security

from uqcore.errors import InputError, UqflowError
from uqcore.spec.cluster import Cluster
from uqcore.store.runs import leases
from uqflow.clusters.roster import Member

_MOST_SETBACKS = 3
_BURST = 10
_REASON_SECONDS = 30.0  # between two questions about why a job waits
_DESERTED_SECONDS = 30.0  # by then the dispatcher has noticed a run that lost its worker


class QueueFull(UqflowError):
    """The queue takes no more of this user's jobs for now."""


class Fleet:
    """The workers of a running scheduler, which come and go as their owner decides."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.waiting = ""
        """Why a wanted worker is not there yet, if that is known."""

    def adjust(self, wanted: int, members: Sequence[Member]) -> None:
        """Work towards `wanted` workers, and end the dismissed ones. This is called often."""

    def end_deserted(self) -> None:
        """End the jobs that have lost their worker. This is called while they hold no run."""

    def leave(self, idle: Collection[str]) -> None:
        """Let the jobs outlive `close`, except those of the named workers and those that wait."""

    def close(self) -> None:
        self.client.close(timeout=5)


def connect(cluster: Cluster) -> Fleet:
    """Join the scheduler at the cluster's address."""
    security = None
    if tls := cluster.tls:
        for path in (tls.ca, tls.certificate, tls.key):
            if path and not path.is_file():
                raise InputError(f"cluster.tls: there is no file {path}.")
        security = Security(
            tls_ca_file=str(tls.ca),
            tls_client_cert=str(tls.certificate),
            tls_client_key=tls.key and str(tls.key),
            require_encryption=True,
        )
    try:
        return Fleet(Client(cluster.address, security=security, timeout=15, set_as_default=False))
    except (OSError, RuntimeError, TypeError) as error:
        reason = error.__cause__ or error
        raise UqflowError(f"Cannot reach the Dask scheduler {cluster.address}: {reason}") from None


class Launcher(Protocol):
    """A way to start one worker in a job of its own."""

    pause: float
    """The seconds between two questions about the jobs."""

    def submit(self, name: str, scheduler: str, options: Sequence[str], log: Path) -> str:
        """Start a worker with these command-line options, and return its job's id."""

    def alive(self) -> Collection[str] | None:
        """Return the jobs that are queued or running, or None if that cannot be told now."""

    def why_waiting(self, job: str) -> str:
        """Return the reason that the queue gives, if any."""

    def cancel(self, jobs: Sequence[str]) -> None: ...


@dataclass
class _Job:
    id: str
    log: Path
    joined: bool = False


class Jobs(Fleet):
    """A scheduler in this process, and workers that are started and replaced one by one.

    Dask's own adaptive scaling waits for ever for a job that was refused, or that ended before
    its worker joined. Connections use certificates made for the occasion, as anyone who can reach
    an open scheduler can run code as its owner.
    """

    def __init__(
        self, launcher: Launcher, cluster: Cluster, host: str | None, private: Path, logs: Path
    ) -> None:
        security = Security.temporary()
        self._options = ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._options += ["--local-directory", str(private)] * (cluster.kind == "local")
        if cluster.interface:
            self._options += ["--interface", cluster.interface]
        elif host == "127.0.0.1":
            self._options += ["--host", host]
        for option, text in security.get_tls_config_for_role("worker").items():
            if option != "ciphers":
                (private / option).write_text(text)
                self._options += [f"--tls-{option.replace('_', '-')}", str(private / option)]
        try:
            with dask.config.set({"distributed.worker.profile.enabled": False}):
                self._scheduler = LocalCluster(
                    n_workers=0,
                    host=host,
                    interface=cluster.interface,
                    protocol="tls://",
                    security=security,
                    dashboard_address=cluster.dashboard,
                    scheduler_kwargs={"worker_ttl": leases.SILENCE},
                    silence_logs=logging.CRITICAL,
                )
        except RuntimeError as error:
            raise UqflowError(f"Dask's scheduler cannot start: {error.__cause__}") from None
        super().__init__(Client(self._scheduler, set_as_default=False))
        self._launcher, self._logs = launcher, logs
        self._jobs: dict[str, _Job] = {}
        self._deserted: dict[str, float] = {}
        self._next_reason = -math.inf
        self._setbacks, self._next_look, self._next_try = 0, -math.inf, -math.inf

    def adjust(self, wanted: int, members: Sequence[Member]) -> None:
        present = {member.name: member for member in members}
        for name, job in list(self._jobs.items()):
            if name in present and not job.joined:
                job.joined, self._setbacks = True, 0
            elif job.joined and name not in present:  # it stays while its solvers finish
                self._deserted[self._jobs.pop(name).id] = time.monotonic()
        unwanted = [name for name in self._jobs if name in present and present[name].dismissed]
        queued = [name for name, job in self._jobs.items() if not job.joined]
        surplus = max(0, len(self._jobs) - len(unwanted) - wanted)
        if unwanted := unwanted + queued[::-1][:surplus]:
            self._launcher.cancel([self._jobs.pop(name).id for name in unwanted])
        if len(self._jobs) >= wanted and not queued:
            self.waiting = ""
        if queued and time.monotonic() > self._next_look:
            self._clear_failed()
        if time.monotonic() > self._next_try:
            self._submit(min(_BURST, wanted - len(self._jobs)))

    def _submit(self, count: int) -> None:
        for _ in range(count):
            name = f"worker-{secrets.token_hex(4)}"
            log, address = self._logs / f"{name}.log", self._scheduler.scheduler_address
            try:
                job = self._launcher.submit(name, address, self._options, log)
            except UqflowError as refusal:  # while others run, any may be a limit on their number
                self.waiting = " ".join(str(refusal).split())
                self._next_try = time.monotonic() + self._launcher.pause
                if not (self._jobs or isinstance(refusal, QueueFull)):
                    self._suffer(str(refusal))
                return
            self._jobs[name] = _Job(job, log)

    def _clear_failed(self) -> None:
        alive = self._launcher.alive()
        self._next_look = time.monotonic() + self._launcher.pause
        if alive is None:
            return
        ended = [n for n, job in self._jobs.items() if not job.joined and job.id not in alive]
        failed = [self._jobs.pop(name) for name in ended]
        if failed:
            self._launcher.cancel([job.id for job in failed])  # one in an error state would stay
        if failed and not any(job.joined for job in self._jobs.values()):
            self._suffer(_post_mortem(failed[0].log))
        first = next((job for job in self._jobs.values() if not job.joined), None)
        if first and time.monotonic() > self._next_reason:
            self.waiting = self._launcher.why_waiting(first.id)
            self._next_reason = time.monotonic() + _REASON_SECONDS * bool(self.waiting)

    def _suffer(self, reason: str) -> None:
        self._setbacks += 1
        if self._setbacks >= _MOST_SETBACKS:
            raise UqflowError(reason)

    def end_deserted(self) -> None:
        before = time.monotonic() - _DESERTED_SECONDS
        if jobs := [job for job, since in self._deserted.items() if since < before]:
            self._launcher.cancel(jobs)
            self._deserted = {job: t for job, t in self._deserted.items() if job not in jobs}

    def leave(self, idle: Collection[str]) -> None:
        self._deserted.clear()
        self._jobs = {n: job for n, job in self._jobs.items() if n in idle or not job.joined}

    def close(self) -> None:
        if jobs := [*self._deserted, *(job.id for job in self._jobs.values())]:
            self._launcher.cancel(jobs)
        super().close()
        self._scheduler.close(timeout=5)


def _post_mortem(log: Path) -> str:
    if not log.exists():
        return (
            f"The workers' jobs end without writing to {log.parent}, so the compute nodes probably "
            "cannot see the study's folder. They need it at the same path, on a shared file system."
        )
    last = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
    return f"The workers end before they join the study. The end of {log}:\n{last}"
