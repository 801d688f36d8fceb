"""The loops of the scale-saliency detector. They make no arrays, and so are quick to compile."""

from typing import NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.kernels import compiled_inner
from pgmm._runtime.vector_kernel import absolute, any_below, filled, loader, log, store, total

BINS = 16
COLUMNS = 8  # of the grid, whose histograms are summed together, in registers
LANES = 16  # regions that a new one is compared with at once

load, load_regions = loader(BINS), loader(LANES)
load_counts, load_columns = loader(BINS, whole=True), loader(COLUMNS * BINS, whole=True)


class Discs(NamedTuple):
    """Concentric discs, as rows of pixels in flattened running histograms.

    Attributes:
        ends: ``(discs, rows, 2)``: where each row begins and ends, from the largest disc's corner.
        lines: the number of rows in each disc.
        votes: the sum of each disc's histogram.
        step: from one row of centres to the next.
    """

    ends: Array
    lines: Array
    votes: Array
    step: int


@compiled_inner
def running_histograms(grey: Array, votes: Array, sums: Array) -> None:
    """Put the histogram of a row's first n pixels at ``sums[row, n % stride, n // stride * BINS]``.

    ``votes`` has each grey level's own. Counts wrap around, which leaves their differences right.
    """
    (height, width), stride = grey.shape, sums.shape[1]
    for y in range(height):
        counts, phase, at = filled(load_counts(votes, (0, 0)), 0), 0, 0
        store(sums, (y, 0, 0), counts)
        for x in range(width):
            counts += load_counts(votes, (grey[y, x], 0))
            phase, at = (phase + 1, at) if phase + 1 < stride else (0, at + BINS)
            store(sums, (y, phase, at), counts)


@compiled_inner
def entropy_and_change(
    sums: Array, discs: Discs, wanted: Array, counts: Array, entropy: Array, change: Array
) -> None:
    """For each centre and disc: the histogram's entropy, and its L1 change from the last disc.

    ``wanted`` says how many discs each centre needs. The others are left as they are.
    Each row of ``sums`` has room for ``COLUMNS`` more, which are summed and never used.
    ``counts`` is scratch space, ``(rows, discs, COLUMNS * BINS)``.
    """
    (ends, lines, votes, step), (rows, columns) = discs, wanted.shape
    for first in range(0, columns, COLUMNS):  # down a narrow strip, whose sums stay in the cache
        for disc in range(len(lines)):
            for row in range(rows):
                corner, needed = row * step + first * BINS, False
                for column in range(first, min(first + COLUMNS, columns)):
                    needed |= disc < wanted[row, column]
                inside = filled(load_columns(counts, (0, 0, 0)), 0)
                for line in range(lines[disc] * needed):
                    inside += load_columns(sums, (corner + ends[disc, line, 1],))
                    inside -= load_columns(sums, (corner + ends[disc, line, 0],))
                store(counts, (row, disc, 0), inside)
        for row in range(rows):
            for column in range(first, min(first + COLUMNS, columns)):
                previous = filled(load(counts, (0, 0, 0)), 0)
                for disc in range(wanted[row, column]):
                    shares = load(counts, (row, disc, (column - first) * BINS)) / votes[disc]
                    entropy[row, column, disc] = -total(shares * log(shares + 1e-30))
                    change[row, column, disc] = total(absolute(shares - previous))
                    previous = shares


@compiled_inner
def peaks(
    entropy: Array,
    change: Array,
    wanted: Array,
    rate: float,
    least: float,
    out: tuple[Array, Array, Array],
) -> int:
    """Count the discs whose entropy peaks over scale.

    ``out`` gets their flat indices, their saliency, and the highest saliency at each centre.
    """
    (rows, columns, discs), (places, values, highest), count = entropy.shape, out, 0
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
    return count


@compiled_inner
def suppress(x: Array, y: Array, radius: Array, overlap: float, regions: Array, kept: Array) -> int:
    """Take regions in order into ``kept``, but none that is close in place and scale to an earlier.

    ``regions`` is ``(3, len(kept) + LANES)`` zeros: one without a radius is close to none.
    """
    taken = 0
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
            if taken == len(kept):
                break
    return taken
