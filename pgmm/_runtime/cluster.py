"""Work on a Dask cluster.

Data travels inside tasks, and is never scattered, so the scheduler can make again whatever a lost
worker held.
"""

import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import cycle
from typing import Any, TypeVar

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.locks import exclusive, held_locks, locked_inside
from pgmm._runtime.resources import Resources, checked_device, current, in_force
from pgmm._runtime.threads import own_threads

Item = TypeVar("Item")
Output = TypeVar("Output")

PATIENCE = 10  # seconds, for the scheduler's answer and for a first worker
LOOK_AHEAD = 2  # tasks for each worker


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """The client, or a new one for an address, once its workers are known to have this pgmm."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "a scheduler needs the extra `distributed`; "
            "in pgmm's folder, pip install '.[distributed]'"
        ) from error
    if isinstance(scheduler, Client):
        yield _checked(scheduler)
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler must be a Dask Client or an address, not {scheduler!r}")
    try:
        client = Client(scheduler, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{scheduler}: no Dask scheduler answers there ({error}); start one with "
            "`dask scheduler`, and give the address that it prints"
        ) from error
    with client:
        yield _checked(client)


def _checked(client: Any) -> Any:
    def version() -> str | None:  # a local function travels whole, to workers without pgmm too
        from importlib import import_module, util

        return import_module("pgmm").__version__ if util.find_spec("pgmm") else None

    if client.status != "running":
        raise InputError("the Dask client is closed; give one that is running")
    if not client.nthreads():
        _await_worker(client)
    for worker, theirs in client.run(version).items():
        if theirs != version():
            raise InputError(f"the worker {worker} has pgmm {theirs}; install {version()} there")
    return client


def _await_worker(client: Any) -> None:
    """An adaptive cluster starts one only for a task, and its job queue may then take long."""
    probe = client.submit(int, pure=False)
    while not probe.done():
        try:
            probe.result(PATIENCE)
        except TimeoutError as error:
            if not getattr(client.cluster, "requested", None):
                raise InputError(
                    f"{client.scheduler.address}: has no workers; start some with "
                    "`dask worker ADDRESS`, or give an adaptive cluster a minimum of one"
                ) from error
            warnings.warn("waiting for the cluster's first worker", PgmmWarning, stacklevel=2)


def workers() -> list[str]:
    """The addresses of the cluster's workers. An adaptive one may have none between tasks."""
    return sorted(current().client.nthreads())


def place(values: Iterable[Any]) -> list[Any]:
    """Futures of the values, dealt out to the workers, where they stay while the futures live."""
    homes = cycle(workers() or [None])
    return [
        _submit(_unwrapped, _Opaque(value), workers=home, allow_other_workers=bool(home))
        for value, home in zip(values, homes, strict=False)
    ]


def on_placed(
    function: Callable[..., Output], placed: list[Any], arguments: Iterable[tuple[Any, ...]]
) -> Iterator[Output]:
    """``function(value, *arguments)`` for each placed value, beside it."""
    futures = deque(_task(function, *each) for each in zip(placed, arguments, strict=True))
    while futures:
        yield _result(futures.popleft())


def anywhere(
    function: Callable[..., Output], placed: Any, items: Iterable[Any]
) -> Iterator[Output]:
    """``function(value, item)`` for one placed value. The tasks are long, so it moves to them.

    The last task begins soonest, on the worker that has the value, so give the longest last.
    """
    homes = cycle(workers() or [None])
    futures = [
        _task(function, placed, (item,), workers=home, allow_other_workers=bool(home))
        for item, home in zip([*items][::-1], homes, strict=False)
    ]
    return map(_result, futures[::-1])


def cluster_map(
    function: Callable[[Any, Item], Output], shared: Any, items: Iterable[Item]
) -> Iterator[Output]:
    """``function(shared, item)`` in order, running only a little ahead of the consumer."""
    [placed], pending = place([shared]), deque[Any]()
    for item in items:
        pending.append(_task(function, placed, (item,)))
        if len(pending) > LOOK_AHEAD * max(len(workers()), 1):
            yield _result(pending.popleft())
    while pending:
        yield _result(pending.popleft())


class _Opaque:
    """Keeps Dask from looking inside a value for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrapped(opaque: _Opaque) -> Any:
    return opaque.value


def _task(
    function: Callable[..., Any], placed: Any, arguments: tuple[Any, ...], **options: Any
) -> Any:
    call = _Opaque((function, arguments, current().device, held_locks()))
    return _submit(_work, placed, call, **options)


def _submit(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with exclusive(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        key = f"pgmm{function.__name__}-{uuid.uuid4().hex}"
        return current().client.submit(function, *arguments, key=key, **options)


def _work(placed: Any, call: _Opaque) -> Any:
    from distributed import get_worker

    function, arguments, device, locks = call.value
    resources = Resources(get_worker().state.nthreads, checked_device(device))
    with locked_inside(locks), in_force(resources), own_threads():  # it may share our process
        return function(placed, *arguments)


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except (CancelledError, KilledWorker) as error:
        raise InputError(
            f"the cluster lost its work ({error}); check the scheduler and the workers' memory, "
            "and run again"
        ) from error
