"""What the handler notes while a program runs: its enumerated sites, and the terms on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.models.protocol import IMPOSSIBLE, ChainSite

WINDOW = 3  # chain sites take dimensions -2, -3 and -4 in turn; the others follow from -5
UNFOLLOWED = (
    "depends on an enumerated value in a way that cannot be followed; "
    "compute its distribution from the values with torch operations only"
)


@dataclass(frozen=True, eq=False)
class Variable:
    """An enumerated site.

    Attributes:
        value: its candidates, along ``dim``.
        given: the same as the program received them, tagged so that their use can be followed.
        support: all its values.
        step: its place in the chain, or ``None`` if it is outside ``pyro.markov``.
    """

    name: str
    value: Tensor
    given: Tensor
    support: Callable[[], Tensor]
    dim: int
    step: int | None

    @property
    def size(self) -> int:
        """The number of candidates."""
        return self.value.shape[self.dim]


@dataclass(frozen=True, eq=False)
class ChainTerm:
    """A site whose log probability depends on the enumerated sites in ``scope``.

    ``offer`` is what its distribution says of itself, unless a mask has altered the site.
    """

    name: str
    scope: tuple[Variable, ...]
    log_prob: Callable[[], Tensor]
    offer: ChainSite | None

    @cached_property
    def steps(self) -> list[int]:
        """The places in the chain that it touches, in order."""
        return sorted(variable.step for variable in self.scope if variable.step is not None)


@dataclass(eq=False)
class Recording:
    """One run of a program."""

    images: int = 1
    variables: dict[str, Variable] = field(default_factory=dict)
    terms: list[ChainTerm] = field(default_factory=list)
    candidates: Tensor | None = None

    @property
    def chain(self) -> list[Variable]:
        """The sites inside ``pyro.markov``, in order."""
        return [variable for variable in self.variables.values() if variable.step is not None]

    @property
    def switches(self) -> list[Variable]:
        """The other enumerated sites. Each joint value of theirs is a branch of the lattice."""
        return [variable for variable in self.variables.values() if variable.step is None]

    @property
    def branches(self) -> int:
        """The number of joint values of the switches."""
        return math.prod(variable.size for variable in self.switches)

    def arrange(self, values: Tensor, chain: list[Variable]) -> Tensor:
        """From the program's dimensions to ``(images, branches, *chain)``."""
        order = [*self.switches, *chain]
        rank = 1 + WINDOW + len(self.switches)
        values = values.reshape((1,) * (rank - values.dim()) + values.shape)
        kept = [-1, *(variable.dim for variable in order)]
        values = values.movedim(kept, list(range(len(kept))))
        if math.prod(values.shape[len(kept) :]) != 1:
            raise UnsupportedProgramError(f"a site {UNFOLLOWED}")
        sizes = [variable.size for variable in order]
        values = values.reshape(values.shape[: len(kept)]).expand(self.images, *sizes)
        return values.reshape(self.images, self.branches, *sizes[len(self.switches) :])

    def table(self, term: ChainTerm, chain: list[Variable]) -> Tensor:
        """A term's log probabilities, ``(images, branches, *chain)``."""
        values = term.log_prob().double().clamp(min=IMPOSSIBLE)
        if not values.detach().sum().isfinite():
            raise InputError(f"the site {term.name!r} has a log probability of NaN or +inf")
        return self.arrange(values, chain)

    @cached_property
    def prior(self) -> Tensor:
        """The sum of the terms that touch no chain site, ``(images, branches)``."""
        zeros = torch.zeros(self.images, self.branches, dtype=torch.float64)
        return sum((self.table(term, []) for term in self.terms if not term.steps), zeros)

    def switch_values(self, branch: Tensor) -> dict[str, Tensor]:
        """The switches' values in each image's ``branch``."""
        images = torch.arange(self.images)
        return {v.name: self.arrange(v.value, [])[images, branch] for v in self.switches}

    def marginal(self, variable: Variable, mass: Tensor) -> Tensor:
        """Add up ``(images, branches[, candidates])`` mass into ``(images, support)``."""
        values = self.arrange(variable.value, [] if variable.step is None else [variable])
        support = variable.support()
        index = torch.searchsorted(support, values.flatten(1).contiguous())
        return mass.new_zeros(self.images, len(support)).scatter_add(1, index, mass.flatten(1))
