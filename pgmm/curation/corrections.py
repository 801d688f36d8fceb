"""Findings as their labels correct them: a box that someone gave or refused is not in doubt."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pgmm.detection.label_map import DROPPED, LabelMap, is_unnamed
from pgmm.detection.records import DetectedObject, Detection, Pose
from pgmm.detection.truth import intersection_over_union
from pgmm.labels.label import Label

SAME = 0.5  # the IoU from which a finding and a label are of one object
CERTAIN = 20.0  # the score of a labelled object


def corrected(
    records: Sequence[Detection], by_photo: Mapping[int, Sequence[Label]], label_map: LabelMap
) -> list[Detection]:
    """A title such as ``category 3`` stands for the category that most of its objects now have."""
    votes: dict[str | None, Counter[str | None]] = defaultdict(Counter)
    for number, label in ((n, each) for n, own in by_photo.items() for each in own):
        if is_unnamed(label.name) and not label.rejected:
            votes[label.name].update(each.name for each in _at(label, records[number].objects))
    titles = {name: own.most_common(1)[0][0] for name, own in votes.items() if own}

    def current(label: Label) -> Label:
        return label if label.dropped else replace(label, name=titles.get(label.name, label.name))

    return [
        _corrected(record, [*map(current, by_photo.get(n, ()))], label_map)
        for n, record in enumerate(records)
    ]


def _at(label: Label, objects: Sequence[DetectedObject]) -> list[DetectedObject]:
    return [o for o in objects if label.box and intersection_over_union(o.box, label.box) >= SAME]


def _corrected(record: Detection, labels: Sequence[Label], label_map: LabelMap) -> Detection:
    """A labelled object keeps the parse of a finding in its place, and else has none.

    A complete photo has no other objects.
    """
    complete = any(each.complete for each in labels)
    labels = [each for each in labels if each.name and (complete or not each.difficult)]
    kept = [
        {"name": e.name, "box": [*(e.box or ())], "rejected": e.rejected, "dropped": e.dropped}
        | ({"difficult": True, "crowd": e.crowd} if e.difficult else {})
        for e in labels
    ]
    record, given, objects = replace(record, labels=kept, complete=complete), [], record.objects
    if not ((boxed := [(e, e.box) for e in labels if e.box and not e.crowd]) or complete):
        return record
    for label, box in boxed:
        same = _at(label, objects)
        objects = [each for each in objects if each not in same]
        if not label.rejected and label.name in label_map.titles:
            category = label_map.titles.index(label.name)
            found = (
                same[0] if same else DetectedObject(DROPPED, -1, 0, 0, box, Pose.of_box(box), [])
            )
            group = (
                found.group if found.category == category else label_map.of_group.index(category)
            )
            given.append(replace(found, score=CERTAIN, probability=1.0, box=box, group=group))
    objects, shares = (
        label_map.shown(given) + objects * (not complete),
        [0.0] * len(label_map.names),
    )
    score, probability = (objects[0].score, objects[0].probability) if objects else (-CERTAIN, 0.0)
    if objects:
        shares[objects[0].category] = probability
    return replace(record, score=score, probability=probability, objects=objects, categories=shares)
