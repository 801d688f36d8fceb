"""The sums of ``Collapse``, with the gradients of one draw of the classes."""

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.handlers.collapse.draw_kernel import allocate
from pgmm.inference.handlers.collapse.shard_sums import arrays
from pgmm.inference.handlers.drawing import repeats_of, with_gradients
from pgmm.models.protocol import PathSite


def drawn_shares(logits: Tensor, repeats: Tensor) -> Tensor:
    """For each row, the share of its repeats that fell to each class."""
    chances = logits.detach().double().softmax(1).nan_to_num(1 / logits.shape[1]).numpy()
    random = np.random.default_rng(int(torch.randint(2**62, ())))
    counts = torch.from_numpy(random.multinomial(repeats.numpy(), chances))
    return (counts / repeats.clamp(min=1)[:, None].double()).to(logits)


def drawn_rows(logits: Tensor, shares: Tensor) -> Tensor:
    """The log of each row's sum."""
    return with_gradients(logits.logsumexp(1), (logits, shares))


def drawn_pairs(left: Tensor, right: Tensor, x: Tensor, y: Tensor, count: Tensor) -> Tensor:
    """Σ count log Σ_a left[x, a] right[y, a]."""
    tables = left.double(), right.double()
    for index, table in zip((x, y), tables, strict=True):
        if index.min() < 0 or index.max() >= len(table):
            raise IndexError("a pair lies outside the tables")
    counts = [torch.zeros(table.shape, dtype=torch.float64) for table in tables]
    seed, pairs = int(torch.randint(2**31, ())), arrays(x.long(), y.long(), count)
    total = allocate(tuple(arrays(*tables)), *pairs, seed, tuple(arrays(*counts)))  # type: ignore[arg-type, call-arg]
    gradients = [(n / t.detach()).nan_to_num_() for n, t in zip(counts, tables, strict=True)]
    return with_gradients(torch.tensor(total).double(), *zip(tables, gradients, strict=True))


def drawn_levels(site: str, paths: PathSite, rows: Tensor, leaf: Tensor) -> Tensor:
    """Zero, with the gradients of a node for each observation of these rows, given their leaves."""
    table, nodes = paths.table, paths.nodes.T[leaf]
    left = paths.levels.new_zeros(len(paths.levels), len(paths.items))
    left = left.index_put((rows[:, None], nodes), paths.levels[rows, :, leaf], accumulate=True)
    count = repeats_of(site, table.count, len(table.count)) * torch.isin(table.x, rows)
    total = drawn_pairs(left, paths.items.T, table.x, table.y, count)
    return total - total.detach()
