"""How many features the background node B makes: the last rule of equation 4."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyro.distributions as dist
import torch
from torch import Tensor


class Clutter(ABC):
    """A distribution over the number m of background features, with one rate Ω^B."""

    @abstractmethod
    def log_prob(self, rate: Tensor, count: Tensor) -> Tensor:
        """The log probability that all ``count`` features of a photo are background."""

    @abstractmethod
    def log_gain(self, rate: Tensor, count: Tensor) -> Tensor:
        """What is gained when the object explains one of them, given which one."""

    @abstractmethod
    def statistics(self, photos: Tensor, features: Tensor) -> Tensor:
        """The rate's (events, exposure), from the numbers of photos and background features."""

    @abstractmethod
    def distribution(self, rate: Tensor) -> dist.TorchDistribution:
        """The distribution of the number m of clutter features. A draw is rounded down."""


@dataclass(frozen=True)
class PoissonClutter(Clutter):
    """Background features form a Poisson process."""

    def log_prob(self, rate: Tensor, count: Tensor) -> Tensor:
        return self.distribution(rate).log_prob(count.double())

    def log_gain(self, rate: Tensor, count: Tensor) -> Tensor:
        return (count.clamp(min=1) / rate).log()

    def statistics(self, photos: Tensor, features: Tensor) -> Tensor:
        return torch.stack([features, photos])

    def distribution(self, rate: Tensor) -> dist.TorchDistribution:
        return dist.Poisson(rate)


@dataclass(frozen=True)
class ExponentialClutter(Clutter):
    """The paper's Ω^B exp(-m Ω^B)."""

    def log_prob(self, rate: Tensor, count: Tensor) -> Tensor:
        return rate.log() - rate * count

    def log_gain(self, rate: Tensor, count: Tensor) -> Tensor:
        return rate.expand(count.shape)

    def statistics(self, photos: Tensor, features: Tensor) -> Tensor:
        return torch.stack([photos, features])

    def distribution(self, rate: Tensor) -> dist.TorchDistribution:
        return dist.Exponential(rate)  # type: ignore[no-any-return]
