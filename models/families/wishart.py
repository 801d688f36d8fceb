"""A Wishart that NUTS and the autoguides can use: torch has no bijection to its support."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to


class _PositiveDefinite(type(constraints.positive_definite)):  # type: ignore[misc]
    """torch's constraint under a type of our own, so that registering it affects nobody else."""


class _FromCholeskyEntries(Transform):
    """From a Cholesky factor's entries, with the diagonal as logarithms, to its matrix."""

    domain = constraints.real_vector
    codomain = _PositiveDefinite()
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        factor = self._triangle(x)
        factor = factor.tril(-1) + factor.diagonal(dim1=-2, dim2=-1).exp().diag_embed()
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        factor = torch.linalg.cholesky(y)
        factor = factor.tril(-1) + factor.diagonal(dim1=-2, dim2=-1).log().diag_embed()
        return factor[..., *torch.tril_indices(*y.shape[-2:])]  # type: ignore[no-any-return]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        log_diagonal = self._triangle(x).diagonal(dim1=-2, dim2=-1)
        return size * math.log(2) + (log_diagonal * torch.arange(size + 1, 1, -1)).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        size = math.isqrt(2 * shape[-1])
        return torch.Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-2], shape[-1] * (shape[-1] + 1) // 2))

    def _triangle(self, x: Tensor) -> Tensor:
        triangle = x.new_zeros(self.forward_shape(x.shape))
        triangle[..., *torch.tril_indices(*triangle.shape[-2:])] = x
        return triangle


for _registry in (biject_to, transform_to):
    _registry.register(_PositiveDefinite, lambda _: _FromCholeskyEntries())


class Wishart(dist.Wishart):  # type: ignore[misc]
    """The prior of a precision matrix."""

    support = _FromCholeskyEntries.codomain

    def rsample(self, sample_shape: Any = (), max_try_correction: Any = None) -> Tensor:
        # torch's own rsample takes sound draws for singular ones, and warns about each.
        return self._bartlett_sampling(torch.Size(sample_shape))  # type: ignore[no-any-return]
