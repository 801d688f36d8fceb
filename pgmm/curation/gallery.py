"""The page of findings: as a report that needs no other file, or for ``pgmm review`` to serve."""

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

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.work import map_tasks
from pgmm.curation.index import Index
from pgmm.curation.run_labels import load_store
from pgmm.curation.store import Store
from pgmm.curation.view import View
from pgmm.detection.coco import category_names
from pgmm.detection.found import Findings, folder_of, photo_of, read_found
from pgmm.detection.records import Detection
from pgmm.features.images.decoding import UnreadablePhotoError, decode
from pgmm.io.escaping import visible
from pgmm.io.storage import check_writable, write_text
from pgmm.labels.matching import warn_of

PIXELS = 2e8  # of all the copies together, which is about 40 MB
LEAST_SIDE, MOST_SIDE, QUALITY = 128, 560, 70
SCRIPTS = "shared", "report", "server", "dialogs", "lists", "photo", "main"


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
    readable = [record for record in records if record.error is None]
    store = load_store(None, readable, category_names(readable))
    copies = small_copies(records, folder_of(found), Path(path).parent, progress)
    write_text(path, report_text(records, store, copies))


def page_key(findings: bytes) -> str:
    """What a report names its findings by, from their text."""
    return hashlib.sha256(findings).hexdigest()[:20]


def page_text(content: dict[str, Any] | None = None) -> str:
    """A report of this content, or else the page that asks its server."""
    page, style, *scripts = (
        (files("pgmm") / "data" / name).read_text("utf-8")
        for name in ("page.html", "page.css", *(f"page-{each}.js" for each in SCRIPTS))
    )
    template = jinja2.Environment(autoescape=True).from_string(page)
    return template.render(content=content, script="\n".join(scripts), style=style)


def report_text(
    records: Sequence[Detection], store: Store, copies: Sequence[dict[str, Any]], key: str = ""
) -> str:
    """``copies`` are those of ``small_copies``, and ``key`` is that of ``page_key``."""
    view = View(index := Index.of_records(records), store)
    numbers = sorted(index.numbers.values())
    photos = [view.photo(n, details=True) | copies[n] | {"key": str(n)} for n in numbers]
    return page_text({"key": key, "overview": view.overview(0), "photos": photos})


def small_copies(
    records: Sequence[Detection], found_in: Path | None, home: Path, progress: Progress
) -> list[dict[str, Any]]:
    """For each readable photo, with the way to the original from a page in the folder ``home``."""
    usable = [record for record in records if record.error is None]
    side = int(np.clip((PIXELS / max(len(usable), 1) / 0.75) ** 0.5, LEAST_SIDE, MOST_SIDE))
    copies: list[dict[str, Any]] = []
    for own in map_tasks(partial(_copy, side, found_in and found_in.absolute(), home), usable):
        progress("Writing the report", len(copies), len(usable))
        copies.append(own)
    blank = [visible(r.image) for r, own in zip(usable, copies, strict=True) if not own["copy"]]
    warn_of(blank, "photos are lost or have changed, and are blank in the page")
    return copies


def as_jpeg(pixels: Array, side: int, quality: int = QUALITY) -> bytes:
    """With at most so many pixels a side."""
    zoom = min(side / max(pixels.shape[:2]), 1)
    size = [max(round(zoom * length), 1) for length in pixels.shape[1::-1]]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)[..., ::-1]
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _copy(side: int, found_in: Path | None, home: Path, record: Detection) -> dict[str, Any]:
    try:
        path, content = photo_of(record, found_in)
        copy = base64.b64encode(as_jpeg(decode(content), side)).decode()
    except UnreadablePhotoError:
        return {"copy": None, "link": None}  # its findings are still listed, on a blank tile
    way = Path(os.path.relpath(os.path.realpath(path), home.resolve())).as_posix()
    return {"copy": copy, "link": "./" + quote(os.fsencode(way))}
