"""The records that detection returns. Coordinates are pixels of the photo as a viewer shows it."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from pgmm.features.attributed import Box
from pgmm.features.images.decoding import MOST_PIXELS

OBJECT_LISTS = "objects", "doubtful", "overruled"
OPTIONAL = "doubtful", "overruled", "labels", "complete", "reviewed"  # not written if empty
LISTED = 0.5  # the probability from which an object counts as reported
SLACK = 0.01  # pixels by which rounding may put a box outside its photo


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

    @classmethod
    def of_box(cls, box: Box) -> "Pose":
        """That of an object without a parse."""
        x0, y0, x1, y1 = box
        return cls((x0 + x1) / 2, (y0 + y1) / 2, ((x1 - x0) * (y1 - y0) / 6) ** 0.5, 0.0)


@dataclass(frozen=True)
class DetectedObject:
    """A best parse, with a box around the whole object, within the photo.

    ``mask``, if it was asked for, marks its pixels in COCO's run-length form. ``group`` is
    what edits of the model's categories go by. ``reviewed`` marks a box that a person gave or
    accepted.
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
    reviewed: bool = False


@dataclass(frozen=True)
class Detection:
    """The result for one photo. If it could not be read, only ``image`` and ``error`` apply.

    ``categories`` divides ``probability`` among the model's categories, and ``names`` names them.
    Only ``discover`` fills ``doubtful``, with the objects under its ``min_probability``, and
    ``labels``, with those that it was given for the photo. Those may be ``complete``.
    ``overruled`` keeps the findings that labels replace or that were dropped.

    ``digest`` identifies the photo's file by its content, and ``model`` the parameters that made
    the record. ``path`` is where the photo lay, if ``image`` is relative.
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
    complete: bool = field(default=False, kw_only=True)
    overruled: list[DetectedObject] = field(default_factory=list, kw_only=True, repr=False)
    digest: str | None = field(default=None, repr=False)
    model: str | None = field(default=None, repr=False)
    path: str | None = field(default=None, repr=False, compare=False)

    def above(self, probability: float, further: float = 0.0) -> "Detection":
        """With only the objects that reach ``probability``, and after the best also ``further``."""
        kept = [o for n, o in enumerate(self.objects) if n == 0 or o.probability >= further]
        return replace(self, objects=[o for o in kept if o.probability >= probability])

    def to_dict(self) -> dict[str, Any]:
        """The record that ``pgmm detect`` writes."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        return asdict(
            self,
            dict_factory=lambda pairs: {
                name: value
                for name, value in pairs
                if value is not None and (value or name not in OPTIONAL)
            },
        )

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Detection":
        """Undo ``to_dict``. Unknown fields are passed over, and impossible values are refused."""
        if "error" in plain:
            return cls(os.fspath(plain["image"]), error=str(plain["error"]))
        size = operator.index(plain["width"]), operator.index(plain["height"])
        _require(min(size) > 0 and math.prod(size) <= MOST_PIXELS, "the photo's size is impossible")
        lists = {key: [_object(each, size) for each in plain.get(key, ())] for key in OBJECT_LISTS}
        record: Detection = _made(cls, plain, image=os.fspath(plain["image"]), **lists)
        _require(_finite(record.score, *record.categories), "a score is not finite")
        _require(0 <= record.probability <= 1, "its probability is not from 0 to 1")
        texts = [*record.names, *filter(None, (record.digest, record.model, record.path))]
        _require(all(isinstance(each, str) for each in texts), "a name or a digest is not text")
        for label in record.labels:
            flags = isinstance(label["rejected"], bool) and isinstance(label["dropped"], bool)
            box = not label["box"] or _is_within(label["box"], size)
            _require(isinstance(label["name"], str) and flags and box, "a label is impossible")
        return record


def _made(kind: Any, values: Mapping[str, Any], **own: Any) -> Any:
    return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values} | own)


def _object(plain: Mapping[str, Any], size: tuple[int, int]) -> DetectedObject:
    pose, parts = _made(Pose, plain["pose"]), [_made(Part, part) for part in plain["parts"]]
    box = tuple(map(float, plain["box"]))
    found: DetectedObject = _made(DetectedObject, plain, box=box, pose=pose, parts=parts)
    numbers = [v for each in (pose, *parts) for v in vars(each).values() if v is not None]
    _require(_finite(found.score, found.aspect, *numbers), "an object's number is not finite")
    _require(0 <= found.probability <= 1, "an object's probability is not from 0 to 1")
    _require(_is_within(box, size), f"the box {box} is not within the photo")
    numbered = min(operator.index(found.category), operator.index(found.group or 0)) >= 0
    _require(numbered and isinstance(found.name or "", str), "an object's category is impossible")
    if found.mask:
        from pycocotools.mask import area

        fits = found.mask["size"] == [*size[::-1]] and isinstance(found.mask["counts"], str)
        _require(fits and area(found.mask) <= math.prod(size), "a mask does not fit the photo")
    return found


def _is_within(box: Sequence[float], size: tuple[int, int]) -> bool:
    x0, y0, x1, y1 = box
    return -SLACK <= x0 <= x1 <= size[0] + SLACK and -SLACK <= y0 <= y1 <= size[1] + SLACK


def _finite(*numbers: float) -> bool:
    return all(map(math.isfinite, numbers))


def _require(holds: bool, cause: str) -> None:
    if not holds:
        raise ValueError(cause)
