"""What the package raises and warns when the input, not the code, is at fault."""

import math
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
