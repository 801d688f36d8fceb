"""Detection by a model that has an ownership layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from pgmm._runtime.threads import runs_of
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Features
from pgmm.features.extraction import Source, extract_sources
from pgmm.features.extractors.views import Zooming, has_detail
from pgmm.grammar.detector import LOWEST_SCORE
from pgmm.grammar.scanning import Scanner
from pgmm.objects.extent import box_around, mask_of
from pgmm.objects.finder import Found


@dataclass(frozen=True, eq=False)
class LayeredScanner(Scanner):
    """Finds all of a photo's objects at once, with their ``masks`` if those are wanted."""

    masks: bool = False
    batch: ClassVar[int] = 128  # a run of the grammar has a cost for each category

    def _scan(self, sources: Sequence[Source], max_objects: int) -> Iterator[Detection]:
        results = zip(sources, extract_sources(sources, self.extractor), strict=True)
        for batch in runs_of(results, self.batch):
            read = [(source, item.features) for source, item in batch if item.features is not None]
            found = iter(self._objects(read))
            for _, (name, photo, error) in batch:
                if photo is None:
                    yield Detection(name, score=LOWEST_SCORE, error=error)
                else:
                    yield self._record(name, photo, next(found), max_objects)

    def _objects(self, read: Sequence[tuple[Source, Features]]) -> list[list[Found]]:
        """A large photo in which no object is likely gets a closer look."""
        finder, extractor = self.detector.finder, self.extractor
        found = finder.find([photo for _, photo in read])
        if self.detector.zoom_cost is None or not isinstance(extractor, Zooming):
            return found
        doubtful = {
            number: source
            for number, (source, photo) in enumerate(read)
            if _best(found[number]) < 0
            and not isinstance(source.image, Features)
            and has_detail(photo, extractor)
        }
        closer = zip(
            doubtful, extract_sources([*doubtful.values()], extractor.zoomed()), strict=True
        )
        photos = {number: item.features for number, item in closer if item.features}
        for number, own in zip(photos, finder.find([*photos.values()]), strict=True):
            found[number] = max(found[number], own, key=_best)
        return found

    def _record(self, name: str, photo: Features, found: list[Found], most: int) -> Detection:
        objects = [*map(self._object, found[:most])]
        scores = np.full(max(self.detector.categories) + 1, LOWEST_SCORE)
        for score, parse in found[::-1]:
            scores[parse.blobs.region.category] = score
        probability = objects[0].probability if objects else 0.0
        shares = (probability * softmax(scores)).tolist()
        return Detection(name, *photo.size, _best(found), probability, objects, None, shares)

    def _object(self, found: Found) -> DetectedObject:
        detector, (score, (blobs, _, aspect, mirrored, matched)) = self.detector, found
        scene = detector.grammar.components.background.encode([blobs.features])
        scene = replace(scene, position=-scene.position.conj()) if mirrored else scene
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
        )


def _best(found: Sequence[Found]) -> float:
    return found[0].score if found else LOWEST_SCORE
