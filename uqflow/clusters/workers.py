"""The workers of a study: started when first needed, as many as there is work for."""

import math
import pickle
import secrets
import shutil
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client
from threadpoolctl import threadpool_limits

from uqcore.errors import InputError, UqflowError
from uqcore.runner.batch import Batch
from uqcore.runner.driver.dispatch import Progress
from uqcore.runner.driver.queues import Load
from uqcore.runner.lanes import Lane
from uqcore.runner.worker.allocation import Preempted
from uqcore.runner.worker.launch import run_batch
from uqcore.runner.worker.remote import calculate, perform
from uqcore.spec.cluster import QUEUES, available_cores
from uqcore.store.files import scratch_name
from uqcore.store.folder import STOP
from uqcore.store.runs.journals import JournalReader
from uqcore.study.study import Study
from uqcore.wording import duration
from uqflow.clusters.certificates import certify
from uqflow.clusters.fleets import Fleet, connect, own_scheduler, reach
from uqflow.clusters.jobs import Jobs
from uqflow.clusters.kubernetes.api import connected
from uqflow.clusters.kubernetes.pods import Pods
from uqflow.clusters.launchers import Launcher, Processes, Size
from uqflow.clusters.queues.queue import Queue
from uqflow.clusters.roster import Member, Roster, WorkerLost
from uqflow.clusters.sharing import share

MOST_SETBACKS = 3
_MARGIN = 1.25  # a run is expected to take at most this times the longest so far
_AFTERWARDS = 5.0  # how long workers wait for fits once the runs are made


