"""The grammar's background node B on blobs: those of a region that no node takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from pgmm._runtime.arrays import Array
from pgmm.features.pca import Basis
from pgmm.models.grammar.background import VARIANCE_FLOOR, Background, MixtureOfGaussians, NoSize
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.objects.blobs import Blobs

PART_VARIANCE = 0.03  # of descriptors: a node that takes another part's blob pays its inverse
LIKE_A_PART = 0.001  # the share of strays that are as large as parts are
PRIOR_BLOBS = 10  # what the sizes of all strays are worth to those of one part


def blob_background(regions: Sequence[Blobs], sized: bool) -> Background:
    """A blob is on any part, and as large as the largest of a part usually is."""
    sizes = _log_sizes([each.only(each.largest()) for each in regions])
    pure = np.eye(count := regions[0].features.descriptor.shape[1])
    root = as_double(pure / PART_VARIANCE**0.5).repeat(count, 1, 1)
    appearance = MixtureOfGaussians(as_double(np.full(count, 1 / count)), as_double(pure), root)
    one, usual = as_double([1.0]), as_double([sizes.mean()])
    sharpness = one.view(1, 1, 1) / (sizes.var() + VARIANCE_FLOOR) ** 0.5
    size = MixtureOfGaussians(one, usual[None], sharpness) if sized else NoSize(usual)
    return Background(Basis(np.zeros(count), pure), appearance, size)


@dataclass(frozen=True, eq=False)
class Strays:
    """How often a stray is on each part, and its log size there: ``(categories, parts)``.

    A person often has a second blob of arm, and seldom a second face. So a face that one parse
    leaves over is evidence for another.
    """

    share: Tensor
    size: Tensor
    size_spread: Tensor

    @classmethod
    def fit(cls, left_over: Sequence[Blobs], categories: int) -> "Strays":
        """From the blobs that each object leaves."""
        parts, sizes = left_over[0].features.descriptor.shape[1], _log_sizes(left_over)
        cell = np.concatenate([each.region.category * parts + each.parts for each in left_over])
        count, total, squares = (
            np.bincount(cell, sizes**power, categories * parts).reshape(categories, parts)
            for power in range(3)
        )
        mean, square = (
            (own + PRIOR_BLOBS * own.sum() / max(len(sizes), 1)) / (count + PRIOR_BLOBS)
            for own in (total, squares)
        )
        share = (count + 1) / (count + 1).sum(1, keepdims=True)
        return cls(*map(as_double, (share, mean, np.sqrt(square - mean**2 + VARIANCE_FLOOR))))

    def __getitem__(self, category: int) -> "Strays":
        return Strays(*(own[[category]] for own in (self.share, self.size, self.size_spread)))

    def ending_with(self, other: "Strays", kinds: list[int]) -> "Strays":
        """With the other's rows for these kinds in the place of its own last ones."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Strays(*(torch.cat([own[: -len(kinds)], theirs[kinds]]) for own, theirs in pairs))

    def scenes(self, background: Background, regions: Sequence[Blobs]) -> Scenes:
        """A scene for each region. A stray lies anywhere in the region, not in the photo."""
        scenes = background.encode([each.features for each in regions])
        owner = torch.tensor([each.region.category for each in regions])
        areas = as_double([len(each.region.tokens) / len(each.region.grid) for each in regions])
        cell = owner[:, None], scenes.appearance.argmax(2)
        size = Normal(self.size[cell], self.size_spread[cell]).log_prob(scenes.log_size)
        # The first node's size has the density of any part's, and so it too is told from a stray.
        size = ((1 - LIKE_A_PART) * (size - scenes.size_background).exp() + LIKE_A_PART).log()
        size = 0 * size if isinstance(background.size, NoSize) else size
        part = (self.share.shape[1] * self.share[cell]).log()
        stray = scenes.appearance_background + part + size - areas.log()[:, None]
        return replace(scenes, appearance_background=stray, owner=owner)


def _log_sizes(regions: Sequence[Blobs]) -> Array:
    return np.concatenate([np.log(each.features.radius / each.features.unit) for each in regions])
