"""The records that detection returns. Coordinates are pixels of the photo as a viewer shows it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pgmm.features.attributed import Box


@dataclass(frozen=True)
class Part:
    """An observed node, and the disc of the feature that it is matched to."""

    node: int
    x: float
    y: float
    radius: float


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
    """A best parse, with a box around the whole object, within the photo."""

    category: int
    aspect: int
    score: float
    probability: float
    box: Box
    pose: Pose
    parts: list[Part]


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

    def above(self, probability: float) -> "Detection":
        """The same record, with only the objects at or above ``probability``."""
        return replace(self, objects=[o for o in self.objects if o.probability >= probability])

    def to_dict(self) -> dict[str, Any]:
        """The record that ``pgmm detect`` writes."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        return {name: value for name, value in asdict(self).items() if name != "error"}
