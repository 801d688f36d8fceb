"""Factors on one, two or three consecutive observed nodes.

A factor is a function of :class:`Parts` that returns log potentials. Since it sees nodes and
features but not the step of the chain, the handler can index its messages by node.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from pgmm.models.grammar.scenes import Parts
from pgmm.models.protocol import checked_potentials


@dataclass(frozen=True, eq=False)
class Factor:
    """A log potential. Use one of the subclasses."""

    function: Callable[..., Tensor]
    arity: ClassVar[int]

    def applies(self, step: int) -> bool:
        """Whether the factor is added when the observed node number ``step`` is matched."""
        return step + 1 >= self.arity

    def __call__(self, *parts: Parts) -> Tensor:
        """The function's values, checked."""
        return checked_potentials(self.function(*parts), self.function)


@dataclass(frozen=True, eq=False)
class NodeFactor(Factor):
    """``function(part)``, for every observed node.

    It also guides the choice of candidates, for which ``estimate`` may be a cheaper stand-in.
    """

    estimate: Callable[[Parts], Tensor] | None = None
    arity = 1


class PairFactor(Factor):
    """``function(first, second)``, for every two observed nodes in a row."""

    arity = 2


class TripletFactor(Factor):
    """``function(first, second, third)``, for every three observed nodes in a row."""

    arity = 3
