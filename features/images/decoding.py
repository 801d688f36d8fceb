"""From a photo's file to the pixels that a viewer shows."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import cv2
import numpy as np
from imagecodecs import jpeg2k_decode
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError

MOST_PIXELS, TURN = 250_000_000, ExifTags.Base.Orientation
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
DEEP = ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))  # PNGs and PPMs that Pillow cuts to 8 bits
TIFF_MODES = {0: "L", 1: "L", 2: "RGB", 3: "RGB", 5: "CMYK", 6: "YCbCr", 8: "LAB"}  # by photometric
BAD_TAGS = AttributeError, SyntaxError, TypeError, ValueError, struct.error
WHITES = [2**bits - 1 for bits in (1, 2, 4, *range(8, 65, 2))]

Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
Image.init()
with suppress(ImportError):
    from pillow_heif import register_heif_opener

    register_heif_opener()


class UnreadablePhotoError(InputError):
    """A file that cannot be opened or decoded."""


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Any]:
    """The first frame's header, if the photo is not too large. Decoders' errors become ours."""
    start, _ = file.read(12), file.seek(0)
    try:
        if start[:2] in (b"II", b"MM"):
            frame: Any = TiffFile(file, name="photo").pages.first
            pixels = max(frame.size, math.prod(frame.chunks)) / min(frame.samplesperpixel, 4)
        else:
            frame = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
            pixels = frame.width * frame.height
        if pixels > MOST_PIXELS:
            raise Image.DecompressionBombError
        yield frame
    except UnreadablePhotoError:
        raise
    except Exception as error:  # each decoder has errors of its own
        cause = "damaged, cut short, or not in a known image format"
        if isinstance(error, Image.DecompressionBombError):
            cause = f"has over {MOST_PIXELS // 10**6} megapixels; scale it down"
        elif isinstance(error, MemoryError):
            cause = "too large for the memory; scale it down"
        elif "PngImagePlugin.MAX_TEXT" in str(error) or "MAX_TEXT_MEMORY" in str(error):
            most = PngImagePlugin.MAX_TEXT_MEMORY >> 20
            cause = f"holds over {most} MB of text, which is the limit; save it without that"
        elif start[8:] in HEIF_BRANDS and "HEIF" not in Image.OPEN:
            cause = "HEIC needs the extra `formats`; in pgmm's folder, pip install '.[formats]'"
        raise UnreadablePhotoError(cause if start else "the file is empty") from error


def stored_shape(file: IO[bytes]) -> tuple[int, int, int]:
    """The width and height of the pixels as they are stored, and EXIF's orientation, 1 to 8."""
    with opened(file) as frame:
        if isinstance(frame, TiffPage):
            size, turn = (frame.imagewidth, frame.imagelength), frame.tags.valueof(TURN, 1)
        else:
            size, turn = frame.size, 1
            with suppress(*BAD_TAGS):
                turn = frame.getexif().get(TURN, 1)
    return *size, int(turn) if turn in range(1, 9) else 1


def decode(content: bytes) -> Array:
    """8-bit RGB pixels of the first frame, turned as its orientation says, and laid on white."""
    with opened(io.BytesIO(content)) as frame:
        image = _tiff(frame, content) if isinstance(frame, TiffPage) else _other(frame, content)
        image.load()
        with suppress(*BAD_TAGS):
            ImageOps.exif_transpose(image, in_place=True)  # it turns, and may then fail on a tag
        mode = "RGBA" if image.has_transparency_data else "RGB"
        return as_rgb(np.array(image if image.mode == mode else image.convert(mode)))


def _other(image: Any, content: bytes) -> Image.Image:
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        values: Any = jpeg2k_decode(content)
    elif image.tile and image.tile[0][3] in DEEP:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        values[..., :3] = values[..., 2::-1]
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    else:
        return image  # type: ignore[no-any-return]
    scaled = Image.fromarray(as_rgb(values))
    scaled.getexif()[TURN] = image.getexif().get(TURN, 1)
    return scaled


def _tiff(page: Any, content: bytes) -> Image.Image:
    jpeg = "JPEG" in page.compression.name
    if jpeg and page.dataoffsets[-1] + page.databytecounts[-1] > len(content):
        raise EOFError  # the codec would fill the rest with grey
    if page.photometric == PHOTOMETRIC.YCBCR and (jpeg or page.is_subsampled):
        return Image.open(io.BytesIO(content), formats=["TIFF"])  # tifffile cannot resample chroma
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1)
    mode, bits = TIFF_MODES[page.photometric], page.bitspersample
    white = 2**bits - 1 if bits in range(16) else None  # wider samples often hold fewer bits
    colour = values[..., : Image.getmodebands(mode)]
    if page.photometric == PHOTOMETRIC.PALETTE:
        colour = (page.colormap.T >> 8).astype(np.uint8)[values[..., 0].astype(np.uint16)]
    elif mode == "LAB":  # a and b have signs
        colour = (colour >> bits - 8).astype(np.uint8)
    else:
        colour = _as_bytes(colour, white)
    colour = ~colour if page.photometric == PHOTOMETRIC.MINISWHITE else colour
    image = Image.frombytes(mode, values.shape[1::-1], colour.tobytes()).convert("RGB")
    if any(page.extrasamples[:1]):
        alpha = Image.fromarray(_as_bytes(values[..., -len(page.extrasamples)], white))
        mode = "RGBa" if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA else "RGBA"
        image = Image.merge(mode, [*image.split(), alpha])
    image.getexif()[TURN] = page.tags.valueof(TURN, 1)
    return image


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


def _as_bytes(values: Array, white: float | None = None) -> Array:
    """White is the top of the least depth that holds the values. Floats may overshoot it."""
    if values.dtype == np.uint8 and white in (None, 255):
        return values
    if values.dtype.kind not in "buif" or not np.isfinite(values).all():
        raise UnreadablePhotoError("pixels must be finite numbers")
    top = float(values.max())
    if values.dtype.kind == "f" and top > 1:
        top = float(np.quantile(values[values > 0], 0.99)) / 1.25
    most = np.iinfo(values.dtype).max if values.dtype.kind == "i" else math.inf
    white = white or min(next((each for each in WHITES if top < each + 0.5), top), most)
    if values.min() < -white / 4:
        raise UnreadablePhotoError("pixels must not be negative; shift them so that black is 0")
    return np.asarray(np.rint((values * np.float32(255 / white)).clip(0, 255)), np.uint8)
