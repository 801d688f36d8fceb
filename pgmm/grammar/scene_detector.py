"""Detection by a model of complete photos: a guide proposes, and the scene program decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.threads import runs_of
from pgmm.detection.records import DetectedObject, Detection, Part, Pose
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import Source, extract_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import TokenGrid
from pgmm.grammar.detector import Read, Request
from pgmm.grammar.starts import Start
from pgmm.grammar.token_detector import TokenDetector
from pgmm.inference.grammar.em import LOWEST_SCORE
from pgmm.inference.problem import isolated
from pgmm.inference.scene.guide import Guide
from pgmm.inference.scene.posterior import SHAPES, category_posterior
from pgmm.io.codec import flatten, unflatten
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.scenes import Scenes
from pgmm.objects.blobs import Blobs
from pgmm.objects.candidates import MOST_CANDIDATES, Proposed, Proposer, Seen
from pgmm.objects.crops import SIDES, CropClassifier
from pgmm.objects.examples import pixels_of
from pgmm.objects.extent import mask_of
from pgmm.objects.observed import Mark

WITH_PIXELS = 4  # photos whose pixels are held at once


@dataclass(frozen=True, eq=False)
class SceneDetector(TokenDetector):
    """The ownership layer and the grammar give evidence about the guide's candidates.

    Attributes:
        weights: the values of the sites of ``score_candidates``.
        coarser: the numbers of patches at which large objects are sought too.
        held_out: how it did on the photos that were held out of its training.
    """

    guide: Guide
    crops: CropClassifier | None
    weights: Parameters
    coarser: tuple[int, ...]
    held_out: Mapping[str, Any] | None

    batch: ClassVar[int] = 16

    @property
    def usual_max_objects(self) -> int:
        return MOST_CANDIDATES

    def seen(self, source: Source, features: Features, extractor: Extractor) -> Seen:
        """A photo as the guide and the crops need it."""
        levels, pixels = [features], pixels_of(source, extractor)
        for count in self.coarser if pixels is not None else ():
            assert isinstance(extractor, Dinov2)
            [item] = extract_sources([source], extractor.at(count))
            levels += [item.features] if item.features is not None else []
        return Seen(levels, pixels)

    def propose(self, photos: Sequence[Seen], extractor: Extractor | None = None) -> list[Proposed]:
        """Each photo's candidates with their evidence."""
        proposer = Proposer(self.guide, self.crops, self.ownership, self.finder.parser, extractor)
        return proposer.propose(photos)

    def detect(self, photos: Sequence[Read], request: Request) -> list[Detection]:
        records = []
        for some in runs_of(photos, WITH_PIXELS):
            seen = [self.seen(each.source, each.features, request.extractor) for each in some]
            for photo, found in zip(some, self.propose(seen, request.extractor), strict=True):
                records.append(self.record(photo.name, photo.features, found, request))
        return records

    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        """The blobs of each photo's likeliest candidate."""
        found = self.propose([Seen([photo], None) for photo in photos])
        blobs = [*map(self._best_blobs, photos, found)]
        return [each.features for each in blobs], self.finder.parser.scenes(blobs)

    def explained(self, photo: Read, extractor: Extractor) -> tuple[Features, Scenes, float | None]:
        [found] = self.propose([self.seen(photo.source, photo.features, extractor)], extractor)
        blobs, logs = self._best_blobs(photo.features, found), self._reported(found)[0]
        chance = float(logs[:, :-1].exp().sum(1).max()) if len(logs) else 0.0
        return blobs.features, self.finder.parser.scenes([blobs]), chance

    def _best_blobs(self, photo: Features, found: Proposed) -> Blobs:
        if not found.regions:
            return self.finder.no_blobs(TokenGrid.of(photo, self.ownership.origin, salient=False))
        best = int(self._reported(found)[0][:, -1].argmin())
        return self.ownership.blobs([found.regions[best]])[0]

    def _reported(self, found: Proposed) -> tuple[Tensor, Tensor]:
        """The log posterior over the reported categories and none, and each one's best group."""
        logs = category_posterior(self.weights, found.evidence)
        kinds, count = range(logs.shape[1] - 1), len(self.label_map.names)
        groups = [[self.ownership.group(r.as_category(k)) for k in kinds] for r in found.regions]
        group = torch.tensor(groups, dtype=torch.long).view(len(logs), len(kinds))
        category = torch.tensor(self.label_map.of_group)[group] % (count + 1)  # dropped is none
        category = torch.nn.functional.pad(category, (0, 1), value=count)
        terms = torch.where(
            category[:, None] == torch.arange(count + 1)[:, None], logs[:, None], -torch.inf
        )
        return terms.logsumexp(2), group.gather(1, terms[:, :-1, :-1].argmax(2))

    def record(self, name: str, photo: Features, found: Proposed, request: Request) -> Detection:
        """An object's probability is that of its category. The photo's is that of any."""
        (logs, groups), objects = self._reported(found), []
        if not len(logs):
            nothing = [0.0] * len(self.label_map.names)
            return Detection(name, *photo.size, LOWEST_SCORE, categories=nothing)
        best, category = logs[:, :-1].max(1)
        for number in best.argsort(descending=True, stable=True)[: request.max_objects].tolist():
            own = int(category[number])
            if best[number] > LOWEST_SCORE:
                others = torch.cat([logs[number, :own], logs[number, own + 1 :]]).logsumexp(0)
                score, group = float(best[number] - others), int(groups[number, own])
                objects.append(self._placed(found, number, group, score, request.masks))
        surest = logs[logs[:, -1].argmin()]
        score = float((surest[:-1].logsumexp(0) - surest[-1]).clamp(min=LOWEST_SCORE))
        shares = surest[:-1].exp().tolist()
        listed = self.label_map.shown(objects)
        return Detection(name, *photo.size, score, min(sum(shares), 1.0), listed, None, shares)

    def _placed(
        self, found: Proposed, number: int, group: int, score: float, masks: bool
    ) -> DetectedObject:
        box = tuple(found.boxes[number].tolist())
        region, parse = found.regions[number], found.parses[number]
        aspect, pose, parts = -1, Pose.of_box(box), list[Part]()
        if parse and region.category == self.groups.kinds[group]:
            aspect, (pose, parts) = parse.aspect, self.parts_of(parse)
        mask = None
        if masks:
            mask = mask_of(replace(region, tokens=Mark.of_box(0, region.grid, box).tokens), box)
        return DetectedObject(
            0, aspect, score, float(expit(score)), box, pose, parts, mask, group=group
        )

    def described(self) -> dict[str, Any]:
        return {"coarser_patches": [*self.coarser], "held_out": self.held_out}

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header, arrays = super().stored()
        arrays |= flatten("guide", self.guide.state_dict()) | flatten("scene", self.weights)
        return header | {"scene": self.described()}, arrays | flatten("crops", self.crops or {})

    def as_start(self, extractor: Extractor, background: str) -> Start:
        return replace(super().as_start(extractor, background), has_guide=True)


