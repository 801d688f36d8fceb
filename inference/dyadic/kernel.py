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

# Series for log2((1 + t) / (1 - t)) / t in t², and for 2^f in f, the highest power first.
LOG_SERIES = tuple(np.float32(2 / np.log(2) / n) for n in (9, 7, 5, 3, 1))
EXP_SERIES = tuple(np.float32(np.log(2) ** n / np.prod(range(1, n + 1))) for n in range(6, -1, -1))
ROOT_HALF = np.float32(np.sqrt(0.5)).view(np.int32)


@compiled
def _series(coefficients: Any, value: Any) -> Any:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = total * value + coefficients[index]
    return total


@compiled
def single_powers(values: Array, beta: Any, out: Array) -> None:
    """out = values^β in float32, for 0 < β ≤ 1. The library's power does not vectorise."""
    bits, one = values.view(np.int32), np.float32(1)
    for i in range(len(values)):
        exponent = np.int32(bits[i] - ROOT_HALF) >> 23
        mantissa = np.int32(bits[i] - (exponent << 23)).view(np.float32)
        t = (mantissa - one) / (mantissa + one)
        whole = np.rint(beta * np.float32(np.int32(exponent)))
        rest = beta * np.float32(np.int32(exponent)) - whole + beta * t * _series(LOG_SERIES, t * t)
        carry = np.rint(rest)
        scale = np.int32(np.int32(whole + carry + np.float32(127)) << 23).view(np.float32)
        usual = values[i] > np.float32(1e-37) and values[i] < np.float32(1e37)
        out[i] = scale * _series(EXP_SERIES, rest - carry) if usual else values[i]


@compiled
def scale_by_ratio(gradient: Array, powers: Array, values: Array) -> None:
    """gradient *= powers / values, or 0 where a value is 0."""
    for i in range(len(values)):
        gradient[i] = gradient[i] * (powers[i] / values[i]) if values[i] > 0 else values[i]


@compiled
def _run_end(x: Array, start: int) -> int:
    end = start + 1
    while end < min(len(x), start + LONGEST_RUN) and x[np.uintp(end)] == x[start]:
        end += 1
    return end


@compiled
def pair_products(left: Array, right: Array, x: Array, y: Array, out: Array) -> None:
    """out[i] += left[x[i]] · right[y[i]]. It is quickest with x sorted."""
    if len(x) and (x.min() < 0 or y.min() < 0 or x.max() >= len(left) or y.max() >= len(right)):
        raise IndexError("a pair lies outside the tables")
    start = 0
    while start < len(x):
        end = _run_end(x, start)
        for k in range(0, left.shape[1], LANES):
            own = load(left, x[start], k)
            for i in range(np.uintp(start), np.uintp(end)):
                out[i] += dot(own, load(right, y[i], k))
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
