"""The steps that ``all_steps`` has stated at once."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from pgmm.inference.handlers.outer_stack import UnsupportedProgramError

LATER = "<later>"  # stands for the step in the names of their sites


def refusal(site: str, cause: str) -> UnsupportedProgramError:
    """Why a loop cannot be taken at once."""
    return UnsupportedProgramError(
        f"the site {site!r} {cause}, so all_steps cannot take its steps at once; "
        "change that, or loop over pyro.markov(range(...))"
    )


@dataclass(eq=False)
class Stretch:
    """One pass of a loop's body for all steps but the first, and one more for the last.

    The last step is thus stated twice. That shows whether the body is the same at every step.

    Attributes:
        count: the steps of the whole loop.
        rank: the program's dimensions, to the left of which the steps lie.
        step: the place in the recorded chain of the site that stands for many.
        terms, last: every site of either pass, as a ``ChainTerm``.
    """

    count: int
    rank: int
    step: int
    terms: list[Any] = field(default_factory=list)
    last: list[Any] = field(default_factory=list)
    finished: bool = False

    def by_step(self, name: str, table: Tensor) -> Tensor:
        """The table with one first axis for the steps, of size 1 if they share it."""
        if table.shape[: -self.rank].numel() not in (1, self.count - 1):
            raise refusal(name, "has the steps on the wrong axis (index as data[t, rows])")
        return table.reshape(-1, *table.shape[-self.rank :])
