"""A picture that lies at an angle on plain padding, as a scan or a turned copy does."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Box
from pgmm.features.images.frames import PADDING_TOLERANCE, unpadded, working_image

RECTANGULAR = 0.95  # of the least rectangle around the picture, that its convex hull must fill
MOST_COVERED = 0.95  # of the frame: a picture that covers more is not tilted
LEAST_COVERED = 0.3  # a thinner shape is an object
RIM = 1.5  # working pixels of the picture's edge, which are mixed with the padding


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
    room = distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1] - RIM
    nearest = distance_transform_edt(room <= 0, return_distances=False, return_indices=True)
    return Tilted(working[*nearest], frame, room, share)
