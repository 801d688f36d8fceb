"""The factors that the kernel does not evaluate itself, as tables over the candidates."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pgmm.inference.handlers.chain.declaration import Declared
from pgmm.inference.handlers.chain.lattice import Fused, Graph
from pgmm.models.protocol import START


@dataclass(frozen=True, eq=False)
class FactorTables:
    """Evaluates pair and triplet factors in torch, on the candidates of a few images.

    Only formulas run on the device: any other code may hold tensors, so it stays on the CPU.
    """

    found: Declared
    graph: Graph
    candidates: Tensor
    measured: Fused | None
    device: str

    def __call__(self, some: slice, form: Tensor) -> tuple[Tensor | None, Tensor | None]:
        cliques, edges = torch.from_numpy(self.graph.cliques), torch.from_numpy(self.graph.edges)
        found, device, opens = self.found, self.device, cliques[:, 0] == START
        images, _, width = self.candidates[some].shape

        edge_table = None
        for factor in found.everywhere[2]:
            values = factor(*self._parts(some, edges)).to(device)
            values = values.expand(images, len(edges), width, width)
            edge_table = values if edge_table is None else edge_table + values
        if not (found.quadratic or found.opening or found.everywhere[3]):
            return edge_table, None

        table = form.new_zeros(images, len(cliques), width, width, width, device=device)
        for chosen, arity, factors in (opens, 2, found.opening), (~opens, 3, found.everywhere[3]):
            which, rows = chosen.nonzero()[:, 0], cliques[chosen, -arity:]
            terms = [self._quadratic(some, which, rows, form)] if found.quadratic else []
            terms += [factor(*self._parts(some, rows)) for factor in factors]
            for values in terms:
                values = values.to(table).expand(images, len(rows), *[width] * arity)
                (table[:, :, 0] if arity == 2 else table).index_add_(1, which.to(device), values)
        return edge_table, table

    def _quadratic(self, some: slice, which: Tensor, rows: Tensor, form: Tensor) -> Tensor:
        factor, measured, arity = self.found.quadratic, self.measured, rows.shape[1]
        assert factor is not None
        which = which.view(-1, *[1] * arity)
        if measured is None:
            return factor.value(factor.measure(*self._parts(some, rows)), form[which])
        attributes = measured.attributes[some].to(device := self.device).movedim(2, 0)
        matches = (
            measured.formulas.match(*_along(attributes[:, :, row], axis, arity))
            for axis, row in enumerate(rows.T)
        )
        y = measured.formulas(measured.guides[which].to(device), *matches)
        return factor.value(y, form[which].to(device))

    def _parts(self, some: slice, rows: Tensor) -> list[Any]:
        """A part for each column of ``rows``, with its candidates along an axis of its own."""
        images, ones = torch.arange(len(self.candidates))[some], [1] * rows.shape[1]
        return [
            self.found.chain.parts(
                images.view(-1, 1, *ones),
                row.view(-1, *ones),
                _along(self.candidates[some][:, row], axis, len(ones)),
            )
            for axis, row in enumerate(rows.T)
        ]


def _along(values: Tensor, axis: int, axes: int) -> Tensor:
    """The values with their last axis as number ``axis`` of so many, for broadcasting."""
    *rest, size = values.shape
    return values.reshape(*rest, *(size if other == axis else 1 for other in range(axes)))
