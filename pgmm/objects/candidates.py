"""A photo's candidate boxes: the guide's, and the regions of any category that it never learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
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
from pgmm.objects.extent import box_around
from pgmm.objects.ownership import regions_of

LEAST_SCORE, LEAST_VOTE = 0.04, 0.02  # of the guide: for a candidate, and for a say in its box
# Evidence costs time, so a photo has a few candidates, and some more for each of a likely score.
SPARE, FOR_EACH, LIKELY, MOST_CANDIDATES = 10, 1.2, 0.3, 300
WITH_CROPS = 0.12, 6  # the least score and the spare ones, where each costs a pass of DINOv2


class Seen(NamedTuple):
    """A photo's tokens, and where its pixels can be had, if anywhere."""

    grid: TokenGrid
    source: Source | None = None


class Boxes(NamedTuple):
    """A photo's candidates in pixels, the best first.

    Attributes:
        scores, classes: how the guide rates each from 0 to 1, and its class logits.
        crops: the crops' log odds of an object, and their log probabilities of each category.
        guided: which are the guide's. The others are regions.
    """

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    crops: tuple[Array, Array] | None
    guided: Tensor


@dataclass(frozen=True, eq=False)
class Proposer:
    """Amortised inference: it only proposes, and the scene program decides.

    Attributes:
        unguided: the clusters that the guide was not taught, whose regions are proposed instead.
        coarser: the numbers of patches at which large objects are sought too.
        labels: how many labelled boxes it has learnt from.
    """

    guide: Guide | None
    unguided: tuple[int, ...]
    coarser: tuple[int, ...] = ()
    crops: CropClassifier | None = None
    labels: int = 0

    def propose(
        self, origin: Array, extractor: Extractor | None, photo: Seen, odds: Array
    ) -> Boxes:
        """``odds`` are the ownership layer's, for each token and cluster."""
        grid, source, answers = *photo, [self._regions(photo.grid, odds)]
        if self.guide:
            answers += map(self._answers, [grid, *self._coarser(origin, extractor, source)])
        boxes, scores, classes = (torch.cat(each).double() for each in zip(*answers, strict=True))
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
        return Boxes(
            boxes, scores[best[:wanted]], classes, crops, best[:wanted] >= len(answers[0][0])
        )

    def _coarser(
        self, origin: Array, extractor: Extractor | None, source: Source | None
    ) -> Sequence[TokenGrid]:
        if not (source and source.has_pixels and isinstance(extractor, Dinov2)):
            return []
        items = (item for n in self.coarser for item in extract_sources([source], extractor.at(n)))
        return [TokenGrid.of(each.features, origin, False) for each in items if each.features]

    def _regions(self, grid: TokenGrid, odds: Array) -> tuple[Tensor, Tensor, Tensor]:
        every = regions_of(grid, odds) if self.unguided else []
        own = [region for region in every if region.category in self.unguided]
        boxes = torch.tensor([*map(box_around, own)]).view(-1, 4)
        scores = torch.tensor([region.log_odds for region in own]).sigmoid()
        return boxes, scores, torch.zeros(len(own), odds.shape[1])

    def _answers(self, grid: TokenGrid) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes in pixels, scores and class logits of the tokens that propose anything."""
        assert self.guide
        found = self.guide.propose(torch.from_numpy(grid.looks()).view(*grid.shape, -1))
        corners = found.boxes.view(-1, 2, 2) * torch.tensor(grid.cell)
        corners += torch.tensor(grid.frame[:2])
        boxes = corners.clamp(min=0).minimum(torch.tensor(grid.size)).view(-1, 4)
        scores = found.objectness.sigmoid() * (area(boxes) > 0)
        scores *= torch.from_numpy(grid.directions.any(1))  # a blank photo has no tokens
        kept = scores > min(LEAST_VOTE, float(scores.max()) / 2)
        return boxes[kept], scores[kept], found.classes[kept]
