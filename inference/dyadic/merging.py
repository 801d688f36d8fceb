"""Joining clusters two at a time, losing the least likelihood at each step."""

import math

import torch
from torch import Tensor


def merge_clusters(counts: Tensor, left: int) -> tuple[int, ...]:
    """Merge the rows of ``(clusters, columns)`` counts until ``left`` remain.

    Returns:
        The parent of every cluster, old and then new, with -1 for those that remain. A tree is
        at most two levels deeper than a balanced one, because its cost follows its depth.
    """
    size = len(counts)
    counts = counts.contiguous() + 1e-20
    entropies = _entropies(counts)
    losses = torch.full((size, size), math.inf, dtype=torch.float64)

    def compare(cluster: int, others: Tensor) -> None:
        loss = _entropies(counts[others].add_(counts[cluster])) - entropies[others]
        losses[cluster, others] = losses[others, cluster] = loss - entropies[cluster]

    for cluster in range(1, size):
        compare(cluster, torch.arange(cluster))
    # A subtree of height h fills 2^h of the slots at the lowest level.
    slots, spare = torch.ones(size), 2 ** (math.ceil(math.log2(size)) + 2) - size
    nodes, parents = dict(enumerate(range(size))), [-1] * size
    while len(nodes) > left:
        growth = (slots[:, None] - slots).abs()
        allowed = losses.masked_fill(growth > spare, math.inf) if left == 1 else losses
        kept, gone = divmod(int(allowed.argmin()), size)
        spare -= int(growth[kept, gone])
        slots[kept] = 2 * slots[[kept, gone]].max().clamp(max=2**20)
        parents[nodes[kept]] = parents[nodes.pop(gone)] = len(parents)
        nodes[kept] = len(parents)
        parents.append(-1)
        counts[kept] += counts[gone]
        entropies[kept] = _entropies(counts[kept])
        losses[gone] = losses[:, gone] = math.inf
        compare(kept, torch.tensor([other for other in nodes if other != kept], dtype=torch.long))
    return tuple(parents)


def roots(parents: tuple[int, ...], clusters: int) -> Tensor:
    """For each of the first clusters, the number (from 0) of the one that it was merged into."""
    root = [*range(len(parents))]
    for node in reversed(range(len(parents))):
        root[node] = node if parents[node] == -1 else root[parents[node]]
    return torch.tensor(root[:clusters]).unique(return_inverse=True)[1]  # type: ignore[no-any-return]


def _entropies(counts: Tensor) -> Tensor:
    """Minus the log likelihood of each row under its own frequencies."""
    totals = counts.sum(-1).double()
    return totals * totals.log() - counts.log().mul_(counts).sum(-1).double()
