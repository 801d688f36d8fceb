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

from pgmm._runtime.locks import THREAD_COUNTS, held_locks
from pgmm._runtime.resources import current, in_force

Item = TypeVar("Item")
Output = TypeVar("Output")
BETWEEN_PAUSES = 64  # items, where a user's loop takes the results
LOOK_AHEAD = 4  # tasks for each job that may be done before their results are wanted


@cache
def core_count() -> int:
    """The number of cores that this process may use, by its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def job_count() -> int:
    """The number of threads that may work at once."""
    return current().jobs or core_count()


@cache
def _pool(process: int, jobs: int, locks: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child has none of its parent's threads.

    Each depth of nested locks has its own, since tasks from outside may be waiting for the lock.
    """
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
            _one_torch_thread(torch)  # that count, like the modes, is each thread's own
            with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
                return function(item)

    pool, pending = _pool(os.getpid(), jobs, len(held_locks())), deque[Future[Output]]()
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
    """Counts the blocks that are open on any thread, and marks the threads that are in one."""

    depth, undo, here = 0, ExitStack(), threading.local()


def _one_torch_thread(torch: Any) -> int:
    """Set this thread's count to one, and return what it was."""
    with THREAD_COUNTS:
        if (usual := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            # That also set the count which new threads start with. Another thread can put it back.
            (other := threading.Thread(target=torch.set_num_threads, args=[usual])).start()
            other.join()
    return int(usual)


@contextmanager
def own_threads() -> Iterator[None]:
    """Keep torch, BLAS and OpenCV to one thread each, and leave the cores to ``thread_map``.

    The counts of torch and OpenMP belong to a thread, and the others to the process.
    """
    if _is_serial():
        yield
        return
    pools, torch, cv2 = _native_pools(len(sys.modules)), *map(sys.modules.get, ("torch", "cv2"))
    with ExitStack() as undo:
        if torch and (usual := _one_torch_thread(torch)) > 1:
            undo.callback(torch.set_num_threads, usual)
        undo.enter_context(pools.select(user_api="openmp").limit(limits=1))
        with THREAD_COUNTS:
            if not _Serial.depth:
                _Serial.undo.enter_context(pools.select(user_api="blas").limit(limits=1))
                if cv2:
                    _Serial.undo.callback(cv2.setNumThreads, cv2.getNumThreads())
                    cv2.setNumThreads(1)
            _Serial.depth, _Serial.here.open = _Serial.depth + 1, True
        try:
            yield
        finally:
            with THREAD_COUNTS:
                _Serial.depth, _Serial.here.open = _Serial.depth - 1, False
                if not _Serial.depth:
                    _Serial.undo.close()


def _is_serial() -> bool:
    return getattr(_Serial.here, "open", False)


def with_own_threads(
    work: Callable[[Sequence[Item]], Iterable[Output]], items: Sequence[Item]
) -> Iterator[Output]:
    """The results of work under ``own_threads``, without holding a caller's loop to one thread."""
    if _is_serial():
        yield from work(items)
        return
    for run in runs_of(items, BETWEEN_PAUSES):
        with own_threads():
            results = [*work(run)]
        yield from results
