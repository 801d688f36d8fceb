"""Latent sites that add nothing to the log joint."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints


class Flat(dist.TorchDistribution):
    """The improper prior of a ``pyro.param``. Its every draw is the initial value."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, initial: Tensor, constraint: Any) -> None:
        self.initial, self.constraint = initial, constraint
        super().__init__(torch.Size(), initial.shape, validate_args=False)

    @property
    def support(self) -> Any:
        extra = len(self.event_shape) - self.constraint.event_dim
        return constraints.independent(self.constraint, extra)

    def log_prob(self, value: Tensor) -> Tensor:
        return value.new_zeros(value.shape[: value.dim() - len(self.event_shape)])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.initial.expand([*sample_shape, *self.event_shape]).clone()


class StandIn(dist.TorchDistribution):
    """What outer handlers see of a prior that depends on enumerated sites, and is summed with them.

    It has the ``rank`` axes of its plates, and draws as under the first of those sites' values.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, prior: dist.TorchDistribution, rank: int) -> None:
        self.prior, self.hidden = prior, len(prior.batch_shape) - rank
        super().__init__(prior.batch_shape[self.hidden :], prior.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.prior.support

    def log_prob(self, value: Tensor) -> Tensor:
        return value.new_zeros(value.shape[: value.dim() - len(self.event_shape)])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        first = (slice(None),) * len(sample_shape) + (0,) * self.hidden
        return self.prior.sample(sample_shape)[first]
