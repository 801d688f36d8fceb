"""Other views of a photo's features: a part of them, their mirror image, and a closer look."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Extractor, Features

LEAST_AREA, LEAST_FRAME = 4, 2  # of a photo that gets a closer look, in working images


@runtime_checkable
class Mirroring(Protocol):
    """An extractor that knows what its descriptors become in a mirror."""

    def mirrored(self, descriptors: Array) -> Array | None:
        """Those of the photo flipped left to right, or ``None`` if these are not its own."""


@runtime_checkable
class Reversible(Protocol):
    """An extractor whose descriptors are only reordered when dark and light change places."""

    def opposite(self, length: int) -> Array | None:
        """That order, or ``None`` if descriptors of this length are not its own."""


@runtime_checkable
class Zooming(Protocol):
    """An extractor that can work on ``zoom`` times its usual ``pixels``."""

    @property
    def pixels(self) -> int: ...

    @property
    def zoom(self) -> int: ...

    def zoomed(self) -> Extractor: ...


def selected(photo: Features, kept: Array | slice) -> Features:
    """Some of the features."""
    names = ["position", "radius", "angle", "descriptor"]
    names += [] if photo.salience is None else ["salience"]
    return replace(photo, **{name: getattr(photo, name)[kept] for name in names})


def mirror_of(extractor: Extractor, length: int) -> Callable[[Array], Array | None] | None:
    """What descriptors of this length become in a mirror, if the extractor knows."""
    if isinstance(extractor, Mirroring) and extractor.mirrored(np.ones((1, length))) is not None:
        return extractor.mirrored
    return None


def opposite_of(extractor: Extractor, length: int) -> Array | None:
    """How reversed contrast reorders descriptors of this length, if the extractor knows."""
    return extractor.opposite(length) if isinstance(extractor, Reversible) else None


def has_detail(photo: Features, extractor: Zooming) -> bool:
    """Whether the photo has the pixels for a closer look."""
    large = math.prod(photo.size) >= LEAST_AREA * extractor.pixels
    return large and photo.unit**2 >= LEAST_FRAME * extractor.pixels


def at_usual_density(photo: Features, extractor: Zooming) -> Features:
    """A closer look in a smaller frame, so that its sizes and its clutter are the usual ones."""
    return with_frame_shrunk(photo, extractor.zoom)


def with_frame_shrunk(photo: Features, times: float) -> Features:
    """The same features, in a frame with the same middle and so many times less area."""
    corners = photo.centre + (np.reshape(photo.frame, (2, 2)) - photo.centre) / times**0.5
    x0, y0, x1, y1 = corners.ravel().tolist()
    return replace(photo, frame=(x0, y0, x1, y1))
