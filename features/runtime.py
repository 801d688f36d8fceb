"""The cache folder, compiled kernels, progress and safe writes."""

import hashlib
import inspect
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

Progress = Callable[[str, int, int | None], None]
"""Called with a stage's name, the work done, and the total where it is known."""


def silent(stage: str, done: int, total: int | None) -> None:
    """Report no progress."""


def cache_folder() -> Path:
    """Where features and compiled kernels are kept. ``PGMM_CACHE`` overrides it."""
    return Path(os.environ.get("PGMM_CACHE") or platformdirs.user_cache_dir("pgmm"))


@cache
def _kernel_digest(folder: Path) -> str:
    paths = [*sorted(folder.glob("*kernel.py")), Path(__file__).with_name("vector_kernel.py")]
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources).hexdigest()[:16]


def compiled(function: Function, **options: Any) -> Function:
    """Compile a serial kernel that releases the GIL, cached in the user's cache folder.

    numba notices a change to a kernel's own file but not to a function that it calls, so the
    cache is keyed by all the ``*kernel.py`` files beside it, and the vectors'.
    """
    import numba

    config: Any = numba.config
    previous = config.CACHE_DIR
    digest = _kernel_digest(Path(inspect.getfile(function)).parent)
    config.CACHE_DIR = str(cache_folder() / "kernels" / digest)
    try:
        liberties = {"contract", "nsz", "arcp"}
        jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=liberties, **options)
        return cast(Function, jit(function))
    finally:
        config.CACHE_DIR = previous


def compiled_inner(function: Function) -> Function:
    """The same for one that makes no array, and so need not count references to those it gets."""
    return compiled(function, _nrt=False)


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
