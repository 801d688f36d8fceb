"""P(y|x) at some pairs, without a table of all of them."""

import torch
from torch import Tensor

from pgmm.inference.handlers.collapse import kernel
from pgmm.inference.handlers.collapse.shard_sums import arrays
from pgmm.inference.handlers.collapse.sums import padded
from pgmm.models.dyadic.distributions import Mixture


def mixture_at(mixture: Mixture, x: Tensor, y: Tensor) -> Tensor:
    """P(y|x) at these pairs only."""
    left, right = (padded(table) for table in (mixture.weights, mixture.items.T))
    out = left.new_zeros(len(x))
    kernel.pair_products(*arrays(left, right.to(left), x, y, out))
    return out


def ensemble_at(mixtures: list[Mixture], x: Tensor, y: Tensor) -> Tensor:
    """The mean of several P(y|x) at these pairs."""
    return torch.stack([mixture_at(mixture, x, y) for mixture in mixtures]).mean(0)
