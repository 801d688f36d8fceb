"""Stopping a command at each of its writes, as a kill or a full disk would."""

import errno
import os
import shutil
import sys
import threading
from contextlib import contextmanager

WRITES = {"os.rename", "os.link", "os.symlink", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
_watchers, _turn = [], threading.RLock()


def _audit(event, arguments):
    writes = event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and _watchers:
        with _turn:
            folder, act = watcher = _watchers.pop()  # what it does itself is not watched
            try:
                paths = [os.fsdecode(a) for a in arguments[:2] if isinstance(a, str | os.PathLike)]
                if any(not os.path.isabs(p) or p.startswith(str(folder)) for p in paths):
                    act()
            finally:
                _watchers.append(watcher)


sys.addaudithook(_audit)


@contextmanager
def before_each_write(folder, act):
    _watchers.append((folder, act))
    try:
        yield
    finally:
        _watchers.clear()


def killed_at_each_write(folder, command):
    """Copies of what a kill would leave of the folder, before each write and after the last."""
    copies = []

    def keep():
        copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}", symlinks=True))

    with before_each_write(folder, keep):
        command(folder)
    keep()
    return [type(folder)(each) for each in copies]


@contextmanager
def disk_full_from(folder, number):
    """That write fails, and all after it. Gives the list of those that were tried."""
    tried = []

    def fail():
        tried.append(None)
        if len(tried) > number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with before_each_write(folder, fail):
        yield tried


def visible(folder):
    """The content of each file that a reader would find."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    shown = (path for path in paths if "/." not in f"/{path.relative_to(folder).as_posix()}")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in shown}
