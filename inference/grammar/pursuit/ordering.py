"""The order of an aspect's nodes along its chain."""

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.models.grammar.template import Template

MISSING = 0.3  # the usual chance that a node is not observed
DEFORMATION = 0.04  # how much a distance stretches, beyond the nodes' own scatter


def chain_order(template: Template) -> Tensor:
    """An order in which each node is well predicted by the two before it.

    A short edge is a poor frame for a distant node. Nodes are moved one at a time to where the
    summed log variance of the predictions is least, counting triplets that skip a node too.
    """
    cost = _prediction_cost(template)
    order = np.arange(len(template))
    places = np.where(order[:, None] == order, -1, order - (order > order[:, None]))
    for node in np.tile(order, 3):
        trials = np.append(order[order != node], node)[places]  # with the node in each place
        order = trials[_chain_cost(cost, trials).argmin()]
    return torch.from_numpy(order)


def _prediction_cost(template: Template) -> Array:
    """``cost[a, b, c]``: the log variance of c's position given a and b, over its own."""
    position, variance = template.position.numpy(), template.position_spread.numpy() ** 2
    distance = np.abs(position[:, None] - position) + 1e-9
    ab, ac, bc = distance[:, :, None], distance[:, None, :], distance[None, :, :]
    carried = (variance[:, None, None] * bc**2 + variance[:, None] * ac**2) / ab**2
    return np.asarray(np.log1p((carried + DEFORMATION**2 * ac * bc) / variance))


def _chain_cost(cost: Array, orders: Array) -> Array:
    size, total = orders.shape[1], np.zeros(len(orders))
    for middle, last in ((1, 2), (1, 3), (2, 3), (2, 4)):
        count = max(size - last, 0)
        triplets = cost[tuple(orders[:, step : step + count] for step in (0, middle, last))]
        total += MISSING ** (last - 2) * triplets.sum(1)
    return total
