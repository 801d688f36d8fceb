"""How well a model tells photos with the object from those without, and where it looks."""

import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName
from pgmm._runtime.progress import Progress, silent
from pgmm.detection.records import Detection
from pgmm.detection.truth import box_figures, intersection_over_union
from pgmm.features.attributed import Box
from pgmm.features.extraction import Images, list_images, list_sources
from pgmm.labels.files import naming
from pgmm.labels.label import Label
from pgmm.labels.placing import place_labels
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
) -> dict[str, Any]:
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
    positives, negatives = list_images(positives), list_images(negatives)
    true = None if boxes is None else one_box_each(boxes, positives, encoding)
    groups = []
    for name, images in ("positives", positives), ("negatives", negatives):
        records = model.detect(images, min_probability=0, max_objects=1, progress=progress)
        groups.append({n: record for n, record in enumerate(records) if record.error is None})
        if not groups[-1]:
            raise InputError(f"none of the {name} can be read; give at least one photo")
    figures = classification(*([*group.values()] for group in groups))
    if true is not None:
        if not (pairs := [(record, true[n]) for n, record in groups[0].items() if n in true]):
            raise InputError(f"{boxes}: no box lies in a positive that can be read; check them")
        if missing := len(groups[0]) - len(pairs):
            warnings.warn(f"{boxes}: {missing} positives have no box", PgmmWarning, stacklevel=2)
        figures |= placement(pairs)
    return figures


def one_box_each(path: PathName, images: Images, encoding: str | None = None) -> dict[int, Box]:
    """The true box of each photo that has one, by its number. The file may list other photos."""
    sources, labels = list_sources(images), read_labels(path, encoding, name="object")
    with naming(path, "a table of boxes"):
        by_photo = place_labels(labels, sources, all_wanted=False)
    boxes = {n: [each.box for each in own if each.box] for n, own in by_photo.items()}
    if twice := [sources[n].name for n, own in boxes.items() if len(own) > 1]:
        raise InputError(
            f"{path}: has a second box for {twice[0]}; keep one, or give it as --truth"
        )
    return {n: own[0] for n, own in boxes.items() if own}


def _against(
    model: Detects, images: Images, given: list[Label], progress: Progress
) -> dict[str, Any]:
    by_photo = place_labels(given, list_sources(images := list_images(images)))
    boxes = {n: [e for e in own if e.box and not e.rejected] for n, own in by_photo.items()}
    if all(each.difficult for own in boxes.values() for each in own):
        raise InputError(
            "the truth has no box in these photos, but for any marked iscrowd or difficult; give "
            "boxes, not only names"
        )
    records = model.detect(
        images, min_probability=0, max_objects=None, min_further=0, progress=progress
    )
    read = {n: record for n, record in enumerate(records) if record.error is None}
    if unknown := [record.image for n, record in read.items() if n not in by_photo]:
        message = (
            f"{len(unknown)} photos, such as {unknown[0]}, are not in the truth, and count as empty"
        )
        warnings.warn(message, PgmmWarning, stacklevel=3)
    truth = [boxes.get(n, []) for n in read]
    if all(each.difficult for own in truth for each in own):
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
            within = [x0 <= p.x <= x1 and y0 <= p.y <= y1 for p in found.parts]
            inside += sum(within) / max(len(within), 1)
            overlapping += intersection_over_union(found.box, (x0, y0, x1, y1)) >= 0.5
    count = len(pairs)
    return {"boxes": count, "localisation": inside / count, "corloc": overlapping / count}
