"""Labels on their photos, with each box in the pixels that a viewer shows."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box, Features
from pgmm.features.extraction import Source
from pgmm.features.images.decoding import UnreadablePhotoError, stored_shape
from pgmm.labels.label import Label, Origin, marked
from pgmm.labels.matching import match_labels, warn_of

SLACK = 2.0  # pixels by which tools round a box beyond its photo
# For each of EXIF's orientations: whether x and y change places, and then which are reversed.
TURNS = {1: "", 2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}

Size = tuple[float, float]


def place_labels(
    labels: Sequence[Label], photos: Sequence[Source], all_wanted: bool = True
) -> dict[int, list[Label]]:
    """Each photo's distinct labels, whose ``image`` is then its number, and whose boxes lie in it.

    A photo that cannot be read has none.
    """
    by_photo = match_labels(labels, [photo.name for photo in photos], all_wanted)
    found, cut, lost, unread = dict[int, list[Label]](), list[str](), list[str](), list[str]()
    for number, own in sorted(by_photo.items()):
        if (shape := shape_of(photos[number].image)) is None:
            unread.append(photos[number].name)
            continue
        stored, turn, distinct = shape[:2], TURNS[shape[2]], dict[object, Label]()
        width, height = stored[::-1] if "t" in turn else stored
        for label in own:
            inside = box = label.box and _in_pixels(label, label.box, stored, turn)
            if box:
                x0, y0, x1, y1 = (
                    min(max(v, 0.0), (width, height)[n % 2]) for n, v in enumerate(box)
                )
                inside, place = (x0, y0, x1, y1), tuple(map(round, box))
                where = f"{label.name} at {place} in {label.key}, of {width} by {height}"
                if x1 <= x0 or y1 <= y0:
                    lost.append(where)
                    continue
                cut += [where] * (max(abs(a - b) for a, b in zip(box, inside, strict=True)) > SLACK)
            said = label.name, label.rejected, label.dropped, inside and tuple(map(round, inside))
            distinct.setdefault(
                said,
                replace(
                    label, image=number, box=inside, relative=False, size=None, origin=Origin()
                ),
            )
        found[number] = marked([*distinct.values()], any(each.complete for each in own))
    warn_of(unread, "photos cannot be read, so their labels are left out")
    warn_of(lost, "boxes are empty or outside their photos, and are left out")
    warn_of(cut, "boxes reach outside their photos, and are cut to them")
    return found


def shape_of(image: object) -> tuple[int, int, int] | None:
    """The stored width and height, and EXIF's orientation, of a photo that can be read."""
    if isinstance(image, Features):
        return *image.size, 1
    if isinstance(image, np.ndarray):
        return (image.shape[1], image.shape[0], 1) if image.ndim > 1 else None
    if not (isinstance(image, str | os.PathLike) and os.path.isfile(image)):
        return None
    try:
        with open(image, "rb") as file:
            return stored_shape(file)
    except (OSError, UnreadablePhotoError):
        return None


def _in_pixels(label: Label, box: Box, stored: Size, turn: str) -> Box:
    """A stated size with the proportions of the stored pixels shows that the box lies on those."""
    shown = stored[::-1] if "t" in turn else stored
    drawn_on = (1, 1) if label.relative else label.size or shown
    if drawn_on == shown:
        return box
    x0, y0, x1, y1 = (side / drawn_on[n % 2] for n, side in enumerate(box))
    if (
        label.size
        and not _proportional(label.size, shown)
        and _proportional(label.size, shown[::-1])
    ):
        if "t" not in turn:
            raise InputError(
                f"{label.key}: was labelled as {label.size[0]:g} by {label.size[1]:g}, and is "
                f"{shown[0]} by {shown[1]}, with no tag to say which way it was turned; turn it "
                "back, or mend the stated size"
            )
        x0, y0, x1, y1 = y0, x0, y1, x1
        x0, x1 = (1 - x1, 1 - x0) if "x" in turn else (x0, x1)
        y0, y1 = (1 - y1, 1 - y0) if "y" in turn else (y0, y1)
    return x0 * shown[0], y0 * shown[1], x1 * shown[0], y1 * shown[1]


def _proportional(first: Size, second: Size) -> bool:
    """To within the rounding of a smaller copy's sides."""
    rounding = 1 / min(*first, *second)
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.002 + rounding
