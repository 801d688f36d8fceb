"""What every chain program is reduced to: weighted paths through a graph of candidates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.models.protocol import Formulas, Measurement

TABLE_BUDGET, ON_A_GPU = 2**21, 8  # entries of triplet tables that are held at once; a multiple


class Semiring(IntEnum):
    """Sum-product, Viterbi or sampling. The total's gradient is a marginal or an indicator."""

    SUM = 0
    MAX = 1
    SAMPLE = 2


class Graph(NamedTuple):
    """Messages live on edges (b, c). A clique (a, b, c) carries one from (a, b) to (b, c).

    Attributes:
        edges: ``(edges, 2)`` nodes, ordered by c and then b.
        cliques: ``(cliques, 3)`` nodes, ordered by c, b and a. If a is negative a path starts.
        source: the edge that each clique reads, or -1.
        first_clique: where the cliques that write each edge begin, followed by the total.
        first_edge: where each branch's edges begin. A branch without edges has a weight of one.
    """

    edges: Array
    cliques: Array
    source: Array
    first_clique: Array
    first_edge: Array

    @classmethod
    def of(cls, cliques: Array, first_node: Sequence[int]) -> "Graph":
        """From ordered cliques, and where each branch's nodes begin, followed by the total."""
        span = first_node[-1]
        keys, first_clique = np.unique(cliques[:, 2] * span + cliques[:, 1], return_index=True)
        source = np.searchsorted(keys, cliques[:, 1] * span + cliques[:, 0])
        return cls(
            edges=np.ascontiguousarray(cliques[first_clique, 1:]),
            cliques=np.ascontiguousarray(cliques),
            source=np.where(cliques[:, 0] < 0, -1, source),
            first_clique=np.append(first_clique, len(cliques)),
            first_edge=np.searchsorted(keys // span, first_node),
        )

    def is_connected(self) -> bool:
        """Whether each clique's nodes rise, and the edge that it reads is there."""
        later = self.source >= 0
        read = self.edges[self.source[later].clip(max=len(self.edges) - 1)]
        return bool((read == self.cliques[later, :2]).all() and (np.diff(self.cliques) > 0).all())


class Fused(NamedTuple):
    """A ``Measurement`` on the candidates: ``(images, nodes, attributes, candidates)``."""

    formulas: Formulas
    attributes: Tensor
    guides: Tensor
    entries: Tensor

    @classmethod
    def of(cls, offer: Measurement, shape: torch.Size) -> "Fused":
        """A measurement for the kernel, with its attributes stacked in one tensor."""
        attributes = torch.stack([each.double().expand(shape) for each in offer.attributes], 2)
        return cls(offer.formulas, attributes, offer.guides, offer.entries)

    def needs_gradients(self) -> bool:
        """The kernel gives none for these inputs."""
        return self.attributes.requires_grad or self.guides.requires_grad


Tables = Callable[[slice, Tensor], tuple[Tensor | None, Tensor | None]]
"""From some images and the lattice's ``form`` to the log potentials that torch evaluates.

They are ``(images, edges, b, c)`` and ``(images, cliques, a, b, c)``, over candidates. A clique
that starts a path uses a = 0 only.
"""


@dataclass(frozen=True, eq=False)
class Lattice:
    """A path picks a branch, some of its nodes in order, and a candidate for each.

    Attributes:
        prior: ``(images, branches)`` log weights.
        unary: ``(images, nodes, candidates)`` log weights.
        discs: ``(images, nodes, 3, candidates)`` x, y and radius. A clique's may not overlap.
        weight: each clique's log weight.
        closing: the log weight of ending at each edge.
        form: each clique's matrix Q, if there is a quadratic factor.
        fused: its measurement, if the kernel takes that.
        stored: whether the tables exist already, so that batches would save nothing.
        beam: how far below the best path to a node the kernel still follows another.
        device: where the torch backend works on it.
    """

    graph: Graph
    prior: Tensor
    unary: Tensor
    discs: Tensor
    weight: Tensor
    closing: Tensor
    form: Tensor
    fused: Fused | None = None
    tables: Tables | None = None
    stored: bool = False
    beam: float = np.inf
    device: str = "cpu"

    DIFFERENTIABLE = ("prior", "unary", "weight", "closing", "form")

    def batches(self) -> Iterator[slice]:
        """Runs of images whose tables fit the budget."""
        images, _, candidates = self.unary.shape
        size = images
        if self.tables is not None and not self.stored:
            budget = TABLE_BUDGET * (1 if self.device == "cpu" else ON_A_GPU)
            size = max(budget // (len(self.weight) * candidates**3), 2)
        return (slice(start, start + size) for start in range(0, images, size))

    def select(self, images: slice) -> tuple["Lattice", Tensor | None, Tensor | None]:
        """The lattice of some images, with their edge and clique tables."""
        fused = self.fused and self.fused._replace(attributes=self.fused.attributes[images])
        part = replace(
            self,
            prior=self.prior[images],
            unary=self.unary[images],
            discs=self.discs[images],
            fused=fused,
            tables=None,
        )
        return part, *(self.tables(images, self.form) if self.tables else (None, None))


class Totals(NamedTuple):
    """The ``(images,)`` log weight of all paths, and its ``(images, branches)`` constant parts."""

    total: Tensor
    by_branch: Tensor


def no_form(cliques: int) -> Tensor:
    """The ``form`` of a lattice without a quadratic factor."""
    return torch.zeros(cliques, 0, 0, dtype=torch.float64)
