"""Finding every object in some photos: over their views, and one object after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pgmm.features.attributed import Array, Box, Extractor, Features
from pgmm.features.extraction import Images, Source, extract_sources, list_sources, warn_skipped
from pgmm.features.resources import current, own_threads, runs_of
from pgmm.features.runtime import Progress
from pgmm.features.views import Zooming, at_usual_density, has_detail, mirrored, selected
from pgmm.grammar.categories import NONE
from pgmm.grammar.detection import DetectedObject, Detection
from pgmm.grammar.detector import LOWEST_SCORE, Detector, aspect_scores, photo_scores
from pgmm.inference.dp.by_node import NodePosterior

BATCH = 32
SURE = 0.5  # the probability of an object that is not a photo's first
MOST_OVERLAP = 0.3  # of the smaller of two boxes
LEAST_SHARE = 0.3  # of an object's score above the threshold, for another that touches it


class Levels(NamedTuple):
    """A photo's name and features, and those of a closer look if it gets one."""

    name: str
    whole: Features
    close: Features | None = None

    def without(self, box: Box) -> "Levels":
        """Without the features whose centres lie in the box."""

        def outside(photo: Features) -> Features:
            beyond = (photo.position < box[:2]) | (photo.position > box[2:])
            return selected(photo, beyond[:, 0] | beyond[:, 1])

        return Levels(self.name, outside(self.whole), self.close and outside(self.close))


class _View(NamedTuple):
    photo: Features
    mirrored: bool
    by_aspect: Tensor
    run: "_Run"
    row: int


@dataclass(eq=False)
class _Run:
    """One run of the program. Its parses are found only if one of them is wanted."""

    posterior: NodePosterior
    aspects: Tensor
    matched: Tensor | None = None

    def parse(self, row: int) -> Tensor:
        if self.matched is None:
            self.matched = self.posterior.parse(self.aspects)
        return self.matched[row]


