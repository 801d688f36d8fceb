"""Joining clusters two at a time, losing the least likelihood at each step."""

import math

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.elementwise import PIECE, pieces
from pgmm._runtime.work import map_tasks
from pgmm.inference.dyadic.merging_kernel import joint_entropies
from pgmm.inference.handlers.collapse.sums import padded


def merge_clusters(counts: Tensor, left: int) -> tuple[int, ...]:
    """Merge the rows of ``(clusters, columns)`` counts until ``left`` remain.

    Returns:
        The parent of every cluster, old and then new, with -1 for those that remain. A tree is
        at most two levels deeper than a balanced one, because its cost follows its depth.
    """
    size = len(counts)
    table = padded(counts).numpy() + 1e-20
    entropies = _entropies(table, 0 * table[0], np.arange(size))
    losses = np.full((size, size), math.inf)

    def compare(cluster: int, others: Array) -> None:
        loss = _entropies(table, table[cluster], others) - entropies[others]
        losses[cluster, others] = losses[others, cluster] = loss - entropies[cluster]

    for cluster in range(1, size):
        compare(cluster, np.arange(cluster))
    # A subtree of height h fills 2^h of the slots at the lowest level.
    slots, spare = np.ones(size), 2 ** (math.ceil(math.log2(size)) + 2) - size
    nodes, parents = dict(enumerate(range(size))), [-1] * size
    while len(nodes) > left:
        allowed = losses
        if left == 1:
            allowed = np.where(abs(slots[:, None] - slots) > spare, math.inf, losses)
        kept, gone = divmod(int(allowed.argmin()), size)
        spare -= int(abs(slots[kept] - slots[gone]))
        slots[kept] = 2 * min(max(slots[kept], slots[gone]), 2**20)
        parents[nodes[kept]] = parents[nodes.pop(gone)] = len(parents)
        nodes[kept] = len(parents)
        parents.append(-1)
        entropies[kept] += entropies[gone] + losses[kept, gone]
        table[kept] += table[gone]
        losses[gone] = losses[:, gone] = math.inf
        compare(kept, np.array([other for other in nodes if other != kept], np.int64))
    return tuple(parents)


def roots(parents: tuple[int, ...], clusters: int) -> Tensor:
    """For each of the first clusters, the number (from 0) of the one that it was merged into."""
    root = [*range(len(parents))]
    for node in reversed(range(len(parents))):
        root[node] = node if parents[node] == -1 else root[parents[node]]
    return torch.tensor(root[:clusters]).unique(return_inverse=True)[1]  # type: ignore[no-any-return]


def _entropies(table: Array, own: Array, others: Array) -> Array:
    """Minus the log likelihood of each of the others with ``own``, under their frequencies."""
    out, runs = np.empty(len(others)), pieces(len(others), max(4 * PIECE // len(own), 1))
    [*map_tasks(lambda some: joint_entropies(table, own, others[some], out[some]), runs)]
    return out
