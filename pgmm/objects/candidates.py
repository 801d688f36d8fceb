"""A photo's candidates: the guide's boxes, with what the crops, tokens and chain say of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_softmax, logsumexp
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.scene.boxes import area, common_area, distinct
from pgmm.inference.scene.guide import Guide
from pgmm.models.protocol import IMPOSSIBLE
from pgmm.models.scene.program import NAMING, PRESENCE, Candidates
from pgmm.objects.blobs import Region
from pgmm.objects.crops import CropClassifier, described
from pgmm.objects.observed import BODY, Mark
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parse, Parser

LEAST_SCORE, LEAST_VOTE = 0.12, 0.03  # of the guide: for a candidate, and for a say in its box
# A crop costs time, so a photo has a few candidates, and some more for each of a likely score.
SPARE, FOR_EACH, LIKELY, MOST_CANDIDATES = 6, 1.2, 0.3, 300
NATS = 5.0  # from which the chain's log ratio counts only by its logarithm


class Seen(NamedTuple):
    """A photo's features at each resolution, the finest first, and its pixels if there are any."""

    levels: Sequence[Features]
    pixels: Array | None


class Proposed(NamedTuple):
    """A photo's candidates, the guide's best first.

    Attributes:
        regions: the tokens in the ellipse of each box, with the category that it was parsed as.
    """

    boxes: Tensor
    evidence: Candidates
    regions: list[Region]
    parses: list[Parse | None]


@dataclass(frozen=True, eq=False)
class Proposer:
    """The guide, and the layers that give evidence."""

    guide: Guide
    crops: CropClassifier | None
    ownership: Ownership
    parser: Parser
    extractor: Extractor | None

    def propose(self, photos: Sequence[Seen]) -> list[Proposed]:
        """The guide and the crops run on the threads, and the Pyro programs in turn."""
        return [*map(self._with_tokens, [*map_tasks(self._boxes, photos)])]

    def _boxes(self, photo: Seen) -> tuple[TokenGrid, Tensor, Array, Array]:
        grids = [TokenGrid.of(each, self.ownership.origin, salient=False) for each in photo.levels]
        answers = zip(*map(self._answers, grids), strict=True)
        boxes, scores, classes = (torch.cat(each).double() for each in answers)
        best, votes = distinct(boxes, scores, MOST_CANDIDATES)
        wanted = SPARE + round(FOR_EACH * int((scores[best] >= LIKELY).sum()))
        best, votes = (each[scores[best] >= LEAST_SCORE][:wanted] for each in (best, votes))
        boxes, scores = (votes @ boxes).minimum(torch.tensor(grids[0].size * 2)), scores[best]
        presence = np.zeros((len(boxes), len(PRESENCE)))
        naming = np.zeros((len(boxes), classes.shape[1], len(NAMING)))
        presence[:, 0], naming[..., 0] = scores.logit(1e-6), (votes @ classes).log_softmax(1)
        if (
            self.crops
            and isinstance(self.extractor, Dinov2)
            and photo.pixels is not None
            and len(boxes)
        ):
            crops = map_tasks(
                partial(described, self.extractor, self.crops.side, photo.pixels), boxes.numpy()
            )
            presence[:, 1], naming[..., 1] = self.crops.evidence(np.stack([*crops]))
        # A box within or around a likelier one may be a part of its object, or a group.
        shared = (common_area(boxes[:, None], boxes) * scores).tril(-1)
        for column, sizes in (4, area(boxes)[:, None]), (5, area(boxes)):
            presence[:, column] = (shared / sizes).numpy().max(1, initial=0) * NATS
        return grids[0], boxes, presence, naming

    def _answers(self, grid: TokenGrid) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes in pixels, scores and class logits of the tokens that propose anything."""
        found = self.guide.propose(torch.from_numpy(grid.looks()).view(*grid.shape, -1))
        corners = found.boxes.view(-1, 2, 2) * torch.tensor(grid.cell) + torch.tensor(
            grid.frame[:2]
        )
        boxes = corners.clamp(min=0).minimum(torch.tensor(grid.size)).view(-1, 4)
        kept = (found.objectness.sigmoid() > LEAST_VOTE) & (area(boxes) > 0)
        kept &= torch.from_numpy(grid.directions.any(1))  # a blank photo has no tokens
        return boxes[kept], found.objectness[kept].sigmoid(), found.classes[kept]

    def _with_tokens(self, found: tuple[TokenGrid, Tensor, Array, Array]) -> Proposed:
        grid, boxes, presence, naming = found
        [odds], regions = self.ownership.token_odds([grid]), list[Region]()
        of_any = logsumexp(odds, 1)
        for number, box in enumerate(boxes.tolist()):
            tokens = Mark.of_box(0, grid, box).within(BODY)
            owned = (expit(of_any[tokens]).sum() + 0.5) / (len(tokens) + 1)
            presence[number, 2] = np.log(owned / (1 - owned))
            naming[number, :, 2] = log_softmax(odds[tokens].mean(0))
            regions.append(Region(grid, int(naming[number, :, :2].sum(1).argmax()), tokens, of_any))
        parses, ratios, factors = self._chains(regions)
        presence[:, 3] = np.arcsinh(ratios / NATS)
        evidence = Candidates(*map(torch.from_numpy, (presence, naming, factors)))
        return Proposed(boxes, evidence, regions, parses)

    def _chains(self, regions: list[Region]) -> tuple[list[Parse | None], Array, Array]:
        """The best parses, the chain's log ratios, and what the user's factors add to those."""
        blobs, grammar = self.ownership.blobs(regions), self.parser.grammar
        parses = plain = self.parser.best(blobs)
        if grammar.components.factors:
            plain = replace(self.parser, grammar=grammar.with_components(factors={})).best(blobs)
        ratios = np.array([parse.evidence if parse else 0.0 for parse in plain])
        pairs = zip(parses, plain, strict=True)
        own = [parse.evidence if parse else IMPOSSIBLE * bool(other) for parse, other in pairs]
        return parses, ratios, np.array(own, float) - ratios
