"""What the families whose log density is a quadratic form share: their statistics are moments."""

from abc import abstractmethod

import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm.models.families.base import Family, Parameters

LEAST_WEIGHT = 1e-9  # of an example that an M-step looks at


class QuadraticFamily(Family):
    """Rows of densities whose logarithm is yᵀ Q y, for y = (1, x). The statistics are Σ y yᵀ."""

    @abstractmethod
    def form(self, parameters: Parameters) -> Tensor:
        """The symmetric matrices Q."""

    @abstractmethod
    def distribution(self, parameters: Parameters, row: int | Tensor) -> dist.TorchDistribution:
        """The distribution that one row of the parameters gives."""

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        return (self.form(parameters) * statistics).sum()


def outer(vectors: Tensor) -> Tensor:
    """Each vector's outer product with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def moments(values: Tensor, weights: Tensor) -> Tensor:
    """Σ w y yᵀ for y = (1, x), from ``(rows, items, d)`` values and ``(rows, items)`` weights."""
    weighted = values * weights[..., None]
    return bordered(weights.sum(-1).to(values), 2 * weighted.sum(-2), weighted.mT @ values)


def moments_at(table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """The same for the values ``table[index]``, without those that have next to no weight."""
    weights, used = weights.topk(int((weights > LEAST_WEIGHT).sum(1).max()), sorted=False)
    return moments(table[index.gather(1, used)], weights)


def bordered(constant: Tensor, linear: Tensor, quadratic: Tensor) -> Tensor:
    """Q such that (1, x)ᵀ Q (1, x) is constant + linear · x + xᵀ quadratic x."""
    top = torch.cat([constant[..., None], linear / 2], -1)
    return torch.cat([top[..., None, :], torch.cat([linear[..., None] / 2, quadratic], -1)], -2)
