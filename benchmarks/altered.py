"""Photos made from Caltech-101's: cropped, turned, mirrored, or pasted on a background."""

import math
import zlib

import cv2
import numpy as np

from pgmm.features.images.files import read_photo as read

CANVAS, AREA = (640, 480), 60_000
TURNED_SIDE = 480


def random_for(photo):
    return np.random.default_rng(zlib.crc32(f"{photo.parent.name}/{photo.name}".encode()))


def cropped_like(photo, shape):
    """A photo's middle, cut to the proportions of another photo."""
    pixels, wanted = read(photo), np.array(read(shape).shape[:2])
    height, width = (wanted * (pixels.shape[:2] / wanted).min()).round().astype(int)
    top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
    return pixels[top : top + height, left : left + width]


def shrunk_like(photo, other):
    """In grey, and with as many pixels as another photo."""
    grey = cv2.cvtColor(read(photo), cv2.COLOR_RGB2GRAY)
    return np.dstack([_resized(grey, math.sqrt(read(other)[..., 0].size / grey.size))] * 3)


def turned(photo, scaled):
    """At 60,000 pixels, turned at random, and perhaps scaled by 0.6 to 1.5, on a black square."""
    pixels, random = read(photo), random_for(photo)
    angle, scale = random.uniform(0, 360), random.uniform(0.6, 1.5) if scaled else 1
    pixels = _resized(pixels, scale * math.sqrt(AREA / pixels[..., 0].size))
    middle = np.array(pixels.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(middle.tolist(), angle, 1)
    matrix[:, 2] += TURNED_SIDE / 2 - middle
    return cv2.warpAffine(pixels, matrix, (TURNED_SIDE, TURNED_SIDE))


def scattered(photos, boxes, background):
    """One photo or two, at 0.8 to 1.2 of 60,000 pixels' scale, and where their boxes now lie.

    Two are each kept to a half of the canvas, so that they do not cover each other.
    """
    canvas, moved, random = cv2.resize(read(background), CANVAS), [], random_for(photos[0])
    pictures = [*map(read, photos)]
    axis = int(pictures[0].shape[1] > 1.7 * pictures[0].shape[0])
    room = np.array(CANVAS)
    room[axis] //= len(photos)
    for number, (pixels, box) in enumerate(zip(pictures, boxes, strict=True)):
        size = np.array(pixels.shape[1::-1])
        scale = min(random.uniform(0.8, 1.2) * math.sqrt(AREA / size.prod()), *(room / size))
        pixels = _resized(pixels, scale)
        height, width = pixels.shape[:2]
        x, y = corner = (
            random.integers(room - (width, height) + 1) + number * room * np.eye(2, dtype=int)[axis]
        )
        canvas[y : y + height, x : x + width] = pixels
        moved.append(tuple((scale * np.array(box) + np.tile(corner, 2)).tolist()))
    return canvas, moved


def _resized(pixels, scale):
    size = (np.array(pixels.shape[1::-1]) * scale).astype(int).tolist()
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
