"""Found boxes against true ones: CorLoc, average precision and recall, as shares from 0 to 1."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import PgmmWarning
from pgmm.detection.label_map import unnamed
from pgmm.detection.records import LISTED, DetectedObject, Detection
from pgmm.features.attributed import Box
from pgmm.labels.label import Label

Objects = Sequence[Sequence[DetectedObject]]
Truths = Sequence[Sequence[Label]]


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _common_area(first: Box, second: Box) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    return float(sides.clip(0).prod())


def intersection_over_union(first: Box, second: Box) -> float:
    """The area that two boxes share, over the area that they cover."""
    common = _common_area(first, second)
    return common and common / (_area(first) + _area(second) - common)


def _overlaps(found: DetectedObject, truths: Sequence[Label]) -> list[float]:
    return [intersection_over_union(found.box, each.box) for each in truths if each.box]


def best_overlap(objects: Sequence[DetectedObject], truths: Sequence[Label]) -> float:
    """The IoU of a photo's best box with the true box that is closest to it."""
    return max(_overlaps(objects[0], truths), default=0.0) if objects else 0.0


def corloc(found: Objects, truth: Truths) -> float:
    """Over the photos that have a true box."""
    pairs = zip(found, truth, strict=True)
    return float(np.mean([best_overlap(ours, theirs) >= 0.5 for ours, theirs in pairs if theirs]))


def _is_in_crowd(found: DetectedObject, truths: Sequence[Label]) -> bool:
    """Whether half of its box lies in a crowd's, as COCO has it."""
    crowds = (each.box for each in truths if each.crowd and each.box)
    return any(_common_area(found.box, box) >= _area(found.box) / 2 > 0 for box in crowds)


def _hits(found: Objects, truth: Truths, least: float) -> tuple[Array, Array]:
    """For the findings that count, the likeliest first: whether each is right, and its chance."""
    every = ((photo, each) for photo, objects in enumerate(found) for each in objects)
    taken, hits = set[tuple[int, int]](), list[tuple[bool, float]]()
    for photo, each in sorted(every, key=lambda pair: (-pair[1].probability, -pair[1].score)):
        overlaps = _overlaps(each, singles := [own for own in truth[photo] if not own.crowd])
        closest = int(np.argmax(overlaps)) if max(overlaps, default=0) >= least else None
        if closest is not None and singles[closest].difficult:
            continue
        if closest is not None and (photo, closest) not in taken:
            hits.append((True, each.probability))
            taken.add((photo, closest))
        elif not _is_in_crowd(each, truth[photo]):
            hits.append((False, each.probability))
    right, probability = np.reshape(hits, (-1, 2)).T
    return right, probability


def _count(truth: Truths) -> int:
    return sum(not each.difficult for objects in truth for each in objects)


def average_precision(found: Objects, truth: Truths, least: float = 0.5) -> float:
    """VOC's, at all points, for an IoU. Difficult objects and crowds neither count nor cost."""
    hits = _hits(found, truth, least)[0]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ hits) / max(_count(truth), 1)


def class_figures(found: Objects, truth: Truths, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """For each true class. Precision, recall and confusions are of the objects listed at 0.5."""
    figures = {}
    for name, category in _categories(found, truth, names).items():
        ours, theirs = _of_class(found, truth, category, name)
        right, probability = _hits(ours, theirs, 0.5)
        listed, wanted = right[probability >= LISTED], _count(theirs)
        taken_for = Counter(map(_taken_for, *zip(*_true_objects(found, theirs), strict=True)))
        figures[name] = {
            "objects": wanted,
            "ap50": average_precision(ours, theirs),
            "precision": float(listed.sum()) / max(len(listed), 1),
            "recall": float(listed.sum()) / wanted,
            "mean_probability": float(probability[: len(listed)].sum()) / max(len(listed), 1),
            "listed": len(listed),
            "confusions": {
                names[c]: n for c, n in taken_for.most_common() if c not in (category, None)
            },
        }
    return figures


def _of_class(
    found: Objects, truth: Truths, category: int | None, name: str
) -> tuple[Objects, Truths]:
    ours = [[each for each in own if each.category == category] for own in found]
    return ours, [[each for each in own if each.name == name] for own in truth]


def _true_objects(
    found: Objects, truth: Truths
) -> Iterator[tuple[Sequence[DetectedObject], Label]]:
    for ours, theirs in zip(found, truth, strict=True):
        yield from ((ours, each) for each in theirs if not each.difficult)


def _taken_for(objects: Sequence[DetectedObject], true: Label) -> Any:
    """The category of the likeliest listed object that covers a true one, if any does."""
    listed = (each for each in objects if each.probability >= LISTED)
    return next((each.category for each in listed if best_overlap([each], [true]) >= 0.5), None)


def _categories(found: Objects, truth: Truths, names: Sequence[str]) -> dict[str, int | None]:
    """Each true class's. They go by name, or else by the best match to the rest."""
    classes = sorted({str(each.name) for own in truth for each in own if not each.difficult})

    def score(category: int, name: str) -> float:
        return average_precision(*_of_class(found, truth, category, name))

    folded = {name.casefold(): number for number, name in enumerate(names)}
    number_of = {c: names.index(c) if c in names else folded.get(c.casefold()) for c in classes}
    rest = [name for name, number in number_of.items() if number is None]
    free = [n for n, name in enumerate(names) if name == unnamed(n) and n not in number_of.values()]
    table = np.reshape([[score(n, name) for n in free] for name in rest], (len(rest), len(free)))
    pairs = zip(*linear_sum_assignment(-table), strict=True)
    matched = {rest[row]: free[column] for row, column in pairs}
    named = len(free) < len(names)
    if lacking := [name for name in rest if named or name not in matched]:
        warnings.warn(
            f"no category is named for the classes {lacking}, which can score only by one without "
            "a name; see pgmm categories",
            PgmmWarning,
            stacklevel=6,
        )
    return number_of | matched


def box_figures(
    records: Sequence[Detection], truth: Truths, names: Sequence[str]
) -> dict[str, Any]:
    """For photos with their true boxes, and a model with these names."""
    found = [record.objects for record in records]
    classes = class_figures(found, truth, names)
    return {
        "photos": len(records),
        "objects": _count(truth),
        "corloc": corloc(found, truth),
        "ap50": average_precision(found, truth),
        "ap75": average_precision(found, truth, 0.75),
        "map50": float(np.mean([own["ap50"] for own in classes.values()])),
        "classes": classes,
    }
