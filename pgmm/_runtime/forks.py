"""Work in copies of this process, for tasks that call Pyro, whose handler stack is global.

A fork starts at once and shares its parent's data. But it hangs on any lock that another thread
held at that moment, so only the command forks, since it knows all its threads. Once torch sees a
GPU, autograd starts threads for it, and refuses to run in a fork even on the CPU.
"""

import os
import pickle
import signal
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.resources import current, in_force
from pgmm._runtime.threads import job_count


def hide_gpus() -> None:
    """Let a command that needs no GPU fork. Call it before torch looks for one."""
    if current().forks:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _sees_a_gpu() -> bool:
    torch: Any = sys.modules.get("torch")
    return bool(torch and (torch.cuda.is_available() or torch.xpu.is_available()))


def process_count(tasks: int) -> int:
    """How many processes, this one included, may share so many tasks."""
    allowed = current().forks and sys.platform == "linux" and not _sees_a_gpu()
    return max(min(job_count(), tasks), 1) if allowed else 1


def _fork(work: Callable[[], object], jobs: int) -> Callable[[], None]:
    """Start the work in a copy, and give the function that ends that."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        parent, child = os.getpid(), os.fork()
    if not child:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
            with in_force(replace(current(), jobs=jobs, forks=False)):
                work()
        finally:
            os._exit(0)

    def end() -> None:
        if os.getpid() == parent:  # a later copy has this function too
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)

    return end


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Let a spare core do work that only fills a cache, for as long as the block lasts."""
    end = _fork(work, 1) if process_count(2) > 1 else None
    try:
        yield
    finally:
        if end:
            end()


class Forks:
    """Pieces of data that are dealt out to this process and its copies, and then stay there."""

    def __init__(self, pieces: Sequence[Any], processes: int) -> None:
        self._pieces, jobs = pieces, job_count() // processes
        self._pipes, self._ends = list[Connection](), list[Callable[[], object]]()
        for _ in range(processes - 1):
            ours, theirs = Pipe()
            self._pipes.append(ours)
            self._ends.append(weakref.finalize(self, _fork(partial(self._serve, theirs), jobs)))
            theirs.close()

    def map(self, function: Callable[[Any, Any], Any], arguments: Sequence[Any]) -> Iterator[Any]:
        """``function(piece, its argument)`` in order. A map that is left unfinished is the last."""
        tasks, count = [*enumerate(arguments)], len(self._pipes) + 1
        try:
            for number, pipe in enumerate(self._pipes, 1):
                with _alive():
                    pipe.send_bytes(pickle.dumps((function, tasks[number::count])))
            for number, argument in tasks:
                if number % count:
                    yield _received(self._pipes[number % count - 1])
                    continue
                with in_force(replace(current(), jobs=job_count() // count)):
                    result = function(self._pieces[number], argument)
                yield result
        except BaseException:
            for end in self._ends:
                end()
            raise

    def _serve(self, pipe: Connection) -> None:
        """Until the parent has gone. Its display is not ours, so it is sent the warnings."""
        for other in self._pipes:
            other.close()
        while True:
            function, tasks = pickle.loads(pipe.recv_bytes())
            for number, argument in tasks:
                with warnings.catch_warnings(record=True) as said:
                    try:
                        outcome: Any = function(self._pieces[number], argument), None
                    except Exception as error:
                        outcome = None, error
                pipe.send_bytes(pickle.dumps((*outcome, [each.message for each in said])))


def _received(pipe: Connection) -> Any:
    with _alive():
        result, error, said = pickle.loads(pipe.recv_bytes())
    for message in said:
        warnings.warn(message, stacklevel=2)
    if error:
        raise error
    return result


@contextmanager
def _alive() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise InputError(
            "a worker process ended early, as when memory runs out; run again with --jobs 1"
        ) from error
