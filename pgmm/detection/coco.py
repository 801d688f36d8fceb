"""Detections in the layout of the COCO data set."""

from collections.abc import Iterable, Sequence
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm.detection.label_map import unnamed
from pgmm.detection.records import Detection

MOST_CATEGORIES = 100_000


def category_names(records: Sequence[Detection], least: int = 0) -> list[str]:
    """The names in the model that made the records. Records of several models are refused."""
    named: dict[int, str] = {}
    for record in records:
        objects = record.objects + record.doubtful
        least = max(
            least, len(record.categories), len(record.names), *(o.category + 1 for o in objects)
        )
        own = dict(enumerate(record.names)) | {each.category: each.name for each in objects}
        for number, name in own.items():
            if name and named.setdefault(number, str(name)) != name:
                raise InputError(
                    f"category {number} is both {named[number]!r} and {name!r}; give the "
                    "findings of one model"
                )
    if least > MOST_CATEGORIES:
        raise InputError(f"a category has the number {least - 1}; give the findings of a model")
    return [named.get(number, unnamed(number)) for number in range(least)]


def to_coco(
    records: Iterable[Detection], categories: int | Sequence[str] | None = None
) -> dict[str, Any]:
    """JSON values that ``pycocotools.coco.COCO`` reads. Its ``annotations`` also suit ``loadRes``.

    An image's id is its place among the records, from 1, and unreadable ones are left out. A
    category's id is its number plus 1, and an annotation's ``score`` is the object's probability.
    An object with a mask has a ``segmentation``, and the ``area`` of that. ``categories`` is
    their least number, or their names.
    """
    records, least = [*records], categories if isinstance(categories, int) else 0
    names = categories if isinstance(categories, Sequence) else category_names(records, least)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, record in enumerate(records, 1):
        if record.error is not None:
            continue
        images.append(
            {
                "id": number,
                "file_name": record.image,
                "width": record.width,
                "height": record.height,
            }
        )
        for found in record.objects:
            x0, y0, x1, y1 = found.box
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": found.category + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": 0,
                    "score": found.probability,
                }
            )
            if found.mask:
                from pycocotools.mask import area

                annotations[-1] |= {"segmentation": found.mask, "area": int(area(found.mask))}
    return {
        "info": {"description": "Objects found by pgmm"},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": [
            {"id": kind + 1, "name": name, "supercategory": "object"}
            for kind, name in enumerate(names)
        ],
    }
