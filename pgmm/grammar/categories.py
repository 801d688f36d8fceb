"""Which aspects show the same kind of object, and which show none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from pgmm._runtime.arrays import Array

NULL_LEVEL = 0.9  # the quantile of an aspect's null scores that counts as no response
NONE = -1  # the category of an aspect that only explains photos without an object


@dataclass(frozen=True)
class Grouping:
    """The limits that suit a kind of features.

    Attributes:
        affinity: two aspects are of one category if one reaches this share of its usual response
            on the other's photos.
        node_gain: what a node of an object usually scores at least, in nats. With this limit, it
            must also score half as much as the best aspect's.
        photos: a category with fewer joins the one that it has most affinity with.
        contrast: the least usual response of an object's aspect, in units of its spread over photos
            without the object. Where all are weak, half the best aspect's contrast is enough.
    """

    affinity: float = 0.1
    node_gain: float | None = None
    photos: int = 24
    contrast: float = 1.0


@dataclass(frozen=True, eq=False)
class Responses:
    """Scores by aspect, ``(photos, aspects)``.

    Attributes:
        owner: the aspect that explains each training photo, or -1.
        held_out: of the training photos, each after an M-step without it.
        null: of photos without the object.
    """

    owner: Array
    held_out: Array
    null: Array

    @cached_property
    def level(self) -> Array:
        """What each aspect scores where there is no object."""
        return np.asarray(np.quantile(self.null, NULL_LEVEL, axis=0))

    @cached_property
    def medians(self) -> Array:
        """``[a, b]``: how far above that level aspect b usually scores on the photos of a."""
        excess = self.held_out - self.level
        members = (self.owner == aspect for aspect in range(len(self.level)))
        return np.stack([np.median(excess[m], 0) if m.any() else 0 * self.level for m in members])

    def categories(self, nodes: Sequence[int], most: int | None, limits: Grouping) -> Array:
        """Each aspect's category, the commonest first. The strongest always has one."""
        own = self.medians.diagonal()
        gain = (own + self.level) / nodes
        contrast = own / (self.level - np.median(self.null, 0)).clip(1e-9)
        real = (own > 0) & (contrast >= min(limits.contrast, contrast.max() / 2))
        if limits.node_gain is not None:
            real &= gain >= max(limits.node_gain, gain.max() / 2)
        real[own.argmax()] = True
        labels = np.full(len(own), NONE)
        labels[real] = 0
        owned = np.bincount(self.owner[self.owner >= 0], minlength=len(own))
        if real.sum() > 1:
            share = self.medians[real][:, real] / own[real]
            labels[real] = _joined(np.maximum(share, share.T), owned[real], most, limits)
        order = np.argsort(-np.bincount(labels[real], owned[real]), kind="stable")
        return np.where(real, order.argsort()[labels], NONE)


def _joined(affinity: Array, photos: Array, most: int | None, limits: Grouping) -> Array:
    """Single linkage: go through the pairs, the closest first, and join those that must be."""
    labels = np.arange(len(photos))
    pairs = sorted(combinations(range(len(photos)), 2), key=lambda pair: -affinity[pair])
    for first, second in pairs:
        if affinity[first, second] >= limits.affinity or (
            min(photos[labels == labels[n]].sum() for n in (first, second)) < limits.photos
        ):
            labels[labels == labels[second]] = labels[first]
    for first, second in pairs:
        if most and len(set(labels)) > most:
            labels[labels == labels[second]] = labels[first]
    return np.unique(labels, return_inverse=True)[1]
