"""How well a model tells photos with the object from those without, and where it looks."""

import warnings
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm.detection.boxes import Boxes
from pgmm.detection.records import Detection
from pgmm.detection.truth import box_figures, intersection_over_union
from pgmm.features.attributed import Box
from pgmm.features.extraction import Images, list_images, list_sources
from pgmm.labels.label import Label
from pgmm.labels.matching import match_labels, placed
from pgmm.labels.reading import GivenLabels, read_labels


class Detects(Protocol):
    """What evaluation needs of a ``GrammarModel``."""

    def detect(
        self,
        images: Images,
        *,
        min_probability: float,
        max_objects: int | None,
        min_further: float = 0.5,
        progress: Progress,
    ) -> list[Detection]: ...


def evaluate(
    model: Detects,
    positives: Images,
    negatives: Images | None = None,
    boxes: PathName | None = None,
    *,
    truth: GivenLabels | None = None,
    encoding: str | None = None,
    progress: Progress = silent,
) -> dict[str, float]:
    """Figures on labelled photos, as counts and as shares from 0 to 1. See docs/usage.md.

    With ``truth``, the boxes of all that the ``positives`` show, ``negatives`` may be left out.
    ``encoding`` is that of the files of boxes.
    """
    if truth is not None:
        if boxes is not None:
            raise InputError("truth holds the boxes already; leave out boxes (--boxes)")
        figures = (
            {} if negatives is None else evaluate(model, positives, negatives, progress=progress)
        )
        return figures | _against(model, positives, read_labels(truth, encoding), progress)
    if negatives is None:
        raise InputError("give photos without the object (--negatives), or true boxes (--truth)")
    table = None if boxes is None else Boxes(boxes, encoding)
    groups = []
    for name, images in (
        ("positives", list_images(positives)),
        ("negatives", list_images(negatives)),
    ):
        records = model.detect(images, min_probability=0, max_objects=1, progress=progress)
        groups.append([record for record in records if record.error is None])
        if not groups[-1]:
            raise InputError(f"none of the {name} can be read; give at least one photo")
    figures = classification(*groups)
    if table is not None:
        pairs = [(record, box) for record in groups[0] if (box := table.find(record.image))]
        if not pairs:
            raise InputError(
                f"{table.path}: no row matches a positive photo; its image column must hold the "
                "file names, and any category column their folder's name"
            )
        if missing := len(groups[0]) - len(pairs):
            warnings.warn(
                f"{table.path}: {missing} positives have no box", PgmmWarning, stacklevel=2
            )
        figures |= placement(pairs)
    return figures


def _against(
    model: Detects, images: Images, given: list[Label], progress: Progress
) -> dict[str, float]:
    sources = list_sources(images := list_images(images))
    by_photo = match_labels(given, [source.name for source in sources])
    if not any(
        each.box and not (each.rejected or each.difficult)
        for own in by_photo.values()
        for each in own
    ):
        raise InputError("the truth has no box in these photos; give boxes, not only names")
    records = model.detect(
        images, min_probability=0, max_objects=None, min_further=0, progress=progress
    )
    read = {n: record for n, record in enumerate(records) if record.error is None}
    if unknown := [record.image for n, record in read.items() if n not in by_photo]:
        message = (
            f"{len(unknown)} photos, such as {unknown[0]}, are not in the truth, and count as empty"
        )
        warnings.warn(message, PgmmWarning, stacklevel=3)
    labels = placed((by_photo.get(n, ()), (r.width, r.height)) for n, r in read.items())
    truth = [[each for each in own if each.box and not each.rejected] for own in labels]
    if not any(not each.difficult for own in truth for each in own):
        raise InputError("no true box lies in a photo that can be read; check them")
    return box_figures([*read.values()], truth, records[0].names)


def classification(
    positives: Sequence[Detection], negatives: Sequence[Detection]
) -> dict[str, float]:
    """The figures that need no boxes."""
    truth = [True] * len(positives) + [False] * len(negatives)
    scores = [record.score for record in (*positives, *negatives)]
    false, true, _ = roc_curve(truth, scores)
    return {
        "positives": len(positives),
        "negatives": len(negatives),
        "equal_error_accuracy": float(np.interp(1, false + true, true)),
        "auc": float(roc_auc_score(truth, scores)),
        "objects_found": float(np.mean([record.probability >= 0.5 for record in positives])),
        "backgrounds_flagged": float(np.mean([record.probability >= 0.5 for record in negatives])),
    }


def placement(pairs: Sequence[tuple[Detection, Box]]) -> dict[str, float]:
    """The figures that compare best parses with true boxes. A photo without a parse scores 0."""
    inside, overlapping = 0.0, 0
    for record, (x0, y0, x1, y1) in pairs:
        for found in record.objects[:1]:
            inside += float(np.mean([x0 <= p.x <= x1 and y0 <= p.y <= y1 for p in found.parts]))
            overlapping += intersection_over_union(found.box, (x0, y0, x1, y1)) >= 0.5
    count = len(pairs)
    return {"boxes": count, "localisation": inside / count, "corloc": overlapping / count}
