"""The outcome of one check."""

from dataclasses import dataclass

UNCHECKED = "unchecked"  # the finding that no data could be drawn from the model


@dataclass(frozen=True)
class Finding:
    """One check: its name, whether it passed (``None`` for a mere note), and a sentence."""

    check: str
    sound: bool | None
    text: str
