"""Bijections from free numbers to probabilities, precision matrices and directions."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, constraints
from torch.nn.functional import logsigmoid, pad
from torch.special import log_ndtr

NEWTON_STEPS = 60


class Sticks(Transform):
    """Stick-breaking, where entry k is the log odds of probability k against all later ones."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _call(self, x: Tensor) -> Tensor:
        return self._logs(x).exp().clamp(min=torch.finfo(x.dtype).tiny ** 0.5)

    @staticmethod
    def _logs(x: Tensor) -> Tensor:
        return pad(logsigmoid(x), (0, 1)) + pad(logsigmoid(-x).cumsum(-1), (1, 0))

    def _inverse(self, y: Tensor) -> Tensor:
        return y[..., :-1].log() - later_sums(y).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._logs(x).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Any) -> Any:
        return torch.Size((*shape[:-1], shape[-1] - 1))


class BetaOdds(Transform):
    """From a standard normal to nearly the log odds of a Beta(a, b).

    Under a concentration below one, those have a long tail that no Gaussian follows. The tails
    here are exact: log U / a, for a uniform U.
    """

    domain, codomain, bijective = constraints.real_vector, constraints.real_vector, True

    def __init__(self, a: Tensor, b: Tensor) -> None:
        super().__init__()
        self.a, self.b, self.centre = a, b, (a + 1).digamma() - (b + 1).digamma()
        deviation = (a.polygamma(1) + b.polygamma(1)).sqrt()
        rest = deviation - 0.9 * (1 / a + 1 / b)  # 0.9 is the covariance of z and log Φ(z)
        self.slope = rest.clamp(max=0.35).maximum((0.3 * deviation).clamp(max=0.1))

    def _call(self, x: Tensor) -> Tensor:
        return self.centre + self.slope * x + log_ndtr(x) / self.a - log_ndtr(-x) / self.b  # type: ignore[no-any-return]

    def _inverse(self, y: Tensor) -> Tensor:
        x = torch.zeros_like(y)
        for _ in range(NEWTON_STEPS):
            x = x - (step := (self._call(x) - y) / self._rate(x))
            if not (step.abs() > 1e-9).any():
                break
        return x

    def _rate(self, x: Tensor) -> Tensor:
        density = -x.square() / 2 - math.log(2 * math.pi) / 2
        left, right = ((density - log_ndtr(side)).exp() for side in (x, -x))
        return self.slope + left / self.a + right / self.b  # type: ignore[no-any-return]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._rate(x).log().sum(-1)


def later_sums(values: Tensor) -> Tensor:
    """For each entry but the last, the sum of those after it."""
    return values.flip(-1).cumsum(-1).flip(-1)[..., 1:]


class WithComplement(Sticks):
    """The bijection from (λ,) to (λ, 1 - λ)."""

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
