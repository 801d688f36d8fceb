"""A run of several steps, each of which may find the same fault."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Show a warning only the first time that its text comes."""
    show, seen = warnings.showwarning, set[str]()

    def once(message: Any, *details: Any, **more: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            show(message, *details, **more)

    warnings.showwarning = once
    try:
        yield
    finally:
        warnings.showwarning = show
