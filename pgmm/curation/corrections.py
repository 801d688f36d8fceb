"""Findings as people have corrected them: a box that someone gave or refused is not in doubt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.curation.store import Photo, Store, StoredLabel
from pgmm.detection.records import LISTED, DetectedObject, Detection, Pose
from pgmm.labels.label import Label

SAME = 0.5  # the IoU from which a finding and a label are of one object
VERY = 0.99  # and that from which they have one box
CERTAIN = 20.0  # the score of a labelled object


def key_of(record: Detection) -> str:
    """What the labels know its photo by."""
    return record.digest or record.image


def findings_of(record: Detection) -> list[DetectedObject]:
    """The model's own, before any correction."""
    found = [each for each in record.objects + record.doubtful if each.score != CERTAIN]
    if record.overruled:
        return sorted(found + record.overruled, key=lambda each: -each.probability)
    return found


def id_of(store: Store, category: int, group: int | None) -> int | None:
    """That of a finding's category, or ``None`` if it is not to be reported."""
    ids, groups = store.binding.ids, store.binding.groups
    if group is not None and 0 <= group < len(groups):
        return groups[group]
    return ids[category] if category < len(ids) else None


def threshold_of(records: Sequence[Detection]) -> float:
    """The probability that divides their objects from the doubtful ones."""
    below = max((each.probability for own in records for each in own.doubtful), default=0)
    above = min((each.probability for own in records for each in own.objects), default=1)
    return min(max(LISTED, float(np.nextafter(below, 1))), above)


def overlaps(first: Any, second: Any) -> Array:
    """The IoU of each of some boxes with each of others."""
    a, b = np.reshape(first, (-1, 1, 2, 2)), np.reshape(second, (1, -1, 2, 2))
    low, high = np.maximum(a, b)[:, :, 0], np.minimum(a, b)[:, :, 1]
    common, areas = (high - low).clip(0).prod(2), (np.ptp(e, axis=2).prod(2) for e in (a, b))
    return np.asarray(common / np.maximum(sum(areas) - common, 1e-12))


def overruled(boxes: Any, photo: Photo) -> Array:
    """Which findings a photo's labels take the place of. In a complete photo, all."""
    own = [each for each in photo.labels if not each.difficult]
    return np.asarray(are_judged(boxes, own) | photo.complete)


def are_judged(boxes: Any, labels: Sequence[StoredLabel]) -> Array:
    """Which findings have a label. A rejection of a finding's very box leaves those beside it."""
    judged = [(box, each.rejected) for each in labels for box in (each.box, each.replaces) if box]
    shared = overlaps(boxes, [box for box, _ in judged])
    exact = (shared >= VERY).any(0) & np.array([rejected for _, rejected in judged], bool)
    return np.asarray((shared >= np.where(exact, VERY, SAME)).any(1))


def corrected(
    records: Sequence[Detection],
    store: Store,
    least: float | None = None,
    before: Sequence[int | None] | None = None,
) -> list[Detection]:
    """With the store's categories and labels, whatever earlier ones the records have.

    Args:
        least: the probability under which an object is doubtful, if not the records' own.
        before: the ids of the records' categories, if not those of the store's binding.
    """
    titles, reported = store.titles(), store.reported()
    numbers: dict[int | None, int] = {
        own: reported.index(root) for own in titles if (root := store.root(own)) in reported
    }
    names, least = [titles[n] for n in reported], threshold_of(records) if least is None else least
    before = store.binding.ids if before is None else before

    def renamed(found: DetectedObject) -> DetectedObject:
        number = numbers.get(id_of(store, found.category, found.group), len(names))
        return replace(found, category=number, name=names[number] if names[number:] else None)

    def one(record: Detection) -> Detection:
        old, photo = findings_of(record), store.photos.get(key_of(record))
        found, shares = [*map(renamed, old)], [0.0] * (len(names) + 1)
        for category, share in enumerate(record.categories[: len(before)]):
            own = [
                new.category for o, new in zip(old, found, strict=True) if o.category == category
            ]
            shares[own[0] if own else numbers.get(before[category], -1)] += share
        hidden = np.array([each.category == len(names) for each in found], bool)
        labels = store.labels_of(photo, 0, titles) if photo else []
        hidden |= overruled([each.box for each in found], photo) if photo else False
        given = [_labelled(e, found, names) for e in labels if _is_object(e)]
        objects = given + [o for o, gone in zip(found, hidden, strict=True) if not gone]
        stale = old[:1] != (record.objects + record.doubtful)[:1]
        if given or stale or hidden[:1].any() or (photo and photo.complete):
            record, shares = _of_its_best(record, objects[:1], len(names))
        elif shares[-1] and (kept := sum(shares[:-1])):
            shares = [share * record.probability / kept for share in shares]
        return replace(
            record,
            objects=[each for each in objects if each.probability >= least],
            doubtful=[each for each in objects if each.probability < least],
            overruled=[each for each, gone in zip(found, hidden, strict=True) if gone],
            categories=shares[:-1],
            names=names,
            labels=[_listed(e) for e in labels if e.name and (e.complete or not e.difficult)],
            complete=bool(photo and photo.complete),
        )

    return [record if record.error is not None else one(record) for record in records]


def _is_object(label: Label) -> bool:
    counts = label.complete or not label.difficult
    return bool(label.box and counts and not (label.rejected or label.crowd))


def _of_its_best(
    record: Detection, best: Sequence[DetectedObject], categories: int
) -> tuple[Detection, list[float]]:
    """With the score and the probability of its best object, and each category's share in that."""
    score, probability = (best[0].score, best[0].probability) if best else (-CERTAIN, 0.0)
    shares = [probability * any(e.category == n for e in best) for n in range(categories + 1)]
    return replace(record, score=score, probability=probability), shares


def _labelled(label: Label, found: Sequence[DetectedObject], names: list[str]) -> DetectedObject:
    """It keeps the parse of a finding in its place, and else has none."""
    assert label.box and label.name
    box, category = label.box, names.index(label.name)
    same = np.flatnonzero(overlaps([each.box for each in found], box) >= SAME)
    own = found[same[0]] if len(same) else DetectedObject(-1, -1, 0, 0, box, Pose.of_box(box), [])
    group = own.group if own.category == category else None
    sure = replace(own, score=CERTAIN, probability=1.0, box=box, reviewed=True)
    return replace(sure, category=category, name=label.name, group=group)


def _listed(e: Label) -> dict[str, Any]:
    plain = {"name": e.name, "box": [*(e.box or ())], "rejected": e.rejected, "dropped": e.dropped}
    return plain | ({"difficult": True, "crowd": e.crowd} if e.difficult else {})
