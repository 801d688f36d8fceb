"""The records that detection returns. Coordinates are pixels of the photo as a viewer shows it."""

import operator
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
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

    ``mask``, if it was asked for, marks its pixels in COCO's run-length form. ``group`` is
    what edits of the model's categories go by.
    """

    category: int
    aspect: int
    score: float
    probability: float
    box: Box
    pose: Pose
    parts: list[Part]
    mask: dict[str, Any] | None = None
    name: str | None = None
    group: int | None = None


@dataclass(frozen=True)
class Detection:
    """The result for one photo. If it could not be read, only ``image`` and ``error`` apply.

    ``categories`` divides ``probability`` among the model's categories, and ``names`` names them.
    Only ``discover`` fills ``doubtful``, with the objects under its ``min_probability``, and
    ``labels``, with those that it was given for the photo.
    """

    image: str
    width: int = 0
    height: int = 0
    score: float = 0.0
    probability: float = 0.0
    objects: list[DetectedObject] = field(default_factory=list)
    error: str | None = None
    categories: list[float] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    doubtful: list[DetectedObject] = field(default_factory=list)
    labels: list[dict[str, Any]] = field(default_factory=list)

    def above(self, probability: float, further: float = 0.0) -> "Detection":
        """With only the objects that reach ``probability``, and after the best also ``further``."""
        kept = [o for n, o in enumerate(self.objects) if n == 0 or o.probability >= further]
        return replace(self, objects=[o for o in kept if o.probability >= probability])

    def to_dict(self) -> dict[str, Any]:
        """The record that ``pgmm detect`` writes."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        plain = asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})
        return {
            name: value
            for name, value in plain.items()
            if value or name not in ("doubtful", "labels")
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Detection":
        """The reverse. Fields that it does not know are passed over."""

        def made(kind: Any, values: Mapping[str, Any], **own: Any) -> Any:
            return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values} | own)

        def one(each: Mapping[str, Any]) -> Any:
            x0, y0, x1, y1 = map(float, each["box"])
            pose, parts = made(Pose, each["pose"]), [made(Part, part) for part in each["parts"]]
            if not (
                operator.index(each["category"]) >= 0
                and 0 <= each["probability"] <= 1
                and x0 <= x1
                and y0 <= y1
            ):
                raise ValueError("an object's category, probability or box is impossible")
            return made(DetectedObject, each, box=(x0, y0, x1, y1), pose=pose, parts=parts)

        lists = {name: [*map(one, plain.get(name, ()))] for name in ("objects", "doubtful")}
        return made(cls, plain, image=os.fspath(plain["image"]), **lists)  # type: ignore[no-any-return]
