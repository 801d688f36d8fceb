"""Giving the classes of every chain the first chain's numbers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pgmm._runtime.arrays import Array
from pgmm._runtime.locks import exclusive
from pgmm.diagnostics.arviz_data import as_inference_data, groups_of
from pgmm.models.dyadic.axes import CLUSTER, NODE

UNLIKE = 1e30  # the cost of matching subtrees of different shapes


@exclusive()
def align(result: Any) -> Any:
    """A copy in which each chain's classes are renumbered to match the first chain's.

    ``diagnose`` does this already; call it after joining the chains of several runs. A whole chain
    gets one renumbering, and only one that leaves the model as it is, so chains in different modes
    still differ.
    """
    groups = groups_of(result)
    return as_inference_data(groups | {"posterior": aligned(groups["posterior"])})


def aligned(posterior: xr.Dataset) -> xr.Dataset:
    """The same for a posterior group, whose attributes say which labels are arbitrary."""
    axes, tree = posterior.attrs.get("exchangeable", "").split(), posterior.attrs.get("tree")
    if classes := posterior.attrs.get("classes"):
        return _along_every_axis(posterior, int(classes))
    if not (axes or tree) or posterior.sizes["chain"] == 1:
        return posterior
    chains = [posterior.isel(chain=[number]) for number in range(posterior.sizes["chain"])]
    reference = _signature(chains[0])
    for number, chain in enumerate(chains[1:], 1):
        if tree:
            chain = _along_tree(chain, reference, json.loads(tree))
        # With two sides, the first is matched whatever the order of the second, and then again.
        for turn, axis in enumerate(axes + axes[:-1]):
            cost = _cost(reference, _signature(chain), axis, axes[1:] if turn == 0 else [])
            chain = _reordered(chain, axis, linear_sum_assignment(cost)[1])
        chains[number] = chain
    return xr.concat(chains, "chain")


def _along_every_axis(posterior: xr.Dataset, size: int) -> xr.Dataset:
    """For a user's program, in which each axis of this size stands for the classes."""
    axes = [str(k) for k, n in posterior.sizes.items() if n == size and k not in ("chain", "draw")]
    spread = posterior.std("draw").mean() + 1e-12
    means, rows = posterior.mean("draw") / spread, []
    for variable in means.values():
        if own := [axis for axis in variable.dims if axis in axes]:
            values = variable.transpose("chain", own[0], ...).values
            values = values.reshape(len(values), size, -1)
            rows.append(np.sort(values) if len(own) > 1 else values)
    if not rows:
        return posterior
    chains, signatures = [], np.concatenate(rows, 2)
    for number, signature in enumerate(signatures):
        chain = posterior.isel(chain=[number])
        order = linear_sum_assignment(cdist(signatures[0], signature, "sqeuclidean"))[1]
        for axis in axes:
            chain = _reordered(chain, axis, order)
        chains.append(chain)
    return xr.concat(chains, "chain")


def _signature(chain: xr.Dataset) -> xr.Dataset:
    """Roots of the means, so that distances between probabilities are Hellinger's."""
    return chain.mean(["chain", "draw"]) ** 0.5


def _cost(first: xr.Dataset, second: xr.Dataset, axis: str, unordered: Sequence[str]) -> Array:
    def rows(means: xr.Dataset) -> Array:
        columns = []
        for variable in (each for each in means.values() if axis in each.dims):
            values = variable.transpose(axis, ...).values.reshape(means.sizes[axis], -1)
            columns.append(np.sort(values) if set(unordered) & set(variable.dims) else values)
        return np.hstack(columns)

    return np.asarray(cdist(rows(first), rows(second), "sqeuclidean"))


def _reordered(chain: xr.Dataset, axis: str, order: Array) -> xr.Dataset:
    labels = {name: own for name, own in chain.coords.items() if own.dims == (axis,)}
    return chain.isel({axis: order}).assign_coords({k: v.variable for k, v in labels.items()})


def _along_tree(chain: xr.Dataset, reference: xr.Dataset, parents: list[int]) -> xr.Dataset:
    """Only sibling subtrees of the same shape can be exchanged."""
    cost = _cost(reference, _signature(chain), NODE, [])

    def match(first: int, second: int) -> tuple[float, dict[int, int]]:
        left, right = ([n for n, up in enumerate(parents) if up == top] for top in (first, second))
        if len(left) != len(right):
            return UNLIKE, {}
        total, pairs = (cost[first, second], {first: second}) if first >= 0 else (0.0, {})
        options = [[match(a, b) for b in right] for a in left]
        costs = np.reshape([[each[0] for each in row] for row in options], (len(left), len(right)))
        for a, b in zip(*linear_sum_assignment(costs), strict=True):
            total, pairs = total + options[a][b][0], pairs | options[a][b][1]
        return total, pairs

    source = match(-1, -1)[1]
    for axis in map(str, [*chain.dims]):
        if axis == NODE or axis.startswith(CLUSTER):
            nodes = chain[axis].values.tolist()
            chain = _reordered(chain, axis, np.array([nodes.index(source[n]) for n in nodes]))
    return chain
