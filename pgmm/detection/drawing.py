"""Pictures of findings and of posteriors."""

import os
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pgmm._runtime.arrays import Array
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm.detection.label_map import unnamed
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Features
from pgmm.features.images.files import read_photo
from pgmm.io.escaping import visible
from pgmm.io.fonts import fonts_for
from pgmm.io.pictures import colour, write_picture
from pgmm.io.storage import make_folder

if TYPE_CHECKING:
    import pandas as pd

LONGEST_SIDE, LONGEST_NAME = 640, 32
LONGEST_STEM = 230  # bytes, of the 255 in a name
WHITE, GREY, BLACK = (255, 255, 255), (110, 110, 110), (0, 0, 0)
FAINTEST = 0.005  # the least probability of a match that is drawn


def draw_objects(photo: Array, record: Detection, parts: bool = False, tags: bool = True) -> Array:
    """The photo at a fixed size, with each object's box, name and probability, and any mask.

    ``parts`` adds its chain, in which a node always has the same colour. Without ``tags`` there is
    no text.
    """
    picture, zoom = _resized(photo)

    def point(x: float, y: float) -> tuple[int, int]:
        return round(x * zoom), round(y * zoom)

    for found in record.objects:
        shade, corners = colour(found.category, 0.7), (point(*found.box[:2]), point(*found.box[2:]))
        outlines = [np.rint(zoom * each).astype(np.int32) for each in outlines_of(found)]
        picture = cv2.addWeighted(
            cv2.fillPoly(picture.copy(), outlines, shade), 0.3, picture, 0.7, 0
        )
        for own, width in (BLACK, 4), (shade, 2):
            cv2.rectangle(picture, *corners, own, width)
        for a, b in pairwise(found.parts if parts else ()):
            cv2.line(picture, point(a.x, a.y), point(b.x, b.y), WHITE, 1, cv2.LINE_AA)
        for part in found.parts if parts else ():
            _ring(picture, point(part.x, part.y), round(part.radius * zoom), part.node)
    page = Image.fromarray(picture)
    for found in record.objects[::-1] if tags else ():  # so that the best lies on top
        name = visible(found.name or unnamed(found.category))
        name = name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
        if any(all(font.lacks(c) for font in fonts_for(name)) for c in name):  # it would be boxes
            name = unnamed(found.category)
        _tag(
            page,
            point(*found.box[:2]),
            f"{name} {found.probability:.2f}",
            colour(found.category, 0.7),
        )
    return np.array(page)


