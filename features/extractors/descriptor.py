"""Lowe's descriptor of given windows."""

from collections.abc import Iterator

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.scratch import scratch
from pgmm.features.extractors import descriptor_kernel as kernel

DIMENSIONS = 128
BASE_SIGMA, PHOTO_SIGMA = 1.6, 0.5  # OpenCV's blur at octave 0, layer 0; what a photo comes with
LAYERS = 3
CLIPPED = 0.2  # of a histogram's length: the most that one entry counts


def describe(grey: Array, position: Array, reach: Array, angle: Array) -> Array:
    """8-bit root-SIFT descriptors of windows that extend ``reach`` pixels from their centres."""
    if not len(reach):
        return np.zeros((0, DIMENSIONS), np.uint8)
    # A window cut off by the border looks distinctive, and the border would be learnt as a part.
    room = np.minimum(position, grey.shape[::-1] - position).min(axis=1)
    margin = 8 * int(np.ceil(max((reach - room).max(), 0) / 8))  # whole pixels at every octave
    grey, centres = np.pad(grey, margin, mode="edge"), position + margin - 0.5
    size = reach / 3  # OpenCV's window is six sizes wide
    # OpenCV does not derive the pyramid level from the size, and octave -1 would change them all.
    level = np.rint(LAYERS * np.log2(size / (2 * BASE_SIGMA))).astype(int)
    windows = grey, centres, size, level.clip(0, LAYERS * int(np.log2(min(grey.shape))))
    histograms = turned_histograms(*windows, angle) if angle.any() else upright_histograms(*windows)
    shares = histograms / np.maximum(histograms.sum(axis=1, keepdims=True), 1)
    return np.asarray(np.rint(512 * np.sqrt(shares)).clip(0, 255), np.uint8)


def turned_histograms(
    grey: Array, centres: Array, size: Array, level: Array, angle: Array
) -> Array:
    """OpenCV's, each at its ``level`` of the pyramid."""
    octave = level // LAYERS | (level % LAYERS) << 8
    degrees = np.degrees(angle) % 360  # a negative angle corrupts the descriptor
    keypoints = [
        cv2.KeyPoint(x, y, width, turn, 0, packed)
        for (x, y), width, turn, packed in zip(
            centres.tolist(), size.tolist(), degrees.tolist(), octave.tolist(), strict=True
        )
    ]
    return np.asarray(cv2.SIFT.create().compute(grey, keypoints)[1])


def upright_histograms(grey: Array, centres: Array, size: Array, level: Array) -> Array:
    """The same at an angle of zero, where windows can share their gradients."""
    histograms = np.zeros((len(size), DIMENSIONS), np.float32)
    for number, blurred in zip(range(level.max() + 1), _pyramid(grey), strict=False):
        own, shrink = level == number, 0.5 ** (number // LAYERS)
        if own.any() and min(blurred.shape) > 2:
            votes = _votes(blurred)
            places = np.rint(centres[own] * shrink).astype(np.int64) - 1
            sums = kernel.upright_histograms(votes, places, 1.5 * shrink * size[own])
            histograms[own] = sums.reshape(-1, DIMENSIONS)
    histograms = np.minimum(histograms, CLIPPED * _lengths(histograms))
    return np.asarray(np.rint(histograms * (512 / _lengths(histograms))).clip(0, 255))


def _votes(blurred: Array) -> Array:
    """The gradients by direction, of all pixels but the outermost."""
    shape = blurred[2:, 2:].shape
    across, up, length, degrees = scratch("gradients", (4, *shape), np.float32)
    np.subtract(blurred[1:-1, 2:], blurred[1:-1, :-2], across)
    np.subtract(blurred[:-2, 1:-1], blurred[2:, 1:-1], up)
    votes = scratch("votes", (*shape, kernel.DIRECTIONS), np.float32)
    cv2.cartToPolar(across, up, length, degrees, angleInDegrees=True)
    kernel.direction_votes(length, degrees, votes)
    return votes


def _lengths(histograms: Array) -> Array:
    squares = np.einsum("ij,ij->i", histograms, histograms)
    return np.asarray(np.maximum(np.sqrt(squares), np.finfo(np.float32).eps)[:, None])


def _pyramid(grey: Array) -> Iterator[Array]:
    sigmas = BASE_SIGMA * 2 ** (np.arange(LAYERS + 1) / LAYERS)
    first, *further = np.sqrt(np.diff(np.square([PHOTO_SIGMA, *sigmas])))
    blurred = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), first)
    while blurred.size:
        for sigma in further:
            yield blurred
            blurred = cv2.GaussianBlur(blurred, (0, 0), sigma)
        half = blurred.shape[1] // 2, blurred.shape[0] // 2
        blurred = (
            cv2.resize(blurred, half, interpolation=cv2.INTER_NEAREST) if min(half) else blurred[:0]
        )
