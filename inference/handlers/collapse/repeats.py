"""Summing out, or drawing, which repeats of an item came fresh from the mixture."""

import torch
from torch import Tensor

from pgmm.inference.handlers.collapse.draw_kernel import count_tables
from pgmm.inference.handlers.collapse.draws import drawn_pairs
from pgmm.inference.handlers.collapse.sums import tempered_pairs
from pgmm.inference.handlers.drawing import is_drawing, repeats_of
from pgmm.models.protocol import RepeatSite


def drawn_tables(counts: Tensor, concentrations: Tensor) -> Tensor:
    """How many tables that many customers take, in Chinese restaurants of those concentrations."""
    tables, seed = torch.empty_like(counts), int(torch.randint(2**31, ()))
    count_tables(counts.numpy(), concentrations.double().numpy(), tables.numpy(), seed)
    return tables


def sum_of_repeats(name: str, site: RepeatSite) -> Tensor:
    """The site's log probability. Its gradients count the classes of the fresh repeats."""
    left, right, pairs = site.weights, site.items.T, site.table
    if not len(pairs.x):
        return site.total(left.new_empty(0))
    if not is_drawing():
        return site.total(tempered_pairs(left, right, pairs.x, pairs.y, 1.0).exp())
    with torch.no_grad():
        chances = tempered_pairs(left, right, pairs.x, pairs.y, 1.0).exp()
        counts = repeats_of(name, pairs.count, len(pairs.x))
        total, fresh = site.total(chances), drawn_tables(counts, site.concentration * chances) - 1
    drawn = drawn_pairs(left, right, pairs.x, pairs.y, fresh)
    return total + (drawn - drawn.detach())
