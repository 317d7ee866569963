"""Following the content of a file that is part of a simulator, without hashing it for every run."""

from pathlib import Path

from uqcore.settings import digest, file_digest
from uqcore.simulators.python.dependencies import Code

_SEARCHED_BYTES = 50_000_000


class Tracked:
    """A file or folder. The digest of a Python script covers the modules that it imports too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp, self._digest = "", ""
        self.imported: list[Path] = []
        self.digest()

    def digest(self) -> str:
        """Return the content's hash now. A worker that lacks the file gives the driver's answer."""
        if self.path.exists() and self._current_stamp() != self._stamp:
            self._digest = self._hash()
            self._stamp = self._current_stamp()
        return self._digest

    def mentions(self, word: str) -> bool:
        """Say whether this is a script or a program, or any modest file, with the word in it."""
        modest = self.path.is_file() and self.path.stat().st_size < _SEARCHED_BYTES
        return modest and word.encode() in self.path.read_bytes()

    def _current_stamp(self) -> str:
        if self.path.is_dir():
            paths = sorted(self.path.rglob("*"))
        else:
            beside = self.path.resolve().parent.glob("*.py") if self.path.suffix == ".py" else ()
            paths = [self.path, *sorted(beside), *self.imported]
        return digest([(p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()])

    def _hash(self) -> str:
        if self.path.suffix == ".py" and self.path.is_file():
            try:
                code = Code("__main__", self.path, [self.path.resolve().parent], None)
                self.imported = [*(m.path for m in code.modules.values()), *code.binaries.values()]
                return code.digest()
            except ValueError:  # written for another version of Python
                pass
        return file_digest(self.path)


def track(labelled: list[tuple[str, Path]], study_folder: Path) -> dict[str, Tracked]:
    """Track each file under its label, which is numbered if it is taken."""
    tracked: dict[str, Tracked] = {}
    for label, path in labelled:
        if study_folder.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"'{path.resolve()}' holds the study itself. List the files in it.")
        tracked[f"{label} ({len(tracked)})" if label in tracked else label] = Tracked(path)
    return tracked
