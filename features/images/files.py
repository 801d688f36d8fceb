"""Finding and reading photos."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.images.decoding import UnreadablePhotoError, decode, opened

SUFFIXES = "avif bmp gif heic heif jfif jp2 jpe jpeg jpg mpo pgm png ppm tif tiff webp"
PHOTO_SUFFIXES = frozenset(f".{suffix}" for suffix in SUFFIXES.split())
MOST_BYTES, MOST_UNSEEN = 2**31, 2**26  # above the second, the header is checked before the reading


def find_photos(paths: Iterable[PathName]) -> list[str]:
    """Keep files as given, and replace each folder by the photos under it, in name order."""
    found = []
    for path in (os.fspath(given) for given in paths):
        if os.path.isdir(path):
            inside = [p for p in files_under(path) if Path(p).suffix.lower() in PHOTO_SUFFIXES]
            if not inside:
                suffixes = " ".join(sorted(PHOTO_SUFFIXES))
                raise InputError(f"{path}: no photos in this folder; give one with {suffixes}")
            found += sorted(inside)
        elif os.path.lexists(path):
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder; check the path")
    return found


def read_bytes(path: PathName) -> bytes:
    """The content of a photo's file."""
    try:
        if (size := os.path.getsize(path)) > MOST_BYTES or Path(path).is_char_device():
            raise UnreadablePhotoError(f"is no file of up to {MOST_BYTES >> 30} GB; scale it down")
        if size > MOST_UNSEEN:
            with open(path, "rb") as file, opened(file):
                pass
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadablePhotoError(f"cannot be opened ({error.strerror})") from error


def digest_of(photo: PathName | bytes) -> str | None:
    """What a photo's file is known by, wherever it lies. ``None`` is for no file that is read."""
    if isinstance(photo, bytes):
        return f"sha256:{hashlib.sha256(photo).hexdigest()}"
    with suppress(OSError, ValueError):
        if os.path.isfile(photo) and os.path.getsize(photo) <= MOST_BYTES:
            with open(photo, "rb") as file:
                return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    return None


def read_photo(path: PathName) -> Array:
    """The 8-bit RGB pixels of the photo in a file."""
    return decode(read_bytes(path))
