"""Factors on one, two or three consecutive observed nodes.

A factor is a function of :class:`Parts` that returns log potentials. Since it sees nodes and
features but not the step of the chain, the handler can index its messages by node.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.grammar.scenes import Parts

IMPOSSIBLE = -1e30
"""The log weight of what cannot happen. It is finite, because -inf gives NaN gradients."""


@dataclass(frozen=True, eq=False)
class Factor:
    """A log potential. Use one of the subclasses."""

    function: Callable[..., Tensor]
    arity: ClassVar[int]

    def applies(self, step: int) -> bool:
        """Whether the factor is paid when the observed node number ``step`` is matched."""
        return step + 1 >= self.arity

    def __call__(self, *parts: Parts) -> Tensor:
        """The function's values, checked."""
        values = torch.as_tensor(self.function(*parts), dtype=torch.float64)
        values = values.clamp(min=IMPOSSIBLE)
        if not values.detach().sum().isfinite():
            raise InputError(f"the factor {self.function!r} returned NaN or +inf")
        return values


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


class OpeningFactor(Factor):
    """``function(first, second)``, for the first two observed nodes only."""

    arity = 2

    def applies(self, step: int) -> bool:
        return step == 1
