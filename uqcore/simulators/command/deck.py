"""What goes into a run's folder, and the script that starts the solver there."""

# os.path answers False, where pathlib raises, for text that cannot be a path.
# ruff: noqa: PTH113

import json
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from uqcore.settings import digest
from uqcore.simulators.base import Inputs, Run
from uqcore.simulators.command.dakota import TOKEN
from uqcore.simulators.command.launching import EPILOGUE, PROLOGUE, export_watcher
from uqcore.simulators.command.shell import quoting
from uqcore.simulators.command.shell.programs import (
    LAST_ON_PATH,
)
from uqcore.simulators.command.stock import INPUTS, Stock
from uqcore.simulators.command.templates import (
    Renderer,
)
from uqcore.simulators.outputs import Output, Unreadable
from uqcore.simulators.spelling import as_typed, spell
from uqcore.simulators.tracking import Tracked, unchanged
from uqcore.watching.notes import SCRIPT

PRIVATE = 0o700
_COARSEST_TIME = 2.0  # seconds; with a template dated back by this, any later write shows


class Deck(Stock):
    """Writes the folders of a command's runs."""

    def definition(self) -> dict[str, str]:
        found = super().definition()
        if self._names_dakota_files():  # runs that got the tokens themselves are of another kind
            found["the file names in the command"] = digest("filled in")
        return found

    def _names_dakota_files(self) -> bool:
        return bool(self.dakota) and any(map(TOKEN.search, self._commands()))

    def render(self, inputs: Inputs, number: int) -> tuple[dict[str, str], Inputs]:
        """Return the text of each file to write, and the inputs that they hold rounded."""
        renderer = Renderer(as_typed(inputs, self._spellings), number, self.delimiters)
        texts, name = {}, ""
        try:
            for name, text in self._texts.items():
                texts[name] = renderer.render(text)
            name = "the command"
            texts[SCRIPT] = self._script(renderer, number)
        except Exception as error:  # a template's expressions can raise anything
            raise Unreadable(f"cannot write {name}: {error}") from None
        return texts, renderer.written()

    def write_deck(self, run: Run, inputs: Inputs, outputs: Mapping[str, Output]) -> Inputs:
        """Fill the run's empty folder, and return the inputs that were written rounded."""
        texts, written = self.render(inputs, run.number)
        if self.dakota:
            ordered = {name: inputs[name] for name in self._ordered_names()} | inputs | written
            typed = as_typed(ordered, self._spellings)
            name = self.dakota.files(run.number)["PARAMETERS"]
            driver = " ".join(" ".join(self._commands()).split())
            texts[name] = self.dakota.parameters(typed, outputs, run.number, driver)
        if INPUTS not in (*self._written(), *self._linked):
            texts[INPUTS] = json.dumps(inputs | written) + "\n"
        self._place(run.folder, texts)
        return written

    def _copied(self) -> dict[str, Tracked]:
        return dict(list(self._tracked.items())[: len(self.files)])

    def _shared(self) -> dict[str, Tracked]:
        """Return the files that a run uses where they are, and so sees any edit of."""
        return dict(list(self._tracked.items())[len(self.files) :])

    def _place(self, folder: Path, texts: Mapping[str, str]) -> None:
        with unchanged(self._copied()):
            for path in self.files:
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, folder / path.name)
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # a copy may be read-only
            if name == SCRIPT and self.environment:  # which can hold a licence key
                (folder / name).touch(PRIVATE)
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        before = (folder / SCRIPT).stat().st_mtime - _COARSEST_TIME
        for name in self.templates:
            os.utime(folder / name, (before, before))
        programs = {os.path.normpath(word.text) for word in self._words if word.is_program}
        for name in programs & {*self._written()} | {SCRIPT}:
            mode = (folder / name).stat().st_mode
            (folder / name).chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
        for name, path in self._linked.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._link(folder / name, path)

    def _link(self, link: Path, target: Path) -> None:
        """Link by a relative path within the project, so that the project can be moved."""
        place = link.parent.resolve()
        if place.is_relative_to(self._folder) and target.is_relative_to(self._folder):
            target = Path(os.path.relpath(self._folder, place), target.relative_to(self._folder))
        link.symlink_to(target)

    def renew(self, folder: Path) -> None:
        """Give a folder that was written earlier or elsewhere this project's links and privacy."""
        if self.environment and (folder / SCRIPT).exists():
            (folder / SCRIPT).chmod(PRIVATE)
        for name, path in self._linked.items():
            if (folder / name).is_symlink():
                (folder / name).unlink()
                self._link(folder / name, path)

    def make_portable(self, folder: Path) -> None:
        """Replace the links to the command's own scripts by copies, and add its watcher."""
        export_watcher(folder, self._judge())
        for name, path in self._linked.items():
            (folder / name).unlink()
            if path in self.links:
                (folder / name).symlink_to(path)
                continue
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / name)
            beside = path.resolve().parent
            for module in (module.resolve() for module in self._tracked[f"file {name}"].imported):
                if module.is_relative_to(beside):
                    copy = (folder / name).parent / module.relative_to(beside)
                    if not copy.exists():
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy(module, copy)

    def _script(self, renderer: Renderer, number: int) -> str:
        """Return the script that makes a run, here or wherever its folder is taken."""
        exports = [f"export {n}={renderer.word(spell(v))}" for n, v in self.environment.items()]
        words, added = [renderer.shell(text) for text in self._commands()], ""
        if self.dakota:
            files = self.dakota.files(number)
            exports += [f"export DAKOTA_{n}_FILE={shlex.quote(v)}" for n, v in files.items()]
            first = len(renderer.values)  # the names are quoted as the inputs' values are
            renderer.values += files.values()
            marks = {n: quoting.stand_in(i, files[n]) for i, n in enumerate(files, first)}
            words = [TOKEN.sub(lambda found: marks[found[1]], word) for word in words]
            added = "" if self.dakota.verbatim else " " + shlex.join(files.values())
        line = self._joined(words) + added
        for_exports, exported = quoting.fill("\n".join(exports), renderer.values)
        for_line, line = quoting.fill(line, renderer.values)
        return "\n".join(
            [
                "#!/bin/sh",
                'cd "$(dirname "$0")" || exit 126',
                PROLOGUE,
                "exec </dev/null >stdout 2>stderr",
                for_exports + for_line + exported,
                f'export PATH="$PWD:$PATH":{shlex.quote(LAST_ON_PATH)}',
                f"(\n{line}\n)",
                EPILOGUE,
            ]
        )

    def left_behind(self, folder: Path) -> str:
        """Point out a file that the command names, and that only the study's folder has."""
        for name in (word.text for word in self._words):
            if os.path.isfile(self._folder / name) and not (folder / name).exists():
                return f"'{name}' is not in the run's folder. If it is read, list it under `files`."
        return ""
