"""Squared Mahalanobis distances of many vectors from a few Gaussians."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled
from pgmm._runtime.vector_kernel import REGISTER, filled, loader, store

AXES = 4  # the whitened axes that are taken together
BYTES = 2 * REGISTER  # of the vectors that are, so that all their sums stay in registers

load = loader(BYTES, in_bytes=True)


@compiled
def squared_distances(table: Array, index: Array, root: Array, shift: Array, out: Array) -> None:
    """out[r, i] = |table[index[r, i]] root[r] - shift[r]|², for lower triangular roots.

    An index with one row serves every r. The last axis of ``root`` and ``shift`` is padded with
    zeros to a multiple of ``AXES``.
    """
    size, lanes = table.shape[1], BYTES // root.itemsize
    block, sums = np.zeros((size, BYTES // 4), root.dtype), np.empty(lanes, root.dtype)
    for first in range(0, index.shape[1], lanes):
        count = min(lanes, index.shape[1] - first)
        for row in range(len(root)):
            for lane in range(count if row < len(index) else 0):
                values = table[index[row, first + lane]]
                for axis in range(size):
                    block[axis, lane] = values[axis]
            squares = filled(load(block, (0, 0)), 0)
            for e in range(0, size, AXES):
                a, b = filled(squares, -shift[row, e]), filled(squares, -shift[row, e + 1])
                c, d = filled(squares, -shift[row, e + 2]), filled(squares, -shift[row, e + 3])
                for axis in range(np.uintp(e), np.uintp(size)):
                    x, weights = load(block, (axis, 0)), root[row, axis, e:]
                    a, b = a + x * weights[0], b + x * weights[1]
                    c, d = c + x * weights[2], d + x * weights[3]
                squares += (a * a + b * b) + (c * c + d * d)
            store(sums, (0,), squares)
            for lane in range(count):
                out[row, np.uintp(first + lane)] = sums[lane]
