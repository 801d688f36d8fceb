"""Changing several files of a folder as one, under a lock.

New files are written to a hidden folder. Each old file is then replaced by a link that leads, by
way of the link ``current``, to its old content. One rename points ``current`` at the new content,
and the links then give way to the files themselves. So a kill at any moment leaves all the old
files or all the new, and whoever next takes the lock tidies up. Where the file system has no
links, the files are renamed in turn, and whoever next takes the lock renames the rest.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pgmm._runtime.errors import InputError
from pgmm.io.storage import writing

STAGE, COMMITTED = ".pgmm-stage", ".committed"


def acquired(lock: Path, what: Path, patience: float) -> AbstractContextManager[object]:
    """This lock file, unless another process holds it for so many seconds, and stays alive."""
    try:
        with writing(what):
            lock.parent.mkdir(parents=True, exist_ok=True)
            return FileLock(lock, timeout=patience).acquire()
    except InputError as error:
        if not isinstance(error.__cause__, Timeout):
            raise
        raise InputError(
            f"{what}: another pgmm is changing it; wait for that to end, and run this again"
        ) from None


@contextmanager
def locked(lock: Path, what: Path) -> Iterator[None]:
    """Refuse at once if another process holds this lock file, and remove it afterwards."""
    with acquired(lock, what, 0):
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


@contextmanager
def replacing_together(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose entries replace those of ``folder`` if the block succeeds."""
    stage = folder / STAGE
    try:
        with writing(folder):
            (new := stage / "new").mkdir(parents=True)
            yield new
            names = sorted(entry.name for entry in new.iterdir())
            for name in names:
                _prepare(new / name, folder / name)
            (new / COMMITTED).touch()
            if _through_links(folder, names):
                _link(stage / "current", "new", stage)
            else:
                new.rename(stage / "current")
                settle(folder)
    finally:
        with suppress(OSError):  # what is left still shows one whole state
            settle(folder)


def settle(folder: Path) -> None:
    """Finish a change that was committed, or undo one that was not. It needs the lock."""
    current = (stage := folder / STAGE) / "current"
    if (current / COMMITTED).exists():
        for name in sorted(set(os.listdir(current)) - {COMMITTED}):
            os.replace(current / name, folder / name)
    elif current.is_symlink():
        for entry in [*folder.iterdir()]:
            if entry.is_symlink() and entry.readlink() == Path(STAGE, "current", entry.name):
                os.replace(current / entry.name, entry) if entry.exists() else entry.unlink()
    if stage.exists():
        shutil.rmtree(stage)


def _prepare(new: Path, old: Path) -> None:
    """Put a file on the disk, and keep it as private as the one that it replaces."""
    if new.is_file():
        with new.open("ab") as file:
            os.fsync(file.fileno())
        if old.is_file():
            shutil.copymode(old, new)


def _through_links(folder: Path, names: list[str]) -> bool:
    """Have each name lead to its old content by way of ``current``, if that can be done."""
    stage = folder / STAGE
    if os.name != "posix" or any((stage / "new" / name).is_dir() for name in names):
        return False  # no rename replaces a link by a folder, nor on Windows a link to a folder
    (stage / "old").mkdir()
    try:
        for name in names:
            if (folder / name).exists():
                os.link((folder / name).resolve(), stage / "old" / name)
        os.symlink("old", stage / "current")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    for name in names:
        _link(folder / name, f"{STAGE}/current/{name}", stage)
    return True


def _link(path: Path, target: str, stage: Path) -> None:
    os.symlink(target, stage / "link")
    os.replace(stage / "link", path)
