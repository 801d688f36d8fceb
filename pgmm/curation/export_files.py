"""The photos that an export writes: upright, without private metadata, and safely named."""

import io
import os
import re
from collections import Counter
from unicodedata import normalize

import regex
from PIL import ExifTags, Image

from pgmm._runtime.arrays import Array
from pgmm.features.images.decoding import opened, stored_shape

MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # of a JPEG segment, and not within a scan
END, COMMENT, JFIF, ADOBE = 0xD9, 0xFE, 0xE0, 0xEE
# The last two say how colours are coded. These bytes of them hold nothing else.
PLAIN_JFIF, ADOBE_LENGTH = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00", 16
LONGEST = 200  # bytes
UNSAFE = regex.compile(r"[^\p{L}\p{M}\p{N}\u200c\u200d_\- ]+")  # scripts need marks and joiners
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|classes)$", re.IGNORECASE)


def exported_file(content: bytes, pixels: Array, keep_metadata: bool) -> tuple[str, bytes]:
    """A suffix and a JPEG or PNG file, which every reader shows as ``pixels``."""
    upright = stored_shape(io.BytesIO(content))[2] == 1
    with opened(io.BytesIO(content)) as frame:
        kind = frame.format if isinstance(frame, Image.Image) else "TIFF"
        plain = upright and kind in ("JPEG", "MPO", "PNG") and frame.mode in ("RGB", "L")
        plain = plain and not frame.has_transparency_data
        tags = frame.getexif() if keep_metadata and kind != "TIFF" else Image.Exif()
    suffix = ".png" if kind in ("PNG", "BMP", "GIF") else ".jpg"
    if plain and keep_metadata:
        return suffix, content
    if plain and kind != "PNG":
        return suffix, _without_metadata(content)
    tags.pop(ExifTags.Base.Orientation, None)
    format, file = "PNG" if suffix == ".png" else "JPEG", io.BytesIO()
    Image.fromarray(pixels).save(file, format, quality=95, exif=tags.tobytes() if tags else b"")
    return suffix, file.getvalue()


def _without_metadata(jpeg: bytes) -> bytes:
    """Strip a JPEG's metadata and what follows its end, without coding its pixels again."""
    pieces, place = [jpeg[:2]], 2
    while (marker := MARKER.search(jpeg, place)) and (kind := marker[0][1]) != END:
        start = marker.start()
        place = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
        if kind == 0xDA:  # a scan, whose data follow it
            place = after.start() if (after := MARKER.search(jpeg, place)) else len(jpeg)
        segment = jpeg[start:place]
        if kind == JFIF and segment[4:9] == b"JFIF\0":
            pieces.append(PLAIN_JFIF)
        elif kind == ADOBE and segment[4:9] == b"Adobe" and len(segment) >= ADOBE_LENGTH:
            pieces.append(b"\xff\xee\x00\x0e" + segment[4:ADOBE_LENGTH])
        elif kind != COMMENT and kind not in range(0xE0, 0xF0):
            pieces.append(segment)
    return b"".join(pieces) + b"\xff\xd9"


class FileNames:
    """Gives out stems that differ on any file system, and stay in their folder."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses = Counter[str]()

    def __call__(self, text: str) -> str:
        stem = UNSAFE.sub("_", normalize("NFC", text)).strip("- ") or "_"
        stem = os.fsencode(stem)[:LONGEST].decode(errors="ignore")
        own = stem = stem + "_" * bool(RESERVED.match(stem))
        while own.casefold() in self._taken:
            self._uses[stem.casefold()] += 1
            own = f"{stem}-{self._uses[stem.casefold()] + 1}"
        self._taken.add(own.casefold())
        return own
