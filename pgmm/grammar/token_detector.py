"""Detection on a grid of tokens: an ownership layer, and a grammar on its blobs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, softmax

from pgmm._runtime.arrays import Array
from pgmm.detection.label_map import DROPPED, Groups
from pgmm.detection.records import DetectedObject, Detection, Part, Pose
from pgmm.features.attributed import Extractor, Features
from pgmm.features.token_grid import unit
from pgmm.grammar.arrays import ownership_arrays
from pgmm.grammar.detector import MAX_OBJECTS, Detector, Read, Request
from pgmm.grammar.sampling import SIDE, draw_scenes
from pgmm.grammar.starts import Start
from pgmm.inference.grammar.em import LOWEST_SCORE
from pgmm.io.codec import flatten
from pgmm.models.grammar.scenes import Scenes
from pgmm.objects.extent import box_around, mask_of
from pgmm.objects.finder import Finder, Found
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.parsing import Parse, Parser
from pgmm.objects.strays import Strays

CROWD = 100  # the objects in a photo, for a model that has learnt a crowd
CELLS = 16  # along a side of a drawn grid
DOUBTFUL = 0.2  # the probability from which an object that is not likely is worth a closer look


@dataclass(frozen=True, eq=False)
class TokenDetector(Detector):
    """A grammar whose nodes match blobs of tokens. It finds all of a photo's objects at once.

    Attributes:
        ownership: the mixture below the grammar, which says what each token belongs to.
        strays: the density of the blobs that no node takes.
        parts: the part of its category that each aspect's each node stands for.
    """

    ownership: Ownership
    strays: Strays
    parts: tuple[tuple[int, ...], ...]

    batch: ClassVar[int] = 128  # a run of the grammar has a cost for each category
    gives_masks: ClassVar[bool] = True

    @cached_property
    def groups(self) -> Groups:
        """The four subclusters of each cluster."""
        looks, shares = self.ownership.group_looks, self.ownership.group_shares
        kinds = np.arange(len(looks)).repeat(GROUPS)
        return Groups(kinds, looks.reshape(len(kinds), -1), shares.ravel())

    @property
    def usual_max_objects(self) -> int:
        crowds = self.ownership.crowds
        return CROWD if crowds and crowds.largest.min() < 1 else MAX_OBJECTS

    @property
    def finder(self) -> Finder:
        """What finds objects by both the ownership layer and the grammar."""
        return Finder(self.ownership, Parser(self.grammar, self.parameters, self.strays, self.dp))

    def group_of(self, aspect: int) -> int:
        kind = self.categories[aspect]
        return GROUPS * kind + int(self.ownership.group_shares[kind].argmax())

    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        return self.finder.scenes(photos)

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

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = ownership_arrays(self.ownership) | flatten("strays", self.strays)
        return {"outlines": None, "parts": self.parts}, arrays

    def as_start(self, extractor: Extractor, background: str) -> Start:
        lower = self.ownership, self.parts, self.label_map, self.strays
        return Start(self.grammar, self.parameters, extractor, background, *lower)

    def detect(self, photos: Sequence[Read], request: Request) -> list[Detection]:
        """A large photo gets a closer look if no object is likely, or one is in doubt."""
        found = self._find([photo.features for photo in photos])
        unsure = (number for number, own in enumerate(found) if _unsure(own))
        closer = self.closer_looks(photos, unsure, request.extractor)
        for number, own in zip(closer, self._find([*closer.values()]), strict=True):
            found[number] = max(found[number], own, key=_expected)
        return [self._record(*each, request) for each in zip(photos, found, strict=True)]

    def _find(self, photos: Sequence[Features]) -> list[list[Found]]:
        found = self.finder.find(photos)
        return [[each for each in own if self._category(each) != DROPPED] for own in found]

    def _group(self, found: Found) -> int:
        return self.ownership.group(found.parse.blobs.region)

    def _category(self, found: Found) -> int:
        return self.label_map.of_group[self._group(found)]

    def _record(self, photo: Read, found: list[Found], request: Request) -> Detection:
        label_map = self.label_map
        objects = label_map.shown(
            self._object(f, request.masks) for f in found[: request.max_objects]
        )
        scores = np.full(len(label_map.names), LOWEST_SCORE)
        for each in found[::-1]:
            scores[self._category(each)] = each.score
        probability = objects[0].probability if objects else 0.0
        shares, size = (probability * softmax(scores)).tolist(), photo.features.size
        return Detection(photo.name, *size, _best(found), probability, objects, None, shares)

    def parts_of(self, parse: Parse) -> tuple[Pose, list[Part]]:
        """A parse in its photo's pixels."""
        (blobs, _, aspect, mirrored, matched), space = parse, self.grammar.components.background
        placed = self.locate(
            blobs.features, space.encode([blobs.features]), aspect, matched, mirrored
        )
        return placed.pose, [replace(p, part=self.parts[aspect][p.node]) for p in placed.parts]

    def _object(self, found: Found, masks: bool) -> DetectedObject:
        score, (blobs, _, aspect, _, _) = found
        pose, parts = self.parts_of(found.parse)
        return DetectedObject(
            blobs.region.category,
            aspect,
            score,
            float(self.calibration(np.array(score))),
            box_around(blobs.region),
            pose,
            parts,
            mask_of(blobs.region) if masks else None,
            group=self._group(found),
        )


def _best(found: Sequence[Found]) -> float:
    return found[0].score if found else LOWEST_SCORE


def _unsure(found: Sequence[Found]) -> bool:
    return _best(found) < 0 or any(DOUBTFUL < expit(each.score) < 0.5 for each in found)


def _expected(found: Sequence[Found]) -> float:
    """The number of objects that a view is expected to show."""
    return float(expit([each.score for each in found]).sum())
