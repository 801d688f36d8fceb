"""One run from a folder to a model, its findings and their page."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.repeats import each_warning_once
from pgmm._runtime.turns import exclusive
from pgmm.curation.corrections import corrected
from pgmm.curation.gallery import gallery
from pgmm.detection.catalogue import Catalogue
from pgmm.detection.coco import to_coco
from pgmm.detection.found import found_lines, read_found
from pgmm.detection.records import Detection
from pgmm.features.extraction import list_images
from pgmm.grammar.estimator import GrammarModel
from pgmm.io.storage import check_writable, make_folder, write_text
from pgmm.labels.matching import match_labels, placed
from pgmm.labels.reading import GivenLabels, read_labels

FILES = MODEL, FOUND, COCO, PAGE = "model.pgmm", "found.jsonl", "coco.json", "report.html"
DOUBTFUL = 0.05  # the least probability of an object that is kept for the page's slider


@dataclass(frozen=True, eq=False)
class Discovery:
    """A model, and what it found in its own photos. ``folder`` holds their files."""

    model: GrammarModel
    records: list[Detection]
    folder: Path


@exclusive()
def discover(
    images: Any,
    folder: PathName,
    *,
    labels: GivenLabels | None = None,
    encoding: str | None = None,
    min_probability: float = 0.5,
    progress: Progress = silent,
    **arguments: Any,
) -> Discovery:
    """Learn, detect, and write model.pgmm, found.jsonl, coco.json and report.html.

    Args:
        images: paths of photos and folders.
        labels, encoding: as for ``GrammarModel.fit``. Boxes also correct the findings.
        arguments: those of ``GrammarModel``. Without a start, ``features`` is ``"dinov2"``.
    """
    photos, folder = list_images(images), Path(folder)
    if not all(isinstance(photo, str) for photo in photos):
        raise InputError("discover takes files, which its page shows; GrammarModel takes arrays")
    if not 0 <= min_probability <= 1:
        raise InputError(f"min_probability must be from 0 to 1, not {min_probability}")
    given = None if labels is None else read_labels(labels, encoding)
    usual = {"grow": True} if arguments.get("start") else {"features": "dinov2"}
    model = GrammarModel(**usual | arguments)
    make_folder(folder)
    for name in FILES:
        check_writable(folder / name)
    with each_warning_once():
        model.fit(photos, labels=given, progress=progress).save(folder / MODEL)
        detector, least = model._fitted.detector, min(DOUBTFUL, min_probability)
        layered = detector.ownership is not None
        records = model.detect(
            photos,
            min_probability=least,
            min_further=least if layered else 0.5,  # SIFT searches again for each that reaches it
            masks=layered,
            progress=lambda _, done, total: progress("Finding objects", done, total),
        )
        by_photo = match_labels(given, [record.image for record in records]) if given else {}
        by_photo = {n: own for n, own in by_photo.items() if records[n].error is None}
        sizes = ((own, (records[n].width, records[n].height)) for n, own in by_photo.items())
        records = corrected(
            records, dict(zip(by_photo, placed(sizes), strict=True)), detector.catalogue
        )
        records = [_divided(record, min_probability) for record in records]
        _write(folder, records, model.category_names_, progress)
    return Discovery(model, records, folder)


def _divided(record: Detection, least: float) -> Detection:
    doubtful = [each for each in record.objects if each.probability < least]
    return replace(record.above(least), doubtful=doubtful)


def _write(
    folder: Path, records: Sequence[Detection], names: list[str], progress: Progress
) -> None:
    write_text(folder / FOUND, found_lines(records))
    write_text(folder / COCO, json.dumps(to_coco(records, names), allow_nan=False))
    gallery(records, folder / PAGE, progress=progress)


def follow_edit(path: Path, before: Catalogue, after: Catalogue, progress: Progress) -> bool:
    """Carry an edit of a model into the files that ``discover`` wrote beside it, if it did."""
    if path.name != MODEL or not all((path.parent / name).is_file() for name in FILES):
        return False
    records = read_found(path.parent / FOUND)
    for record in records:
        own = record.objects + record.doubtful
        known = all(each.group in range(len(before.of_group)) for each in own)
        if record.error is None and not (
            known and record.names == before.titles and own == before.shown(own)
        ):
            return False
    _write(path.parent, [after.applied(each, before) for each in records], after.titles, progress)
    return True
