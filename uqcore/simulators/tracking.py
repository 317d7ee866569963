"""Following the content of a file that is part of a simulator, without hashing it for every run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from uqcore.digests import Stamp
from uqcore.settings import file_digest
from uqcore.simulators.base import Edited
from uqcore.simulators.python.dependencies import Code

_SEARCHED_BYTES = 50_000_000


class Tracked:
    """A file or folder. The digest of a Python script covers the modules that it imports too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.imported: list[Path] = []
        self._stamps: dict[Path, Stamp] | None = None
        self._digest = ""
        self.original = self.digest()
        """The content's hash when the study was loaded."""

    def digest(self) -> str:
        """Return the content's hash now. A worker that lacks the file gives the driver's answer."""
        if self.path.exists():
            beside = self.path.resolve().parent.glob("*.py") if self.path.suffix == ".py" else ()
            stamps = self.stamps(*beside)  # taken first, so that an edit meanwhile is seen later
            if stamps != self._stamps:
                settled = all(stamp.settled for stamp in stamps.values())
                self._digest, self._stamps = self._hash(), stamps if settled else None
        return self._digest

    def stamps(self, *more: Path) -> dict[Path, Stamp]:
        """Return the stamp of each file that the digest covers."""
        inside = self.path.rglob("*") if self.path.is_dir() else [self.path, *self.imported]
        stamps = {}
        for path in (*inside, *more):
            if "__pycache__" not in path.parts and not path.is_dir():
                with suppress(FileNotFoundError):
                    stamps[path] = Stamp.of(path)
        return stamps

    def mentions(self, word: str) -> bool:
        """Say whether this is a script or a program, or any modest file, with the word in it."""
        modest = self.path.is_file() and self.path.stat().st_size < _SEARCHED_BYTES
        return modest and word.encode() in self.path.read_bytes()

    def _hash(self) -> str:
        if self.path.suffix == ".py" and self.path.is_file():
            try:
                code = Code("__main__", self.path, [self.path.resolve().parent], None)
                self.imported = [*(m.path for m in code.modules.values()), *code.binaries.values()]
                return code.digest()
            except ValueError:  # written for another version of Python
                pass
        return file_digest(self.path)


@contextmanager
def unchanged(files: Mapping[str, Tracked]) -> Iterator[None]:
    """Raise `Edited` unless the files stay as they were loaded, all through the block."""

    def writes() -> dict[str, object]:
        # An edit that was undone shows only here. `ctime` is left out, as chmod and ln move it.
        return {
            label: {path: stamp._replace(ctime=0) for path, stamp in file.stamps().items()}
            for label, file in files.items()
        }

    def check(before: Mapping[str, object], now: Mapping[str, object]) -> None:
        for label, file in files.items():
            if before[label] != now[label] or file.digest() != file.original:
                raise Edited(label)

    before = writes()
    check(before, before)
    yield
    check(before, writes())


def track(labelled: list[tuple[str, Path]], study_folder: Path) -> dict[str, Tracked]:
    """Track each file under its label, which is numbered if it is taken."""
    tracked: dict[str, Tracked] = {}
    for label, path in labelled:
        if study_folder.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"'{path.resolve()}' holds the study itself. List the files in it.")
        tracked[f"{label} ({len(tracked)})" if label in tracked else label] = Tracked(path)
    return tracked
