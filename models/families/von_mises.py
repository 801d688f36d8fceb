"""Angles that are von Mises, with Gaussian priors on their natural parameters."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm.models.families.base import Parameters
from pgmm.models.families.quadratic import QuadraticFamily, bordered


@dataclass(frozen=True, eq=False)
class VonMises(QuadraticFamily):
    """Angles, measured as x = (cos, sin), with Gaussian priors on their natural parameters.

    A natural parameter points along the mean direction, and its length is the concentration.

    Attributes:
        resultant: the mean of x that each prior expects, ``(rows, 2)``.
        strength: about how many observations the prior is worth, or ``(rows, 1)``.
        mode: the priors' natural parameters, in place of those that the resultants imply.
    """

    resultant: Tensor
    strength: float | Tensor
    mode: Tensor | None = None

    @cached_property
    def prior(self) -> dist.Normal:
        """The prior of the natural parameters."""
        length = self.resultant.norm(dim=-1, keepdim=True).clamp(max=0.995)
        natural = self.resultant * (2 - length**2) / (1 - length**2)
        natural = natural if self.mode is None else self.mode
        variance = 2 * (1 + (natural**2).sum(-1, keepdim=True)) / self.strength
        return dist.Normal(natural, variance.sqrt())

    def sample(self) -> Parameters:
        return {self.name: pyro.sample(self.name, self.prior.to_event())}

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        if statistics is None:
            return {self.name: self.prior.loc}
        count, precision = statistics[:, 0, 0], 1 / self.prior.variance[:, 0]
        pull = statistics[:, 0, 1:] + precision[:, None] * self.prior.loc
        length = pull.norm(dim=-1).clamp(min=1e-12)
        # Solve count A(κ) + precision κ = length. The left side is concave and rising, so
        # Newton's steps from below converge monotonically.
        concentration = length / (count / 2 + precision)
        for _ in range(30):
            ratio = torch.special.i1e(concentration) / torch.special.i0e(concentration)
            slope = count * (1 - ratio / concentration - ratio**2) + precision
            step = (length - count * ratio - precision * concentration) / slope
            concentration = concentration + step
            if (step.abs() < 1e-10 * concentration).all():
                break
        return {self.name: pull * (concentration / length)[:, None]}

    def after(self, parameters: Parameters, counts: Tensor) -> Self:
        return replace(self, mode=parameters[self.name], strength=self.strength + counts[:, None])

    def form(self, parameters: Parameters) -> Tensor:
        natural = parameters[self.name]
        concentration = natural.norm(dim=-1)
        log_normaliser = (math.tau * torch.special.i0e(concentration)).log() + concentration
        return bordered(-log_normaliser, natural, natural.new_zeros(len(natural), 2, 2))

    def distribution(self, parameters: Parameters, row: int | Tensor) -> dist.TorchDistribution:
        natural = torch.view_as_complex(parameters[self.name][row].contiguous())
        return dist.VonMises(natural.angle(), natural.abs().clamp(min=1e-6))  # type: ignore[no-any-return]
