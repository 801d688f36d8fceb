"""What the package raises and warns when the input, not the code, is at fault."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class PgmmWarning(UserWarning):
    """Something was skipped or replaced, and the run went on."""


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """The value, if it is a whole number in this range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        upper = "up" if most == math.inf else f"to {most}"
        raise InputError(f"{name} must be a whole number from {least} {upper}, not {value!r}")
    return int(value)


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


def warn(message: str) -> None:
    """Give a ``PgmmWarning`` from deep in the library."""
    warnings.warn(message, PgmmWarning, stacklevel=5)
