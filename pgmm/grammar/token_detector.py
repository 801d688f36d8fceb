"""Detection on a grid of tokens: a guide proposes objects, and the scene program decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.detection.label_map import Groups
from pgmm.detection.records import DetectedObject, Detection, Part, Pose
from pgmm.features.attributed import Box, Extractor, Features
from pgmm.features.token_grid import unit
from pgmm.grammar.detector import Detector, Read, Request
from pgmm.grammar.sampling import SIDE, draw_scenes
from pgmm.grammar.starts import Start
from pgmm.grammar.token_files import ownership_arrays, scene_arrays
from pgmm.inference.grammar.em import LOWEST_SCORE, GrammarProblem
from pgmm.inference.scene.posterior import SceneModel
from pgmm.inference.scene.problem import SceneProblem
from pgmm.io.codec import flatten
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.scene.program import Candidates
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.candidates import MOST_CANDIDATES, Proposer, Seen
from pgmm.objects.evidence import Finder, Proposed
from pgmm.objects.extent import mask_of
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.parsing import Parse, Parser
from pgmm.objects.strays import Strays

CELLS = 16  # along a side of a drawn grid


@dataclass(frozen=True, eq=False)
class TokenDetector(Detector):
    """A grammar whose nodes match blobs of tokens. It finds all of a photo's objects at once.

    Attributes:
        ownership: the mixture below the grammar, which says what each token looks like.
        strays: the density of the blobs that no node takes.
        parts: the part of its category that each aspect's each node stands for.
        held_out: how it did on the labelled photos that were held out of its training.
    """

    ownership: Ownership
    strays: Strays
    parts: tuple[tuple[int, ...], ...]
    proposer: Proposer
    scene: SceneModel
    held_out: Mapping[str, Any] | None = None

    batch: ClassVar[int] = 64  # a run of the grammar has a cost for each category
    gives_masks: ClassVar[bool] = True

    @cached_property
    def groups(self) -> Groups:
        """The four subclusters of each cluster."""
        looks, shares = self.ownership.group_looks, self.ownership.group_shares
        kinds = np.arange(len(looks)).repeat(GROUPS)
        return Groups(kinds, looks.reshape(len(kinds), -1), shares.ravel())

    @property
    def usual_max_objects(self) -> int:
        return MOST_CANDIDATES

    @property
    def finder(self) -> Finder:
        """What proposes candidates, and gathers the evidence about them."""
        parser = Parser(self.grammar, self.parameters, self.strays, self.dp)
        return Finder(self.proposer, self.ownership, parser, self.scene)

    @property
    def sites(self) -> Parameters:
        return self.parameters | self.scene.weights

    def problem(self, scenes: Scenes) -> GrammarProblem:
        return SceneProblem(super().problem(scenes), self.scene)

    def group_of(self, aspect: int) -> int:
        kind = self.categories[aspect]
        return GROUPS * kind + int(self.ownership.group_shares[kind].argmax())

    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        """The blobs of each photo's likeliest candidate."""
        return self._scenes(self.finder.find([*map(Seen, map_tasks(self.ownership.grid, photos))]))

    def explained(self, photo: Read, extractor: Extractor) -> tuple[Features, Scenes, float]:
        found = self.find([photo], extractor)
        [features], scenes = self._scenes(found)
        return features, scenes, self.records([photo.name], found, 1)[0].probability

    def log_ratios(self, photos: Sequence[Read], extractor: Extractor) -> Array:
        """For even prior odds, a photo is 1 / (2 P(none)) times as likely as under none."""
        scores = [record.score for record in self.detect(photos, Request(extractor, 1, 1))]
        return np.asarray(np.logaddexp(0, scores) - np.log(2))

    def _scenes(self, found: Sequence[Proposed]) -> tuple[list[Features], Scenes]:
        parts = self.ownership.parts["part"].shape[1]
        none = np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros((0, parts))
        pairs = zip(found, self._posteriors(found), strict=True)
        best = [own.regions[int(logs[:, -1].argmin())] for own, (logs, _) in pairs if own.regions]
        parsed, blobs = iter(self.ownership.blobs(best)), []
        for own in found:
            whole = Region(own.grid, 0, np.arange(len(own.grid)), own.grid.salience)
            empty = Blobs(whole, [], Features(*none, own.grid.frame, own.grid.size))
            blobs.append(next(parsed) if own.regions else empty)
        return [each.features for each in blobs], self.finder.parser.scenes(blobs)

    def sample(self, count: int, seed: int) -> list[Features]:
        """Grids on which each drawn part covers the cells of its disc, on a background.

        A token is at the mean direction of its part or word. An object is put in the middle.
        """
        ownership, random = self.ownership, np.random.default_rng(seed)
        cells = (np.indices((CELLS, CELLS)).reshape(2, -1).T[:, ::-1] + 0.5) / CELLS
        shares = ownership.words["background.word_probability"].double().numpy()
        background = ownership.words["background.word"].numpy()
        photos = []
        for scene in draw_scenes(self.grammar, self.parameters, count, seed):
            looks = background[random.choice(len(shares), len(cells), p=shares / shares.sum())]
            owned = np.zeros(len(cells), bool)
            if nodes := len(scene.nodes):
                centres = scene.position[:nodes].numpy() - scene.position[:nodes].numpy().mean()
                radii = scene.log_size[:nodes].exp().numpy().clip(1 / CELLS)
                reach = abs(((cells - 0.5) @ (1, 1j))[:, None] - centres) / radii
                category, owned = self.categories[scene.aspect], reach.min(1) < 1
                parts = np.array(self.parts[scene.aspect])[scene.nodes][reach.argmin(1)]
                departures = ownership.parts["part"][category].numpy()[parts[owned]]
                looks[owned] = unit(ownership.looks[category] + departures)
            length = np.linalg.norm(ownership.origin) * 4 or 1  # about that of a real token
            sides = np.full(len(cells), SIDE / CELLS)
            frame = (0, 0, SIDE, SIDE), (SIDE, SIDE)
            tokens = ownership.origin + length * looks
            photos.append(
                Features(SIDE * cells, sides, 0 * sides, tokens, *frame, None, 1.0 * owned)
            )
        return photos

    def described(self) -> dict[str, Any]:
        proposer = self.proposer
        return {
            "further_patches": [*proposer.patches],
            "unguided": [*proposer.unguided],
            "labelled_boxes": proposer.labels,
            "held_out": self.held_out,
        }

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = ownership_arrays(self.ownership) | flatten("strays", self.strays)
        header = {"outlines": None, "parts": self.parts, "scene": self.described()}
        return header, arrays | scene_arrays(self.proposer, self.scene)

    def as_start(self, extractor: Extractor, background: str) -> Start:
        own = self.ownership, self.parts, self.label_map, self.strays, self.proposer, self.scene
        return Start(self.grammar, self.parameters, extractor, background, *own)

    def find(self, photos: Sequence[Read], extractor: Extractor) -> list[Proposed]:
        """Each photo's candidates with their evidence."""
        grids = map_tasks(self.ownership.grid, [photo.features for photo in photos])
        return self.finder.find([*map(Seen, grids, (p.source for p in photos))], extractor)

    def detect(self, photos: Sequence[Read], request: Request) -> list[Detection]:
        found, names = self.find(photos, request.extractor), [photo.name for photo in photos]
        return self.records(names, found, request.max_objects, request.masks)

    def records(
        self,
        names: Sequence[str],
        found: Sequence[Proposed],
        most: int = MOST_CANDIDATES,
        masks: bool = False,
    ) -> list[Detection]:
        """An object's probability is that of its category. A photo's is that of any."""
        records, count = [], len(self.label_map.names)
        for name, own, (logs, groups) in zip(names, found, self._posteriors(found), strict=True):
            if not len(logs):
                records.append(
                    Detection(name, *own.grid.size, LOWEST_SCORE, categories=[0.0] * count)
                )
                continue
            (best, category), objects = logs[:, :-1].max(1), []
            scores = (best - (-best.expm1()).clamp(min=1e-16).log()).tolist()
            boxes = self.scene.boxes(own.boxes, own.outlined).tolist()
            for number in best.argsort(descending=True, stable=True)[:most].tolist():
                if best[number] > LOWEST_SCORE:
                    score, group = scores[number], int(groups[number, category[number]])
                    objects.append(
                        self._object(own, number, (*boxes[number],), group, score, masks)
                    )
            surest = logs[logs[:, -1].argmin()]
            score = float((surest[:-1].logsumexp(0) - surest[-1]).clamp(min=LOWEST_SCORE))
            shares, listed = surest[:-1].exp().tolist(), self.label_map.shown(objects)
            chance = min(sum(shares), 1.0)
            records.append(Detection(name, *own.grid.size, score, chance, listed, None, shares))
        return records

    def _posteriors(self, found: Sequence[Proposed]) -> list[tuple[Tensor, Tensor]]:
        """The log posterior over the reported categories and none, and each one's best group."""
        clusters, count = len(self.ownership.looks), len(self.label_map.names)
        evidence = zip(Candidates.none(clusters), *(own.evidence for own in found), strict=True)
        logs = self.scene.categories(Candidates(*map(torch.cat, evidence)))
        looks = [region.look for own in found for region in own.regions]
        group = torch.from_numpy(self.ownership.groups(looks))
        category = torch.tensor(self.label_map.of_group)[group] % (count + 1)  # dropped is none
        category = torch.nn.functional.pad(category, (0, 1), value=count)
        sizes, reported = [len(own.regions) for own in found], []
        for own, groups, categories in zip(
            *(t.split(sizes) for t in (logs, group, category)), strict=True
        ):
            members = categories[:, None] == torch.arange(count + 1)[:, None]
            terms = torch.where(members, own[:, None], -torch.inf)
            reported.append((terms.logsumexp(2), groups.gather(1, terms[:, :-1, :-1].argmax(2))))
        return reported

    def parts_of(self, parse: Parse) -> tuple[Pose, list[Part]]:
        """A parse in its photo's pixels."""
        (blobs, _, aspect, mirrored, matched), space = parse, self.grammar.components.background
        placed = self.locate(
            blobs.features, space.encode([blobs.features]), aspect, matched, mirrored
        )
        return placed.pose, [replace(p, part=self.parts[aspect][p.node]) for p in placed.parts]

    def _object(
        self, found: Proposed, number: int, box: Box, group: int, score: float, masks: bool
    ) -> DetectedObject:
        region, parse = found.regions[number], found.parses[number]
        aspect, pose, parts = -1, Pose.of_box(box), list[Part]()
        if parse and region.category == self.groups.kinds[group]:
            aspect, (pose, parts) = parse.aspect, self.parts_of(parse)
        mask, chance = mask_of(region, box) if masks else None, float(expit(score))
        return DetectedObject(0, aspect, score, chance, box, pose, parts, mask, group=group)
