"""Pictures of parses."""

import colorsys
import os
from collections.abc import Iterable
from itertools import count, pairwise
from pathlib import Path

import cv2
import numpy as np

from pgmm.features.attributed import Array
from pgmm.features.photos import PathName, decode, read_bytes
from pgmm.grammar.detection import Detection
from pgmm.pictures import write_picture
from pgmm.storage import make_folder

LONGEST_SIDE = 640
WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def draw_parse(photo: Array, record: Detection) -> Array:
    """The photo with each object's box, chain and parts. A node always has the same colour."""
    zoom = LONGEST_SIDE / max(photo.shape[:2])
    size = max(round(photo.shape[1] * zoom), 1), max(round(photo.shape[0] * zoom), 1)
    picture = cv2.resize(photo, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)

    def point(x: float, y: float) -> tuple[int, int]:
        return round(x * zoom), round(y * zoom)

    for found in record.objects:
        cv2.rectangle(picture, point(*found.box[:2]), point(*found.box[2:]), (0, 255, 0), 1)
        for a, b in pairwise(found.parts):
            cv2.line(picture, point(a.x, a.y), point(b.x, b.y), WHITE, 1, cv2.LINE_AA)
        for part in found.parts:
            colour = [255 * c for c in colorsys.hsv_to_rgb(part.node * 0.381966 % 1, 0.85, 1)]
            centre, radius = point(part.x, part.y), round(part.radius * zoom)
            cv2.circle(picture, centre, radius, BLACK, 4, cv2.LINE_AA)
            cv2.circle(picture, centre, radius, colour, 2, cv2.LINE_AA)
    what = f"aspect {record.objects[0].aspect}" if record.objects else "no object"
    caption = np.zeros((26, picture.shape[1], 3), np.uint8)
    text = f"{what}   probability {record.probability:.2f}   score {record.score:.1f}"
    cv2.putText(caption, text, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, WHITE, 1, cv2.LINE_AA)
    return np.vstack([picture, caption])


class Gallery:
    """A folder of drawn parses, whose names never clash with each other or with the inputs."""

    def __init__(self, folder: PathName, inputs: Iterable[PathName]) -> None:
        make_folder(folder)
        self.folder = Path(folder)
        self._taken = {os.path.realpath(path).casefold() for path in inputs}

    def add(self, record: Detection) -> None:
        """Draw the record of a photo file, unless that could not be read."""
        if record.error is not None:
            return
        stem = Path(record.image).stem
        for number in count(1):
            path = self.folder / f"{stem}{f'-{number}' * (number > 1)}.parse.jpg"
            if (key := os.path.realpath(path).casefold()) not in self._taken:
                break
        self._taken.add(key)
        write_picture(path, draw_parse(decode(read_bytes(record.image)), record))
