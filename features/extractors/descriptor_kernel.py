"""SIFT histograms of upright windows, whose weights are a row's times a column's."""

import math

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled
from pgmm._runtime.vector_kernel import absolute, filled, if_below, loader, store

CELLS, DIRECTIONS = 4, 8

load = loader(DIRECTIONS)


@compiled
def direction_votes(length: Array, degrees: Array, votes: Array) -> None:
    """Share each gradient's length between its two nearest directions, along the last axis."""
    directions = load(np.arange(DIRECTIONS).astype(np.float32), (0,))
    for y in range(length.shape[0]):
        for x in range(length.shape[1]):
            gap = absolute(directions - degrees[y, x] * np.float32(DIRECTIONS / 360))
            share = 1 - if_below(gap, DIRECTIONS / 2, gap, DIRECTIONS - gap)
            store(votes, (y, x, 0), if_below(share, 0, 0, share) * length[y, x])


@compiled
def upright_histograms(votes: Array, centres: Array, cell_widths: Array) -> Array:
    """``(windows, rows, columns, directions)`` sums of votes, around whole ``(x, y)`` centres."""
    histograms = np.zeros((len(centres), CELLS, CELLS * DIRECTIONS), np.float32)
    for window, width in enumerate(cell_widths):
        reach = int(width * (CELLS + 1) / 2)
        weights = np.empty((2 * reach + 1, CELLS), np.float32)
        for step in range(len(weights)):
            offset = (step - reach) / width
            fading = math.exp(-2 * (offset / CELLS) ** 2)
            for cell in range(CELLS):
                weights[step, cell] = fading * max(1 - abs(offset + (CELLS - 1) / 2 - cell), 0)
        left, top = centres[window, 0] - reach, centres[window, 1] - reach
        first, last = max(-left, 0), min(len(weights), votes.shape[1] - left)
        for y in range(max(top, 0), min(top + len(weights), len(votes))):
            a = b = c = d = filled(load(votes, (0, 0, 0)), 0)
            for step in range(np.uintp(first), np.uintp(max(first, last))):
                own = load(votes, (y, left + np.intp(step), 0))
                a, b = a + own * weights[step, 0], b + own * weights[step, 1]
                c, d = c + own * weights[step, 2], d + own * weights[step, 3]
            for row in range(CELLS):
                for column, across in enumerate((a, b, c, d)):
                    at = window, row, column * DIRECTIONS
                    store(histograms, at, load(histograms, at) + across * weights[y - top, row])
    return histograms
