"""The loops of the scale-saliency detector."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled
from pgmm._runtime.vector_kernel import absolute, loader, log, store, total

BINS = 16
VOTES = 4  # a pixel shares this many votes between its two nearest bins

load = loader(BINS)


@compiled
def running_histograms(grey: Array, stride: int) -> Array:
    """The histogram of a row's first n pixels, at ``[row, n % stride, n // stride * BINS]``.

    Counts wrap around, which leaves their differences right.
    """
    height, width = grey.shape
    sums = np.zeros((height, stride, (width // stride + 1) * BINS), np.uint16)
    for y in range(height):
        counts = np.zeros(BINS, np.uint16)
        for x in range(width):
            place = (int(grey[y, x]) * (BINS - 1) * VOTES + 127) // 255
            low, share = place // VOTES, place % VOTES
            counts[low] += VOTES - share
            counts[min(low + 1, BINS - 1)] += share
            target = sums[y, (x + 1) % stride, (x + 1) // stride * BINS :]
            for level in range(BINS):
                target[level] = counts[level]
    return sums


@compiled
def entropy_and_change(
    sums: Array, half_widths: Array, rows: int, columns: int
) -> tuple[Array, Array]:
    """For each centre and disc: the histogram's entropy, and its L1 change from the last disc.

    ``half_widths[disc, margin + dy]`` is the reach of a disc's row, or -1 outside the disc.
    """
    discs, margin, stride = len(half_widths), half_widths.shape[1] // 2, sums.shape[1]
    entropy = np.zeros((rows, columns, discs), np.float32)
    change = np.zeros((rows, columns, discs), np.float32)
    counts, previous = np.zeros(columns * BINS, np.uint16), np.zeros(columns * BINS, np.float32)
    for row in range(rows):
        for disc in range(discs):
            counts[:] = 0
            votes = 0
            for line in range(2 * margin + 1):
                reach = half_widths[disc, line]
                if reach < 0:
                    continue
                votes += (2 * reach + 1) * VOTES
                first, last = margin - reach, margin + reach + 1
                left = sums[row * stride + line, first % stride, first // stride * BINS :]
                right = sums[row * stride + line, last % stride, last // stride * BINS :]
                for at in range(len(counts)):
                    counts[at] += right[at] - left[at]
            for column in range(columns):
                shares = load(counts, (column * BINS,)) / votes
                entropy[row, column, disc] = -total(shares * log(shares + 1e-30))
                change[row, column, disc] = total(
                    absolute(shares - load(previous, (column * BINS,)))
                )
                store(previous, (column * BINS,), shares)
    return entropy, change


@compiled
def suppress(x: Array, y: Array, radius: Array, overlap: float, count: int) -> Array:
    """Take regions in order, passing over those close in place and scale to one already taken."""
    kept = np.empty(count, np.int64)
    taken = 0
    for new in range(len(x)):
        free = True
        for old in kept[:taken]:
            gap = (x[new] - x[old]) ** 2 + (y[new] - y[old]) ** 2 + (radius[new] - radius[old]) ** 2
            if gap < overlap**2 * radius[new] * radius[old]:
                free = False
                break
        if free:
            kept[taken] = new
            taken += 1
            if taken == count:
                break
    return kept[:taken]
