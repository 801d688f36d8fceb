"""From a photo's file to the pixels that a viewer shows."""

import io
import struct
from contextlib import suppress
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageOps

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError

MOST_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
DEPTHS = (8, 10, 12, 14, 16)  # that cameras and scanners store in 16 bits
BITS_PER_SAMPLE = 258  # a TIFF tag

Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


class UnreadablePhotoError(InputError):
    """A file that cannot be opened or decoded."""


def decode(content: bytes) -> Array:
    """8-bit RGB pixels of the first frame, turned as its orientation says, and laid on white."""
    if not content:
        raise UnreadablePhotoError("the file is empty")
    try:
        with Image.open(io.BytesIO(content), formats=_formats()) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _pixels(image, content)
    except UnreadablePhotoError:
        raise
    except Image.DecompressionBombError as error:
        message = f"has over {MOST_PIXELS // 10**6} megapixels; scale it down"
        raise UnreadablePhotoError(message) from error
    except MemoryError as error:
        raise UnreadablePhotoError("too large for the memory; scale it down") from error
    except Exception as error:  # each decoder has errors of its own
        if content[8:12] in HEIF_BRANDS and "HEIF" not in _formats():
            message = "HEIC needs the extra `formats`; in pgmm's folder, pip install '.[formats]'"
            raise UnreadablePhotoError(message) from error
        raise UnreadablePhotoError("damaged, cut short, or not in a known image format") from error


@cache
def _formats() -> list[str]:
    try:
        import pillow_heif
    except ImportError:
        pass
    else:
        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _pixels(image: Image.Image, content: bytes) -> Array:
    deep = _is_deep_colour(image, content)
    image.load()
    with suppress(AttributeError, SyntaxError, TypeError, ValueError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)  # it turns, and then may fail on another tag
    if image.mode.startswith(("I", "F")):
        return as_rgb(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    if deep:  # Pillow keeps only the top 8 bits, which leaves 12-bit data nearly black
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        exact = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if exact is not None and exact.shape[:2] == pixels.shape[:2]:
            pixels[..., :3] = as_rgb(exact[..., ::-1])
    return as_rgb(pixels)


def _is_deep_colour(image: Image.Image, content: bytes) -> bool:
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(BITS_PER_SAMPLE, 8)) > 8)
    return image.format == "PNG" and content[24] > 8


def as_rgb(pixels: Array) -> Array:
    """8-bit RGB from grey, RGB or RGBA pixels of any depth. What is transparent becomes white."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise UnreadablePhotoError(
            f"a photo has shape (height, width) or (height, width, 1, 3 or 4), not {pixels.shape}"
        )
    colour = _as_bytes(pixels[..., :3])
    if pixels.shape[2] == 4 and (alpha := _as_bytes(pixels[..., 3:])).any():
        opacity = np.repeat(alpha, 3, 2)  # some programs write all zeros for "unused"
        return ~np.asarray(cv2.multiply(~colour, opacity, scale=1 / 255), np.uint8)
    return np.repeat(colour, 3, 2) if pixels.shape[2] == 1 else np.ascontiguousarray(colour)


def _as_bytes(values: Array) -> Array:
    """White is 1, or the least depth that holds the values, or else the brightest of them."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif" or not np.isfinite(values).all() or values.min() < 0:
        raise UnreadablePhotoError("pixels must be finite numbers, and not negative")
    brightest = float(values.max())
    white = next((2**n - 1 for n in (1, *DEPTHS) if brightest < 2**n - 0.5), brightest)
    return np.asarray(np.rint((values * np.float32(255 / white)).clip(max=255)), np.uint8)
