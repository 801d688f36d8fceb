"""Finding and reading photos."""

import os
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from pgmm.features.attributed import Array
from pgmm.features.errors import InputError

PathName = str | os.PathLike[str]

PHOTO_SUFFIXES = frozenset(
    {".bmp", ".gif", ".heic", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


class UnreadablePhotoError(InputError):
    """A file that cannot be opened or decoded."""


def find_photos(paths: Iterable[PathName]) -> list[str]:
    """Keep files as given, and replace each folder by the photos under it, in name order."""
    found = []
    for path in (os.fspath(given) for given in paths):
        if os.path.isdir(path):
            inside = sorted(
                p for p in files_under(path) if Path(p).suffix.lower() in PHOTO_SUFFIXES
            )
            if not inside:
                suffixes = " ".join(sorted(PHOTO_SUFFIXES))
                raise InputError(f"{path}: no photos in this folder; give one with {suffixes}")
            found += inside
        elif os.path.lexists(path):
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder; check the path")
    return found


def files_under(folder: str) -> Iterable[str]:
    """Every file that is not hidden, following links but not their loops."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in visited
        )
        for name in names:
            if not name.startswith("."):
                yield os.path.join(parent, name)


def read_bytes(path: PathName) -> bytes:
    """The content of a photo's file."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadablePhotoError(f"cannot be opened ({error.strerror})") from error


def decode(content: bytes) -> Array:
    """8-bit RGB pixels, turned as the EXIF orientation says.

    ``cv2.imread`` is avoided: it crashes on a name that is not UTF-8, and fills a truncated JPEG
    with grey.
    """
    if not content:
        raise UnreadablePhotoError("the file is empty")
    try:
        pixels = cv2.imdecode(
            np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        )
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UnreadablePhotoError("damaged, or not in a known image format")
    return as_rgb(pixels[..., ::-1])


def as_rgb(pixels: Array) -> Array:
    """8-bit RGB from grey, RGB or RGBA pixels. Other depths are scaled to their brightest value."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise UnreadablePhotoError(
            f"a photo has shape (height, width) or (height, width, 1, 3 or 4), not {pixels.shape}"
        )
    pixels = pixels[..., :3]
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind not in "buif" or not np.isfinite(pixels).all() or pixels.min() < 0:
            raise UnreadablePhotoError("pixels must be finite numbers, and not negative")
        brightest = float(pixels.max())
        white = 1.0 if brightest <= 1 else max(brightest, 255.0)
        pixels = np.rint(pixels * np.float32(255 / white)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
