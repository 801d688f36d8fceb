"""A photo's candidate boxes: the guide's, and the regions of any category that it never learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Extractor
from pgmm.features.extraction import Source, extract_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.scene.boxes import area, distinct
from pgmm.inference.scene.guide import Guide
from pgmm.objects.crops import CropClassifier, described
from pgmm.objects.examples import pixels_of
from pgmm.objects.extent import box_around, outline_logits
from pgmm.objects.ownership import regions_of

LEAST_SCORE, LEAST_VOTE = 0.04, 0.02  # of the guide: for a candidate, and for a say in its box
# Evidence costs time, so a photo has a few candidates, and some more for each of a likely score.
SPARE, FOR_EACH, LIKELY, MOST_CANDIDATES = 10, 1.2, 0.3, 300
WITH_CROPS = 0.12, 6  # the least score and the spare ones, where each costs a pass of DINOv2
SURE = 8.0  # the most that a mask's logit counts


class Seen(NamedTuple):
    """A photo's tokens, and where its pixels can be had, if anywhere."""

    grid: TokenGrid
    source: Source | None = None


class Boxes(NamedTuple):
    """A photo's candidates in pixels, the best first.

    Attributes:
        scores, classes: how the guide rates each from 0 to 1, and its class logits.
        masks: ``(candidates, tokens)`` logits that each token is on it.
        crops: the crops' log odds of an object, and their log probabilities of each category.
        guided: which are the guide's. The others are regions.
    """

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    masks: Array
    crops: tuple[Array, Array] | None
    guided: Tensor


class _Answers(NamedTuple):
    """Proposals from one grid, each with its mask on a window whose corner is in cells."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    masks: Tensor
    corners: Tensor
    grid: TokenGrid

    def mask_at(self, number: int, places: Array) -> Array:
        """One's logits at some places in pixels."""
        mask = self.masks[number].numpy().clip(-SURE, SURE)
        cells = (places - self.grid.frame[:2]) / self.grid.cell - self.corners[number].numpy()
        within = ((cells >= 0) & (cells <= mask.shape[::-1])).all(1)
        return np.where(
            within, map_coordinates(mask, cells.T[::-1] - 0.5, None, 1, "nearest"), -SURE
        )


@dataclass(frozen=True, eq=False)
class Proposer:
    """Amortised inference: it only proposes, and the scene program decides.

    Attributes:
        unguided: the clusters that the guide was not taught, whose regions are proposed instead.
        patches: further numbers of them, at which small or large objects are sought too.
        labels: how many labelled boxes it has learnt from.
    """

    guide: Guide | None
    unguided: tuple[int, ...]
    patches: tuple[int, ...] = ()
    crops: CropClassifier | None = None
    labels: int = 0

    def propose(
        self, origin: Array, extractor: Extractor | None, photo: Seen, odds: Array
    ) -> Boxes:
        """``odds`` are the ownership layer's, for each token and cluster."""
        grid, source, answers = *photo, [self._regions(photo.grid, odds)]
        if self.guide:
            answers += map(self._answers, [grid, *self._others(origin, extractor, source)])
        columns = zip(*(each[:3] for each in answers), strict=True)
        boxes, scores, classes = (torch.cat(each).double() for each in columns)
        best, votes = distinct(boxes, scores, MOST_CANDIDATES)
        lowest, spare = WITH_CROPS if self.crops else (LEAST_SCORE, SPARE)
        likely, enough = (int((scores[best] >= least).sum()) for least in (LIKELY, lowest))
        wanted = min(spare + round(FOR_EACH * likely), max(enough, 1))
        boxes = (votes[:wanted] @ boxes).minimum(torch.tensor(grid.size * 2))
        classes, crops = votes[:wanted] @ classes, None
        classes[:, self.unguided] = classes.amax(1, keepdim=True)  # it has no say against these
        pixels = self.crops and source and extractor and pixels_of(source, extractor)
        if self.crops and isinstance(pixels, np.ndarray) and len(boxes):
            assert isinstance(extractor, Dinov2)
            describe = partial(described, extractor, self.crops.side, pixels)
            crops = self.crops.evidence(np.stack([*map_tasks(describe, boxes.numpy())]))
        every, best = [(own, n) for own in answers for n in range(len(own.boxes))], best[:wanted]
        places = grid.places(np.arange(len(grid)))
        masks = [own.mask_at(number, places) for own, number in map(every.__getitem__, best)]
        guided = best >= len(answers[0].boxes)
        return Boxes(
            boxes, scores[best], classes, np.reshape(masks, (-1, len(grid))), crops, guided
        )

    def _others(
        self, origin: Array, extractor: Extractor | None, source: Source | None
    ) -> Sequence[TokenGrid]:
        if not (source and source.has_pixels and isinstance(extractor, Dinov2)):
            return []
        items = (item for n in self.patches for item in extract_sources([source], extractor.at(n)))
        return [TokenGrid.of(each.features, origin, False) for each in items if each.features]

    def _regions(self, grid: TokenGrid, odds: Array) -> _Answers:
        every = regions_of(grid, odds) if self.unguided else []
        own = [region for region in every if region.category in self.unguided]
        boxes = torch.tensor([*map(box_around, own)]).view(-1, 4)
        scores = torch.tensor([region.log_odds for region in own]).sigmoid()
        classes, corners = torch.zeros(len(own), odds.shape[1]), torch.zeros(len(own), 2)
        masks = torch.from_numpy(np.array([*map(outline_logits, own)]))
        return _Answers(boxes, scores, classes, masks, corners, grid)

    def _answers(self, grid: TokenGrid) -> _Answers:
        """Those of the tokens that propose anything."""
        assert self.guide
        found, windows = self.guide.propose(torch.from_numpy(grid.looks()).view(*grid.shape, -1))
        corners = found.boxes.view(-1, 2, 2) * torch.tensor(grid.cell)
        corners += torch.tensor(grid.frame[:2])
        boxes = corners.clamp(min=0).minimum(torch.tensor(grid.size)).view(-1, 4)
        scores = found.objectness.sigmoid() * (area(boxes) > 0)
        scores *= torch.from_numpy(grid.directions.any(1))  # a blank photo has no tokens
        kept = scores > min(LEAST_VOTE, float(scores.max()) / 2)
        columns = boxes, scores, found.classes, found.masks, windows
        return _Answers._make([*(each[kept] for each in columns), grid])
