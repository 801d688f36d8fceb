"""The figures for everyday photos. Each takes, for every photo, what was found and what is true.

What was found is a list of objects, the best first. The figures are percentages.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import Ridge

from pgmm import Label
from pgmm.detection import truth as measures
from pgmm.detection.label_map import unnamed


def corloc(found, truth):
    return 100 * measures.corloc(found, _labels(truth))


def ap50(found, truth):
    return 100 * measures.average_precision(found, _labels(truth))


def ap75(found, truth):
    return 100 * measures.average_precision(found, _labels(truth), 0.75)


def map50(found, truth):
    """Under the best one-to-one match of categories to classes."""
    names = [*map(unnamed, range(1 + max(each.category for own in found for each in own)))]
    classes = measures.class_figures(found, _labels(truth), names)
    return 100 * np.mean([own["ap50"] for own in classes.values()])


def _labels(truth):
    return [[Label("", t.label, t.box, difficult=t.difficult) for t in own] for own in truth]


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


def excess(figures):
    """Of the findings at 0.5: their mean probability, less the share that are right."""
    classes = figures["classes"].values()
    total = sum(c["listed"] * (c["mean_probability"] - c["precision"]) for c in classes)
    return total / max(sum(c["listed"] for c in classes), 1)
