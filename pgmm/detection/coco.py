"""Detections in the layout of the COCO data set."""

from collections.abc import Iterable
from typing import Any

from pgmm.detection.records import Detection


def to_coco(records: Iterable[Detection], categories: int | None = None) -> dict[str, Any]:
    """JSON values that ``pycocotools.coco.COCO`` reads. Its ``annotations`` also suit ``loadRes``.

    An image's id is its place among the records, from 1, and unreadable ones are left out. A
    category's id is its number plus 1, and an annotation's ``score`` is the object's probability.
    An object with a mask has a ``segmentation``, and the ``area`` of that.
    """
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
        categories = max(categories or 0, len(record.categories))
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
            {"id": kind + 1, "name": f"category {kind}", "supercategory": "object"}
            for kind in range(categories or 0)
        ],
    }
