"""The one place that decides where work runs: on this machine's cores, or on a Dask cluster.

Callers say only how their work divides. What may travel to a worker must pickle, and can have a
method ``portable()`` that gives a form of it which needs nothing of this machine.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pgmm._runtime import cluster
from pgmm._runtime.errors import whole_number
from pgmm._runtime.forks import Forks, process_count
from pgmm._runtime.resources import Resources, checked_device, current, in_force
from pgmm._runtime.threads import runs_of, thread_map, with_own_threads

Item = TypeVar("Item")
Output = TypeVar("Output")
MOST_JOBS = 1024


@contextmanager
def using(
    *, jobs: int | None = None, device: str | None = None, scheduler: Any = None
) -> Iterator[None]:
    """Choose where the work inside the block runs. What is left out stays as it was.

    Args:
        jobs: the number of threads; by default one for each core.
        device: ``"cpu"``, ``"cuda"``, or ``"cuda:N"``.
        scheduler: a Dask ``Client``, or the address of a scheduler.
    """
    chosen = current()
    if jobs is not None:
        chosen = replace(chosen, jobs=whole_number("jobs", jobs, 1, MOST_JOBS))
    if device is not None:
        chosen = replace(chosen, device=checked_device(str(device)))
    with ExitStack() as stack:
        if scheduler is not None:
            chosen = replace(chosen, client=stack.enter_context(cluster.connected(scheduler)))
        stack.enter_context(in_force(chosen))
        yield


def locally() -> AbstractContextManager[None]:
    """A block whose work is too small to send to a GPU or a cluster."""
    return in_force(Resources(current().jobs))


def map_tasks(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """Map in order, for independent tasks that share this process's memory and call no Pyro."""
    return thread_map(function, items)


def portable(value: Any) -> Any:
    """The form in which it travels."""
    return value.portable() if hasattr(value, "portable") else value


def _pack(run: list[Any]) -> tuple[list[Any], Callable[[list[Any]], Iterable[Any]]]:
    return [*map(portable, run)], iter


def map_runs(
    function: Callable[[Sequence[Item]], Iterable[Output]],
    items: Sequence[Item],
    size: int,
    pack: Callable[
        [list[Item]], tuple[list[Item], Callable[[list[Output]], Iterable[Output]]]
    ] = _pack,
) -> Iterator[Output]:
    """A result for each item in order, from a function that takes a run of them.

    Args:
        size: how many items travel together.
        pack: from those items to the ones that need travel, and to a function that makes the
            whole run's results from theirs.
    """
    if current().client is None:
        yield from with_own_threads(function, items)
        return
    unpackers = deque[Callable[[list[Output]], Iterable[Output]]]()

    def packed() -> Iterator[list[Item]]:
        for sent, unpack in map(pack, runs_of(items, size)):
            unpackers.append(unpack)
            yield sent

    for results in cluster.cluster_map(_listed, function, packed()):
        yield from unpackers.popleft()(results)


def _listed(function: Callable[[list[Item]], Iterable[Output]], run: list[Item]) -> list[Output]:
    return [*function(run)]


def division(tasks: int) -> tuple[Hashable, int]:
    """How many pieces to cut data into that is worth so many tasks, after a key for that cut.

    A cluster keeps its key when it loses a worker, so that the pieces stay where they are.
    """
    client = current().client
    return (tasks, tasks) if client is None else (client.id, max(len(cluster.workers()), 1))


class Shared(Generic[Item]):
    """A value that many tasks read. It travels to a cluster once."""

    def __init__(self, value: Item) -> None:
        self._remote = current().client is not None
        self._value: Any = cluster.place([portable(value)])[0] if self._remote else value

    def map(
        self, function: Callable[[Item, Any], Output], tasks: Iterable[Any]
    ) -> Iterator[Output]:
        """``function(value, task)`` in order. They may call Pyro, and so are never threaded."""
        if self._remote:
            return cluster.anywhere(function, self._value, tasks)
        tasks = [*tasks]
        return Forks([self._value] * len(tasks), process_count(len(tasks))).map(function, tasks)


class Resident(Generic[Item]):
    """Pieces of data that are worked on again and again, and stay where that is done."""

    def __init__(self, pieces: Iterable[Item]) -> None:
        self._remote = current().client is not None
        self._pieces = cluster.place(map(portable, pieces)) if self._remote else [*pieces]
        self._forks: Forks | None = None

    def __len__(self) -> int:
        return len(self._pieces)

    def map(
        self, function: Callable[[Item, Any], Output], arguments: Sequence[Any], *, pyro: bool
    ) -> Iterator[Output]:
        """``function(piece, its argument)`` in order. One that calls ``pyro`` is never threaded."""
        if self._remote:
            return cluster.on_placed(function, self._pieces, ((portable(a),) for a in arguments))
        if not pyro:
            pairs = [*zip(self._pieces, arguments, strict=True)]
            return thread_map(lambda pair: function(*pair), pairs)
        self._forks = self._forks or Forks(self._pieces, process_count(len(self)))
        return self._forks.map(function, arguments)
