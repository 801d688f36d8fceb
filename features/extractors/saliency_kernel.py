"""The loops of the scale-saliency detector."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled
from pgmm._runtime.vector_kernel import absolute, any_below, filled, loader, log, store, total

BINS = 16
VOTES = 4  # a pixel shares this many votes between its two nearest bins
COLUMNS = 8  # of the grid, whose histograms are summed together, in registers
LANES = 16  # regions that a new one is compared with at once

load, load_regions = loader(BINS), loader(LANES)
load_counts, load_columns = loader(BINS, whole=True), loader(COLUMNS * BINS, whole=True)


@compiled
def running_histograms(grey: Array, sums: Array) -> None:
    """Put the histogram of a row's first n pixels at ``sums[row, n % stride, n // stride * BINS]``.

    Counts wrap around, which leaves their differences right.
    """
    votes = np.zeros((256, BINS), np.uint16)
    for level in range(256):
        low, share = divmod((level * (BINS - 1) * VOTES + 127) // 255, VOTES)
        votes[level, low] += VOTES - share
        votes[level, min(low + 1, BINS - 1)] += share
    (height, width), stride = grey.shape, sums.shape[1]
    for y in range(height):
        counts, phase, at = filled(load_counts(votes, (0, 0)), 0), 0, 0
        store(sums, (y, 0, 0), counts)
        for x in range(width):
            counts += load_counts(votes, (grey[y, x], 0))
            phase, at = (phase + 1, at) if phase + 1 < stride else (0, at + BINS)
            store(sums, (y, phase, at), counts)


@compiled
def entropy_and_change(
    sums: Array, half_widths: Array, wanted: Array, entropy: Array, change: Array
) -> None:
    """For each centre and disc: the histogram's entropy, and its L1 change from the last disc.

    ``half_widths[disc, margin + dy]`` is the reach of a disc's row, or -1 outside the disc.
    ``wanted`` says how many discs each centre needs. The others are left as they are.
    Each row of ``sums`` has room for ``COLUMNS`` more, which are summed and never used.
    """
    discs, margin = len(half_widths), half_widths.shape[1] // 2
    stride, length, flat = sums.shape[1], sums.shape[2], sums.ravel()
    ends, lines = np.empty((discs, 2 * margin + 1, 2), np.int64), np.zeros(discs, np.int64)
    votes = np.zeros(discs, np.float32)
    for disc, line in np.argwhere(half_widths >= 0):
        reach = half_widths[disc, line]
        for side, x in enumerate((margin - reach, margin + reach + 1)):
            ends[disc, lines[disc], side] = (
                line * stride + x % stride
            ) * length + x // stride * BINS
        lines[disc] += 1
        votes[disc] += (2 * reach + 1) * VOTES

    rows, columns = wanted.shape
    counts = np.zeros((rows, discs, COLUMNS * BINS), np.uint16)
    for first in range(0, columns, COLUMNS):  # down a narrow strip, whose sums stay in the cache
        most = [wanted[row, first : first + COLUMNS].max() for row in range(rows)]
        for disc in range(discs):
            for row in range(rows):
                corner = row * stride * stride * length + first * BINS
                inside = filled(load_columns(counts, (0, 0, 0)), 0)
                for line in range(lines[disc] if disc < most[row] else 0):
                    inside += load_columns(flat, (corner + ends[disc, line, 1],))
                    inside -= load_columns(flat, (corner + ends[disc, line, 0],))
                store(counts, (row, disc, 0), inside)
        for row in range(rows):
            for column in range(first, min(first + COLUMNS, columns)):
                previous = filled(load(counts, (0, 0, 0)), 0)
                for disc in range(wanted[row, column]):
                    shares = load(counts, (row, disc, (column - first) * BINS)) / votes[disc]
                    entropy[row, column, disc] = -total(shares * log(shares + 1e-30))
                    change[row, column, disc] = total(absolute(shares - previous))
                    previous = shares


@compiled
def peaks(
    entropy: Array, change: Array, wanted: Array, rate: float, least: float
) -> tuple[Array, Array, Array]:
    """The discs whose entropy peaks over scale, as flat indices, and their saliency.

    Last comes the highest saliency at each centre.
    """
    rows, columns, discs = entropy.shape
    places, values = np.empty(entropy.size, np.int64), np.empty(entropy.size, np.float32)
    highest, count = np.zeros((rows, columns), np.float32), 0
    for row in range(rows):
        for column in range(columns):
            own, moved, best = entropy[row, column], change[row, column], np.float32(0)
            for disc in range(1, wanted[row, column] - 1):
                saliency = np.float32(own[disc] * (moved[disc] + moved[disc + 1]) * rate)
                kept = (own[disc] > own[disc - 1]) & (own[disc] >= own[disc + 1])
                kept &= saliency > least
                places[count], values[count] = (row * columns + column) * discs + disc, saliency
                best, count = max(best, saliency * np.float32(kept)), count + kept
            highest[row, column] = best
    return places[:count], values[:count], highest


@compiled
def suppress(x: Array, y: Array, radius: Array, overlap: float, count: int) -> Array:
    """Take regions in order, passing over those close in place and scale to one already taken."""
    kept, taken = np.empty(min(count, len(x)), np.int64), 0
    regions = np.zeros((3, len(kept) + LANES))  # one without a radius is close to none
    for new in range(len(x)):
        for first in range(0, taken, LANES):
            across, down = load_regions(regions, (0, first)), load_regions(regions, (1, first))
            old = load_regions(regions, (2, first))
            across, down, out = across - x[new], down - y[new], old - radius[new]
            if any_below(across * across + down * down + out * out, overlap**2 * radius[new] * old):
                break
        else:
            regions[0, taken], regions[1, taken], regions[2, taken] = x[new], y[new], radius[new]
            kept[taken] = new
            taken += 1
            if taken == count:
                break
    return kept[:taken]
