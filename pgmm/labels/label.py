"""One statement about a photo."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import NamedTuple
from unicodedata import normalize

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.attributed import Box

SOURCES = "sources.json"  # in an exported folder: what the original of each photo is known by


class Origin(NamedTuple):
    """What a label's file tells of its photo, beyond a name.

    Attributes:
        group: the same for all the labels of one format that were given together.
        places: where the set's own copy of the photo would lie, perhaps without a suffix.
        folders: those that lead from the set's top to that copy.
        stated: another name that the file gives it, which may be stale.
        original: the digest or the path of the photo that an exported one was made from.
    """

    group: str = ""
    places: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    stated: str = ""
    original: str | None = None


@dataclass(frozen=True)
class Label:
    """A photo shows a ``name``, in a ``box`` if one is given. What has no label is unknown.

    Attributes:
        image: the photo's path or the end of it, or its number among the images.
        name: ``None`` only lists the photo.
        box: opposite corners ``(x0, y0, x1, y1)`` in pixels, or as shares of the photo's sides
            if ``relative``.
        rejected: whether the box holds no such object, although it may seem to.
        difficult: whether it is not learnt from, and evaluation ignores it.
        dropped: for a rejection, whether nothing that is like it should be reported.
        crowd: whether the box holds many such objects, as COCO's ``iscrowd``. It is difficult.
        complete: whether every object in its photo has a box, so that the rest is background.
        size: the width and height of the picture that the box was drawn on, if they are stated.
    """

    image: PathName | int
    name: str | None
    box: Box | None = None
    rejected: bool = False
    difficult: bool = False
    dropped: bool = field(default=False, kw_only=True)
    relative: bool = field(default=False, kw_only=True)
    crowd: bool = field(default=False, kw_only=True)
    complete: bool = field(default=False, kw_only=True, compare=False)
    size: tuple[float, float] | None = field(default=None, kw_only=True)
    origin: Origin = field(default=Origin(), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.image, Integral):
            object.__setattr__(self, "image", int(self.image))
        elif not isinstance(self.image, str | os.PathLike):
            raise InputError(
                f"a label's image is a path or a number, not {type(self.image).__name__}"
            )
        object.__setattr__(self, "rejected", self.rejected or self.dropped)
        object.__setattr__(self, "difficult", self.difficult or self.crowd)
        if self.name is not None:
            object.__setattr__(self, "name", plain_name(self.name))
        if self.box is None:
            if self.rejected:
                raise InputError(f"a rejection in {self.key} needs a box")
            return
        try:
            x0, y0, x1, y1 = box = tuple(map(float, self.box))
        except (TypeError, ValueError):
            raise InputError(f"a box is four numbers, x0, y0, x1, y1, not {self.box!r}") from None
        if not all(map(math.isfinite, box)):
            raise InputError(f"the box {box} of {self.key} is not finite")
        if self.name is None:
            raise InputError(f"the box {box} of {self.key} has no label; give it one")
        object.__setattr__(self, "box", (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))

    @property
    def key(self) -> str:
        """The name that the photo goes by."""
        return f"#{self.image}" if isinstance(self.image, int) else os.fspath(self.image)


def plain_name(name: object) -> str:
    """On one line, and composed, so that names which look alike are alike."""
    if not (plain := normalize("NFC", " ".join(str(name).split()))):
        raise InputError("a name is empty; give it some text")
    return plain


def marked(labels: Sequence[Label], complete: bool) -> list[Label]:
    """One photo's labels as complete or not. A name without a box shows that they are not."""
    complete &= not any(each.name and not each.box for each in labels)
    return [replace(each, complete=complete) for each in labels]
