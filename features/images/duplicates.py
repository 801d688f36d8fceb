"""Copies of one photo, which would otherwise pass for a recurring object."""

import hashlib
from collections.abc import Sequence

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Features

SIDE, COARSE = 24, 4  # of a thumbnail, and of what is compared first
TOLERANCE, MEAN_TOLERANCE = 10, 2  # grey levels; resizing and compression stay below them
CONTRAST = 6  # a thumbnail's range over the largest difference from its copy, at least


def thumbnail(photo: Array) -> Array:
    """A few grey levels that copies share at any size and in any format."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def are_copies(original: Array, others: Array) -> Array:
    """Which of a stack of thumbnails show the same picture as one."""
    gap, limit = (
        abs(others.astype(np.int16) - original),
        min(TOLERANCE, np.ptp(original) / CONTRAST),
    )
    return np.asarray((gap.max((1, 2)) < limit) & (gap.mean((1, 2)) < MEAN_TOLERANCE))


def fingerprint(photo: Features) -> tuple[bytes, Array | None]:
    """What :func:`originals` needs of a photo."""
    digest = hashlib.sha256(photo.position.tobytes() + photo.descriptor.tobytes()).digest()
    return digest, photo.thumbnail


def originals(fingerprints: Sequence[tuple[bytes, Array | None]]) -> list[int]:
    """For each photo, the first one that it is a copy of, or itself."""
    firsts: dict[bytes, int] = {}
    original = [firsts.setdefault(digest, n) for n, (digest, _) in enumerate(fingerprints)]
    small = {n: pixels for n in firsts.values() if (pixels := fingerprints[n][1]) is not None}
    if len(small) < 2:
        return original
    numbers, grey = np.array([*small]), np.stack([*small.values()]).astype(np.int16)
    coarse = grey.reshape(-1, *[COARSE, SIDE // COARSE] * 2).mean((2, 4)).reshape(len(grey), -1)
    from scipy.spatial import KDTree  # which is slow to import

    tree, free = KDTree(coarse), np.ones(len(grey), bool)
    for row, own in enumerate(grey):
        if free[row]:
            near = np.array(tree.query_ball_point(coarse[row], 2 * MEAN_TOLERANCE, p=np.inf))
            near = near[free[near] & (near > row)]
            for copy in near[are_copies(own, grey[near])]:
                free[copy], original[numbers[copy]] = False, int(numbers[row])
    return [original[first] for first in original]
