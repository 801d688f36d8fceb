"""Loops over the non-zeros. None keeps anything of size non-zeros × classes.

A table's classes are padded with zeros to a multiple of ``LANES``.
"""

from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled, compiled_inner
from pgmm._runtime.vector_kernel import filled, loader, store, total

LANES = 16
PRODUCTS_FOR_A_LOG = 8  # float64 holds a product of about this many probabilities
LONGEST_RUN = 64  # of pairs that are taken together, so that their rows stay in the cache

load = loader(LANES)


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


@compiled_inner
def _product(left: Array, right: Array, row: int, column: int) -> Any:
    sums = load(left, (row, 0)) * load(right, (column, 0))
    for k in range(LANES, left.shape[1], LANES):
        sums += load(left, (row, k)) * load(right, (column, k))
    return total(sums)


@compiled
def pair_products(left: Array, right: Array, x: Array, y: Array, out: Array) -> None:
    """out[i] = left[x[i]] · right[y[i]]."""
    for i in range(len(x)):
        out[i] = _product(left, right, _checked(x[i], len(left)), _checked(y[i], len(right)))


@compiled_inner
def pair_gradients(
    left: Array, right: Array, x: Array, y: Array, weight: Array, of_left: Array, of_right: Array
) -> None:
    """Add the gradients of Σ weight[i] out[i]."""
    for i in range(len(x)):
        for k in range(0, left.shape[1], LANES):
            row, column = (x[i], k), (y[i], k)
            store(of_left, row, load(of_left, row) + weight[i] * load(right, column))
            store(of_right, column, load(of_right, column) + weight[i] * load(left, row))


@compiled
def row_gradients(
    left: Array, right: Array, starts: Array, y: Array, count: Array, out: Array, of_left: Array
) -> None:
    """``pair_products``, and add the gradient of Σ count[i] log out[i] for the left table alone."""
    ratios = np.empty(LONGEST_RUN, left.dtype)
    for row in range(len(left)):
        for first in range(starts[row], starts[row + 1], LONGEST_RUN):
            last = min(first + LONGEST_RUN, starts[row + 1])
            columns, counts, products = y[first:last], count[first:last], out[first:last]
            for i in range(len(columns)):
                products[i] = _product(left, right, row, columns[i])
                ratios[i] = counts[i] / products[i]
            for k in range(0, left.shape[1], LANES):
                even = load(of_left, (row, k))
                odd = filled(even, 0)  # two sums, so that each need not wait for the last
                for i in range(len(columns)):
                    even, odd = odd, even + ratios[i] * load(right, (columns[i], k))
                store(of_left, (row, k), even + odd)


@compiled_inner
def _mix(levels: Array, items: Array, row: int, column: int, first: int, depth: int) -> Any:
    """Σ_d levels[row, d, c] items[column, d, c], for a vector of leaves."""
    mixed = load(levels, (row, first)) * load(items, (column, first))
    for at in range(first + LANES, first + depth * LANES, LANES):
        mixed += load(levels, (row, at)) * load(items, (column, at))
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
                store(mixed, (0, 0), _mix(levels, items, row, y[i], k * depth, depth))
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
                share = count[i] * load(weight, (row, k)) / mixed
                for at in range(k * depth, (k + LANES) * depth, LANES):
                    own, item = (row, at), (column, at)
                    store(of_levels, own, load(of_levels, own) + share * load(items, item))
                    store(of_items, item, load(of_items, item) + share * load(levels, own))
