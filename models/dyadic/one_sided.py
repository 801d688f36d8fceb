"""One-sided clustering: a cluster for each x."""

from dataclasses import dataclass
from typing import ClassVar

import pyro
import torch

from pgmm.models.dyadic.distributions import Lookup, Mixture, RowMultinomial
from pgmm.models.dyadic.dyads import ROWS, Dyads
from pgmm.models.dyadic.program import DyadicProgram, Memberships, TableShape, enumerated
from pgmm.models.families.base import Family, Parameters
from pgmm.models.families.proportions import Proportions


@dataclass(frozen=True, eq=False)
class OneSided(DyadicProgram):
    """One-sided clustering, P(S_x) = Σ_c P(c) Π_y P(y|c)^n(x,y), given the x of each observation.

    Attributes:
        classes: the number of clusters.
        smoothing: the pseudo-count on each P(y|c).
    """

    classes: int
    smoothing: float = 0.1

    sites: ClassVar[tuple[str, ...]] = "cluster_probability", "y_given_cluster"
    smoothed: ClassVar = {"smoothing": "y_given_cluster"}

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)  # Dirichlets
        shares, items = parameters["cluster_probability"], parameters["y_given_cluster"]
        with pyro.plate(ROWS, dyads.shape[0]) as x:
            assert x is not None
            cluster = pyro.sample("cluster", Lookup(shares), infer=enumerated())  # P(c)
            self.add_cluster_factors("cluster", dyads.x_labels, x, cluster, shares)
            observations = RowMultinomial(items, dyads, x, cluster)  # Π_y P(y|c)^n(x,y)
            pyro.sample("items", observations, obs=torch.empty(0))

    def default_families(self, shape: TableShape) -> list[Family]:
        return [
            Proportions("cluster_probability", (self.classes,), 1.0),
            Proportions("y_given_cluster", (self.classes, shape[1]), self.smoothing),
        ]

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        return Mixture(memberships["cluster"], parameters["y_given_cluster"])
