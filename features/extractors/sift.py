"""The default extractor: Kadir-Brady regions with SIFT descriptors."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Features
from pgmm.features.extractors.descriptor import DIMENSIONS, describe
from pgmm.features.extractors.orientation import dominant_orientations
from pgmm.features.extractors.saliency import LARGEST_RADIUS, salient_regions
from pgmm.features.extractors.views import with_frame_shrunk
from pgmm.features.images.frames import tilted_image, working_image

REVISION = 1  # as that of the cache, for these features alone
MOST_FEATURES, MOST_PIXELS, WIDEST = 1_000_000, 50_000_000, 100


@dataclass(frozen=True, kw_only=True)
class KadirBradySift:
    """Salient discs, described by the square roots of their normalised SIFT histograms.

    Attributes:
        oriented: assign orientations, and describe each region relative to its own. A picture
            that lies tilted on plain padding is then taken without that.
        count: the most features in a photo.
        pixels: the area of the working image.
        min_radius: the smallest disc, in working pixels.
        max_radius: the largest disc.
        overlap: discs nearer than this many radii in place and size count as one.
        context: the width of the descriptor's window, in diameters of the disc.
        gamma: the power of the grey levels that the detector sees. Below 1 it opens up shadows.
    """

    oriented: bool = False
    count: int = 600
    pixels: int = 60_000
    min_radius: float = 6.0
    max_radius: float = 28.0
    overlap: float = 0.6
    context: float = 2.0
    gamma: float = 0.6

    zoom: ClassVar[int] = 5

    def __post_init__(self) -> None:
        if not 2 <= self.min_radius <= self.max_radius <= LARGEST_RADIUS:
            raise InputError(
                f"radii must satisfy 2 <= min_radius <= max_radius <= {LARGEST_RADIUS}, "
                f"not {self.min_radius} and {self.max_radius}"
            )
        if min(self.count, self.pixels, self.overlap, self.context, self.gamma) <= 0:
            raise InputError(f"the settings must be positive in {self}")
        if self.count > MOST_FEATURES or self.pixels > MOST_PIXELS or self.context > WIDEST:
            raise InputError(
                f"count, pixels and context can be at most {MOST_FEATURES}, {MOST_PIXELS} and "
                f"{WIDEST} in {self}"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return asdict(self)

    @property
    def provenance(self) -> dict[str, int]:
        """What the cache's key needs beside the settings."""
        return {"revision": REVISION}

    def zoomed(self) -> "KadirBradySift":
        """This extractor for a working image of ``zoom`` times the area."""
        count, pixels = self.zoom * self.count, self.zoom * self.pixels
        return replace(self, count=min(count, MOST_FEATURES), pixels=min(pixels, MOST_PIXELS))

    def mirrored(self, descriptors: Array) -> Array | None:
        """A mirror only reorders a histogram's rows, columns and directions."""
        if descriptors.shape[1] != DIMENSIONS:
            return None
        bins, directions = np.arange(DIMENSIONS).reshape(4, 4, 8), np.arange(8)
        order = bins[::-1, :, -directions] if self.oriented else bins[:, ::-1, 4 - directions]
        return descriptors[:, order.ravel()]

    def opposite(self, length: int) -> Array | None:
        """Reversed contrast turns each gradient round, and so swaps the bins of a histogram."""
        return np.arange(DIMENSIONS) ^ 4 if length == DIMENSIONS else None

    def __call__(self, photo: Array) -> Features:
        """Extract from 8-bit RGB pixels."""
        tilted = tilted_image(photo, self.pixels) if self.oriented else None
        grey, frame = tilted[:2] if tilted else working_image(photo, self.pixels)
        curve = np.rint(255 * np.linspace(0, 1, 256) ** self.gamma).astype(np.uint8)
        position, radius = salient_regions(
            curve[grey],
            count=self.count,
            min_radius=self.min_radius,
            max_radius=self.max_radius,
            overlap=self.overlap,
            room=tilted.room if tilted else None,
        )
        angle = np.zeros(len(radius))
        if self.oriented and len(radius):
            angle = dominant_orientations(grey, position, radius * self.context)
        descriptor = describe(grey, position, radius * self.context, angle)
        stretch = np.subtract(frame[2:], frame[:2]) / grey.shape[::-1]
        features = Features(
            position=position * stretch + frame[:2],
            radius=radius * np.sqrt(stretch.prod()),
            angle=angle,
            descriptor=descriptor,
            frame=frame,
            size=(photo.shape[1], photo.shape[0]),
        )
        return with_frame_shrunk(features, 1 / tilted.share) if tilted else features
