"""Unit vectors that are von Mises-Fisher around their means, with a uniform prior on each mean."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyro
import torch
from pyro.distributions import constraints
from scipy.special import hyp0f1
from torch import Tensor
from torch.nn.functional import normalize

from pgmm.models.families.base import Family, Parameters
from pgmm.models.lazy import LazyDistribution


@cache
def _log_mean_weight(concentration: float, dimensions: int) -> float:
    """The log of the mean of exp(κ cos) over the sphere."""
    return math.log(hyp0f1(dimensions / 2, concentration**2 / 4))


class VonMisesFisher(LazyDistribution):
    """The density is relative to the uniform one, which has no direction or no concentration."""

    support = constraints.real_vector

    def __init__(self, direction: Tensor, concentration: float) -> None:
        self.direction, self.concentration = direction, concentration
        super().__init__(direction.shape[:-1], direction.shape[-1:])

    def log_prob(self, value: Tensor) -> Tensor:
        pull = torch.einsum("...d,...d->...", self.concentration * self.direction.to(value), value)
        normaliser = _log_mean_weight(self.concentration, self.event_shape[0])
        return pull - normaliser * self.direction.any(-1).to(pull)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = *sample_shape, *self.batch_shape, *self.event_shape
        if self.concentration == 0:
            return normalize(torch.randn(shape), dim=-1)
        from scipy.stats import vonmises_fisher

        means = normalize(self.direction.double(), dim=-1).expand(shape).reshape(-1, shape[-1])
        seeds = torch.randint(2**31, (len(means),)).tolist()
        drawn = [
            torch.from_numpy(vonmises_fisher(mean, self.concentration, seed).rvs())
            for mean, seed in zip(means.numpy(), seeds, strict=True)
        ]
        return torch.cat(drawn).reshape(shape).to(self.direction)


@dataclass(frozen=True, eq=False)
class Directions(Family):
    """Mean directions along the last axis. The statistics are weighted sums of unit vectors."""

    shape: tuple[int, ...]
    concentration: float

    def sample(self) -> Parameters:
        uniform = VonMisesFisher(torch.zeros(()).expand(self.shape), 0.0)
        return {self.name: pyro.sample(self.name, uniform.to_event())}  # type: ignore[no-untyped-call]

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        sums = torch.zeros(self.shape) if statistics is None else statistics
        return {self.name: normalize(sums, dim=-1)}

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        return self.concentration * (statistics * parameters[self.name]).sum()
