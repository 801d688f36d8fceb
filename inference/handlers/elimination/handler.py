"""The Pyro handler that sums out enumerated sites by Pyro's tensor variable elimination."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro.ops.contract import contract_tensor_tree
from torch import Tensor

from pgmm.inference.handlers.chain.lattice import Semiring
from pgmm.inference.handlers.chain.posterior import summing
from pgmm.inference.handlers.elimination import refusals
from pgmm.inference.handlers.elimination.recording import Recorder, Term, Variable
from pgmm.inference.handlers.elimination.ring import Ring, added, letters_of, named
from pgmm.inference.handlers.outer_stack import Within
from pgmm.models.protocol import IMPOSSIBLE

FIRST_PLATE, FIRST_VARIABLE = 0x100, 0x10000  # as characters


@dataclass(frozen=True)
class Elimination:
    """For any nesting of plates that is a tree, whose dimensions are the last ``nesting``."""

    nesting: int

    def __call__(self, program: Callable[..., Any]) -> "Eliminated":
        """The program with factors in place of its enumerated sites."""
        return Eliminated(program, self)

    def posterior(self, program: Callable[..., Any], *args: Any, **kwargs: Any) -> "FactorGraph":
        """Run the program once, for likelihoods, marginals, best values or samples."""
        with Recorder(self.nesting) as recorder:
            program(*args, **kwargs)
        return FactorGraph([*recorder.variables.values()], recorder.terms)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """A program without enumerated sites, for ``Trace_ELBO``, autoguides and NUTS."""

    program: Callable[..., Any]
    handler: Elimination

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        graph = self.handler.posterior(self.program, *args, **kwargs)
        for plates, table in graph.totals(summing()):
            with Within(plates, 1.0):
                pyro.factor(".".join(["summed", *(plate.name for plate in plates)]), table)


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """One run's enumerated sites. Each answer has the axes of a site's plates, from the left."""

    variables: Sequence[Variable]
    terms: Sequence[Term]

    def totals(
        self, semiring: Semiring, more: Sequence[Term] = ()
    ) -> list[tuple[tuple[Any, ...], Tensor]]:
        """What is left of each set of plates in which some sites are independent of all others."""
        letters, scales = self._letters, {}
        for each in self.variables:
            if (scale := torch.as_tensor(each.scale, dtype=torch.float64)).ne(1).any():
                if semiring == Semiring.SAMPLE and not more:
                    raise refusals.not_drawn(each.name)
                scales[letters[each]] = self._packed(Term("", scale, (), each.plates))
        tree: OrderedDict[frozenset[str], list[Tensor]] = OrderedDict()
        plates = {}
        for term in (*self.terms, *more):
            ordinal = frozenset(letters[plate.name] for plate in term.plates)
            tree.setdefault(ordinal, []).append(self._packed(term))
            plates[ordinal] = term.plates
        names = {letters[each]: each.name for each in self.variables}
        try:
            left = contract_tensor_tree(tree, {*names}, ring=Ring(semiring, names, scales))
        except NotImplementedError as error:
            raise refusals.crossed([v.name for v in self.variables if v.plates]) from error
        return [(plates[k], self._unpacked(added(own), plates[k])) for k, own in left.items()]

    def marginals(self) -> dict[str, Tensor]:
        """With a last axis for each site's values."""
        return self._flows(Semiring.SUM)

    def best(self) -> dict[str, Tensor]:
        """The likeliest joint values."""
        return self._values(Semiring.MAX)

    def sample(self) -> dict[str, Tensor]:
        """One joint draw."""
        return self._values(Semiring.SAMPLE)

    def _values(self, semiring: Semiring) -> dict[str, Tensor]:
        flows = self._flows(semiring)
        return {each.name: each.values[flows[each.name].argmax(-1)] for each in self.variables}

    @torch.enable_grad()
    def _flows(self, semiring: Semiring) -> dict[str, Tensor]:
        """The gradient for a table of zeros on each site."""
        zeros = []
        for each in self.variables:
            shape = [len(each.values), *[1] * (-each.dim - 1)]
            for plate in each.plates:
                shape[plate.dim] = plate.size
            table = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
            zeros.append(Term(each.name, table, (each,), each.plates))
        total = torch.stack([own.sum() for _, own in self.totals(semiring, zeros)]).sum()
        found = torch.autograd.grad(total, [each.table for each in zeros])
        return {
            each.name: flow.movedim(0, -1).reshape(*_sizes(each.plates), -1)
            for each, flow in zip(self.variables, found, strict=True)
        }

    @cached_property
    def _letters(self) -> dict[Any, str]:
        plates = dict.fromkeys(plate.name for term in self.terms for plate in term.plates)
        letters: dict[Any, str] = {name: chr(FIRST_PLATE + n) for n, name in enumerate(plates)}
        return letters | {each: chr(FIRST_VARIABLE + n) for n, each in enumerate(self.variables)}

    def _packed(self, term: Term) -> Tensor:
        """With an axis for each of its variables and plates. Any other is a product."""
        kept = [(self._letters[each], each.dim, len(each.values)) for each in term.scope]
        kept += [(self._letters[each.name], each.dim, each.size) for each in term.plates]
        kept.sort(reverse=True)
        table = term.table.double().clamp(min=IMPOSSIBLE)
        rank = max([table.dim(), *(-dim for _, dim, _ in kept)])
        table = table[(None,) * (rank - table.dim())]
        table = table.movedim([dim for _, dim, _ in kept], [*range(len(kept))])
        table = table.reshape(*table.shape[: len(kept)], -1)
        table = table.sum(-1) if table.shape[-1] > 1 else table[..., 0]
        return named(table.expand([size for *_, size in kept]), "".join(each[0] for each in kept))

    def _unpacked(self, table: Tensor, plates: Sequence[Any]) -> Tensor:
        dims = {self._letters[plate.name]: plate.dim for plate in plates}
        rank = -min(dims.values(), default=0)
        places = [dims[letter] for letter in letters_of(table)]
        return table[(..., *[None] * (rank - len(places)))].movedim([*range(len(places))], places)


def _sizes(plates: Sequence[Any]) -> list[int]:
    return [plate.size for plate in sorted(plates, key=lambda plate: plate.dim)]
