"""Bijections from free numbers to probabilities, precision matrices and directions."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, constraints
from torch.nn.functional import logsigmoid, pad


class Sticks(Transform):
    """Stick-breaking, where entry k is the log odds of probability k against all later ones."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _call(self, x: Tensor) -> Tensor:
        logs = pad(logsigmoid(x), (0, 1)) + pad(logsigmoid(-x).cumsum(-1), (1, 0))
        return logs.exp().clamp(min=torch.finfo(x.dtype).tiny)

    def _inverse(self, y: Tensor) -> Tensor:
        return y[..., :-1].log() - later_sums(y).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return y.log().sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-1], shape[-1] - 1))


def later_sums(values: Tensor) -> Tensor:
    """For each entry but the last, the sum of those after it."""
    return values.flip(-1).cumsum(-1).flip(-1)[..., 1:]


class WithComplement(Sticks):
    """From (λ,) to (λ, 1 - λ)."""

    def _call(self, x: Tensor) -> Tensor:
        return torch.cat([x, 1 - x], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y[..., :1]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.zeros_like(x[..., 0])


class Linear(Transform):
    """centre + x A, with a matrix A for each row."""

    domain, codomain, bijective = constraints.real_vector, constraints.real_vector, True

    def __init__(self, centre: Tensor, matrix: Tensor) -> None:
        super().__init__()
        self.centre, self.matrix, self.log_volume = centre, matrix, matrix.slogdet().logabsdet

    def _call(self, x: Tensor) -> Tensor:
        return self.centre + (x[..., None, :] @ self.matrix)[..., 0, :]

    def _inverse(self, y: Tensor) -> Tensor:
        return ((y - self.centre)[..., None, :] @ self.matrix.inverse())[..., 0, :]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.log_volume.expand(x.shape[:-1])


class Congruent(Transform):
    """C X Cᵀ for symmetric X, with a lower triangular C for each row."""

    domain = codomain = constraints.independent(constraints.real, 2)
    bijective = True

    def __init__(self, root: Tensor) -> None:
        super().__init__()
        self.root = root

    def _call(self, x: Tensor) -> Tensor:
        return _symmetric(self.root @ x @ self.root.mT)

    def _inverse(self, y: Tensor) -> Tensor:
        inverse = self.root.inverse()
        return _symmetric(inverse @ y @ inverse.mT)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        logs = self.root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return ((x.shape[-1] + 1) * logs).expand(x.shape[:-2])


def _symmetric(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) / 2
