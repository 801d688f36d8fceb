"""Factors that the kernel does not know, as tables over the candidates."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pgmm._runtime.resources import current
from pgmm.inference.handlers.chain.kernel_backend import is_built_in
from pgmm.inference.handlers.chain.lattice import Graph
from pgmm.models.grammar.chains import START
from pgmm.models.grammar.factors import Factor, OpeningFactor
from pgmm.models.grammar.matches import Matches
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.grammar.shape import ShapePotential


@dataclass(frozen=True, eq=False)
class FactorTables:
    """Evaluates pair and triplet factors in torch, on the candidates of a few images."""

    matches: Matches
    graph: Graph
    candidates: Tensor
    factors: list[Factor]
    potential: ShapePotential | None

    def __call__(self, some: slice, form: Tensor) -> tuple[Tensor | None, Tensor | None]:
        cliques, edges = torch.from_numpy(self.graph.cliques), torch.from_numpy(self.graph.edges)
        opens = cliques[:, 0] == START
        images, _, width = self.candidates[some].shape
        edge_table = clique_table = None
        device = current().device
        for factor in self.factors:
            scenes = self.matches.scenes
            if self.potential and factor.function is self.potential:
                # A user's own code may hold tensors, so it stays on the CPU.
                place = device if is_built_in(self.potential.shape) else "cpu"
                factor = replace(factor, function=replace(self.potential, form=form.to(place)))
                scenes = scenes if place == "cpu" else scenes.layouts().to(place)
            if factor.arity == 2 and type(factor) is not OpeningFactor:
                values = factor(*self._parts(scenes, some, edges)).to(device)
                values = values.expand(images, len(edges), width, width)
                edge_table = values if edge_table is None else edge_table + values
                continue
            if clique_table is None:
                clique_table = form.new_zeros(
                    images, len(cliques), width, width, width, device=device
                )
            if factor.arity == 2:
                clique_table[:, opens, 0] += factor(
                    *self._parts(scenes, some, cliques[opens, 1:])
                ).to(device)
            else:
                values = factor(*self._parts(scenes, some, cliques[~opens])).to(device)
                values = values.expand(images, int((~opens).sum()), width, width, width)
                clique_table.index_add_(1, (~opens).nonzero()[:, 0].to(device), values)
        return edge_table, clique_table

    def _parts(self, scenes: Scenes, some: slice, rows: Tensor) -> list[Parts]:
        """A part for each column of ``rows``, with its candidates along an axis of its own."""
        images, arity = torch.arange(len(self.candidates))[some], rows.shape[1]
        parts = []
        for axis, row in enumerate(rows.T):
            shape = [-1 if other == axis else 1 for other in range(arity)]
            feature = self.candidates[some][:, row].reshape(len(images), len(row), *shape)
            ones = [1] * arity
            part = self.matches.parts(images.view(-1, 1, *ones), row.view(-1, *ones), feature)
            parts.append(replace(part, scenes=scenes))
        return parts
