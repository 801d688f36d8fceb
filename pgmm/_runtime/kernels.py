"""Compiling kernels."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from pgmm._runtime.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz", "arcp"}}
OPTIONS["no_cfunc_wrapper"] = True  # no kernel is passed to another as a value
INNER = OPTIONS | {"_nrt": False}  # for code that makes no array, and so counts no references
INLINE: Any = INNER | {"forceinline": True}

_CONFIGURING = threading.Lock()


@cache
def _kernel_digest(folder: Path) -> str:
    paths = [*sorted(folder.glob("*kernel.py")), Path(__file__).with_name("vector_kernel.py")]
    sources = b"".join(path.read_bytes() for path in (*paths, Path(__file__)))
    return hashlib.sha256(sources).hexdigest()[:16]


def compiled(function: Function, variant: str | None = "", options: Any = OPTIONS) -> Function:
    """Compile a serial kernel that releases the GIL, cached in the user's cache folder.

    numba notices a change to a kernel's own file but not to a function that it calls, so the
    cache is keyed by all the ``*kernel.py`` files beside it, and the vectors'. Each ``variant``
    has a cache of its own, and ``None`` has none.
    """
    config: Any = numba.config
    digest = _kernel_digest(Path(inspect.getfile(function)).parent)
    with _CONFIGURING:
        previous = config.CACHE_DIR
        config.CACHE_DIR = str(cache_folder() / "kernels" / digest / (variant or ""))
        try:
            kernel: Any = numba.njit(cache=variant is not None, nogil=True, **options)(function)
        finally:
            config.CACHE_DIR = previous
    if variant is not None and hasattr(kernel, "stats"):  # it has none if numba is turned off
        lock = Path(kernel.stats.cache_path, f"{function.__qualname__}.lock")
        kernel.compile = partial(_locked, lock, kernel.compile)
    return cast(Function, kernel)


def _locked(lock: Path, compile_for: Callable[..., Any], *arguments: Any) -> Any:
    """One process compiles a kernel, and any other waits for its file.

    Two would also take the same number for that, since numba counts its files without a lock.
    """
    with global_compiler_lock, FileLock(lock):
        return compile_for(*arguments)


def compiled_inner(function: Function) -> Function:
    """Compile a kernel that makes no array."""
    return compiled(function, options=INNER)


def compiled_with_caller(function: Function) -> Function:
    """The same for one that only kernels call. It is cached only with its caller."""
    return compiled(function, None, INNER | {"no_cpython_wrapper": True})


def compiled_as(code: Callable[..., Any]) -> Callable[[Function], Function]:
    """Leave a function as it is in Python, and let kernels that call it inline ``code``."""

    def register(function: Function) -> Function:
        overload(function, jit_options=INLINE, strict=False)(lambda *_: code)
        return function

    return register


@cache
def inlined(function: Function) -> Function:
    """Let kernels call a Python function, and inline it."""
    return compiled_as(function)(function)


def compiled_by_type(choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A function for kernels, whose first argument's type chooses what is done with the rest."""

    def stub(tag: Any, *arguments: Any) -> Any:
        raise NotImplementedError("only a kernel can call this")

    def typed(tag, *arguments):  # type: ignore[no-untyped-def]
        chosen = choose(tag)
        return lambda tag, *arguments: chosen(*arguments)

    overload(stub, jit_options=INLINE)(typed)
    return stub
