"""What the handler notes while a program runs: its enumerated sites, and the terms on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.chain.stretch import Stretch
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

    @property
    def span(self) -> int:
        """How many places lie from the first of those to the last."""
        return self.steps[-1] - self.steps[0] + 1


@dataclass(eq=False)
class Recording:
    """One run of a program.

    Attributes:
        chain: the sites inside ``pyro.markov``, in order.
        switches: the other enumerated sites. Each joint value of theirs is a branch of the lattice.
        ranking: the factors by which the candidates were chosen, if they were.
    """

    images: int = 1
    variables: dict[str, Variable] = field(default_factory=dict)
    terms: list[ChainTerm] = field(default_factory=list)
    candidates: Tensor | None = None
    ranking: Sequence[Callable[..., Tensor]] | None = None
    chain: list[Variable] = field(default_factory=list)
    switches: list[Variable] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)

    def add(self, variable: Variable) -> None:
        """Note an enumerated site."""
        if variable.name in self.variables:
            raise UnsupportedProgramError(f"two sites are named {variable.name!r}; rename one")
        self.variables[variable.name] = variable
        (self.switches if variable.step is None else self.chain).append(variable)

    @property
    def branches(self) -> int:
        """The number of joint values of the switches."""
        return math.prod(variable.size for variable in self.switches)

    def arrange(self, values: Tensor, chain: list[Variable]) -> Tensor:
        """Move values from the program's dimensions to ``(images, branches, *chain)``."""
        sizes = (variable.size for variable in chain)
        return self._moved(values[None], chain, "a site")[0].expand(
            self.images, self.branches, *sizes
        )

    def laid_out(self, terms: Sequence[ChainTerm], tables: Tensor, chain: list[Variable]) -> Tensor:
        """Stacked tables as ``(terms, images, branches, *chain)``, where sizes may be 1."""
        tables = tables.double().clamp(min=IMPOSSIBLE)
        if not tables.detach().sum().isfinite():
            term = next(t for t, own in zip(terms, tables, strict=True) if not own.isfinite().all())
            raise InputError(f"the site {term.name!r} has a log probability of NaN or +inf")
        return self._moved(tables, chain, f"the site {terms[0].name!r}")

    def _moved(self, stacked: Tensor, chain: list[Variable], site: str) -> Tensor:
        switches, missing = self.switches, 2 + WINDOW + len(self.switches) - stacked.dim()
        kept = [-1, *(variable.dim for variable in (*switches, *chain))]
        values = stacked.reshape(len(stacked), *[1] * missing, *stacked.shape[1:])
        values = values.movedim(kept, [*range(1, 1 + len(kept))])
        if values.shape[1 + len(kept) :].numel() != 1:
            raise UnsupportedProgramError(f"{site} {UNFOLLOWED}")
        first, states = values.shape[:2], values.shape[2 + len(switches) : 1 + len(kept)]
        values = values.reshape(values.shape[: 1 + len(kept)])
        if values.numel() == first.numel() * states.numel():
            return values.reshape(*first, 1, *states)
        values = values.expand(*first, *(variable.size for variable in switches), *states)
        return values.reshape(*first, self.branches, *states)

    @cached_property
    def prior(self) -> Tensor:
        """The sum of the terms that touch no chain site, ``(images, branches)``."""
        zeros = torch.zeros(self.images, self.branches, dtype=torch.float64)
        terms = (term for term in self.terms if not term.steps)
        return sum((self.laid_out([term], term.log_prob()[None], [])[0] for term in terms), zeros)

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
