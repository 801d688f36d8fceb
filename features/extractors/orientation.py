"""Lowe's orientation assignment, which OpenCV does not apply to keypoints given to it."""

import cv2
import numpy as np
import scipy

from pgmm._runtime.arrays import Array

BINS = 36
REACH = 8  # samples from a region's centre to its rim


def dominant_orientations(grey: Array, position: Array, radius: Array) -> Array:
    """The peak of each disc's histogram of gradient directions, in radians."""
    dy, dx = np.gradient(_patches(grey, position, radius), axis=(1, 2))
    offsets = np.linspace(-1, 1, 2 * REACH + 1)
    distance = np.hypot(offsets[:, None], offsets)
    weight = np.hypot(dx, dy) * np.exp(-2 * distance**2) * (distance <= 1)
    bins = np.rint(np.arctan2(dy, dx) * (BINS / (2 * np.pi))).astype(np.int64) % BINS
    regions = np.arange(len(radius))
    votes = np.bincount(
        (bins + BINS * regions[:, None, None]).ravel(), weight.ravel(), BINS * len(radius)
    )
    histogram = scipy.ndimage.gaussian_filter1d(votes.reshape(-1, BINS), 1.5, axis=1, mode="wrap")
    peak = histogram.argmax(axis=1)
    rise = histogram[regions, peak] - histogram[regions, peak - 1]
    fall = histogram[regions, peak] - histogram[regions, (peak + 1) % BINS]
    angle: Array = (peak + (rise - fall) / (2 * (rise + fall) + 1e-12)) * (2 * np.pi / BINS)
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _patches(grey: Array, position: Array, radius: Array) -> Array:
    """Resample each region on one grid, from an image blurred to match the grid's spacing."""
    side = 2 * REACH + 1
    patches = np.zeros((len(radius), side, side), np.float32)
    steps = np.arange(-REACH, REACH + 1)
    levels = np.rint(2 * np.log2(radius / REACH))
    for level in np.unique(levels):
        chosen = levels == level
        blurred = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 2 ** (level / 2))
        grid = position[chosen, :, None] - 0.5 + steps * (radius[chosen, None, None] / REACH)
        x, y = np.broadcast_arrays(grid[:, 0, None, :], grid[:, 1, :, None])
        patches[chosen] = cv2.remap(
            blurred,
            x.reshape(-1, side * side).astype(np.float32),
            y.reshape(-1, side * side).astype(np.float32),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT,
        ).reshape(-1, side, side)
    return patches