@dataclass(frozen=True, eq=False)
class Scanner:
    """A detector with the extractor that says how its features mirror."""

    detector: Detector
    extractor: Extractor

    def scan(self, images: Images, max_objects: int, progress: Progress) -> Iterator[Detection]:
        """A record for each image, in order. Workers take a batch each."""
        sources = list_sources(images)
        if current().client is None:
            records = self._scan(sources, max_objects)
        else:
            from pgmm.features.cluster import cluster_map

            work = runs_of(map(Source.portable, sources), BATCH)
            records = chain.from_iterable(cluster_map(_scan_batch, (self, max_objects), work))
        for done, record in enumerate(records, start=1):
            if record.error:
                warn_skipped(record.image, record.error)
            progress("Reading photos", done, len(sources))
            yield record

    def _scan(self, sources: Sequence[Source], max_objects: int) -> Iterator[Detection]:
        with own_threads():
            results = zip(sources, extract_sources(sources, self.extractor), strict=True)
            for batch in runs_of(results, BATCH):
                read = [
                    (source, Levels(name, features))
                    for source, (name, features, _) in batch
                    if features is not None
                ]
                found = iter(self.detect(self._with_closer_looks(read), max_objects))
                for _, (name, _, error) in batch:
                    yield Detection(name, score=LOWEST_SCORE, error=error) if error else next(found)

    def _with_closer_looks(self, read: Sequence[tuple[Source, Levels]]) -> list[Levels]:
        photos, extractor = [photo for _, photo in read], self.extractor
        if self.detector.zoom_cost is None or not isinstance(extractor, Zooming):
            return photos
        large = {
            number: source
            for number, (source, photo) in enumerate(read)
            if not isinstance(source.image, Features) and has_detail(photo.whole, extractor)
        }
        closer = extract_sources([*large.values()], extractor.zoomed())
        for number, item in zip(large, closer, strict=True):
            if item.features:
                close = at_usual_density(item.features, extractor)
                photos[number] = photos[number]._replace(close=close)
        return photos

    def detect(self, photos: Sequence[Levels], max_objects: int) -> list[Detection]:
        """A record for each photo. A sure object is taken out, and the rest searched again."""
        records = self._best(photos, 0.0)
        pending = [(n, photos[n], record) for n, record in enumerate(records)]
        for _ in range(2 * (max_objects - 1)):  # a search may find only what is left of an object
            pending = [
                (n, photo.without(last.objects[0].box), last)
                for n, photo, last in pending
                if last.probability >= SURE and len(records[n].objects) < max_objects
            ]
            further = self._best([photo for _, photo, _ in pending], SURE)
            pending = [
                (n, photo, last)
                for (n, photo, _), last in zip(pending, further, strict=True)
                if last.objects
            ]
            for n, _, last in pending:
                earlier, [found] = records[n].objects, last.objects
                if self._is_new(found, earlier):
                    ranked = sorted([*earlier, found], key=lambda each: -each.probability)
                    records[n] = replace(records[n], objects=ranked)
        return records

    def _is_new(self, found: DetectedObject, earlier: Sequence[DetectedObject]) -> bool:
        """What is left of an object beside its box can pass the threshold, but not by much."""
        threshold = self.detector.calibration.threshold
        for other in earlier:
            shared = _overlap(found.box, other.box)
            weak = found.score - threshold < LEAST_SHARE * (other.score - threshold)
            if shared > MOST_OVERLAP or (shared > 0 and weak):
                return False
        return True

    def _best(self, photos: Sequence[Levels], least: float) -> list[Detection]:
        """Each photo's score, with its best parse if the probability reaches ``least``."""
        detector, records = self.detector, []
        for photo, views in zip(photos, self._views(photos), strict=True):
            terms = torch.stack([view.by_aspect for view in views])
            score, objects = float(photo_scores(terms.reshape(1, -1))[0]), []
            number, aspect = divmod(int(terms.argmax()), terms.shape[1])
            parsed = bool(terms.max() > LOWEST_SCORE)
            probability = float(detector.calibration(np.array(score))) * parsed
            if parsed and probability >= least:
                own, flipped, _, run, row = views[number]
                scene = run.posterior.matches.scenes[row : row + 1]
                place = detector.locate(own, scene, aspect, run.parse(row), flipped)
                kind, term = detector.categories[aspect], float(terms.max())
                objects = [DetectedObject(kind, aspect, term, probability, *place)]
            shares = (probability * self._category_shares(terms)).tolist()
            size = photo.whole.size
            records.append(Detection(photo.name, *size, score, probability, objects, None, shares))
        return records

    def _category_shares(self, terms: Tensor) -> Array:
        """Raw ratios are overconfident, so the categories compete on the calibrated scale."""
        categories = torch.tensor(self.detector.categories)
        scores = [
            photo_scores(terms[:, categories == kind].reshape(1, -1))
            for kind in range(int(categories.max()) + 1)
        ]
        return np.asarray(softmax(self.detector.calibration.log_odds(np.concatenate(scores))))

    def _views(self, photos: Sequence[Levels]) -> list[list[_View]]:
        detector = self.detector
        views: list[list[_View]] = [[] for _ in photos]
        for level, cost in ("whole", 0.0), ("close", detector.zoom_cost or 0.0):
            listed = [(n, getattr(photo, level)) for n, photo in enumerate(photos)]
            plain = [(n, own, own, False) for n, own in listed if own is not None]
            flipped = [
                (n, own, seen, True)
                for n, own, _, _ in (() if detector.mirror_cost is None else plain)
                if (seen := mirrored(own, self.extractor)) is not None
            ]
            if not plain:
                continue
            posterior = detector.posterior([seen for _, _, seen, _ in plain + flipped])
            scores = aspect_scores(posterior, detector.parameters) - detector.offsets - cost
            scores[:, torch.tensor(detector.categories) == NONE] = -torch.inf
            scores[len(plain) :] -= detector.mirror_cost or 0.0
            run = _Run(posterior, scores.argmax(1))
            for row, (n, own, _, is_flipped) in enumerate(plain + flipped):
                views[n].append(_View(own, is_flipped, scores[row], run, row))
        return views


def _scan_batch(shared: tuple[Scanner, int], sources: list[Source]) -> list[Detection]:
    scanner, max_objects = shared
    return [*scanner._scan(sources, max_objects)]


def _overlap(first: Box, second: Box) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    smaller = min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(sides.clip(0).prod() / smaller) if smaller > 0 else 1.0
