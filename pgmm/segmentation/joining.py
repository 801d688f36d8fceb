"""Joining classes that are alike or interleaved, which also shows how many to keep."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import entr

from pgmm._runtime.arrays import Array

BORDER_COST = 20.0  # nats for a site whose neighbours all have other classes
CLASS_COST = 0.08  # nats at every site


def join_classes(
    counts: Array, links: sparse.csr_array, memberships: Array
) -> dict[int, tuple[float, Array]]:
    """Join greedily down to one class, giving for each number its cost and its memberships.

    The cost of a site is minus its log likelihood, plus charges for borders and for classes.
    """
    memberships = memberships[:, np.unique(memberships.argmax(1))].astype(np.float64)
    sites = len(memberships)
    histograms = memberships.T @ counts.reshape(sites, -1) / sites
    touching = memberships.T @ (links @ memberships) / sites

    def cost(group: list[int]) -> float:
        histogram = histograms[group].sum(0)
        border = touching[group].sum() - touching[np.ix_(group, group)].sum()
        misfit = entr(histogram).sum() - entr(histogram.sum())
        return float(misfit + BORDER_COST * border + CLASS_COST)

    groups, levels = [[k] for k in range(len(histograms))], {}
    while groups:
        joined = np.column_stack([memberships[:, group].sum(1) for group in groups])
        levels[len(groups)] = sum(map(cost, groups)), joined
        if len(groups) == 1:
            break
        pair = min(combinations(groups, 2), key=lambda p: cost(p[0] + p[1]) - sum(map(cost, p)))
        groups = [group for group in groups if group not in pair] + [pair[0] + pair[1]]
    return dict(sorted(levels.items()))
