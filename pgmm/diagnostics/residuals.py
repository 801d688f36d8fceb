"""How far a table lies from what a mixture expects of it."""

import torch
from torch import Tensor

from pgmm.inference.dyadic.predicting import mixture_at
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads

POWER_STEPS, WIDTH = 6, 4


def deviance(table: Dyads, mixture: Mixture) -> Tensor:
    """G² for each observation: twice what the table's own frequencies would gain."""
    expected = table.row_totals[table.x] * mixture_at(mixture, table.x, table.y)
    return 2 * (table.count * (table.count / expected).log()).sum() / table.total


class _Residuals:
    """Observed less expected, scaled as in correspondence analysis. No dense table is built."""

    def __init__(self, table: Dyads, mixture: Mixture) -> None:
        totals, self.table, self.items = table.row_totals[:, None], table, mixture.items
        self.expected, self.of_x = totals * mixture.weights, (totals + 1).rsqrt()
        self.of_y = ((self.expected.sum(0) @ self.items)[:, None] + 1).rsqrt()

    def times(self, values: Tensor) -> Tensor:
        own = self.of_y * values
        return self.of_x * (self.table.times(own) - self.expected @ (self.items @ own))

    def back(self, values: Tensor) -> Tensor:
        own = self.of_x * values
        seen = self.table.transposed.times(own)
        return self.of_y * (seen - self.items.T @ (self.expected.T @ own))


def association(table: Dyads, mixture: Mixture) -> Tensor:
    """The residuals' largest singular value: the strength of the class that is lacking most."""
    residuals, random = _Residuals(table, mixture), torch.Generator().manual_seed(0)
    basis = torch.randn(table.shape[1], WIDTH, generator=random).to(mixture.items)
    for _ in range(POWER_STEPS):
        basis = torch.linalg.qr(residuals.back(residuals.times(basis))).Q
    return torch.linalg.matrix_norm(residuals.times(basis), 2)  # type: ignore[no-any-return]


def blending(table: Dyads, mixture: Mixture) -> Tensor:
    """The size of the residuals along the classes' own profiles, where noise is least."""
    residuals = _Residuals(table, mixture)
    return residuals.times(torch.linalg.qr(residuals.of_y * mixture.items.T).Q).norm()  # type: ignore[no-any-return]
