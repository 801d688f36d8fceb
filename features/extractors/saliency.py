"""The Kadir-Brady scale-saliency detector (paper, section III-A)."""

from functools import cache

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.scratch import scratch
from pgmm.features.extractors import saliency_kernel as kernel

DISCS_PER_OCTAVE = 4
STRIDE = 2
VOTES = 4  # a pixel shares this many votes between its two nearest bins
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
    peaks, saliency = np.empty(entropy.size, np.int64), np.empty(entropy.size, np.float32)
    highest = np.empty(wanted.shape, np.float32)
    found = kernel.peaks(entropy, change, wanted, rate, LEAST_SALIENCY, (peaks, saliency, highest))
    peaks, saliency = peaks[:found], saliency[:found]
    nearby = cv2.dilate(highest, np.ones((NEIGHBOURHOOD, NEIGHBOURHOOD)))
    peaks = peaks[_falling(saliency / nearby.ravel()[peaks // len(radii)] ** EVENNESS)]
    row, column, disc = np.unravel_index(peaks, entropy.shape)

    rise, fall = (entropy.ravel()[peaks] - entropy.ravel()[peaks + side] for side in (-1, 1))
    radius = radii[disc] * 2 ** ((rise - fall) / (rise + fall) / (2 * DISCS_PER_OCTAVE))
    x, y = column * STRIDE + 0.5, row * STRIDE + 0.5
    kept = np.empty(min(count, found), np.int64)
    regions = np.zeros((3, len(kept) + kernel.LANES))
    kept = kept[: kernel.suppress(x, y, radius, overlap, regions, kept)]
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
    padded = np.pad(grey, margin, mode="symmetric")
    length = (padded.shape[1] // STRIDE + 1 + kernel.COLUMNS) * kernel.BINS
    sums = scratch("votes", (len(padded), STRIDE, length), np.uint16)
    kernel.running_histograms(padded, _votes(), sums)
    wanted = np.full(grey[::STRIDE, ::STRIDE].shape, len(radii)) if wanted is None else wanted
    entropy, change = scratch("discs", (2, *wanted.shape, len(radii)), np.float32)
    counts = scratch("counts", (len(wanted), len(radii), kernel.COLUMNS * kernel.BINS), np.uint16)
    kernel.entropy_and_change(sums.ravel(), _discs(radii, length), wanted, counts, entropy, change)
    return entropy, change


@cache
def _votes() -> Array:
    """Each grey level's votes for the two bins that are nearest to it."""
    places = (np.arange(256) * (kernel.BINS - 1) * VOTES + 127) // 255
    distances = np.abs(places[:, None] - VOTES * np.arange(kernel.BINS))
    return np.asarray((VOTES - distances).clip(0), np.uint16)


def _discs(radii: Array, length: int) -> kernel.Discs:
    """For running histograms whose last axis has this length."""
    margin, halves = int(radii[-1]), radii.astype(np.int64)[:, None]
    down = np.arange(2 * margin + 1) - halves
    reach = np.sqrt((radii[:, None] ** 2 - down**2).clip(0)).astype(np.int64)
    x = margin + np.stack([-reach, reach + 1], -1)
    ends = ((margin + down)[..., None] * STRIDE + x % STRIDE) * length + x // STRIDE * kernel.BINS
    votes = ((2 * reach + 1) * VOTES * (down <= halves)).sum(1).astype(np.float32)
    return kernel.Discs(ends, 2 * halves[:, 0] + 1, votes, STRIDE * STRIDE * length)
