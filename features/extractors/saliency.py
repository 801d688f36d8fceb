"""The Kadir-Brady scale-saliency detector (paper, section III-A)."""

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.extractors import saliency_kernel as kernel

DISCS_PER_OCTAVE = 4
STRIDE = 2
NEIGHBOURHOOD = 9  # grid points
EVENNESS = 0.5  # the power of the strongest saliency nearby, by which a disc's rank is divided
LEAST_SALIENCY = 0.05  # the threshold T; faint noise on a flat ground stays below it
LARGEST_RADIUS = 50  # a larger disc's votes would overflow a 16-bit count


def salient_regions(
    grey: Array, *, count: int, min_radius: float, max_radius: float, overlap: float
) -> tuple[Array, Array]:
    """The centres and radii of up to ``count`` discs, the best first.

    A disc is a candidate where the entropy of its grey levels peaks over scale. Its saliency is
    that entropy times the rate at which the histogram changes with log radius. Discs are ranked
    partly against their neighbours, so that a busy backdrop does not take them all.
    """
    steps = round(DISCS_PER_OCTAVE * np.log2(max_radius / min_radius))
    radii = min_radius * 2 ** (np.arange(-1, steps + 2) / DISCS_PER_OCTAVE)
    entropy, change = disc_statistics(grey, radii)
    below, at, above = entropy[..., :-2], entropy[..., 1:-1], entropy[..., 2:]
    saliency = at * (change[..., 1:-1] + change[..., 2:]) * (DISCS_PER_OCTAVE / np.log(4))
    is_peak = (at > below) & (at >= above) & (saliency > LEAST_SALIENCY)
    is_peak &= _room(grey.shape)[..., None] >= radii[1:-1]
    nearby = cv2.dilate((saliency * is_peak).max(-1), np.ones((NEIGHBOURHOOD, NEIGHBOURHOOD)))
    peaks = np.flatnonzero(is_peak)
    rank = saliency.ravel()[peaks] / nearby.ravel()[peaks // saliency.shape[-1]] ** EVENNESS
    order = np.argsort(-rank, kind="stable")
    peak = row, column, disc = np.unravel_index(peaks[order], saliency.shape)

    rise, fall = at[peak] - below[peak], at[peak] - above[peak]
    radius = radii[disc + 1] * 2 ** ((rise - fall) / (rise + fall) / (2 * DISCS_PER_OCTAVE))
    x, y = column * STRIDE + 0.5, row * STRIDE + 0.5
    kept = kernel.suppress(x, y, radius, overlap, count)
    return np.stack([x[kept], y[kept]], axis=1), radius[kept]


def _room(shape: tuple[int, ...]) -> Array:
    """Each grid point's distance from the border, which would otherwise be learnt as a part."""
    down, across = (np.minimum(np.arange(n), np.arange(n)[::-1])[::STRIDE] for n in shape)
    return np.asarray(np.minimum.outer(down, across))


def disc_statistics(grey: Array, radii: Array) -> tuple[Array, Array]:
    """Entropy and histogram change of discs on a grid, each ``(rows, columns, radii)``."""
    margin = int(radii[-1])
    room = radii[:, None] ** 2 - np.arange(-margin, margin + 1) ** 2
    half_widths = np.where(room >= 0, np.sqrt(np.abs(room)), -1).astype(np.int64)
    sums = kernel.running_histograms(np.pad(grey, margin, mode="symmetric"), STRIDE)
    return kernel.entropy_and_change(sums, half_widths, *grey[::STRIDE, ::STRIDE].shape)
