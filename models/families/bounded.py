"""Probabilities that sum to one, each between bounds of its own."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

BISECTIONS, FARTHEST = 50, 60.0


class BoundedSimplex(Transform):
    """Sigmoids between the bounds, all shifted alike until they sum to one."""

    domain: Any = constraints.real_vector
    codomain: Any = constraints.simplex

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.low, self.width = low, high - low

    def _call(self, x: Tensor) -> Tensor:
        def excess(shift: Tensor) -> Tensor:
            return (self.low + self.width * (x + shift).sigmoid()).sum(-1, keepdim=True) - 1

        with torch.no_grad():
            step = FARTHEST + x.abs().amax(-1, keepdim=True)
            shift = torch.zeros_like(step)
            for halving in range(1, BISECTIONS):
                shift -= excess(shift).sign() * step / 2**halving
            slope = (self.width * (x + shift).sigmoid() * (-x - shift).sigmoid()).sum(-1, True)
        shift = shift - excess(shift) / slope.clamp(min=1e-12)  # a Newton step carries the gradient
        return self.low + self.width * (x + shift).sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        return ((y - self.low) / self.width).logit(1e-14)