def scene_layer(
    header: Mapping[str, Any], arrays: Mapping[str, Array], dimensions: int, categories: int
) -> dict[str, Any]:
    """The reverse of :meth:`SceneDetector.stored`, as that class's own fields."""
    with isolated(0):
        guide = Guide(dimensions, categories).eval()
    guide.load_state_dict(unflatten("guide", arrays))
    weights, crops = unflatten("scene", arrays), None
    fits = {site: value.shape for site, value in weights.items()} == SHAPES
    if own := unflatten("crops", arrays, np.asarray):
        crops = CropClassifier(own["presence"], own["naming"], SIDES[SIDES.index(own["side"])])
        width = 3 * dimensions + 3
        fits &= (crops.presence.shape, crops.naming.shape) == (
            (categories + 1, width),
            (categories, width),
        )
    if not fits:
        raise ValueError("its scene program does not fit its grammar")
    return {
        "guide": guide,
        "crops": crops,
        "weights": weights,
        "coarser": tuple(Dinov2(count=count).count for count in header["coarser_patches"]),
        "held_out": header["held_out"] and checked_figures(header["held_out"]),
    }


def checked_figures(held_out: Mapping[str, Any]) -> dict[str, Any]:
    """The figures on held-out photos, as the plain numbers that a file must hold."""
    classes = {
        str(name): {"objects": int(own["objects"])}
        | {k: float(own[k]) for k in ("precision", "recall")}
        for name, own in held_out["classes"].items()
    }
    return {"photos": int(held_out["photos"]), "classes": classes}
