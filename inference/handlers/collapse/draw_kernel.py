"""Giving each observation a class."""

from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled

ONE_BY_ONE = 64  # more observations of a pair than this are split by binomial draws


@compiled
def allocate(
    tables: tuple[Array, Array], x: Array, y: Array, count: Array, seed: int, out: Any
) -> float:
    """Draw a ∝ left[x, a] right[y, a], count it for both, and give the total log likelihood."""
    np.random.seed(seed)
    (left, right), (of_left, of_right) = tables, out
    sums, total = np.empty(left.shape[1]), 0.0
    for i in range(len(x)):
        if count[i] == 0:
            continue
        row, column, mass = x[i], y[i], 0.0
        for a in range(len(sums)):
            mass += left[row, a] * right[column, a]
            sums[a] = mass
        total += count[i] * np.log(mass)
        if not mass > 0:
            continue
        if count[i] <= ONE_BY_ONE:
            for _ in range(count[i]):
                a = int(np.searchsorted(sums, (1 - np.random.random()) * mass))
                of_left[row, a] += 1
                of_right[column, a] += 1
            continue
        rest = count[i]
        for a in range(len(sums) - 1, -1, -1):
            if rest > 0:
                chance = min(left[row, a] * right[column, a] / sums[a], 1.0)
                drawn = np.random.binomial(rest, chance) if a else rest
                of_left[row, a] += drawn
                of_right[column, a] += drawn
                rest -= drawn
    return total


@compiled
def count_tables(counts: Array, concentrations: Array, out: Array, seed: int) -> None:
    """Customer j, from 0, takes a new table with the chance a / (a + j).

    Late customers are seated in runs of a hundredth of those before, at their middle chance.
    """
    np.random.seed(seed)
    for i in range(len(counts)):
        own, seated = concentrations[i], min(counts[i], 1)
        out[i] = seated
        while seated < counts[i]:
            run = min(max(seated // 100, 1), counts[i] - seated)
            chance = own / (own + seated + (run - 1) / 2)
            out[i] += np.random.binomial(run, chance) if run > 1 else np.random.random() < chance
            seated += run
