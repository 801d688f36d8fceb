"""Crowds: regions far larger than any labelled object of their kind, parted at the middles.

A labelled box observes two parts of ``divide_objects``: its middle and its rim. An object has one
middle, so each peak of that part in a crowd is an object, of the usual size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage, stats

from pgmm._runtime.arrays import Array
from pgmm.features.token_grid import unit
from pgmm.inference.ownership.words import token_posterior
from pgmm.models.ownership.programs import CONCENTRATION, Anatomy, divide_objects
from pgmm.objects.blobs import Region
from pgmm.objects.observed import CORE, Mark

RIM = 0.75  # of a box's half sides, from which a token is on its rim
LEAST_SPREAD, UNHEARD_OF = 0.3, 0.995  # of log areas; the quantile from which a region is a crowd
BLUR = 0.16  # of an object's side
LOWEST, ODDS = 0.2, 5.0  # of a peak, where a rim is 0 and a middle 1; the log odds at 1
REACH, TOP = 1.4, 2.25  # tokens so far out get odds TOP - reach², whose box lies at reach 1


@dataclass(frozen=True, eq=False)
class Crowds:
    """A row for each kind. One without boxes has no crowds.

    Attributes:
        parts: ``(kinds, 2, dimensions)``: the directions of the middle and of the rim.
        gap: by how much the log odds of the middle usually differ between the two.
        usual, largest: an object's area, as shares of its photo.
    """

    parts: Array
    gap: Array
    usual: Array
    largest: Array

    @classmethod
    def none(cls, kinds: int, dimensions: int) -> "Crowds":
        """For kinds of which nothing is known."""
        return cls(np.zeros((kinds, 2, dimensions), np.float32), *np.ones((3, kinds)))

    @classmethod
    def fit(cls, boxes: Sequence[Sequence[tuple[Region, Mark]]], dimensions: int) -> "Crowds":
        """From each kind's boxes. Few say little of sizes, as Student's t allows for."""
        crowds = cls.none(len(boxes), dimensions)
        for kind, own in enumerate(boxes):
            reach = np.concatenate([np.zeros(0), *(mark.reach for _, mark in own)])
            if len(own) < 2 or not (reach > RIM).any():
                continue
            departures = np.concatenate([region.departures() for region, _ in own])
            means = np.stack([departures[reach <= CORE].mean(0), departures[reach > RIM].mean(0)])
            crowds.parts[kind] = parts = unit(means)
            crowds.gap[kind] = max(
                CONCENTRATION * (parts[0] - parts[1]) @ (means[0] - means[1]), 1e-3
            )
            whole = [region for region, _ in own if not _at_edge(region)]
            sized = whole if len(whole) > 1 else [region for region, _ in own]
            areas = np.log([len(region.tokens) / len(region.grid) for region in sized])
            spread = max(areas.std(ddof=1), LEAST_SPREAD) * (1 + 1 / len(areas)) ** 0.5
            largest = areas.mean() + spread * stats.t.ppf(UNHEARD_OF, len(areas) - 1)
            crowds.usual[kind], crowds.largest[kind] = np.exp([np.median(areas), min(largest, 0)])
        return crowds

    def followed_by(self, other: "Crowds", kinds: list[int]) -> "Crowds":
        """With the other's rows for these kinds."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Crowds(*(np.concatenate([own, theirs[kinds]]) for own, theirs in pairs))

    def parted(self, region: Region) -> list[Region]:
        """The objects of a crowd, or else the region itself."""
        grid, kind = region.grid, region.category
        if len(region.tokens) <= self.largest[kind] * len(grid):
            return [region]
        values = {
            "part": torch.tensor(self.parts[kind]).float(),
            "part_probability": torch.ones(2) / 2,
        }
        departures = torch.from_numpy(region.departures())
        anatomy = Anatomy(*self.parts.shape[1:])
        [logits] = token_posterior(divide_objects, values, anatomy, departures).logits.values()
        height, side = np.zeros(len(grid)), (self.usual[kind] * len(grid)) ** 0.5
        height[region.tokens] = ((logits[:, 0] - logits[:, 1]).numpy() / self.gap[kind] + 0.5).clip(
            0
        )
        height = ndimage.gaussian_filter(height.reshape(grid.shape), BLUR * side)
        highest = ndimage.maximum_filter(height, 2 * max(round(side / 4), 1) + 1)
        cells, objects = np.argwhere(np.ones(grid.shape)), []
        for peak in np.flatnonzero((height == highest) & (height > LOWEST)):
            reach = 2 * np.linalg.norm(cells - cells[peak], axis=1) / side
            if len(tokens := region.tokens[reach[region.tokens] <= REACH]):
                odds = ODDS * height.flat[peak] * (TOP - reach**2)
                objects.append(replace(region, tokens=tokens, odds=odds, core=np.array([peak])))
        return objects


def _at_edge(region: Region) -> bool:
    """Such an object may be cut, and so says little of sizes."""
    marked = region.grid.marked(region.tokens)
    return bool(marked[[0, -1]].any() or marked[:, [0, -1]].any())
