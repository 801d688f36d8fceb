"""Hierarchical clustering: a leaf for each x, and a node on its path for each observation."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pyro
import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.distributions import Lookup, Mixture, PathMultinomial
from pgmm.models.dyadic.dyads import ROWS, Dyads
from pgmm.models.dyadic.program import DyadicProgram, Memberships, TableShape, enumerated
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.proportions import Proportions


@dataclass(frozen=True, eq=False)
class Hierarchy(DyadicProgram):
    """Hierarchical clustering, P(S_x) = Σ_c P(c) Π_y [Σ_a P(a|x,c) P(y|a)]^n(x,y).

    The site ``level_probability.N`` holds P(a|x,c), root first, for the paths of N nodes.

    Attributes:
        parents: each node's parent, or -1 for a root. The leaves come first, and every parent
            after its children.
        smoothing, x_smoothing: the pseudo-counts on each P(y|a) and on each P(a|x,c).
        leaf_smoothing: a further one on the leaf's own level. Without it an inner node can stand
            in for a cluster, and the leaves mean nothing.
    """

    parents: tuple[int, ...]
    smoothing: float = 0.1
    x_smoothing: float = 0.1
    leaf_smoothing: float = 2.0

    sites: ClassVar[tuple[str, ...]] = "cluster_probability", "y_given_node", "level_probability"
    smoothed: ClassVar = {"smoothing": "y_given_node"}

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)  # Dirichlets
        shares = parameters["cluster_probability"]  # P(c)
        levels, items = self.levels(parameters), parameters["y_given_node"]  # P(a|x,c), P(y|a)
        with pyro.plate(ROWS, dyads.shape[0]) as x:
            assert x is not None
            leaf = pyro.sample("cluster", Lookup(shares), infer=enumerated())
            self.add_cluster_factors("cluster", dyads.x_labels, x, leaf, shares)
            observations = PathMultinomial(levels, items, self.nodes, dyads, x, leaf)
            pyro.sample("items", observations, obs=torch.empty(0))

    def default_families(self, shape: TableShape) -> list[Family]:
        return [
            Proportions("cluster_probability", (self.classes,), 1.0),
            Proportions("y_given_node", (len(self.parents), shape[1]), self.smoothing),
            *self.row_families(shape),
        ]

    def row_families(self, shape: TableShape) -> list[Family]:
        def pseudo_counts(length: int) -> Tensor:
            of_leaf = self.x_smoothing + self.leaf_smoothing
            return torch.tensor([self.x_smoothing] * (length - 1) + [of_leaf], dtype=torch.float64)

        return [
            Proportions(f"level_probability.{n}", (shape[0], len(leaves), n), pseudo_counts(n))
            for n, leaves in self.leaves_by_length.items()
        ]

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        shares = (self.levels(parameters) * memberships["cluster"][:, None]).flatten(1)
        weights = shares.new_zeros(len(shares), len(self.parents))
        return Mixture(
            weights.index_add(1, self.nodes.flatten(), shares), parameters["y_given_node"]
        )

    def levels(self, parameters: Parameters) -> Tensor:
        """P(a|x,c) as ``(rows, depth, leaves)``, with zeros beyond the end of each path."""
        groups = [
            torch.nn.functional.pad(
                parameters[f"level_probability.{n}"].mT, (0, 0, 0, len(self.nodes) - n)
            )
            for n in self.leaves_by_length
        ]
        order = torch.tensor([leaf for group in self.leaves_by_length.values() for leaf in group])
        joined = torch.cat(groups, 2)
        return joined.gather(2, order.argsort().expand(joined.shape))

    def __post_init__(self) -> None:
        size = len(self.parents)
        ordered = all(up == -1 or node < up < size for node, up in enumerate(self.parents))
        if not (size and ordered and all(up == -1 or up >= self.classes for up in self.parents)):
            raise InputError(
                f"{self.parents} is not a tree; list the leaves first, and each parent after its "
                "children, with -1 as the parent of a root"
            )
        super().__post_init__()

    @cached_property
    def classes(self) -> int:
        """The number of leaves."""
        return len(self.parents) - len(set(self.parents) - {-1})

    @cached_property
    def paths(self) -> list[list[int]]:
        """The nodes from the root to each leaf."""
        paths = [[leaf] for leaf in range(self.classes)]
        for path in paths:
            while self.parents[path[0]] != -1:
                path.insert(0, self.parents[path[0]])
        return paths

    @cached_property
    def nodes(self) -> Tensor:
        """The paths as ``(depth, leaves)``. Short ones repeat their leaf."""
        depth = max(map(len, self.paths))
        padded = [path + path[-1:] * (depth - len(path)) for path in self.paths]
        return torch.tensor(padded).T.contiguous()

    @cached_property
    def leaves_by_length(self) -> dict[int, list[int]]:
        """The leaves whose paths have each number of nodes."""
        groups: dict[int, list[int]] = {}
        for leaf, path in enumerate(self.paths):
            groups.setdefault(len(path), []).append(leaf)
        return groups
