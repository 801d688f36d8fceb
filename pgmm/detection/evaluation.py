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
from pgmm.features.attributed import Box
from pgmm.features.extraction import Images, list_images


class Detects(Protocol):
    """What evaluation needs of a ``GrammarModel``."""

    def detect(
        self, images: Images, *, min_probability: float, max_objects: int, progress: Progress
    ) -> list[Detection]: ...


def evaluate(
    model: Detects,
    positives: Images,
    negatives: Images,
    boxes: PathName | None = None,
    *,
    progress: Progress = silent,
) -> dict[str, float]:
    """Figures on labelled photos, as counts and as shares from 0 to 1. See docs/usage.md."""
    table = None if boxes is None else Boxes(boxes)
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


def intersection_over_union(first: Box, second: Box) -> float:
    """Of two boxes."""
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    common = sides.clip(0).prod()
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(common / (areas - common))
