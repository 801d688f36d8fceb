"""What the guide, the crops, the tokens and the chain say of each candidate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Extractor
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.scene.boxes import area, common_area, iou
from pgmm.inference.scene.posterior import SceneModel
from pgmm.models.ownership.programs import CONCENTRATION
from pgmm.models.protocol import IMPOSSIBLE
from pgmm.models.scene.program import NAMING, OWNER, PRESENCE, Candidates
from pgmm.objects.blobs import WHOLE, Region
from pgmm.objects.candidates import SURE, Boxes, Proposer, Seen
from pgmm.objects.extent import box_around
from pgmm.objects.ownership import STRANGERS, Ownership
from pgmm.objects.parsing import Parse, Parser

NATS = 5.0  # from which the chain's log ratio counts only by its logarithm
MARGIN = 0.5  # how far beyond its box a candidate may own tokens, in half sides


class Nearby(NamedTuple):
    """The tokens that each of a photo's candidates may own, with their ``OWNER`` signs."""

    candidate: Array
    token: Array
    signs: Tensor


class Proposed(NamedTuple):
    """A photo's candidates, the guide's best first.

    Attributes:
        boxes, outlined: the guide's boxes, and those around the tokens' posterior.
        regions: the tokens that each owns, with the category that it was parsed as.
    """

    grid: TokenGrid
    boxes: Tensor
    outlined: Tensor
    evidence: Candidates
    regions: list[Region]
    parses: list[Parse | None]


@dataclass(frozen=True, eq=False)
class Finder:
    """The proposer, and the layers that give evidence."""

    proposer: Proposer
    ownership: Ownership
    parser: Parser
    scene: SceneModel

    def find(self, photos: Sequence[Seen], extractor: Extractor | None = None) -> list[Proposed]:
        """Each photo's candidates with their evidence."""
        return self.weighed(photos, *self.proposed(photos, extractor))

    def proposed(
        self, photos: Sequence[Seen], extractor: Extractor | None
    ) -> tuple[list[Array], list[Boxes], list[Nearby]]:
        """Each photo's odds by token and cluster, its candidates, and the tokens near those."""
        grids, strangers = [p.grid for p in photos], STRANGERS * self.ownership.uses_salience
        odds = [*self.ownership.token_odds(grids, strangers)]
        propose = partial(self.proposer.propose, self.ownership.origin, extractor)
        found = [*map_tasks(lambda pair: propose(*pair), [*zip(photos, odds, strict=True)])]
        return odds, found, [*map(_nearby, grids, odds, found)]

    def weighed(
        self, photos: Sequence[Seen], odds: list[Array], found: list[Boxes], near: list[Nearby]
    ) -> list[Proposed]:
        """The rest of the evidence. Each Pyro program runs once for all the photos."""
        if not photos:
            return []
        owners = self.scene.owners(torch.cat([each.signs for each in near]))
        owners = owners.split([len(each.signs) for each in near])
        every = [*map(self._with_tokens, photos, odds, found, near, owners)]
        chains = self._chains([region for own in every for region in own.regions])
        for own, (_, scores, *_, guided) in zip(every, found, strict=True):
            for number, (parse, ratio, factors) in enumerate(islice(chains, len(own.regions))):
                own.parses.append(parse)
                own.evidence.presence[number, [*PRESENCE].index("chain")] = np.arcsinh(ratio / NATS)
                own.evidence.factors[number] = factors
            # The weights are fitted on the guide's candidates, and say nothing of a region.
            own.evidence.presence[~guided] = 0
            own.evidence.presence[~guided, [*PRESENCE].index("region")] = scores[~guided].logit(
                1e-6
            )
        return every

    def _with_tokens(
        self, photo: Seen, odds: Array, found: Boxes, near: Nearby, owners: Tensor
    ) -> Proposed:
        (boxes, scores, classes, _, crops, _), grid, regions = found, photo.grid, list[Region]()
        presence = {name: np.zeros(len(boxes)) for name in PRESENCE}
        naming = {name: np.zeros(classes.shape) for name in NAMING}
        presence |= {"bias": np.ones(len(boxes)), "guide": scores.logit(1e-6).numpy()}
        naming["guide"], of_any = classes.log_softmax(1).numpy(), logsumexp(odds, 1)
        if crops:
            presence["crop"], naming["crop"] = crops
        for number in range(len(boxes)):
            own, logits = near.candidate == number, np.full(len(grid), -SURE)
            logits[near.token[own]] = owners.numpy()[own]
            tokens = np.flatnonzero(logits >= min(0, logits.max()))
            regions.append(Region(grid, 0, tokens, logits))
            presence["tokens"][number] = np.arcsinh(of_any[tokens].sum() / WHOLE)
            naming["tokens"][number] = log_softmax(odds[tokens].mean(0))
        looks = np.reshape([region.look for region in regions], (-1, len(self.ownership.origin)))
        naming["look"] = log_softmax(CONCENTRATION * looks @ self.ownership.looks.T, 1)
        outlined = torch.tensor([box_around(r, 0) for r in regions], dtype=boxes.dtype).view(-1, 4)
        presence["outline"] = NATS * (iou(boxes, outlined).numpy() - 1)
        # A box within or around a likelier one may be a part of its object, or a group.
        shared = (common_area(boxes[:, None], boxes) * scores).tril(-1)
        for name, sizes in ("inside", area(boxes)[:, None]), ("around", area(boxes)):
            presence[name] = (shared / sizes).numpy().max(1, initial=0) * NATS
        columns = (np.stack([*each.values()], -1) for each in (presence, naming))
        given = *columns, self.ownership.likeness(looks), np.zeros(len(boxes))
        evidence = Candidates(*(torch.from_numpy(each).double() for each in given))
        likeliest = (evidence.naming @ self.scene.weights["scene.naming"]).argmax(1).tolist()
        regions = [*map(Region.as_category, regions, likeliest)]
        return Proposed(grid, boxes, outlined, evidence, regions, [])

    def _chains(self, regions: list[Region]) -> "zip[tuple[Parse | None, float, float]]":
        """The best parses, the chain's log ratios, and what the user's factors add to those."""
        blobs, grammar = self.ownership.blobs(regions), self.parser.grammar
        parses = plain = self.parser.best(blobs)
        if grammar.components.factors:
            usual = grammar.with_components(factors={})
            plain = replace(self.parser, grammar=usual).best(blobs)
        ratios = [parse.evidence if parse else 0.0 for parse in plain]
        added = [
            (parse.evidence if parse else IMPOSSIBLE * bool(other)) - ratio
            for parse, other, ratio in zip(parses, plain, ratios, strict=True)
        ]
        return zip(parses, ratios, added, strict=True)


