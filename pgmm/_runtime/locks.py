"""A lock, which may be nested, on what is global to the process.

That is Pyro's handler stack and param store, torch's random state and default precision, and the
filters of warnings. It is never held across a ``yield`` to a caller.
"""

import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from inspect import isfunction
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

# Each block that holds a lock makes a new one for the blocks inside it. So its tasks, which inherit
# its context, wait for each other and not for the thread that waits for them.
_LOCKS = {"": threading.Lock()}
_INSIDE = ContextVar[tuple[str, ...]]("locks", default=())
THREAD_COUNTS = threading.Lock()  # held while those of torch and other libraries are being changed


def held_locks() -> tuple[str, ...]:
    """The names of the locked blocks that this code runs inside, the innermost first."""
    return _INSIDE.get()


@contextmanager
def locked_inside(locks: tuple[str, ...]) -> Iterator[None]:
    """Take the lock of the first of these blocks that is open here, or else the outermost lock."""
    name = uuid.uuid4().hex
    if not locks and (count := getattr(sys.modules.get("torch"), "get_num_threads", None)):
        # At its first use of torch, a thread takes the process's count for good.
        with THREAD_COUNTS:
            count()
    with next(filter(None, map(_LOCKS.get, (*locks, "")))):
        _LOCKS[name], token = threading.Lock(), _INSIDE.set((name, *locks))
        try:
            yield
        finally:
            _INSIDE.reset(token)
            del _LOCKS[name]


@contextmanager
def exclusive() -> Iterator[None]:
    """A block, or a decorated function, during which no other thread runs pgmm's programs.

    Put Pyro code of your own in one, if other threads use pgmm. Blocks may nest.
    """
    with locked_inside(held_locks()):
        yield


class _ExclusiveProperty(cached_property[Any]):
    """Our lock comes first, since Python 3.11 holds a lock of its own while it computes one."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with exclusive():
            return super().__get__(instance, owner)


def exclusive_methods(kind: Class) -> Class:
    """Let each of the class's own public methods and cached properties hold the lock."""
    for name, member in [*vars(kind).items()]:
        if isinstance(member, cached_property):
            setattr(kind, name, member := _ExclusiveProperty(member.func))
            member.__set_name__(kind, name)
        elif isfunction(member) and not name.startswith("_"):
            setattr(kind, name, exclusive()(member))
    return kind
