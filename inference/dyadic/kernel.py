"""Loops over the non-zeros. None keeps anything of size non-zeros × classes.

A table's classes are padded with zeros to a multiple of ``LANES``.
"""

from typing import Any

import numpy as np

from pgmm.features.attributed import Array
from pgmm.features.runtime import compiled
from pgmm.inference.dyadic.vector_kernel import (
    LANES,
    add_product,
    dot,
    load,
    scaled_ratio,
    spread,
    store,
)

PRODUCTS_FOR_A_LOG = 8  # float64 holds a product of about this many probabilities
LONGEST_RUN = 256  # of pairs that are taken together, so that their rows stay in the cache


@compiled
def scale_by_ratio(gradient: Array, powers: Array, values: Array) -> None:
    """gradient *= powers / values, or 0 where a value is 0."""
    for i in range(len(values)):
        gradient[i] = gradient[i] * (powers[i] / values[i]) if values[i] > 0 else values[i]


@compiled
def _checked(index: int, size: int) -> int:
    if np.uintp(index) >= np.uintp(size):
        raise IndexError("a pair lies outside the tables")
    return index


@compiled
def _run_end(x: Array, start: int) -> int:
    end, limit, row = start + 1, min(len(x), start + LONGEST_RUN), x[start]
    while end < limit and x[np.uintp(end)] == row:
        end += 1
    return end


@compiled
def pair_products(left: Array, right: Array, x: Array, y: Array, out: Array) -> None:
    """out[i] += left[x[i]] · right[y[i]]. It is quickest with x sorted."""
    start = 0
    while start < len(x):
        end = _run_end(x, start)
        for k in range(0, left.shape[1], LANES):
            own = load(left, _checked(x[start], len(left)), k)
            for i in range(np.uintp(start), np.uintp(end)):
                out[i] += dot(own, load(right, _checked(y[i], len(right)), k))
        start = end


@compiled
def pair_gradients(
    left: Array, right: Array, x: Array, y: Array, weight: Array, of_left: Array, of_right: Array
) -> None:
    """Add the gradients of Σ weight[i] out[i]."""
    start = 0
    while start < len(x):
        end = _run_end(x, start)
        for k in range(0, left.shape[1], LANES):
            own, total = load(left, x[start], k), load(of_left, x[start], k)
            for i in range(np.uintp(start), np.uintp(end)):
                column, each = y[i], spread(weight[i])
                total = add_product(total, each, load(right, column, k))
                store(of_right, column, k, add_product(load(of_right, column, k), each, own))
            store(of_left, x[start], k, total)
        start = end


@compiled
def _mix(levels: Array, items: Array, row: int, column: int, first: int, depth: int) -> Any:
    """Σ_d levels[row, d, c] items[column, d, c], for a vector of leaves."""
    mixed = spread(levels.dtype.type(0))
    for at in range(first, first + depth * LANES, LANES):
        mixed = add_product(mixed, load(levels, row, at), load(items, column, at))
    return mixed


@compiled
def path_sums(
    levels: Array, items: Array, starts: Array, y: Array, count: Array, out: Array
) -> None:
    """out[x, c] += Σ_y n(x,y) log Σ_d levels[x, d, c] items[y, d, c].

    Each row of ``levels`` and ``items`` is laid out as (blocks of leaves, depth, lanes).
    Logarithms would take most of the time, so small whole counts are multiplied up first.
    """
    depth = levels.shape[1] // out.shape[1]
    mixed, product = np.empty((1, LANES), levels.dtype), np.ones(LANES)
    for row in range(len(levels)):
        for k in range(0, out.shape[1], LANES):
            pending = 0
            for i in range(starts[row], starts[row + 1]):
                store(mixed, 0, 0, _mix(levels, items, row, y[i], k * depth, depth))
                if count[i] == 1 or count[i] == 2 or count[i] == 3:
                    for _ in range(int(count[i])):
                        pending += 1
                        for lane in range(LANES):
                            product[lane] *= mixed[0, lane]
                else:
                    for lane in range(LANES):
                        out[row, k + lane] += count[i] * np.log(mixed[0, lane])
                last = i + 1 == starts[row + 1]
                if pending >= PRODUCTS_FOR_A_LOG or last:
                    pending = 0
                    for lane in range(LANES):
                        if last or product[lane] < 1e-100:
                            out[row, k + lane] += np.log(product[lane])
                            product[lane] = 1


@compiled
def path_gradients(
    levels: Array,
    items: Array,
    starts: Array,
    y: Array,
    count: Array,
    weight: Array,
    of_levels: Array,
    of_items: Array,
) -> None:
    """Add the gradients of Σ weight[x, c] out[x, c]."""
    depth = levels.shape[1] // weight.shape[1]
    for row in range(len(levels)):
        for k in range(0, weight.shape[1], LANES):
            if not weight[row, k : k + LANES].any():
                continue
            for i in range(starts[row], starts[row + 1]):
                column = y[i]
                mixed = _mix(levels, items, row, column, k * depth, depth)
                share = scaled_ratio(spread(count[i]), load(weight, row, k), mixed)
                for at in range(k * depth, (k + LANES) * depth, LANES):
                    total = add_product(load(of_levels, row, at), share, load(items, column, at))
                    store(of_levels, row, at, total)
                    total = add_product(load(of_items, column, at), share, load(levels, row, at))
                    store(of_items, column, at, total)
