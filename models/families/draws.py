"""Draws from conjugate posteriors that stay inside their supports."""

import torch
from torch import Tensor

LEAST = 1e-100  # a few of these can be multiplied in double precision


def draw_gamma(concentration: Tensor) -> Tensor:
    """Draw from Gamma distributions of rate 1, in double precision."""
    return torch._standard_gamma(concentration.double()).clamp_(min=LEAST)


def draw_dirichlet(concentration: Tensor) -> Tensor:
    """Along the last axis."""
    gammas = draw_gamma(concentration)
    return gammas.div_(gammas.sum(-1, keepdim=True))


def draw_wishart(freedom: Tensor, scatter: Tensor) -> Tensor:
    """Precision matrices whose scale is the inverse of ``scatter``, by Bartlett's decomposition."""
    squares = 2 * draw_gamma((freedom[..., None] - torch.arange(scatter.shape[-1])) / 2)
    factor = torch.randn_like(scatter).tril(-1) + squares.sqrt().diag_embed()
    root = torch.linalg.solve_triangular(torch.linalg.cholesky(scatter).mT, factor, upper=True)
    return root @ root.mT  # type: ignore[no-any-return]
