"""The features that each node of a ``NodeChain`` may take, and the states that keep to them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pgmm._runtime.work import map_tasks
from pgmm.models.protocol import NodeChain

RANKING_BUDGET = 200_000  # (node, feature) pairs scored at once, so that they stay in cache


def shortlist(
    chain: NodeChain,
    factors: Sequence[Callable[..., Tensor]],
    count: int,
    allowed: Tensor | None = None,
) -> Tensor:
    """Each node's best features under factors on single nodes, ``(images, rows, count)``.

    A factor may have an ``estimate``: a cheaper stand-in, which threads can call at once.
    Features that are not ``allowed``, ``(images, features)``, come last.
    """
    features, count = torch.arange(chain.width), min(count, chain.width)
    real = features < chain.count[:, None]
    allowed = real if allowed is None else real & allowed
    padding, wanted = torch.where(allowed, 0, -torch.inf), allowed.any(1)
    estimates = [getattr(factor, "estimate", None) for factor in factors]
    candidates = torch.arange(count).repeat(len(chain.count), sum(chain.sizes), 1)

    @torch.no_grad()
    def rank(batch: tuple[Tensor, Tensor]) -> None:
        images, rows = batch
        parts = chain.parts(images[:, None, None], rows[:, None], features)
        scores = padding[images, None].expand(-1, len(rows), -1)
        for factor, estimate in zip(factors, estimates, strict=True):
            scores = scores + (estimate or factor)(parts)
        candidates[images[:, None], rows] = scores.topk(count).indices

    batches = [
        (some, rows)
        for images, rows in chain.usable()
        for some in images[wanted[images]].split(
            max(RANKING_BUDGET // (len(rows) * len(features)), 1)
        )
        if len(some)
    ]
    [*(map_tasks if all(estimates) else map)(rank, batches)]  # a user's function may call Pyro
    return candidates


def first_rows(chain: NodeChain) -> Tensor:
    """Where each branch's nodes begin, followed by the total."""
    return torch.tensor([0, *chain.sizes]).cumsum(0)


def states_of(chain: NodeChain, branch: Tensor, candidates: Tensor) -> Tensor:
    """The states that keep to the candidates, ``(states, *branch's dimensions, images)``."""
    nodes = torch.arange(chain.steps)
    rows = (first_rows(chain)[branch, None] + nodes).clamp(max=sum(chain.sizes) - 1)
    features = candidates[torch.arange(len(candidates))[:, None], rows]
    states = (nodes[:, None] * chain.width + features).flatten(-2)
    return torch.nn.functional.pad(states, (0, 1), value=chain.stop).movedim(-1, 0)
