"""Making a run, and refusing its outcome if the disk or an edited data file may have spoilt it."""

import shutil

from uqcore.runner.batch import Setup
from uqcore.runner.worker.builds import Leftovers
from uqcore.runner.worker.disks import DiskWatch
from uqcore.simulators.base import FULL_DISK, DiskFull, Edited, Outcome, Run
from uqcore.simulators.outputs import judge
from uqcore.simulators.python.caches import Build
from uqcore.simulators.python.reads import Reads, import_reads, state_of, watching
from uqcore.simulators.python.simulator import PythonSimulator
from uqcore.status import Status
from uqcore.store.versions import data_files


class Guard:
    """Makes the runs of one sandbox."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._disk = setup, DiskWatch(setup.folder.path)
        self._imported = import_reads()
        self._named = self._imported.named if self._imported else ()
        self._noted: dict[str, str] = {}

    def execute(self, run: Run) -> Outcome:
        try:
            return self._with_room(run)
        except DiskFull:
            shutil.rmtree(run.folder, ignore_errors=True)  # which makes room for the journal
            raise

    def build(self, build: Build) -> Outcome:
        """Make a build in this process. It fails if runs could not each have a copy of it."""
        simulator, reads = self._setup.simulator, Reads(self._setup.directory, self._named)
        assert isinstance(simulator, PythonSimulator)
        simulator.python.load()  # one that was given as an object brings its own caches
        with watching(Leftovers(reads)) as leftovers:
            build.make()
        if left := leftovers.found():
            return Outcome(Status.FAILED, f"it leaves {left}")
        self._check(reads, simulator, running=True)
        return Outcome(Status.OK)

    def _with_room(self, run: Run) -> Outcome:
        setup = self._setup
        outcome = self._outcome(run)
        good = judge(outcome, setup.outputs).status == Status.OK
        doubtful = not good or setup.simulator.may_be_cut(run, setup.outputs)
        if doubtful and self._disk.may_have_filled(alone=setup.alone):
            raise DiskFull(f"the disk that holds {self._disk.place} is full")
        return outcome

    def _outcome(self, run: Run) -> Outcome:
        simulator, outputs = self._setup.simulator, self._setup.outputs
        if not isinstance(simulator, PythonSimulator):
            return simulator.execute(run, outputs)
        with watching(Reads(self._setup.directory, self._named)) as reads:
            outcome = simulator.execute(run, outputs)
        try:
            self._check(reads, simulator, running=True)
            if self._imported:
                self._check(self._imported, simulator, running=False)
                self._imported = None
        except OSError as error:
            if error.errno not in FULL_DISK:
                raise
            raise DiskFull(str(error)) from error
        return outcome

    def _check(self, reads: Reads, simulator: PythonSimulator, *, running: bool) -> None:
        """Note what was read, and raise `Edited` if it is not what this version's runs read."""
        folder, parts = self._setup.folder, self._setup.definition
        for name in reads.overwritten:
            data_files.note_written(folder, name)
        for name, state, maybe_made in reads.data():
            if name in simulator.untracked or (reads.directory / name).is_relative_to(folder.path):
                continue
            before = self._noted.get(name) or data_files.state_for(folder, parts, name)
            if maybe_made and not before:
                continue
            self._noted[name] = before or data_files.note(folder, parts, name, state)
            held = before and not running  # what was imported no longer depends on the file
            if self._noted[name] == state and (held or state_of(reads.directory, name) == state):
                continue
            if not data_files.is_written(folder, name):
                hint = " (if the runs write it, list it under `untracked`)" if maybe_made else ""
                raise Edited(f"data file {name}{hint}")
