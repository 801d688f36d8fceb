"""Paths, walking a folder, and safe writes."""

import os
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pgmm._runtime.errors import PgmmWarning

PathName = str | os.PathLike[str]


def files_under(folder: str) -> Iterable[str]:
    """Every file that is not hidden. Links are followed, but no folder is entered twice."""

    def unlisted(error: OSError) -> None:
        message = f"skipped {error.filename}: cannot be listed ({error.strerror})"
        warnings.warn(message, PgmmWarning, stacklevel=2)

    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=unlisted, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or (Path(folder).resolve().is_relative_to(real) and visited):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (os.path.join(parent, name) for name in names if not name.startswith(".")):
            if os.path.isfile(path) or not os.path.exists(path):  # reading a pipe would not end
                yield path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` once the block has succeeded.

    A link is followed. A device or a pipe, such as ``/dev/stdout``, is written directly.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary
        with suppress(OSError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
