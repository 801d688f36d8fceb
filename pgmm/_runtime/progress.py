"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a stage's name, the work done, and the total where it is known."""


def silent(stage: str, done: int, total: int | None) -> None:
    """Report no progress."""
