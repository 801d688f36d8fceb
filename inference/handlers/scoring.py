"""A site's log probability as the handlers take it: without tags, and no larger than it must be."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import pyro.distributions as dist
import torch
from pyro.ops.provenance import ProvenanceTensor, extract_provenance
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.utils import clamp_probs

from pgmm._runtime.errors import InputError

COMPACT = {dist.Categorical: 1, dist.Normal: 0, dist.Bernoulli: 0, dist.Poisson: 0}
"""Distributions whose arguments need only broadcast, with the number of their own axes."""


untagged: Callable[[Tensor], tuple[Tensor, frozenset[str]]] = extract_provenance  # type: ignore[assignment]


class Watcher(Messenger, ABC):
    """An outer handler that is shown the sites which a handler hides."""

    @abstractmethod
    def scored(self, name: str, distribution: Any, value: Tensor) -> Tensor:
        """What stands for ``table_of(distribution, value)``."""

    @abstractmethod
    def offered(self, name: str, offer: Any) -> None:
        """Note a fast path, whose site is not scored. A coupled one is a function that scores."""

    @abstractmethod
    def enumerated(self, size: int) -> None:
        """Note an enumerated site."""


def current_watcher() -> Watcher | None:
    """The innermost ``Watcher`` on Pyro's stack, if there is one."""
    return next((each for each in reversed(_PYRO_STACK) if isinstance(each, Watcher)), None)


def site_table(
    name: str, distribution: Any, value: Tensor, watcher: Watcher | None
) -> tuple[Tensor, frozenset[str]]:
    """Log probabilities that broadcast to the site's, and the enumerated sites that they follow."""
    value, tags = untagged(value)
    sources = {*tags}
    distribution = _bare(distribution, sources)
    table = watcher.scored(name, distribution, value) if watcher else table_of(distribution, value)
    table, tags = untagged(table)
    return table, frozenset(sources | tags)


def table_of(distribution: Any, value: Tensor) -> Tensor:
    """``log_prob``, but with no logarithm, and no gradient of states², for each value."""
    if type(distribution) is dist.Bernoulli and "logits" not in vars(distribution):
        chance = clamp_probs(distribution.probs)  # so that the logarithms are of the small tensor
        return torch.addcmul(low := (-chance).log1p(), value, chance.log() - low)
    if type(distribution) is not dist.Categorical:
        return distribution.log_prob(value)  # type: ignore[no-any-return]
    logits = distribution.logits
    least, most = value.aminmax() if value.numel() else (0, 0)
    if least < 0 or most >= logits.shape[-1] or (value.is_floating_point() and value.frac().any()):
        raise InputError(f"a Categorical takes whole numbers from 0 to {logits.shape[-1] - 1}")
    rows = torch.arange(logits.shape[:-1].numel(), device=logits.device).view(logits.shape[:-1])
    return logits.reshape(-1, logits.shape[-1])[rows, value.long()]


def _bare(distribution: Any, sources: set[str], events: int = 0) -> Any:
    """A copy of a stock one with plain tensors, on which each operation is much quicker.

    Its last ``events`` batch axes keep their length, because a wrapper sums over them.
    """
    kind = type(distribution)
    if not kind.__module__.startswith(("pyro.distributions.", "torch.distributions.")):
        return distribution
    bare, axes = copy.copy(distribution), COMPACT.get(kind)
    events += len(distribution.event_shape)
    for name, each in vars(distribution).items():
        if isinstance(each, ProvenanceTensor):
            each, tags = extract_provenance(each)
            sources |= tags
        if isinstance(each, Distribution):
            each = _bare(each, sources, max(events - len(each.event_shape), 0))
        elif axes is not None and isinstance(each, Tensor) and 0 in each.stride():
            strides = each.stride()[: max(each.dim() - axes - events, 0)]
            each = each[(*(slice(None if stride else 1) for stride in strides),)]
        vars(bare)[name] = each
    return bare
