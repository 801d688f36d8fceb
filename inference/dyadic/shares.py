"""The posterior of the classes' shares, in the population that the rows were drawn from."""

import torch
from torch import Tensor

from pgmm.models.dyadic.dyads import Dyads


def drawn_share(weights: Tensor, dyads: Dyads) -> Tensor:
    """Each class's share of the observations, given a draw of each row's ``weights``.

    The rows count by a draw from their own posterior, the flat Dirichlet of Rubin's Bayesian
    bootstrap, so the share is as uncertain as a sample of this many rows leaves it.
    """
    rows = torch.empty(dyads.shape[0], dtype=torch.float64).exponential_() * dyads.row_totals
    return rows @ weights.double() / rows.sum()
