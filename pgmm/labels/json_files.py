"""Labels in JSON: COCO's file for a whole set, and LabelMe's for one photo."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from globox import BoundingBox

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box
from pgmm.features.tables.frame import warn
from pgmm.labels.files import LabelFile, extent, flag, naming, rotated
from pgmm.labels.label import Label

WITHOUT_AREA = "point", "points", "line"  # LabelMe's shapes


def json_labels(file: LabelFile, text: str) -> list[Label] | None:
    """``None`` is for JSON of another kind."""
    with naming(file.path, "COCO or LabelMe JSON"):
        content = json.loads(text)
    if isinstance(content, dict) and "shapes" in content:
        with naming(file.path, "LabelMe's JSON"):
            return [*_labelme(file, content)]
    if isinstance(content, dict) and content.keys() & {"images", "annotations"}:
        with naming(file.path, "COCO JSON, with images, annotations and categories"):
            return [*_coco(file, content)]
    return None


def _labelme(file: LabelFile, content: Mapping[str, Any]) -> Iterator[Label]:
    size = content.get("imageWidth"), content.get("imageHeight")
    yield (photo := file.photo("LabelMe", content["imagePath"], size))
    for shape in content["shapes"]:
        if (kind := shape.get("shape_type")) in WITHOUT_AREA:
            warn(f"{file.root}: a shape of the type {kind} has no box, and is left out")
            continue
        box = BoundingBox.from_labelme(shape).ltrb
        if kind == "circle":  # its centre, and a point on it
            (x, y), radius = shape["points"][0], math.dist(*shape["points"])
            box = x - radius, y - radius, x + radius, y + radius
        hard = flag("difficult", shape.get("difficult"))
        yield replace(photo, name=shape["label"], box=box, difficult=hard)


def _coco(file: LabelFile, content: Mapping[str, Any]) -> Iterator[Label]:
    """``rejections`` is the review page's addition. Other readers pass over it."""
    photos = {
        number: file.photo("COCO", each["file_name"], (each.get("width"), each.get("height")))
        for number, each in _by_id(content, "images", "file_name").items()
    }
    if "rejections" in content:  # it holds only what someone looked at
        for each in content["images"]:
            photo, complete = photos[str(each["id"])], flag("complete", each.get("complete"))
            origin = photo.origin._replace(original=each.get("digest") and str(each["digest"]))
            photos[str(each["id"])] = replace(photo, complete=complete, origin=origin)
    categories, annotations = _by_id(content, "categories", "name"), content["annotations"]
    yield from photos.values()
    # Tools that paint masks mark each as a crowd, since COCO gives only crowds run lengths.
    painted = all(_is_mask(each) and _is_crowd(each) for each in annotations)
    for rejected, group in enumerate([annotations, content.get("rejections", ())]):
        for each in group:
            for key, known in ("image_id", photos), ("category_id", categories):
                if str(each[key]) not in known:
                    raise InputError(
                        f"an annotation has the {key} {each[key]!r}, which is not listed"
                    )
            single = _is_mask(each) and (painted or "occluded" in (each.get("attributes") or ()))
            category, box = categories[str(each["category_id"])], _coco_box(each)
            gone = flag("dropped", category.get("dropped")) and not rejected
            if box or not gone:
                yield replace(
                    photos[str(each["image_id"])],
                    name=category["name"],
                    box=box,
                    rejected=bool(rejected),
                    difficult="pgmm" in content and flag("difficult", each.get("difficult")),
                    dropped=gone or flag("dropped", each.get("dropped")),
                    crowd=_is_crowd(each) and not single,
                )


def _by_id(content: Mapping[str, Any], group: str, key: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in content[group]:
        if (first := found.setdefault(str(each["id"]), each)[key]) != each[key]:
            raise InputError(
                f"the {group} {first!r} and {each[key]!r} have the same id, {each['id']}, so their "
                "labels cannot be told apart; give the files that were joined, each as --labels"
            )
    return found


def _is_crowd(annotation: Mapping[str, Any]) -> bool:
    return flag("iscrowd", annotation.get("iscrowd"))


def _is_mask(annotation: Mapping[str, Any]) -> bool:
    return isinstance(annotation.get("segmentation"), dict)


def _coco_box(annotation: Mapping[str, Any]) -> Box | None:
    if sides := annotation.get("bbox"):
        x, y, width, height = map(float, sides)
        attributes = annotation.get("attributes")  # where CVAT keeps a rotation
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
        return rotated(BoundingBox.ltwh_to_ltrb((x, y, width, height)), float(degrees or 0))
    if _is_mask(annotation):
        raise InputError("an annotation has a mask and no bbox; export it with its boxes")
    outlines = annotation.get("segmentation") or ()
    points = [complex(*own[n : n + 2]) for own in outlines for n in range(0, len(own), 2)]
    return extent(points) if points else None
