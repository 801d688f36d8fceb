"""The base of the distributions that keep their ingredients, and compute nothing until asked."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pyro.distributions as dist
import torch


class LazyDistribution(dist.TorchDistribution):
    """Its ``log_prob`` broadcasts, so a plate changes only its stated shape."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support: Any = dist.constraints.real

    def __init__(self, batch_shape: Sequence[int], event_shape: Sequence[int] = ()) -> None:
        super().__init__(torch.Size(batch_shape), torch.Size(event_shape), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "LazyDistribution":
        expanded = object.__new__(type(self))
        expanded.__dict__ = self.__dict__ | {"_batch_shape": torch.Size(batch_shape)}
        return expanded
