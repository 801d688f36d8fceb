"""Collapsed Gibbs sampling of each observation's class (Griffiths and Steyvers)."""

from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import OPTIONS, compiled


def _scan(
    pairs: tuple[Array, Array],
    mixture: tuple[Array, Array],
    priors: tuple[Array, np.float32],
    scans: int,
    seed: int,
    out: Any,
) -> None:
    """Draw the classes from ``mixture``, and then each again and again given all the others.

    ``priors`` are the concentrations of each row's aspects, and of any aspect's item. A further
    class of the mixture is a background, whose priors are flat. ``out`` gets the counts by row and
    by column.
    """
    np.random.seed(seed)
    (x, y), (left, right), (of_rows, of_item), (by_row, by_column) = pairs, mixture, priors, out
    aspects, columns = of_rows.shape[1], len(right)
    has_background = left.shape[1] > aspects
    classes, weights = np.empty(len(x), np.int32), np.zeros(aspects + 1, np.float32)
    by_class, room = np.zeros(aspects + 1), of_rows.sum(1)
    inverse = np.full(aspects, 1 / (columns * of_item), np.float32)
    for scan in range(scans + 1):
        for i in range(len(x)):
            row, column = np.uint64(x[i]), np.uint64(y[i])  # unsigned, so that loops are vectorised
            own = aspects - 1
            mass: Any = np.float32(0)
            if scan:
                own = classes[i]
                by_row[row, own] -= 1
                by_column[column, own] -= 1
                by_class[own] -= 1
                if own < aspects:
                    room[row] -= 1
                    inverse[own] = 1 / (by_class[own] + columns * of_item)
                for a in range(aspects):
                    weights[a] = (
                        (by_row[row, a] + of_rows[row, a])
                        * (by_column[column, a] + of_item)
                        * inverse[a]
                    )
                    mass += weights[a]
                if has_background:
                    general = by_class[aspects]
                    odds = (general + 1) / (len(x) - general)
                    weights[aspects] = (
                        odds * room[row] * (by_column[column, aspects] + 1) / (general + columns)
                    )
                    mass += weights[aspects]
            else:
                total = 0.0  # single precision may not hold the products themselves
                for a in range(left.shape[1]):
                    total += left[row, a] * right[column, a]
                for a in range(left.shape[1]):
                    weights[a] = left[row, a] * right[column, a] / total
                    mass += weights[a]
            rest = np.random.random() * mass - weights[own]  # most stay where they are
            if rest > 0:
                weights[own] = 0
                for a in range(aspects, -1, -1):
                    if weights[a] > 0:
                        own, rest = a, rest - weights[a]
                        if rest <= 0:
                            break
            classes[i] = own
            by_row[row, own] += 1
            by_column[column, own] += 1
            by_class[own] += 1
            if own < aspects:
                room[row] += 1
                inverse[own] = 1 / (by_class[own] + columns * of_item)


scan = compiled(_scan, options=OPTIONS | {"fastmath": {"reassoc", *OPTIONS["fastmath"]}})
