"""Naming a box from its own pixels: linear discriminant analysis of a crop's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp
from sklearn.covariance import shrunk_covariance

from pgmm._runtime.arrays import Array
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import unit
from pgmm.inference.scene.boxes import iou
from pgmm.objects.examples import LabelledPhoto, balanced_boxes

SIDES, PATCH = (8, 12), 14  # the tokens along a crop, for small boxes and large; a token's pixels
CONTEXT = 1.05  # a crop's sides, in its box's
JITTER, MISS = 0.07, 0.5  # deviations of a true box's sides and of a false one's, in its size
FALSE_SHARE, MOST_OVERLAP = 0.25, 0.3  # of the crops, and the IoU of a false one with any true box
SHRINKAGE = 0.3  # of the covariance, towards its mean variance
SIZE_UNIT = 0.02  # of a box's log sides, at which they vary about as one number of a token does
MARGIN = 4.0  # nats by which a usual training crop is named; held-out photos then weigh that


def crop_side(photos: Sequence[LabelledPhoto]) -> int:
    """The larger, if the usual box has the pixels for it."""
    sides = np.concatenate([np.ptp(photo.boxes.reshape(-1, 2, 2), axis=1) for photo in photos])
    return SIDES[int(np.median(sides.prod(1)) ** 0.5 > PATCH * SIDES[0])]


def described(extractor: Dinov2, side: int, pixels: Array, box: Array) -> Array:
    """A crop's class token, the mean of its central tokens, their maximum, and the box's sides."""
    (x, y), half = (box[:2] + box[2:]) / 2, CONTEXT * (box[2:] - box[:2]).clip(2) / 2
    whole, tokens = extractor.square(
        pixels, (x - half[0], y - half[1], x + half[0], y + half[1]), side
    )
    middle = tokens[side // 4 : -side // 4, side // 4 : -side // 4].mean((0, 1))
    size = SIZE_UNIT * np.log(half / np.prod(pixels.shape[:2]) ** 0.5)
    return np.concatenate([unit(whole), unit(middle), unit(tokens.max((0, 1))), size])


def drawn_crops(
    photos: Sequence[LabelledPhoto], total: int, random: np.random.Generator
) -> list[list[tuple[Array, int]]]:
    """Each photo's part of so many boxes, with their categories. One that misses has -1."""
    crops: list[list[tuple[Array, int]]] = [[] for _ in photos]
    for number, box in balanced_boxes(photos, total, random):
        photo = photos[number]
        true, is_false = photo.boxes[box], photo.complete and random.random() < FALSE_SHARE
        sides, category = true[2:] - true[:2], -1 if is_false else photo.categories[box]
        moved = true + np.tile(sides, 2) * random.normal(0, JITTER, 4)
        if is_false:
            middle = (true[:2] + true[2:]) / 2 + sides * random.normal(0, 2 * MISS, 2)
            middle = middle if random.random() < 0.5 else random.uniform(0, photo.grid.size)
            half = sides * np.exp(random.normal(0, MISS)) / 2
            moved = np.concatenate([middle - half, middle + half]).clip(0, photo.grid.size * 2)
            others = torch.from_numpy(np.concatenate([photo.boxes, photo.ignored]))
            if iou(torch.from_numpy(moved), others).max() > MOST_OVERLAP:
                continue
        crops[number].append((moved, int(category)))
    return crops


@dataclass(frozen=True, eq=False)
class CropClassifier:
    """Linear scores of a crop of ``side`` tokens. Each row of weights has its intercept last.

    Attributes:
        presence: a row for each category, and then for none.
        naming: a row for each category.
    """

    presence: Array
    naming: Array
    side: int

    @classmethod
    def fit(cls, crops: Array, categories: Array, boxes: Array, side: int) -> "CropClassifier":
        """Each class is Gaussian, with one covariance. One without crops lies at the mean.

        The mean of a few objects lies far from all others, so the commonest class would take
        every doubtful crop. Names therefore go only by the direction of each class's mean from
        that of all the ``boxes``, which counts those of each class.
        """
        count, shares = len(boxes), boxes / boxes.sum()
        classes, origin = categories % (count + 1), crops.mean(0)
        members = classes == np.arange(count + 1)[:, None]
        means = members @ (crops - origin) / members.sum(1, keepdims=True).clip(1)
        covariance = shrunk_covariance(np.cov((crops - origin - means[classes]).T), SHRINKAGE)
        slopes = np.linalg.solve(covariance + 1e-9 * np.eye(len(origin)), means.T).T
        presence = np.column_stack([slopes, -(slopes * (means / 2 + origin)).sum(1)])
        middle, slopes = shares @ means[:-1], slopes[:-1] - shares @ slopes[:-1]
        slopes /= np.sqrt((slopes * (means[:-1] - middle)).sum(1, keepdims=True).clip(1e-9))
        naming = np.column_stack([slopes, -slopes @ (origin + middle)])
        return cls(_scaled(presence, crops), _scaled(naming, crops[categories >= 0]), side)

    def evidence(self, crops: Array) -> tuple[Array, Array]:
        """The log odds of an object, and the log probability of each category given one."""
        logits = _logits(self.presence, crops)
        odds = logsumexp(logits[:, :-1], 1) - logits[:, -1]
        return odds, log_softmax(_logits(self.naming, crops), 1)


def _logits(rows: Array, crops: Array) -> Array:
    return np.asarray(crops @ rows[:, :-1].T + rows[:, -1])


def _scaled(rows: Array, crops: Array) -> Array:
    """So that the best row leads by at most ``MARGIN`` on the median of these crops."""
    leads = np.ptp(np.sort(_logits(rows, crops), 1)[:, -2:], axis=1)
    return rows * MARGIN / max(float(np.median(leads)), MARGIN)
