"""P(y|x) at some pairs, without a table of all of them."""

import torch
from torch import Tensor

from pgmm._runtime.elementwise import by_rows
from pgmm.inference.handlers.collapse import kernel
from pgmm.inference.handlers.collapse.shard_sums import arrays
from pgmm.inference.handlers.collapse.sums import padded
from pgmm.models.dyadic.distributions import Mixture

PAIR_COST = 8  # in entries of an elementwise operation


def mixture_at(mixture: Mixture, x: Tensor, y: Tensor) -> Tensor:
    """P(y|x) at these pairs only."""
    left, right = (padded(table) for table in (mixture.weights, mixture.items.T))
    out = left.new_zeros(len(x))
    tables, pairs = arrays(left, right.to(left)), arrays(x, y, out)
    by_rows(lambda at: kernel.pair_products(*tables, *(v[at] for v in pairs)), len(x), PAIR_COST)
    return out


def ensemble_at(mixtures: list[Mixture], x: Tensor, y: Tensor) -> Tensor:
    """The mean of several P(y|x) at these pairs."""
    return torch.stack([mixture_at(mixture, x, y) for mixture in mixtures]).mean(0)
