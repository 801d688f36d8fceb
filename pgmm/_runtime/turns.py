"""Threads take turns at what is global to the process.

That is Pyro's handler stack and param store, torch's random state and default precision, and the
filters of warnings. A turn is never held across a ``yield`` to a caller.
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

# Each open turn has a lock for the turns inside it. So the tasks of a turn, which inherit its
# context, wait for each other and not for the thread that waits for them.
_LOCKS = {"": threading.Lock()}
_INSIDE = ContextVar[tuple[str, ...]]("turns", default=())
THREAD_COUNTS = threading.Lock()  # held while those of torch and other libraries are being changed


def open_turns() -> tuple[str, ...]:
    """The names of those that this code runs inside, the innermost first."""
    return _INSIDE.get()


@contextmanager
def turn_inside(turns: tuple[str, ...]) -> Iterator[None]:
    """Take a turn in the first of these that is open in this process, or else at the top."""
    name = uuid.uuid4().hex
    if not turns and (count := getattr(sys.modules.get("torch"), "get_num_threads", None)):
        with (
            THREAD_COUNTS
        ):  # at its first use of torch, a thread takes the process's count for good
            count()
    with next(filter(None, map(_LOCKS.get, (*turns, "")))):
        _LOCKS[name], token = threading.Lock(), _INSIDE.set((name, *turns))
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
    with turn_inside(open_turns()):
        yield


class _ExclusiveProperty(cached_property[Any]):
    """The turn comes first, since Python 3.11 holds a lock of its own while it computes one."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with exclusive():
            return super().__get__(instance, owner)


def exclusive_methods(kind: Class) -> Class:
    """Let each of the class's own public methods and cached properties take a turn."""
    for name, member in [*vars(kind).items()]:
        if isinstance(member, cached_property):
            setattr(kind, name, member := _ExclusiveProperty(member.func))
            member.__set_name__(kind, name)
        elif isfunction(member) and not name.startswith("_"):
            setattr(kind, name, exclusive()(member))
    return kind
