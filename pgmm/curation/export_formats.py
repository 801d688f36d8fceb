"""The layouts of an exported data set."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import yaml

from pgmm._runtime.arrays import Array
from pgmm.detection.coco import to_coco
from pgmm.detection.records import Detection
from pgmm.io.escaping import visible
from pgmm.io.pictures import write_picture


class ExportedPhoto(NamedTuple):
    """``content`` is a JPEG or PNG file that every reader shows as the boxes expect."""

    record: Detection
    stem: str
    suffix: str
    content: bytes
    pixels: Array


class Written(NamedTuple):
    """A photo's record, under its new name, and the pictures that were made of it."""

    record: Detection
    files: list[str]


class DataSet(NamedTuple):
    """Its folder, its categories' names, and those as names of folders."""

    path: Path
    names: Sequence[str]
    folders: Sequence[str]

    def file(self, *steps: str) -> Path:
        """A path in it, whose folder exists."""
        (path := self.path.joinpath(*steps)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def copy(self, photo: ExportedPhoto, folder: str) -> str:
        """Write the photo into one of its folders."""
        self.file(folder, photo.stem + photo.suffix).write_bytes(photo.content)
        return f"{folder}/{photo.stem}{photo.suffix}"


def _yolo(out: DataSet, photo: ExportedPhoto) -> list[str]:
    sides, lines = (photo.record.width, photo.record.height), []
    for each in photo.record.objects:
        corners = np.reshape(each.box, (2, 2)) / sides
        numbers = (f"{value:.6f}" for value in (*corners.mean(0), *np.ptp(corners, axis=0)))
        lines.append(f"{each.category} {' '.join(numbers)}\n")
    out.file("labels", f"{photo.stem}.txt").write_text("".join(lines))
    return [out.copy(photo, "images")]


def _voc(out: DataSet, photo: ExportedPhoto) -> list[str]:
    def add(parent: Element, **values: object) -> Element:
        for tag, value in values.items():
            SubElement(parent, tag).text = visible(value)
        return parent

    root = add(Element("annotation"), folder="JPEGImages", filename=photo.stem + photo.suffix)
    add(SubElement(root, "size"), width=photo.record.width, height=photo.record.height, depth=3)
    for each in photo.record.objects:
        x0, y0, x1, y1 = map(round, each.box)  # VOC counts pixels from 1
        own = add(SubElement(root, "object"), name=out.names[each.category], pose="Unspecified")
        sides = {"xmin": x0 + 1, "ymin": y0 + 1, "xmax": max(x1, x0 + 1), "ymax": max(y1, y0 + 1)}
        add(SubElement(add(own, truncated=0, difficult=0), "bndbox"), **sides)
    indent(root)
    ElementTree(root).write(out.file("Annotations", f"{photo.stem}.xml"), "utf-8")
    return [out.copy(photo, "JPEGImages")]


def _crops(out: DataSet, photo: ExportedPhoto) -> list[str]:
    written = []
    for number, each in enumerate(photo.record.objects, 1):
        x0, y0, x1, y1 = (max(round(side), 0) for side in each.box)
        written.append(f"{out.folders[each.category]}/{photo.stem}.{number}{photo.suffix}")
        write_picture(
            out.file(written[-1]), photo.pixels[min(y0, y1 - 1) : y1, min(x0, x1 - 1) : x1]
        )
    return written


def _folders(out: DataSet, photo: ExportedPhoto) -> list[str]:
    shown = sorted({each.category for each in photo.record.objects})
    return [out.copy(photo, out.folders[category]) for category in shown]


WRITERS: dict[str, Callable[[DataSet, ExportedPhoto], list[str]]] = {
    "coco": lambda out, photo: [out.copy(photo, "images")],
    "yolo": _yolo,
    "voc": _voc,
    "crops": _crops,
    "folders": _folders,
}


def describe(out: DataSet, format: str, splits: Mapping[str, Sequence[Written]]) -> None:
    """Write the files that speak of the whole set, and that list the photos of each split."""

    def write_lines(lines: Sequence[str], *steps: str) -> None:
        out.file(*steps).write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="")

    every = sorted((each for own in splits.values() for each in own), key=lambda each: each.files)
    if format == "coco":
        whole = to_coco([each.record for each in every], out.names)
        out.file("annotations.json").write_text(json.dumps(whole))
        for name, own in splits.items():
            files = {each.record.image for each in own}
            images = {e["id"]: e for e in whole["images"] if e["file_name"] in files}
            annotations = [each for each in whole["annotations"] if each["image_id"] in images]
            part = whole | {"images": [*images.values()], "annotations": annotations}
            out.file(f"{name}.json").write_text(json.dumps(part))
    elif format == "voc":
        for name, own in {**splits, "trainval": every}.items():
            stems = [Path(each.record.image).stem for each in own]
            write_lines(stems, "ImageSets", "Main", f"{name}.txt")
    else:
        for name, own in splits.items():  # trainers take "./" for the list's own folder
            write_lines([f"./{file}" for each in own for file in each.files], f"{name}.txt")
    if format == "yolo":
        described = {name: f"{name}.txt" for name in splits} | {"names": dict(enumerate(out.names))}
        out.file("data.yaml").write_text(yaml.safe_dump(described, sort_keys=False))
        write_lines([*map(visible, out.names)], "classes.txt")