def _nearby(grid: TokenGrid, odds: Array, found: Boxes) -> Nearby:
    """Tokens beside an object see it too, so their odds count as a share of the box's own."""
    corners, places = found.boxes.view(-1, 2, 2).numpy(), grid.places(np.arange(len(grid)))
    half = np.maximum(np.ptp(corners, axis=1), grid.cell)[:, None] / 2
    reach = (abs(places - corners.mean(1)[:, None]) / half).max(2)
    reach = np.where(reach == reach.min(1, keepdims=True), reach.clip(max=0.99), reach)
    candidate, token = (reach <= 1 + MARGIN).nonzero()
    of_any, signs = logsumexp(odds, 1), np.zeros((len(token), len(OWNER)))
    # Another object claims the tokens that lie deeper in its box, as far as it lies apart.
    common = common_area(found.boxes[:, None], found.boxes)
    apart = (1 - common / area(found.boxes).minimum(area(found.boxes)[:, None])).numpy()
    for number, own in enumerate(reach):
        rows, tokens = candidate == number, token[candidate == number]
        share = (of_any[tokens] / max(np.quantile(of_any[own <= 1], 0.75), 1)).clip(-0.5, 1)
        deeper = (reach[:, tokens] <= 1) & (reach[:, tokens] < own[tokens])
        claimed = (deeper * (found.scores.numpy() * apart[number])[:, None]).max(0)
        signs[rows] = np.column_stack(
            [np.ones(len(tokens)), found.masks[number, tokens], share, claimed]
        )
    return Nearby(candidate, token, torch.from_numpy(signs))
