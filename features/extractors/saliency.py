"""The Kadir-Brady scale-saliency detector (paper, section III-A)."""

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.scratch import scratch
from pgmm.features.extractors import saliency_kernel as kernel

DISCS_PER_OCTAVE = 4
STRIDE = 2
NEIGHBOURHOOD = 9  # grid points
EVENNESS = 0.5  # the power of the strongest saliency nearby, by which a disc's rank is divided
LEAST_SALIENCY = 0.05  # the threshold T; faint noise on a flat ground stays below it
LARGEST_RADIUS = 50  # a larger disc's votes would overflow a 16-bit count


def salient_regions(
    grey: Array,
    *,
    count: int,
    min_radius: float,
    max_radius: float,
    overlap: float,
    room: Array | None = None,
) -> tuple[Array, Array]:
    """The centres and radii of up to ``count`` discs, the best first.

    A disc is a candidate where the entropy of its grey levels peaks over scale. Its saliency is
    that entropy times the rate at which the histogram changes with log radius. Discs are ranked
    partly against their neighbours, so that a busy backdrop does not take them all. A disc must fit
    into its centre's ``room``, by default up to the border, which would be learnt as a part.
    """
    steps = round(DISCS_PER_OCTAVE * np.log2(max_radius / min_radius))
    radii = min_radius * 2 ** (np.arange(-1, steps + 2) / DISCS_PER_OCTAVE)
    room = (_room(grey.shape) if room is None else room)[::STRIDE, ::STRIDE]
    wanted = np.searchsorted(radii[:-1], room, "right") + 1  # a peak needs the next
    (entropy, change), rate = disc_statistics(grey, radii, wanted), DISCS_PER_OCTAVE / np.log(4)
    peaks, saliency, highest = kernel.peaks(entropy, change, wanted, rate, LEAST_SALIENCY)
    nearby = cv2.dilate(highest, np.ones((NEIGHBOURHOOD, NEIGHBOURHOOD)))
    peaks = peaks[_falling(saliency / nearby.ravel()[peaks // len(radii)] ** EVENNESS)]
    row, column, disc = np.unravel_index(peaks, entropy.shape)

    rise, fall = (entropy.ravel()[peaks] - entropy.ravel()[peaks + side] for side in (-1, 1))
    radius = radii[disc] * 2 ** ((rise - fall) / (rise + fall) / (2 * DISCS_PER_OCTAVE))
    x, y = column * STRIDE + 0.5, row * STRIDE + 0.5
    kept = kernel.suppress(x, y, radius, overlap, count)
    return np.stack([x[kept], y[kept]], axis=1), radius[kept]


def _falling(ranks: Array) -> Array:
    """The stable order of positive float32 numbers. Plain sorts are far quicker than argsorts."""
    keys = -ranks.view(np.int32).astype(np.int64) << 32 | np.arange(len(ranks))
    return np.asarray(np.sort(keys) & 0xFFFFFFFF)


def _room(shape: tuple[int, ...]) -> Array:
    down, across = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in shape)
    return np.asarray(np.minimum.outer(down, across))


def disc_statistics(grey: Array, radii: Array, wanted: Array | None = None) -> tuple[Array, Array]:
    """Entropy and histogram change of discs on a grid, each ``(rows, columns, radii)``.

    ``wanted`` limits the number of discs at each point of the grid. Both are ``scratch``.
    """
    margin = int(radii[-1])
    room = radii[:, None] ** 2 - np.arange(-margin, margin + 1) ** 2
    half_widths = np.where(room >= 0, np.sqrt(np.abs(room)), -1).astype(np.int64)
    padded = np.pad(grey, margin, mode="symmetric")
    length = (padded.shape[1] // STRIDE + 1 + kernel.COLUMNS) * kernel.BINS
    sums = scratch("votes", (len(padded), STRIDE, length), np.uint16)
    kernel.running_histograms(padded, sums)
    wanted = np.full(grey[::STRIDE, ::STRIDE].shape, len(radii)) if wanted is None else wanted
    entropy, change = scratch("discs", (2, *wanted.shape, len(radii)), np.float32)
    kernel.entropy_and_change(sums, half_widths, wanted, entropy, change)
    return entropy, change
