"""Attributed features (paper, section III-A), and what an extractor of them provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Features:
    """The features x_i = (z_i, θ_i, A_i) of one photo, in its pixels, with y downwards.

    Attributes:
        position: centres, ``(features, 2)``. The photo's top left corner is (0, 0).
        radius: sizes, ``(features,)``.
        angle: orientations in radians, from the x axis towards the y axis; zero if upright.
        descriptor: appearance, ``(features, dimensions)``.
        frame: ``(x0, y0, x1, y1)``, the area that was searched.
        size: ``(width, height)`` of the whole photo.
        thumbnail: what copies of the photo are known by. pgmm adds it.
        salience: how much each of a dense extractor's features stands out, in any positive unit.
    """

    position: Array
    radius: Array
    angle: Array
    descriptor: Array
    frame: Box
    size: tuple[int, int]
    thumbnail: Array | None = field(default=None, repr=False)
    salience: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        arrays = (self.position, self.radius, self.angle, self.descriptor)
        shapes = [array.shape for array in arrays]
        count = len(self.radius)
        if shapes != [(count, 2), (count,), (count,), (count, self.descriptor.shape[-1])]:
            raise InputError(
                "position, radius, angle and descriptor must have shapes (n, 2), (n,), (n,) "
                f"and (n, d), not {shapes}"
            )
        if not all(np.isfinite(array).all() for array in arrays) or (self.radius <= 0).any():
            raise InputError("features must be finite numbers, with positive radii")
        if self.salience is not None and not (
            self.salience.shape == (count,) and np.isfinite(self.salience).all()
        ):
            raise InputError(f"salience must be {count} finite numbers, one for each feature")
        if not (self.frame[2] > self.frame[0] and self.frame[3] > self.frame[1]):
            raise InputError(f"the frame must be (x0, y0, x1, y1) with an area, not {self.frame}")

    def __len__(self) -> int:
        return len(self.radius)

    @property
    def centre(self) -> Array:
        """The middle of the frame, which is the origin of the model's coordinates."""
        return np.reshape(self.frame, (2, 2)).mean(axis=0)  # type: ignore[no-any-return]

    @property
    def unit(self) -> float:
        """The square root of the frame's area, which is the model's unit of length."""
        x0, y0, x1, y1 = self.frame
        return float(np.sqrt((x1 - x0) * (y1 - y0)))


@runtime_checkable
class Extractor(Protocol):
    """Turns a photo into features. It is called from several threads at once."""

    @property
    def oriented(self) -> bool:
        """Whether the features have orientations, and descriptors that turn with them."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Everything that affects the result, as JSON values. It is part of the cache key."""

    def __call__(self, photo: Array) -> Features:
        """Extract from 8-bit RGB pixels of shape ``(height, width, 3)``."""
