"""The figures for everyday photos. Each takes, for every photo, what was found and what is true.

What was found is a list of objects, the best first. The figures are percentages.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import Ridge

from pgmm.detection.evaluation import intersection_over_union


def best_overlap(objects, truths):
    """The IoU of a photo's best box with the true box that is closest to it."""
    pairs = ((found.box, truth.box) for found in objects[:1] for truth in truths)
    return max((intersection_over_union(*pair) for pair in pairs), default=0.0)


def corloc(found, truth):
    return 100 * np.mean([best_overlap(*each) >= 0.5 for each in zip(found, truth, strict=True)])


def ap50(found, truth):
    """VOC's all-points average precision. Difficult objects neither count nor cost."""
    ranked = sorted(
        ((photo, each) for photo, objects in enumerate(found) for each in objects),
        key=lambda pair: (-pair[1].probability, -pair[1].score),
    )
    taken, hits = set(), []
    for photo, each in ranked:
        overlaps = [intersection_over_union(each.box, other.box) for other in truth[photo]]
        closest = int(np.argmax(overlaps)) if overlaps else None
        if closest is None or overlaps[closest] < 0.5:
            hits.append(False)
        elif not truth[photo][closest].difficult:
            hits.append((photo, closest) not in taken)
            taken.add((photo, closest))
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    wanted = sum(not each.difficult for objects in truth for each in objects)
    return 100 * float(np.maximum.accumulate(precision[::-1])[::-1] @ hits) / max(wanted, 1)


def class_ap50(found, truth):
    """Each true class's AP50, under the best one-to-one match of categories to classes."""
    labels = sorted({each.label for objects in truth for each in objects})
    categories = sorted({each.category for objects in found for each in objects})
    of_label = [[[t for t in own if t.label == label] for own in truth] for label in labels]
    of_category = [[[o for o in own if o.category == c] for own in found] for c in categories]
    table = np.array([[ap50(ours, theirs) for ours in of_category] for theirs in of_label])
    rows, columns = linear_sum_assignment(-table)
    matched = {labels[row]: table[row, column] for row, column in zip(rows, columns, strict=True)}
    return dict.fromkeys(labels, 0.0) | matched


def map50(found, truth):
    return float(np.mean([*class_ap50(found, truth).values()]))


def accuracy(found, truth):
    """How often the best object's category is the photo's class, under the best match."""
    classes = np.unique([own[0].label for own in truth], return_inverse=True)[1]
    categories = np.array([own[0].category if own else -1 for own in found])
    table = np.zeros((classes.max() + 1, categories.max() + 2))
    np.add.at(table, (classes, categories), 1)
    return 100 * table[linear_sum_assignment(-table[:, :-1])].sum() / len(truth)


def landmark_error(found, truth, landmarks, learnt):
    """Regress each landmark on the parts' places in the found box, on the first ``learnt`` photos.

    ``landmarks`` is ``(photos, landmarks, 2)`` pixels, with NaN for those that are hidden.
    """
    width = 1 + max(part.part for own in found for each in own[:1] for part in each.parts)
    places, boxes = np.zeros((len(found), width, 2)), np.zeros((len(found), 2, 2))
    boxes[:, 1] = np.nanmean(landmarks, (0, 1)) * 2  # where nothing is found
    for photo, objects in enumerate(found):
        for each in objects[:1]:
            boxes[photo] = box = np.reshape(each.box, (2, 2))
            for part in each.parts:
                places[photo, part.part] = ((part.x, part.y) - box.mean(0)) / np.ptp(box, axis=0)
    sides, inputs = np.ptp(boxes, axis=1)[:, None], places.reshape(len(found), -1)
    targets = (landmarks - boxes.mean(1)[:, None]) / sides
    guesses = np.zeros_like(targets)
    for landmark in range(targets.shape[1]):
        seen = np.flatnonzero(np.isfinite(targets[:learnt, landmark, 0]))
        guesses[:, landmark] = Ridge().fit(inputs[seen], targets[seen, landmark]).predict(inputs)
    diagonals = [np.hypot(*np.subtract(own[0].box[2:], own[0].box[:2])) for own in truth]
    errors = np.linalg.norm((guesses - targets) * sides, axis=2) / np.array(diagonals)[:, None]
    return 100 * float(np.nanmean(errors[learnt:]))