def outlines_of(found: DetectedObject) -> list[Array]:
    """An object's mask as polygons, each ``(corners, 2)``."""
    if not found.mask:
        return []
    from pycocotools.mask import decode

    with exclusive(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pixels = np.ascontiguousarray(decode(found.mask))
    contours = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [cv2.approxPolyDP(each, max(pixels.shape) / 300, True)[:, 0] for each in contours]


@cache
def _face(path: str) -> ImageFont.FreeTypeFont:
    """OpenCV's own has only ASCII."""
    return ImageFont.truetype(path, 15)


def _tag(page: Image.Image, corner: tuple[int, int], text: str, shade: tuple[float, ...]) -> None:
    """Above the corner, or inside it at the picture's edge. Pillow takes one font at a time."""
    fonts = fonts_for(text)
    by_font = groupby(text, lambda c: min(fonts, key=lambda font: len(font.lacks(c))).path)
    runs = [(_face(path), "".join(own)) for path, own in by_font]
    width, height = round(sum(face.getlength(own) for face, own in runs)) + 6, 20
    x = max(min(corner[0] - 1, page.width - width), 0)
    y = corner[1] - height if corner[1] >= height else corner[1]
    pen, place = ImageDraw.Draw(page), x + 3.0
    pen.rectangle((x, y, x + width, y + height), tuple(map(round, shade)))
    for face, own in runs:
        pen.text((place, y + 15), own, BLACK, face, "ls")
        place += face.getlength(own)


def draw_posterior(
    pixels: Array | None, photo: Features, aspects: "pd.Series", matches: "pd.DataFrame"
) -> Array:
    """A ring for each possible match, whose opacity is the square root of its probability.

    Without pixels, all the features are drawn in grey, in a view that holds them.
    """
    corner = np.zeros(2)
    if pixels is None:
        points = np.vstack([np.reshape(photo.frame, (2, 2)), matches[["x", "y"]].to_numpy()])
        margin = matches["radius"].to_numpy().max(initial=0)
        corner, extent = points.min(0) - margin, np.ptp(points, axis=0) + 2 * margin
        zoom = LONGEST_SIDE / extent.max()
        picture = np.full((*np.ceil(zoom * extent[::-1]).astype(int), 3), 40, np.uint8)
        for position, radius in zip(zoom * (photo.position - corner), photo.radius, strict=True):
            centre = position.clip(-1e6, 1e6).round().astype(int).tolist()
            cv2.circle(picture, centre, round(min(radius * zoom, 1e6)), GREY, 1, cv2.LINE_AA)
    else:
        picture, zoom = _resized(pixels)
    likely = matches[matches["probability"] >= FAINTEST].sort_values("probability")
    for node, x, y, radius, chance in likely[["node", "x", "y", "radius", "probability"]].values:
        layer, centre = (
            picture.copy(),
            (round((x - corner[0]) * zoom), round((y - corner[1]) * zoom)),
        )
        _ring(layer, centre, round(radius * zoom), int(node))
        text, place = str(int(node)), (centre[0] - 7, centre[1] + 5)
        for shade, width in (BLACK, 3), (colour(int(node)), 1):
            cv2.putText(
                layer, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, shade, width, cv2.LINE_AA
            )
        picture = cv2.addWeighted(layer, chance**0.5, picture, 1 - chance**0.5, 0)
    names = [*(f"aspect {number}" for number in aspects.index[:-1]), "no object"]
    shares = (f"{name}: {share:.2f}" for name, share in zip(names, aspects, strict=True))
    return _captioned(picture, "   ".join(shares))


def _resized(photo: Array) -> tuple[Array, float]:
    zoom = LONGEST_SIDE / max(photo.shape[:2])
    size = max(round(photo.shape[1] * zoom), 1), max(round(photo.shape[0] * zoom), 1)
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return cv2.resize(photo, size, interpolation=method), zoom


def _ring(picture: Array, centre: tuple[int, int], radius: int, node: int) -> None:
    cv2.circle(picture, centre, radius, BLACK, 4, cv2.LINE_AA)
    cv2.circle(picture, centre, radius, colour(node), 2, cv2.LINE_AA)


def _captioned(picture: Array, text: str) -> Array:
    caption = np.zeros((26, picture.shape[1], 3), np.uint8)
    cv2.putText(caption, text, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, WHITE, 1, cv2.LINE_AA)
    return np.vstack([picture, caption])


class Gallery:
    """A folder of pictures, whose names never clash with each other or with the inputs."""

    def __init__(self, folder: PathName, inputs: Iterable[PathName]) -> None:
        make_folder(folder)
        self.folder = Path(folder)
        self._taken = {os.path.realpath(path).casefold() for path in inputs}

    def add(self, record: Detection, parts: bool = False) -> None:
        """Draw the record of a photo file, unless that could not be read."""
        if record.error is None:
            picture = draw_objects(read_photo(record.image), record, parts)
            write_picture(self.path_for(record.image, "parse"), picture)

    def path_for(self, image: str, kind: str) -> Path:
        """A new name for a picture of a photo file."""
        stem = Path(image).stem
        while len(os.fsencode(stem)) > LONGEST_STEM:
            stem = stem[:-1]
        for number in count(1):
            path = self.folder / f"{stem}{f'-{number}' * (number > 1)}.{kind}.jpg"
            if (key := os.path.realpath(path).casefold()) not in self._taken:
                break
        self._taken.add(key)
        return path
