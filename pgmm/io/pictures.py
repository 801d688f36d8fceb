"""Writing pictures."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import cv2

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import replacing
from pgmm.io.storage import writing

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")


def colour(number: int, saturation: float = 0.85) -> tuple[float, float, float]:
    """A bright RGB colour. Steps of the golden angle keep neighbouring numbers apart."""
    return colorsys.hsv_to_rgb(number * 0.381966 % 1, saturation, 255)


def check_picture_name(path: Path, suffixes: Sequence[str] = SUFFIXES) -> None:
    """Refuse a name whose suffix is not one of these formats."""
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"{path}: cannot be written in that format; end it in {' or '.join(suffixes)}"
        )


def write_picture(path: Path, pixels: Array) -> None:
    """Write RGB or one-channel pixels in the format that the suffix names."""
    done, content = cv2.imencode(path.suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    if not done:
        raise InputError(f"{path}: that format cannot hold this picture; end the name in .png")
    with writing(path), replacing(path) as temporary:
        temporary.write_bytes(content.tobytes())
