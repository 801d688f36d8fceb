"""Findings as a data set. The photos are only read."""

import io
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import yaml
from PIL import ExifTags, Image

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.work import map_tasks
from pgmm.curation.file_names import FileNames
from pgmm.detection.coco import category_names, to_coco
from pgmm.detection.found import Findings, read_found
from pgmm.detection.records import Detection
from pgmm.features.images.decoding import UnreadablePhotoError, decode, opened
from pgmm.features.images.files import read_bytes
from pgmm.io.escaping import visible
from pgmm.io.pictures import write_picture
from pgmm.io.storage import make_folder, writing
from pgmm.labels.label import SOURCES

NOTHING = "nothing found"  # a folder


class _Photo(NamedTuple):
    """``content`` is a JPEG or PNG file that every reader shows as the boxes expect."""

    record: Detection
    stem: str
    suffix: str
    content: bytes
    pixels: Array


class _Folder(NamedTuple):
    path: Path
    names: Sequence[str]
    folders: Sequence[str]  # for each category, and last for none

    def file(self, *steps: str) -> Path:
        (path := self.path.joinpath(*steps)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def copy(self, photo: _Photo, folder: str) -> str:
        self.file(folder, photo.stem + photo.suffix).write_bytes(photo.content)
        return f"{folder}/{photo.stem}{photo.suffix}"


def _yolo(out: _Folder, photo: _Photo) -> list[str]:
    sides, lines = (photo.record.width, photo.record.height), []
    for each in photo.record.objects:
        corners = np.reshape(each.box, (2, 2)) / sides
        numbers = (f"{value:.6f}" for value in (*corners.mean(0), *np.ptp(corners, axis=0)))
        lines.append(f"{each.category} {' '.join(numbers)}\n")
    out.file("labels", f"{photo.stem}.txt").write_text("".join(lines))
    return [out.copy(photo, "images")]


def _voc(out: _Folder, photo: _Photo) -> list[str]:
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


def _crops(out: _Folder, photo: _Photo) -> list[str]:
    written = []
    for number, each in enumerate(photo.record.objects, 1):
        x0, y0, x1, y1 = (max(round(side), 0) for side in each.box)
        written.append(f"{out.folders[each.category]}/{photo.stem}.{number}{photo.suffix}")
        write_picture(
            out.file(written[-1]), photo.pixels[min(y0, y1 - 1) : y1, min(x0, x1 - 1) : x1]
        )
    return written


def _folders(out: _Folder, photo: _Photo) -> list[str]:
    shown = sorted({each.category for each in photo.record.objects}) or [-1]
    return [out.copy(photo, out.folders[category]) for category in shown]


WRITERS: dict[str, Callable[[_Folder, _Photo], list[str]]] = {
    "coco": lambda out, photo: [out.copy(photo, "images")],
    "yolo": _yolo,
    "voc": _voc,
    "crops": _crops,
    "folders": _folders,
}


def export(
    found: Findings,
    folder: PathName,
    format: str = "coco",
    *,
    min_probability: float = 0.5,
    encoding: str | None = None,
    progress: Progress = silent,
) -> dict[str, int]:
    """Write a data set into a new or empty folder, and count its photos, objects and categories.

    Args:
        found: the records of ``detect``, or the file that it or ``discover`` wrote.
        format: ``"coco"``, ``"yolo"``, ``"voc"``, ``"crops"`` or ``"folders"``.
        encoding: that of the file.
    """
    if format not in WRITERS:
        raise InputError(f"format must be one of {[*WRITERS]}, not {format!r}")
    if not 0 <= min_probability <= 1:
        raise InputError(f"min_probability must be from 0 to 1, not {min_probability}")
    records = [record for record in read_found(found, encoding) if record.error is None]
    names, stems, safe = category_names(records), FileNames(), FileNames()
    records = [replace(r, objects=r.objects + r.doubtful).above(min_probability) for r in records]
    tasks = [(record, stems(Path(record.image).stem)) for record in records]
    kept, sources = list[Detection](), dict[str, str]()
    with _new_folder(Path(folder)) as path:
        out = _Folder(path, names, [*map(safe, [*names, NOTHING])])
        written = map_tasks(partial(_write, WRITERS[format], out), tasks)
        for done, (record, files) in enumerate(zip(records, written, strict=True), 1):
            progress("Exporting", done, len(records))
            if isinstance(files, UnreadablePhotoError):
                warnings.warn(f"skipped {record.image}: {files}", PgmmWarning, stacklevel=2)
                continue
            kept.append(replace(record, image=Path(files[0]).name if files else record.image))
            sources |= dict.fromkeys(files, os.path.abspath(record.image))
        if not kept:
            raise InputError(
                "none of the photos can be read; their paths are as they were given, so run this "
                "in the folder where they were found"
            )
        _describe(out, format, kept)
        out.file(SOURCES).write_text(json.dumps(sources, indent=0))
    objects = sum(len(record.objects) for record in kept)
    return {"photos": len(kept), "objects": objects, "categories": len(names)}


def _write(
    writer: Callable[[_Folder, _Photo], list[str]], out: _Folder, task: tuple[Detection, str]
) -> list[str] | UnreadablePhotoError:
    record, stem = task
    try:
        pixels = decode(content := read_bytes(record.image))
    except UnreadablePhotoError as error:
        return error
    if pixels.shape[1::-1] != (record.width, record.height):
        return UnreadablePhotoError("has another size than when its objects were found")
    with opened(io.BytesIO(content)) as frame:
        kind = frame.format if isinstance(frame, Image.Image) else "TIFF"
        plain = kind in ("JPEG", "PNG") and frame.mode in ("RGB", "L")
        plain = plain and frame.getexif().get(ExifTags.Base.Orientation, 1) == 1
    lossy = kind not in ("PNG", "BMP", "GIF")
    if not plain:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG" if lossy else "PNG", quality=95)
        content = file.getvalue()
    return writer(out, _Photo(record, stem, ".jpg" if lossy else ".png", content, pixels))


def _describe(out: _Folder, format: str, records: list[Detection]) -> None:
    if format == "coco":
        out.file("annotations.json").write_text(json.dumps(to_coco(records, out.names)))
    elif format == "yolo":
        described = {"train": "images", "val": "images", "names": dict(enumerate(out.names))}
        out.file("data.yaml").write_text(yaml.safe_dump(described, sort_keys=False))
        lines = "".join(f"{visible(name)}\n" for name in out.names)
        out.file("classes.txt").write_text(lines, "utf-8")
    elif format == "voc":
        stems = "".join(f"{Path(record.image).stem}\n" for record in records)
        out.file("ImageSets", "Main", "trainval.txt").write_text(stems, "utf-8")


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """It is filled under a hidden name, so a run that fails leaves no half of a data set."""
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder}: is not an empty folder; give a new one, or empty it")
        existed = folder.exists()
        make_folder(hidden := folder / f".{uuid.uuid4().hex}.part")
        try:
            yield hidden
            for entry in [*hidden.iterdir()]:
                entry.rename(folder / entry.name)
        finally:
            shutil.rmtree(hidden)
            if not (existed or any(folder.iterdir())):
                folder.rmdir()
