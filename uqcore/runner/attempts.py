"""Each attempt at a run works in a folder of its own, so that two can never mix their files.

Only the attempt that is recorded gets the run's plain name. A folder under that name is therefore
never one that was cut short, or that was taken for dead.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from uqcore.runner.batch import Order, Setup
from uqcore.store.files import scratch_name


def attempt_folder(setup: Setup, order: Order, journal: Path) -> Path:
    """Return where the owner of `journal` makes a run."""
    final = setup.folder.run_folder(order.number, order.point.key, setup.version)
    if order.is_check:
        final = journal
    return final.with_suffix(f".attempt-{journal.stem[:8]}")


def promote(attempt: Path) -> None:
    """Give a finished attempt's folder, if it has one, the run's plain name."""
    if attempt.is_dir():
        _loosen_links(attempt)
        discard(attempt.with_suffix(""))
        attempt.rename(attempt.with_suffix(""))


def _loosen_links(folder: Path) -> None:
    """Make the links that lead into the folder relative, so that they survive its renaming."""
    for link in filter(Path.is_symlink, folder.rglob("*")):
        target = link.readlink()
        if target.is_absolute() and target.is_relative_to(folder.resolve()):
            with suppress(PermissionError):
                link.unlink()
                link.symlink_to(os.path.relpath(target, link.parent.resolve()))


def discard(folder: Path) -> None:
    """Move a folder aside and delete it, so that a half-deleted one is never read."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(scratch_name(folder)), ignore_errors=True)
