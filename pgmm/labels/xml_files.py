"""Labels in XML: PASCAL VOC's file for one photo, and CVAT's for a whole set."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any
from xml.etree import ElementTree

from globox import BoundingBox

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box
from pgmm.features.tables.frame import warn
from pgmm.features.tables.text import opened
from pgmm.labels.files import LabelFile, extent, flag, naming, rotated
from pgmm.labels.label import Label

DECLARED = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf-?(?:8|16))([\w.-]+)""", re.IGNORECASE)


def xml_labels(file: LabelFile) -> list[Label] | None:
    """``None`` is for XML of another kind."""
    with opened(file.path) as stream:
        declared = DECLARED.match(start := stream.read(200))
    wide = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = file.text(declared[1].decode() if declared else "utf-16" if wide else "utf-8")
    with naming(file.path, "a VOC or CVAT annotation"):
        if "<!ENTITY" in text:
            raise InputError("defines entities, which can expand without limit; write them out")
        root = ElementTree.fromstring(text.lstrip())
        read = {"annotation": _voc, "annotations": _cvat}.get(root.tag)
        return None if read is None else [*read(file, root)]


def _voc(file: LabelFile, root: Any) -> Iterator[Label]:
    """VOC counts pixels from 1. Tools often leave a stale ``filename``, so the file's own leads."""
    own, stated = file.path.name.removesuffix(".gz")[:-4], root.findtext("filename", "").strip()
    size = root.findtext("size/width"), root.findtext("size/height")
    same = PureWindowsPath(stated).stem == own
    photo = file.photo("VOC", PureWindowsPath(stated).name if same else own, size)
    yield (photo := replace(photo, origin=photo.origin._replace(stated="" if same else stated)))
    for each in root.findall("object"):
        if (sides := each.find("bndbox")) is None:
            raise InputError("an object has no bndbox; export upright boxes, as VOC has them")
        for low, high in ((sides.find(f"{axis}min"), sides.find(f"{axis}max")) for axis in "xy"):
            low.text, high.text = sorted([low.text, high.text], key=float)
        box = BoundingBox.from_xml(each)
        degrees = each.findtext("attributes/attribute[name='rotation']/value")  # from CVAT
        yield replace(
            photo,
            name=box.label,
            box=rotated((box.xmin - 1, box.ymin - 1, box.xmax, box.ymax), float(degrees or 0)),
            difficult=flag("difficult", each.findtext("difficult")),
        )


def _cvat(file: LabelFile, root: Any) -> Iterator[Label]:
    if root.find("track") is not None:
        raise InputError("holds the tracks of a video; export it as `CVAT for images`")
    for image in root.iter("image"):
        size = image.get("width"), image.get("height")
        yield (photo := file.photo("CVAT", image.attrib["name"], size))
        for shape in image:
            if (box := _cvat_box(shape)) or shape.tag == "tag":
                hard = flag("difficult", shape.findtext("attribute[@name='difficult']"))
                yield replace(photo, name=shape.attrib["label"], box=box, difficult=hard)
            else:
                warn(f"{file.path}: a shape of the type {shape.tag} has no box, and is left out")


def _cvat_box(shape: Any) -> Box | None:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        for low, high in ("xtl", "xbr"), ("ytl", "ybr"):
            shape.attrib |= zip((low, high), map(str, sorted(numbers(low, high))), strict=True)
        return rotated(BoundingBox.from_cvat(shape).ltrb, degrees)
    if shape.tag == "polygon":
        points = (point.split(",") for point in shape.attrib["points"].split(";"))
        return extent(complex(float(x), float(y)) for x, y in points)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return BoundingBox.ltwh_to_ltrb((left, top, width, height))
    if shape.tag == "ellipse":
        (x, y, a, b), angle = numbers("cx", "cy", "rx", "ry"), math.radians(degrees)
        cos, sin = math.cos(angle), math.sin(angle)
        sides = 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos)
        return BoundingBox.xywh_to_ltrb((x, y, *sides))
    return None
