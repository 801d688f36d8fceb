"""Found boxes against true ones: CorLoc, AP50 and mAP50, as shares from 0 to 1."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgmm.detection.catalogue import unnamed
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Box
from pgmm.labels.label import Label

Objects = Sequence[Sequence[DetectedObject]]
Truths = Sequence[Sequence[Label]]


def intersection_over_union(first: Box, second: Box) -> float:
    """Of two boxes."""
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    common = sides.clip(0).prod()
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(common / (areas - common))


def _overlaps(found: DetectedObject, truths: Sequence[Label]) -> list[float]:
    return [intersection_over_union(found.box, each.box) for each in truths if each.box]


def best_overlap(objects: Sequence[DetectedObject], truths: Sequence[Label]) -> float:
    """The IoU of a photo's best box with the true box that is closest to it."""
    return max(_overlaps(objects[0], truths), default=0.0) if objects else 0.0


def corloc(found: Objects, truth: Truths) -> float:
    """Over the photos that have a true box."""
    pairs = zip(found, truth, strict=True)
    return float(np.mean([best_overlap(ours, theirs) >= 0.5 for ours, theirs in pairs if theirs]))


def ap50(found: Objects, truth: Truths) -> float:
    """VOC's all-points average precision. Difficult objects neither count nor cost."""
    every = ((photo, each) for photo, objects in enumerate(found) for each in objects)
    taken, hits = set[tuple[int, int]](), list[bool]()
    for photo, each in sorted(every, key=lambda pair: (-pair[1].probability, -pair[1].score)):
        overlaps = _overlaps(each, truth[photo])
        if max(overlaps, default=0) < 0.5:
            hits.append(False)
        elif not truth[photo][closest := int(np.argmax(overlaps))].difficult:
            hits.append((photo, closest) not in taken)
            taken.add((photo, closest))
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    wanted = sum(not each.difficult for objects in truth for each in objects)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ hits) / max(wanted, 1)


def class_ap50(found: Objects, truth: Truths, names: Sequence[str]) -> dict[str, float]:
    """Each true class's. Categories go by name, or without one by the best match to the rest."""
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
    return scores | {rest[row]: float(table[row, column]) for row, column in pairs}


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
