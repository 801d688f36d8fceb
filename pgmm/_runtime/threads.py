"""The pool of threads.

Work is cut into tasks by its size alone, and each task runs on one thread. So sums are taken in
the same order, and results are the same, on any number of cores.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from pgmm._runtime.resources import current, in_force

Item = TypeVar("Item")
Output = TypeVar("Output")
BETWEEN_PAUSES = 64  # items, where a user's loop takes the results
LOOK_AHEAD = 4  # tasks for each job that may be done before their results are wanted


def core_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def job_count() -> int:
    """The number of threads that may work at once."""
    return current().jobs or core_count()


@cache
def _pool(process: int, jobs: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(jobs, "pgmm")


def thread_map(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """Map in order, running only a little ahead of the consumer. A task's own maps are serial."""
    jobs, alone = job_count(), replace(current(), jobs=1)
    if jobs == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return

    torch: Any = sys.modules.get("torch")
    modes = hasattr(torch, "__future__") and (
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
    )

    def task(item: Item) -> Output:
        with in_force(alone):
            if not modes:
                return function(item)
            torch.init_num_threads()  # OpenMP's count, like the modes, is each thread's own
            with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
                return function(item)

    pool, pending = _pool(os.getpid(), jobs), deque[Future[Output]]()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, task, item))
            if len(pending) > LOOK_AHEAD * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def runs_of(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of ``size`` items in a row; the last may be shorter."""
    left = iter(items)
    while run := [*islice(left, size)]:
        yield run


@lru_cache(maxsize=1)
def _native_pools(modules: int) -> Any:
    """Finding them is slow, so it is repeated only after further imports."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _Serial:
    """Counts the blocks that are open, on any thread: the libraries' settings are global."""

    lock, depth, undo = threading.Lock(), 0, ExitStack()


@contextmanager
def own_threads() -> Iterator[None]:
    """Keep torch, BLAS and OpenCV to one thread each, and leave the cores to ``thread_map``."""
    with _Serial.lock:
        if not _Serial.depth:
            for name, read, write in (
                ("torch", "get_num_threads", "set_num_threads"),
                ("cv2", "getNumThreads", "setNumThreads"),
            ):
                if module := sys.modules.get(name):
                    _Serial.undo.callback(getattr(module, write), getattr(module, read)())
                    getattr(module, write)(1)
            _Serial.undo.enter_context(_native_pools(len(sys.modules)).limit(limits=1))
        _Serial.depth += 1
    try:
        yield
    finally:
        with _Serial.lock:
            _Serial.depth -= 1
            if not _Serial.depth:
                _Serial.undo.close()


def with_own_threads(
    work: Callable[[Sequence[Item]], Iterable[Output]], items: Sequence[Item]
) -> Iterator[Output]:
    """The results of work under ``own_threads``, without holding a caller's loop to one thread."""
    if _Serial.depth:
        with own_threads():
            yield from work(items)
        return
    for run in runs_of(items, BETWEEN_PAUSES):
        with own_threads():
            results = [*work(run)]
        yield from results
