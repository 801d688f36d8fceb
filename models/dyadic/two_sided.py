"""Two-sided clustering: a cluster for each x and each y."""

from dataclasses import dataclass
from typing import ClassVar

import pyro
import torch
from torch import Tensor

from pgmm.models.dyadic.blocks import BlockPoisson
from pgmm.models.dyadic.distributions import Lookup, Mixture
from pgmm.models.dyadic.dyads import COLUMNS, ROWS, Dyads
from pgmm.models.dyadic.factors import XFactor, YFactor
from pgmm.models.dyadic.program import DyadicProgram, Memberships, TableShape, enumerated
from pgmm.models.families.base import LEAST_PSEUDO_COUNT, Family, Parameters
from pgmm.models.families.proportions import Proportions
from pgmm.models.families.rate import Rate


@dataclass(frozen=True, eq=False)
class TwoSided(DyadicProgram):
    """Two-sided clustering, n(x,y) ~ Poisson(n(x) P(y) φ(c(x), d(y))).

    The slides' P(x) P(y) φ(c,d) is unbounded in φ. As a Poisson rate it has their M-step.

    Attributes:
        classes, y_classes: the numbers of clusters of x and of y.
        y_share: P(y).
        smoothing: how many observations at φ = 1 the Gamma prior on each φ is worth.
    """

    classes: int
    y_classes: int
    y_share: Tensor
    smoothing: float = 1.0

    sites: ClassVar[tuple[str, ...]] = "cluster_probability", "y_cluster_probability", "association"
    accepts: ClassVar[tuple[type, ...]] = XFactor, YFactor
    cluster_sites: ClassVar[tuple[str, ...]] = "cluster", "y_cluster"

    def __call__(self, dyads: Dyads) -> None:
        parameters = self.sample_parameters(dyads.shape)  # Dirichlets, and a Gamma for each φ
        of_rows, of_columns = parameters["cluster_probability"], parameters["y_cluster_probability"]
        with pyro.plate(ROWS, dyads.shape[0]) as x:
            c = pyro.sample("cluster", Lookup(of_rows), infer=enumerated())  # P(c)
            self.add_cluster_factors("cluster", dyads.x_labels, x, c, of_rows)
        with pyro.plate(COLUMNS, dyads.shape[1]) as y:
            d = pyro.sample("y_cluster", Lookup(of_columns), infer=enumerated())  # P(d)
            self.add_cluster_factors("y_cluster", dyads.y_labels, y, d, of_columns)
        cells = BlockPoisson(dyads, self.y_share, parameters["association"], (c, d))
        pyro.sample("counts", cells, obs=dyads.count)  # Poisson(n(x) P(y) φ(c, d))

    def default_families(self, shape: TableShape) -> list[Family]:
        strength = torch.tensor(max(self.smoothing, LEAST_PSEUDO_COUNT), dtype=torch.float64)
        return [
            Proportions("cluster_probability", (self.classes,), 1.0),
            Proportions("y_cluster_probability", (self.y_classes,), 1.0),
            Rate("association", strength.expand(2, self.classes, self.y_classes)),
        ]

    def statistics(
        self, dyads: Dyads, counts: Parameters, memberships: Memberships
    ) -> dict[str, Tensor]:
        rows, columns = memberships["cluster"], memberships["y_cluster"]
        events = rows.T @ dyads.times(columns)
        exposure = torch.outer(dyads.row_totals @ rows, self.y_share.to(columns) @ columns)
        return {
            "cluster_probability": rows.sum(0),
            "y_cluster_probability": columns.sum(0),
            "association": torch.stack([events, exposure]),
        }

    def mixture(self, parameters: Parameters, memberships: Memberships) -> Mixture:
        columns = memberships["y_cluster"]
        items = parameters["association"].to(columns) @ columns.T * self.y_share.to(columns)
        return Mixture(memberships["cluster"], items / items.sum(1, keepdim=True))
