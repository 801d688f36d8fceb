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


def association(table: Dyads, mixture: Mixture) -> Tensor:
    """The largest singular value of the residuals, scaled as in correspondence analysis.

    It is the strength of the one class that the model lacks most. No dense table is built.
    """
    totals, items = table.row_totals[:, None], mixture.items
    expected = totals * mixture.weights
    of_x, of_y = (totals + 1).rsqrt(), ((expected.sum(0) @ items)[:, None] + 1).rsqrt()

    def times(values: Tensor) -> Tensor:
        return of_x * (table.times(of_y * values) - expected @ (items @ (of_y * values)))

    def back(values: Tensor) -> Tensor:
        own = of_x * values
        return of_y * (table.transposed.times(own) - items.T @ (expected.T @ own))

    random = torch.Generator().manual_seed(0)
    basis = torch.randn(table.shape[1], WIDTH, generator=random).to(items)
    for _ in range(POWER_STEPS):
        basis = torch.linalg.qr(back(times(basis))).Q
    return torch.linalg.matrix_norm(times(basis), 2)  # type: ignore[no-any-return]