class Workers:
    """A pool for the dispatcher, and a `map` for the stages. A thread keeps its size right."""

    def __init__(self, study: Study) -> None:
        self._study, self._cluster = study, study.settings.cluster
        self._most, self._cheapest = study.slots, study.lanes.cheapest
        self._is_sized = self._cluster.kind not in ("local", "scheduler")
        """Whether each worker is in a job that was asked for with the needs of some runs."""
        self._linger = self._cluster.linger
        self._roster: Roster | None = None
        self._opened: Future[Roster] | None = None
        self._error: UqflowError | None = None
        self._loads: Sequence[Load] = ()
        self._threads = WeakKeyDictionary[Future[Any], int]()
        """How many of its worker's threads each batch takes."""
        self.outlives_driver = self._cluster.kind in QUEUES
        self.waiting = ""
        self._is_trial = False
        self._fits: dict[object, int] = {}
        self._seats: list[Member] = []
        self._opening, self._closed = threading.Lock(), threading.Event()
        self._cleanup = ExitStack()

    def open(self) -> Roster:
        """Start or join the cluster, unless that was done."""
        with self._opening:
            if self._closed.is_set() or self._error:
                raise self._error or UqflowError("The study's workers have been released.")
            if self._roster is None:
                folder = self._study.folder
                private = scratch_name(folder.report)
                private.mkdir(mode=0o700)
                self._cleanup.callback(shutil.rmtree, private, ignore_errors=True)
                fleet, join = self._fleet(private)
                self._cleanup.callback(fleet.close)
                self._roster = Roster(
                    join, self._study.path, private, renewed=self._cluster.kind != "local"
                )
                self._cleanup.callback(self._roster.close, WorkerLost("it was released"))
                self._cleanup.callback(self._leave_runs, fleet, self._roster)
                keeper = threading.Thread(
                    target=self._keep, args=(fleet, self._roster), daemon=True
                )
                keeper.start()
                self._cleanup.callback(keeper.join, 30)
            return self._roster

    def _once_open(self) -> Roster | None:
        """Open in the background, as a scheduler's pod may take minutes to start."""
        if self._roster:
            return self._roster
        if not self._opened:
            opener = ThreadPoolExecutor(1)
            self._opened = opener.submit(self.open)
            opener.shutdown(wait=False)
        return self._opened.result() if self._opened.done() else None

    def first(self, tell: Callable[[str], None]) -> Member:
        """Start one job, and return its worker. `tell` hears of each new reason to wait."""
        self._is_trial, self._loads, told = True, [Load(self._cheapest, 1)], {""}
        while not ((roster := self._once_open()) and (members := list(roster.members.values()))):
            if self._error:
                raise self._error
            if (reason := self.waiting) not in told:
                tell(reason)
                told.add(reason)
            time.sleep(0.1)
        return members[0]

    def _leave_runs(self, fleet: Fleet, roster: Roster) -> None:
        """Spare the jobs whose runs the next driver can adopt. Each then ends by itself."""
        with suppress(OSError), roster.lock:
            if self.outlives_driver and self._loads and self._study.folder.turn != STOP:
                fleet.leave([member.name for member in roster.members.values() if not member.tasks])

    def _fleet(self, private: Path) -> tuple[Fleet, Callable[[], Client]]:
        """Return the fleet, and the way to connect to its scheduler."""
        cluster, logs = self._cluster, self._study.folder.log("runner").parent
        if cluster.kind == "scheduler":
            return Fleet(), partial(connect, cluster)
        security, tls = certify(private)
        options = [*tls, "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        enter, tries = self._cleanup.enter_context, 1 if self._is_trial else MOST_SETBACKS
        if cluster.kind == "kubernetes":
            if not private.resolve().is_relative_to(Path(str(cluster.mount)).resolve()):
                raise InputError(
                    f"cluster.mount: it must hold the study's folder {private.parent}."
                )
            pods = Pods(enter(connected(cluster.namespace)), cluster, private.parent)
            address = enter(pods.scheduler(tls, self._closed, partial(setattr, self, "waiting")))
            return Jobs(pods, address, options, tries), partial(reach, address, security)
        launcher: Launcher
        if cluster.kind == "local":
            launcher, host = Processes(cluster.setup, self._most or 1, logs), "127.0.0.1"
            options += ["--local-directory", str(private)]
        else:
            launcher = Queue(cluster, self._study.name, logs)
            launcher.opens_own_log |= self._is_trial
            launcher.prepare(private)
            host = cluster.host or socket.gethostname()
        if cluster.interface:
            options += ["--interface", cluster.interface]
        elif host == "127.0.0.1":
            options += ["--host", host]
        scheduler = enter(own_scheduler(cluster, None if cluster.interface else host, security))
        join = partial(Client, scheduler, set_as_default=False)
        return Jobs(launcher, scheduler.scheduler_address, options, tries), join

    def _keep(self, fleet: Fleet, roster: Roster) -> None:
        try:
            while not self._closed.is_set():
                try:
                    roster.refresh()
                    wanted = self._wanted()
                    fleet.adjust(wanted, self._dismiss(roster, wanted))
                    self.waiting = fleet.waiting
                    if not self._unattended:
                        fleet.end_deserted()
                except UqflowError as error:  # the runs under way may still finish
                    self._error = self._error or error
                self._closed.wait(0.1 if self._cluster.kind == "local" else 0.5)
        except BaseException as error:  # Dask can raise asyncio's CancelledError
            reason = str(error).rstrip(".") or "its scheduler does not answer"
            self._error = UqflowError(
                f"The Dask cluster was lost: {reason}. Finished runs are kept, and the same "
                "command goes on from here."
            )
            roster.close(self._error)

    @property
    def _unattended(self) -> int:
        return sum(load.unattended for load in self._loads)

    def _size(self, lane: Lane) -> Size:
        """Return that of a lane's jobs. On this machine, one worker serves all the lanes."""
        lane = lane if self._is_sized else self._cheapest
        walltime = self._cluster.walltime or max(3600, 2 * (lane.timeout or 0))
        return Size(lane.cores, lane.memory, walltime)

    def _seconds(self, load: Load) -> float:
        """Return how long one of these runs may take."""
        # The timeout is a fair guess only where a worker that is passed over gets replaced.
        timeout = load.lane.timeout if self._cluster.kind in QUEUES else None
        return min(filter(None, [timeout, _MARGIN * load.longest]), default=0.0)

    def _wanted(self) -> Counter[Size]:
        """Return the jobs of each size. The most urgent runs have the first claim on the slots."""
        if self._error:
            return Counter()
        cluster, runs = self._cluster, Counter[Size]()
        most = free = self._most or 1
        each = most if cluster.kind == "local" else cluster.runs_per_job
        for load in self._loads:
            taken, in_other_jobs = min(load.runs, free), load.unattended * self.outlives_driver
            runs[self._size(load.lane)] += taken - in_other_jobs
            free -= taken
        wanted = Counter({size: math.ceil(count / each) for size, count in (+runs).items()})
        # A fit takes a whole worker, and on this machine the driver takes a core.
        most = min(most, available_cores()) - 1 if cluster.kind == "local" else -(-most // each)
        for_fits = min(most, sum(self._fits.copy().values()))
        wanted[self._size(self._cheapest)] += max(0, for_fits - wanted.total())
        return wanted

    def _dismiss(self, roster: Roster, wanted: Counter[Size]) -> list[Member]:
        """Mark the idle workers that are too near their end, or have not been needed for long."""
        with roster.lock:
            members = list(roster.members.values())
            for size in {member.size for member in members} if self._is_sized else ():
                alike = [m for m in members if m.size == size and not m.dismissed]
                surplus = len(alike) - wanted[size] if size else 0
                loads = (load for load in self._loads if self._size(load.lane) == size)
                seconds = max(map(self._seconds, loads), default=0.0)
                for member in (member for member in alike if not member.tasks):
                    unneeded = surplus > 0 and time.monotonic() - member.idle_since > self._linger
                    member.dismissed = unneeded or not member.can_finish(seconds)
                    surplus -= member.dismissed
            return members

    @property
    def dashboard(self) -> str | None:
        """The address of Dask's dashboard, once the cluster is there. One in a pod has none."""
        if self._cluster.kind == "kubernetes":
            return None
        return self._roster.client.dashboard_link if self._roster else None

    def follow(self, progress: Progress) -> None:
        """Take note of how many runs are left, and of how long one may take."""
        self._loads = progress.loads

    def slots(self, lane: Lane) -> int:
        if not (roster := self._once_open()):
            return 0
        with roster.lock:
            members = roster.members.values()
            busy = sum(len(member.tasks) for member in members)
            if self._error and not busy:
                raise self._error
            loads = (load for load in self._loads if load.lane == lane)
            seconds, size = max(map(self._seconds, loads), default=0.0), self._size(lane)
            own = (member for member in members if member.size == size or not self._is_sized)
            fit = [member for member in own if member.can_finish(seconds) and not self._error]
            staying = any(not member.dismissed for member in members)
            if self._cluster.kind == "local" and staying and not (fit or busy):
                raise UqflowError(
                    "The batch job that holds this study ends too soon for another run. Finished "
                    "runs are kept: submit it again."
                )
            self._seats = [m for m in fit for _ in range(self._room(m, self._share(lane)))]
            return min(busy + self._unattended + len(self._seats), self._most or 10**9)

    def _share(self, lane: Lane) -> int:
        return lane.cores if self._cluster.kind == "scheduler" else 1

    def _room(self, member: Member, share: int) -> int:
        """Return how many more runs of so many threads a worker holds. An idle one holds any."""
        free = member.threads - sum(self._threads.get(task, share) for task in member.tasks)
        return max(free // share, 0 if member.tasks else 1)

    def start(self, batch: Batch) -> Future[Any]:
        assert self._roster
        member, call = self._seats.pop(0), pickle.dumps(partial(run_batch, batch))
        whole_job = self._cluster.kind in QUEUES and time.monotonic() < member.new_until
        future = self._roster.submit(member, perform, call, f"run-{batch.journal.stem}")
        self._threads[future] = self._share(batch.lane)
        if whole_job:
            future.add_done_callback(partial(self._notice_overrun, member, batch))
        return future

    def _notice_overrun(self, member: Member, batch: Batch, future: Future[Any]) -> None:
        """Start no more runs once one has outlasted a whole job, as it would do so again."""
        if future.cancelled() or isinstance(future.exception(), Preempted):
            return
        if time.monotonic() > member.deadline and not any(JournalReader(batch.journal).read()):
            walltime = self._size(batch.lane).walltime
            self._error = self._error or UqflowError(
                f"Run {batch.orders[0].number} had a job's whole {duration(walltime)} and "
                "was not done. Raise `cluster.walltime`, or set a `simulator.timeout` below it. "
                "Finished runs are kept."
            )

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply a function to each item, sharing the work with the workers if it is long."""
        cluster, token = self._cluster, object()
        if cluster.uses_ranks or (cluster.kind == "local" and self._most == 1):
            return [function(item) for item in items]

        def ask(count: int) -> None:
            self._fits[token] = count
            if count:
                self.open()
            else:
                del self._fits[token]

        return share(function, items, ask, self._offer)

    def _offer(self, call: Callable[[], bytes]) -> Future[Any] | None:
        roster = self.open()
        with roster.lock:
            for member in roster.members.values():
                if not member.tasks and member.can_finish(0):
                    return roster.submit(member, calculate, call(), f"fit-{secrets.token_hex(8)}")
        return None

    def release(self) -> None:
        """Let idle workers go soon, as no more runs will be asked for."""
        self._loads = ()
        self._linger = min(self._linger, _AFTERWARDS)

    def close(self) -> None:
        self._closed.set()
        with self._opening:
            self._cleanup.close()


_shared: dict[Study, tuple[Workers, ExitStack]] = {}
_users: list[Study] = []
_mutex = threading.Lock()


@contextmanager
def workers_for(study: Study) -> Iterator[Workers]:
    """Hold a study's lock and keep its workers, for all the tasks inside. Uses may overlap.

    BLAS has one thread meanwhile: stages share the cores, and rounding must not depend on their
    number.
    """
    with _mutex:
        if study not in _shared:
            stack, workers = ExitStack(), Workers(study)
            stack.enter_context(study.folder.writing())
            stack.enter_context(threadpool_limits(1))
            stack.callback(workers.close)
            _shared[study] = workers, stack
        _users.append(study)
    try:
        yield _shared[study][0]
    finally:
        with _mutex:
            _users.remove(study)
            if study not in _users:
                _shared.pop(study)[1].close()
