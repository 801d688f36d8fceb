"""Detection by a model that has an ownership layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit, softmax

from pgmm.detection.label_map import DROPPED
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Features
from pgmm.grammar.scanning import Read, Scanner
from pgmm.inference.grammar.em import LOWEST_SCORE
from pgmm.objects.extent import box_around, mask_of
from pgmm.objects.finder import Found

DOUBTFUL = 0.2  # the probability from which an object that is not likely is worth a closer look


@dataclass(frozen=True, eq=False)
class LayeredScanner(Scanner):
    """Finds all of a photo's objects at once, with their ``masks`` if those are wanted."""

    masks: bool
    batch: ClassVar[int] = 128  # a run of the grammar has a cost for each category

    def detect(self, photos: Sequence[Read]) -> list[Detection]:
        """A large photo gets a closer look if no object is likely, or one is in doubt."""
        found = self._find([photo.features for photo in photos])
        closer = self.closer_looks(photos, (n for n, own in enumerate(found) if _unsure(own)))
        for number, own in zip(closer, self._find([*closer.values()]), strict=True):
            found[number] = max(found[number], own, key=_expected)
        return [*map(self._record, photos, found)]

    def _find(self, photos: Sequence[Features]) -> list[list[Found]]:
        found = self.detector.finder.find(photos)
        return [[each for each in own if self._category(each) != DROPPED] for own in found]

    def _group(self, found: Found) -> int:
        assert self.detector.ownership
        return self.detector.ownership.group(found.parse.blobs.region)

    def _category(self, found: Found) -> int:
        return self.detector.label_map.of_group[self._group(found)]

    def _record(self, photo: Read, found: list[Found]) -> Detection:
        label_map = self.detector.label_map
        objects = label_map.shown(map(self._object, found[: self.max_objects]))
        scores = np.full(len(label_map.names), LOWEST_SCORE)
        for each in found[::-1]:
            scores[self._category(each)] = each.score
        probability = objects[0].probability if objects else 0.0
        shares, size = (probability * softmax(scores)).tolist(), photo.features.size
        return Detection(photo.name, *size, _best(found), probability, objects, None, shares)

    def _object(self, found: Found) -> DetectedObject:
        detector, (score, (blobs, _, aspect, mirrored, matched)) = self.detector, found
        scene = detector.grammar.components.background.encode([blobs.features])
        _, pose, parts = detector.locate(blobs.features, scene, aspect, matched, mirrored)
        return DetectedObject(
            blobs.region.category,
            aspect,
            score,
            float(detector.calibration(np.array(score))),
            box_around(blobs.region),
            pose,
            [replace(each, part=detector.parts[aspect][each.node]) for each in parts],
            mask_of(blobs.region) if self.masks else None,
            group=self._group(found),
        )


def _best(found: Sequence[Found]) -> float:
    return found[0].score if found else LOWEST_SCORE


def _unsure(found: Sequence[Found]) -> bool:
    return _best(found) < 0 or any(DOUBTFUL < expit(each.score) < 0.5 for each in found)


def _expected(found: Sequence[Found]) -> float:
    """The number of objects that a view is expected to show."""
    return float(expit([each.score for each in found]).sum())
