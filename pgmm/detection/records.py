"""The records that detection returns. Coordinates are pixels of the photo as a viewer shows it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pgmm.features.attributed import Box


@dataclass(frozen=True)
class Part:
    """An observed node, and the disc of the feature that it is matched to.

    With DINOv2, ``part`` numbers it in the same way in all the aspects of its category.
    """

    node: int
    x: float
    y: float
    radius: float
    part: int | None = None


@dataclass(frozen=True)
class Pose:
    """Where an aspect's template lies.

    Attributes:
        x, y: the mean position of its nodes.
        scale: their root-mean-square distance from there, in pixels.
        angle: how far it is turned, in degrees clockwise.
        mirrored: whether it is flipped left to right, before it is turned.
    """

    x: float
    y: float
    scale: float
    angle: float
    mirrored: bool = False


@dataclass(frozen=True)
class DetectedObject:
    """A best parse, with a box around the whole object, within the photo.

    ``mask``, if it was asked for, marks its pixels in COCO's run-length form.
    """

    category: int
    aspect: int
    score: float
    probability: float
    box: Box
    pose: Pose
    parts: list[Part]
    mask: dict[str, Any] | None = None


@dataclass(frozen=True)
class Detection:
    """The result for one photo. If it could not be read, only ``image`` and ``error`` apply.

    ``categories`` divides ``probability`` among the model's categories.
    """

    image: str
    width: int = 0
    height: int = 0
    score: float = 0.0
    probability: float = 0.0
    objects: list[DetectedObject] = field(default_factory=list)
    error: str | None = None
    categories: list[float] = field(default_factory=list)

    def above(self, probability: float, further: float = 0.0) -> "Detection":
        """With only the objects that reach ``probability``, and after the best also ``further``."""
        kept = [o for n, o in enumerate(self.objects) if n == 0 or o.probability >= further]
        return replace(self, objects=[o for o in kept if o.probability >= probability])

    def to_dict(self) -> dict[str, Any]:
        """The record that ``pgmm detect`` writes."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        return asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})
