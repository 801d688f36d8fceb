"""The loops of the scale-saliency detector."""

import numpy as np

from pgmm.features.attributed import Array
from pgmm.features.runtime import compiled

BINS = 16
VOTES = 4  # a pixel shares this many votes between its two nearest bins
WORDS = BINS // 4  # four 16-bit counts are packed into each 64-bit word


@compiled
def running_histograms(grey: Array) -> Array:
    """Packed histograms of every prefix of every row."""
    height, width = grey.shape
    sums = np.zeros((height, width + 1, WORDS), np.uint64)
    for y in range(height):
        for x in range(width):
            for word in range(WORDS):
                sums[y, x + 1, word] = sums[y, x, word]
            place = (int(grey[y, x]) * (BINS - 1) * VOTES + 127) // 255
            low, share = place // VOTES, place % VOTES
            high = min(low + 1, BINS - 1)
            sums[y, x + 1, low // 4] += np.uint64((VOTES - share) << (16 * (low % 4)))
            sums[y, x + 1, high // 4] += np.uint64(share << (16 * (high % 4)))
    return sums


@compiled
def entropy_and_change(
    sums: Array, half_widths: Array, margin: int, stride: int, count_log_count: Array
) -> tuple[Array, Array]:
    """For each centre and disc: the histogram's entropy, and its L1 change from the last disc.

    ``half_widths[disc, margin + dy]`` is the reach of a disc's row, or -1 outside the disc.
    """
    rows = (sums.shape[0] - 2 * margin + stride - 1) // stride
    columns = (sums.shape[1] - 1 - 2 * margin + stride - 1) // stride
    discs = len(half_widths)
    entropy = np.zeros((rows, columns, discs), np.float32)
    change = np.zeros((rows, columns, discs), np.float32)
    packed = np.zeros(columns * WORDS, np.uint64)
    counts = packed.view(np.uint16)
    previous = np.zeros(columns * BINS, np.float32)
    for row in range(rows):
        for disc in range(discs):
            packed[:] = 0
            total = 0
            for line in range(2 * margin + 1):
                reach = half_widths[disc, line]
                if reach < 0:
                    continue
                total += (2 * reach + 1) * VOTES
                right = sums[row * stride + line, margin + reach + 1 :].ravel()
                left = sums[row * stride + line, margin - reach :].ravel()
                for column in range(columns):
                    source, target = np.uint64(column * stride * WORDS), np.uint64(column * WORDS)
                    for word in range(WORDS):
                        at = np.uint64(word)
                        packed[target + at] += right[source + at] - left[source + at]
            scale, log_total = np.float32(1 / total), np.float32(np.log(total))
            for column in range(columns):
                weighted, moved = np.float32(0), np.float32(0)
                for level in range(BINS):
                    at = np.uint64(column * BINS + level)
                    weighted += count_log_count[counts[at]]
                    moved += abs(counts[at] * scale - previous[at])
                    previous[at] = counts[at] * scale
                entropy[row, column, disc] = log_total - weighted * scale
                change[row, column, disc] = moved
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
