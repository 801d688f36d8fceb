"""Compiling kernels."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pgmm._runtime.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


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
