"""The recursion of equation 22 in plain torch on the lattice's device, with autograd."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pgmm.inference.handlers.chain.lattice import Lattice, Semiring, Totals
from pgmm.models.protocol import IMPOSSIBLE


def _sampled(terms: Tensor) -> Tensor:
    """The log sum along axis 1, whose gradient flows to one term drawn by its weight."""
    gumbel = -torch.empty_like(terms).exponential_().log()
    chosen = terms.gather(1, (terms.detach() + gumbel).argmax(1, keepdim=True))[:, 0]
    return terms.detach().logsumexp(1) + (chosen - chosen.detach())


REDUCTIONS: dict[Semiring, Callable[[Tensor], Tensor]] = {
    Semiring.SUM: lambda terms: terms.logsumexp(1),
    Semiring.MAX: lambda terms: terms.max(1).values,
    Semiring.SAMPLE: _sampled,
}


def solve(
    lattice: Lattice,
    edge_table: Tensor | None,
    clique_table: Tensor | None,
    semiring: Semiring,
    tolerance: float,
) -> Totals:
    """Combine all paths. Nothing is dropped here, whatever the ``tolerance``."""
    graph, reduce, device = lattice.graph, REDUCTIONS[semiring], lattice.device
    moved: dict[str, Any] = {
        k: v.to(device) for k, v in vars(lattice).items() if isinstance(v, Tensor)
    }
    lattice = replace(lattice, **moved)
    unary, discs = lattice.unary.unbind(1), lattice.discs.unbind(1)
    edge_tables = None if edge_table is None else edge_table.to(device).unbind(1)
    clique_tables = None if clique_table is None else clique_table.to(device).unbind(1)

    def distinct(first: int, second: int) -> Tensor:
        x, y, radius = discs[first][..., :, None].unbind(1)
        other_x, other_y, other_radius = discs[second][..., None, :].unbind(1)
        overlap = (x - other_x) ** 2 + (y - other_y) ** 2 < (radius + other_radius) ** 2
        return overlap.double() * IMPOSSIBLE

    messages: list[Tensor] = []  # h of equation 22, (images, b, c)
    for edge, (second, third) in enumerate(graph.edges.tolist()):
        terms = []
        for clique in range(graph.first_clique[edge], graph.first_clique[edge + 1]):
            if graph.source[clique] < 0:
                term = unary[second][:, None, :, None].expand(-1, -1, -1, unary[third].shape[1])
            else:
                term = messages[graph.source[clique]][..., None]
                term = term + distinct(graph.cliques[clique, 0], third)[:, :, None]
            if clique_tables is not None:
                term = term + clique_tables[clique][:, : term.shape[1]]
            terms.append(term + lattice.weight[clique])
        message = reduce(torch.cat(terms, 1)) + unary[third][:, None] + distinct(second, third)
        messages.append(message if edge_tables is None else message + edge_tables[edge])

    ends = (torch.stack(messages, 1) + lattice.closing[:, None, None]).clamp(min=IMPOSSIBLE)
    chains = [
        reduce(ends[:, start:stop].flatten(1)) if stop > start else ends.new_zeros(len(ends))
        for start, stop in pairwise(graph.first_edge.tolist())
    ]
    by_branch = torch.stack(chains, 1) + lattice.prior
    return Totals(reduce(by_branch).cpu(), by_branch.detach().cpu())
