"""The page in which findings are looked through, named and corrected. It needs no other file."""

import base64
import hashlib
import os
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import jinja2
import numpy as np

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.work import map_tasks
from pgmm.detection.coco import category_names
from pgmm.detection.drawing import outlines_of
from pgmm.detection.found import Findings, folder_of, found_lines, photo_of, read_found
from pgmm.detection.label_map import unnamed
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.images.decoding import UnreadablePhotoError, decode
from pgmm.io.escaping import visible
from pgmm.io.storage import check_writable, write_text
from pgmm.labels.matching import warn_of

PIXELS = 2e8  # of all the copies together, which is about 40 MB
LEAST_SIDE, MOST_SIDE, QUALITY = 128, 560, 70


def gallery(found: Findings, path: PathName, *, progress: Progress = silent) -> None:
    """Write the page for these records, or for a file of them.

    It holds a small copy of each photo. Its large view shows the original, while that is in reach.
    """
    records = read_found(found)
    photos = (each for record in records for each in (record.image, record.path) if each)
    inputs = [*photos, *([found] if isinstance(found, str | os.PathLike) else [])]
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise InputError(
            f"{os.fspath(path)}: is one of the photos, or their findings; choose another file"
        )
    check_writable(path)
    write_text(path, page_text(records, folder_of(found), Path(path).parent, progress))


def page_key(findings: bytes) -> str:
    """What a browser keeps the edits under, from the text of the findings."""
    return hashlib.sha256(findings).hexdigest()[:20]


def page_text(
    records: Sequence[Detection], found_in: Path | None, home: Path, progress: Progress
) -> str:
    """The page that will lie in the folder ``home``, of findings that lie in ``found_in``."""
    if not (usable := [record for record in records if record.error is None]):
        raise InputError("there is no readable photo to show; give the records of some")
    side = int(np.clip((PIXELS / len(usable) / 0.75) ** 0.5, LEAST_SIDE, MOST_SIDE))
    photos: list[dict[str, Any]] = []
    for photo in map_tasks(
        partial(_photo, side, found_in and found_in.absolute(), home.resolve()), usable
    ):
        progress("Writing the report", len(photos), len(usable))
        photos.append(photo)
    blank = [photo["shown"] for photo in photos if photo["copy"] is None]
    warn_of(blank, "photos are lost or have changed, and are blank in the page")
    content = {
        "key": page_key(found_lines(records).encode()),
        "categories": [
            {"title": title, "named": title != unnamed(number)}
            for number, title in enumerate(category_names(usable))
        ],
        "photos": photos,
        "unread": [visible(f"{each.image}: {each.error}") for each in records if each.error],
    }
    page, script, style = (
        (files("pgmm") / "data" / f"gallery.{kind}").read_text("utf-8")
        for kind in ("html", "js", "css")
    )
    template = jinja2.Environment(autoescape=True).from_string(page)
    return template.render(content=content, script=script, style=style)


def _photo(side: int, found_in: Path | None, home: Path, record: Detection) -> dict[str, Any]:
    copy, way = None, ""
    try:
        path, content = photo_of(record, found_in)
        pixels, way = (
            decode(content),
            Path(os.path.relpath(os.path.realpath(path), home)).as_posix(),
        )
        zoom = min(side / max(pixels.shape[:2]), 1)
        size = [max(round(zoom * length), 1) for length in pixels.shape[1::-1]]
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)[..., ::-1]
        jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]
        copy = base64.b64encode(jpeg.tobytes()).decode()
    except UnreadablePhotoError:
        pass  # its findings are still listed, on a blank tile
    return {
        "path": record.image,
        "shown": visible(record.image),
        "link": "./" + quote(os.fsencode(way)),
        "size": [record.width, record.height],
        "copy": copy,
        "labels": record.labels,
        "objects": [*map(_object, record.objects + record.doubtful)],
    }


def _object(found: DetectedObject) -> dict[str, Any]:
    return {
        "category": found.category,
        "chance": found.probability,
        "box": [round(side, 1) for side in found.box],
        "parts": [
            [
                each.node if each.part is None else each.part,
                *map(round, (each.x, each.y, each.radius)),
            ]
            for each in found.parts
        ],
        "outline": [each.ravel().tolist() for each in outlines_of(found)],
    }
