"""Findings as their labels correct them: a box that someone gave or refused is not in doubt."""

from collections.abc import Sequence
from dataclasses import replace

from pgmm.detection.catalogue import Catalogue
from pgmm.detection.records import DetectedObject, Detection, Pose
from pgmm.detection.truth import intersection_over_union
from pgmm.labels.label import Label

SAME = 0.5  # the IoU from which a finding and a label are of one object
CERTAIN = 20.0  # the score of a labelled object


def corrected(record: Detection, labels: Sequence[Label], catalogue: Catalogue) -> Detection:
    """A labelled object keeps the parse of a finding in its place, and else has none."""
    if not (boxed := [(each, each.box) for each in labels if each.box]):
        return record
    given, objects = [], record.objects
    for label, box in boxed:
        same = [each for each in objects if intersection_over_union(each.box, box) >= SAME]
        objects = [each for each in objects if each not in same]
        if not label.rejected and label.name in catalogue.names:
            category, (x0, y0, x1, y1) = catalogue.names.index(label.name), box
            pose = Pose((x0 + x1) / 2, (y0 + y1) / 2, ((x1 - x0) * (y1 - y0) / 6) ** 0.5, 0.0)
            found = same[0] if same else DetectedObject(category, -1, 0, 0, box, pose, [])
            kept = same and found.category == category
            group = found.group if kept else catalogue.of_group.index(category)
            given.append(replace(found, score=CERTAIN, probability=1.0, box=box, group=group))
    objects, shares = catalogue.shown(given) + objects, [0.0] * len(catalogue.names)
    score, probability = (objects[0].score, objects[0].probability) if objects else (-CERTAIN, 0.0)
    if objects:
        shares[objects[0].category] = probability
    return replace(record, score=score, probability=probability, objects=objects, categories=shares)
