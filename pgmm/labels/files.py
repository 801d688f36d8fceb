"""What the readers of all formats share: a file's limit, its errors, and its kinds of value."""

import cmath
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from globox import ParsingError
from yaml import YAMLError

from pgmm._runtime.errors import InputError
from pgmm._runtime.limits import check_memory
from pgmm.features.attributed import Box
from pgmm.features.tables.counts import is_number
from pgmm.features.tables.text import read_text
from pgmm.labels.label import Label, Origin

MOST_BYTES = 2**29  # COCO's own largest file has 448 MB
PARSED = 10  # bytes of memory for each of a file's
MISFITS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError),
    *(ValueError, ParseError, ParsingError, YAMLError),
)
TRUTH = {"": False, "none": False, "false": False, "no": False, "true": True, "yes": True}
COMPLETE = "COCO", "VOC", "YOLO"  # the formats in which a photo has all its boxes
PHOTO_FOLDERS = {"labels": "images", "Annotations": "JPEGImages"}  # beside those of label files


class LabelFile(NamedTuple):
    """A file of the set whose top folder is ``root``, and the encoding that the user gave."""

    path: Path
    root: Path
    encoding: str | None

    def text(self, encoding: str | None = None) -> str:
        """The whole of it. ``encoding`` is one that the file declares."""
        text = read_text(self.path, self.encoding or encoding, MOST_BYTES)
        if len(text) > 2**24:
            check_memory(PARSED * len(text), f"{self.path}: it", "divide it")
        return text

    def photo(self, kind: str, name: str, size: Any = None) -> Label:
        """The label that lists a photo, for which this file of some format has this name."""
        folder, plain = self.path.parent, name.replace("\\", "/")
        steps = [*folder.absolute().parts]
        for last in [n for n, step in enumerate(steps) if step in PHOTO_FOLDERS][-1:]:
            steps[last] = PHOTO_FOLDERS[steps[last]]
        homes = dict.fromkeys([Path(*steps), folder.absolute(), folder / "images"])
        within = [PHOTO_FOLDERS.get(step, step) for step in folder.relative_to(self.root).parts]
        places = tuple(os.path.join(home, plain) for home in homes)
        origin = Origin(f"{kind} {self.root}", places, (*within,))
        return Label(name, None, complete=kind in COMPLETE, size=stated_size(size), origin=origin)


@contextmanager
def naming(source: object, expected: str) -> Iterator[None]:
    """Name the source in an error, and say what it should have been."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith(str(source))
        raise InputError(str(error) if named else f"{source}: {error}") from error
    except MISFITS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{source}: is not {expected} ({cause[:200]})") from error


def flag(name: str, value: object) -> bool:
    """Yes or no, as a number, a word or a boolean."""
    text = str(value).strip().casefold()
    if is_number(text) and (number := float(text.replace(",", "."))) in (-1, 0, 1):
        return number == 1  # Open Images has -1 for unknown
    if text not in TRUTH:
        raise InputError(f"{name} is {str(value)[:40]!r}; give 1 or 0")
    return TRUTH[text]


def stated_size(sides: Any) -> tuple[float, float] | None:
    """Tools that do not know a photo's size leave it out, or write 0."""
    if not sides or not all(is_number(str(side).strip()) for side in sides):
        return None
    width, height = (float(str(side).replace(",", ".")) for side in sides)
    return (width, height) if 0 < width * height < math.inf and width > 0 else None


def extent(points: Iterable[complex]) -> Box:
    """The box around some points."""
    xs, ys = zip(*((point.real, point.imag) for point in points), strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):
        raise ValueError("a point is not finite")
    return min(xs), min(ys), max(xs), max(ys)


def rotated(box: Box, degrees: float, about: complex | None = None) -> Box:
    """The box around one that is turned clockwise, by default about its centre."""
    if not degrees:
        return box
    x0, y0, x1, y1 = box
    centre = complex(x0 + x1, y0 + y1) / 2 if about is None else about
    turn = cmath.rect(1, math.radians(degrees))
    return extent(centre + turn * (complex(x, y) - centre) for x in (x0, x1) for y in (y0, y1))
