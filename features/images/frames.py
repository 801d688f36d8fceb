"""The working image: grey, upright, without uniform padding, and of a fixed area."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import scipy

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Box

PADDING_TOLERANCE = 12  # grey levels; JPEG ringing stays below it
PADDING_SHARE = 0.99  # of a line's pixels that must be within the tolerance
SMALLEST_SIDE = 8
RECTANGULAR = 0.95  # of the least rectangle around the picture, that its convex hull must fill
MOST_COVERED = 0.95  # of the frame: a picture that covers more is not tilted
LEAST_COVERED = 0.3  # a thinner shape is an object
RIM = 1.5  # working pixels of the picture's edge, which are mixed with the padding


def working_image(photo: Array, pixels: int) -> tuple[Array, Box]:
    """Return a grey image of about ``pixels`` pixels, and the frame that it covers in the photo."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    if is_blank(grey):
        grey = np.zeros_like(grey)  # a blank photo's noise is no texture
    x0, y0, x1, y1 = unpadded(grey)
    scale = math.sqrt(pixels / ((x1 - x0) * (y1 - y0)))
    size = max(round((x1 - x0) * scale), 1), max(round((y1 - y0) * scale), 1)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return cv2.resize(grey[y0:y1, x0:x1], size, interpolation=method), (x0, y0, x1, y1)


def is_blank(grey: Array) -> bool:
    """Whether it has one grey level, apart from noise."""
    return bool(np.ptp(grey) <= PADDING_TOLERANCE)


def unpadded(grey: Array) -> tuple[int, int, int, int]:
    """The box left when uniform margins are trimmed: twice, for a mount around a border."""
    y0, x0 = 0, 0
    y1, x1 = grey.shape
    for _ in range(2):
        inside = grey[y0:y1, x0:x1]
        left, right = _margin(inside.T), _margin(inside.T[::-1])
        top, bottom = _margin(inside), _margin(inside[::-1])
        if min(x1 - x0 - left - right, y1 - y0 - top - bottom) < SMALLEST_SIDE:
            break
        x0, y0, x1, y1 = x0 + left, y0 + top, x1 - right, y1 - bottom
    return x0, y0, x1, y1


def _margin(lines: Array) -> int:
    """The number of leading lines that have the first line's one grey level."""
    level = np.int16(np.median(lines[0]))
    for count, line in enumerate(lines):
        if np.count_nonzero(np.abs(line - level) <= PADDING_TOLERANCE) < PADDING_SHARE * len(line):
            return count
    return len(lines)


class Tilted(NamedTuple):
    """A working image in which the picture has the usual area, and goes on over the padding.

    Attributes:
        room: each pixel's distance from the padding.
        share: the picture's share of the frame.
    """

    grey: Array
    frame: Box
    room: Array
    share: float


def tilted_image(photo: Array, pixels: int) -> Tilted | None:
    """The working image, if what differs from the frame's corners is a tilted rectangle."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    x0, y0, x1, y1 = unpadded(grey)
    grey = grey[y0:y1, x0:x1]
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]].astype(np.int16)
    if np.ptp(corners) > PADDING_TOLERANCE:
        return None
    differs = np.abs(grey - np.int16(np.median(corners))) > PADDING_TOLERANCE
    if not differs.any():
        return None
    hull = cv2.convexHull(cv2.findNonZero(differs.view(np.uint8)))
    area = math.prod((rectangle := cv2.minAreaRect(hull))[1])
    share = area / grey.size
    if cv2.contourArea(hull) < RECTANGULAR * area or not LEAST_COVERED < share < MOST_COVERED:
        return None
    working, frame = working_image(photo, round(pixels / share))
    outline = (cv2.boxPoints(rectangle) + 0.5) * working.shape[::-1] / grey.shape[::-1] - 0.5
    inside = cv2.fillConvexPoly(np.zeros_like(working), np.rint(outline).astype(np.int32), 1)
    distances = scipy.ndimage.distance_transform_edt
    room = distances(np.pad(inside, 1))[1:-1, 1:-1] - RIM
    nearest = distances(room <= 0, return_distances=False, return_indices=True)
    return Tilted(working[*nearest], frame, room, share)
