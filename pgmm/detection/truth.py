"""Found boxes against true ones: CorLoc, AP50 and mAP50, as shares from 0 to 1."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgmm._runtime.errors import PgmmWarning
from pgmm.detection.label_map import unnamed
from pgmm.detection.records import DetectedObject, Detection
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


def ap50(found: Objects, truth: Truths) -> float:
    """VOC's all-points average precision. Difficult objects and crowds neither count nor cost."""
    every = ((photo, each) for photo, objects in enumerate(found) for each in objects)
    taken, hits = set[tuple[int, int]](), list[bool]()
    for photo, each in sorted(every, key=lambda pair: (-pair[1].probability, -pair[1].score)):
        overlaps = _overlaps(each, singles := [own for own in truth[photo] if not own.crowd])
        closest = int(np.argmax(overlaps)) if max(overlaps, default=0) >= 0.5 else None
        if closest is not None and singles[closest].difficult:
            continue
        if closest is not None and (photo, closest) not in taken:
            hits.append(True)
            taken.add((photo, closest))
        elif not _is_in_crowd(each, truth[photo]):
            hits.append(False)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    wanted = sum(not each.difficult for objects in truth for each in objects)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ hits) / max(wanted, 1)


def class_ap50(found: Objects, truth: Truths, names: Sequence[str]) -> dict[str, float]:
    """Each true class's AP50. Categories go by name, or else by the best match to the rest."""
    classes = sorted({str(each.name) for own in truth for each in own if not each.difficult})

    def score(category: int, name: str) -> float:
        ours = [[each for each in own if each.category == category] for own in found]
        return ap50(ours, [[each for each in own if each.name == name] for own in truth])

    folded = {name.casefold(): number for number, name in enumerate(names)}
    number_of = {c: names.index(c) if c in names else folded.get(c.casefold()) for c in classes}
    scores = {c: 0.0 if n is None else score(n, c) for c, n in number_of.items()}
    rest = [name for name, number in number_of.items() if number is None]
    free = [n for n, name in enumerate(names) if name == unnamed(n) and n not in number_of.values()]
    table = np.reshape([[score(n, name) for n in free] for name in rest], (len(rest), len(free)))
    pairs = zip(*linear_sum_assignment(-table), strict=True)
    matched = {rest[row]: float(table[row, column]) for row, column in pairs}
    named = len(free) < len(names)
    if lacking := [name for name in rest if named or name not in matched]:
        warnings.warn(
            f"no category is named for the classes {lacking}, which can score only by one without "
            "a name; see pgmm categories",
            PgmmWarning,
            stacklevel=5,
        )
    return scores | matched


def box_figures(
    records: Sequence[Detection], truth: Truths, names: Sequence[str]
) -> dict[str, float]:
    """For photos with their true boxes, and a model with these names."""
    found = [record.objects for record in records]
    return {
        "photos": len(records),
        "objects": sum(not each.difficult for own in truth for each in own),
        "corloc": corloc(found, truth),
        "ap50": ap50(found, truth),
        "map50": float(np.mean([*class_ap50(found, truth, names).values()])),
    }
