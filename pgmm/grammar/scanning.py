"""Finding every object in some photos: over their views, and one object after another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.progress import Progress
from pgmm._runtime.threads import runs_of
from pgmm._runtime.work import map_runs
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Box, Extractor, Features
from pgmm.features.extraction import Images, Source, extract_sources, list_sources, warn_skipped
from pgmm.features.extractors.views import Zooming, at_usual_density, has_detail, mirrored, selected
from pgmm.grammar.categories import NONE
from pgmm.grammar.detector import LOWEST_SCORE, Detector, aspect_scores, photo_scores
from pgmm.inference.grammar.em import grammar_posterior
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.models.grammar.scenes import Scenes, as_double

BATCH = 32
SURE = 0.5  # the probability of an object that is not a photo's first
MOST_OVERLAP = 0.3  # of the smaller of two boxes
LEAST_SHARE = 0.3  # of an object's score above the threshold, for another that touches it


class Levels(NamedTuple):
    """A photo's name and features, and those of a closer look if it gets one."""

    name: str
    whole: Features
    close: Features | None = None


class _Look(NamedTuple):
    """The features of one of a batch's photos, and what their scores pay."""

    number: int
    photo: Features
    mirrored: bool
    cost: float


class _View(NamedTuple):
    look: _Look
    by_aspect: Tensor
    run: "_Run"
    row: int


@dataclass(eq=False)
class _Run:
    """One run of the program. Its parses are found only if one of them is wanted."""

    scenes: Scenes
    posterior: NodePosterior
    aspects: Tensor
    matched: Tensor | None = None

    def parse(self, row: int) -> Tensor:
        if self.matched is None:
            self.matched = self.posterior.parse(self.aspects)
        return self.matched[row]


_Views = defaultdict[int, list[_View]]
"""Those of each photo of a batch."""


@dataclass(frozen=True, eq=False)
class Scanner:
    """A detector with the extractor that says how its features mirror.

    ``min_further`` is the probability that an object after a photo's first needs.
    """

    detector: Detector
    extractor: Extractor
    min_further: float = SURE
    batch: ClassVar[int] = BATCH

    def scan(self, images: Images, max_objects: int, progress: Progress) -> Iterator[Detection]:
        """A record for each image, in order. Workers take a batch each."""
        sources = list_sources(images)
        records = map_runs(partial(self._scan, max_objects=max_objects), sources, self.batch)
        for done, record in enumerate(records, start=1):
            if record.error:
                warn_skipped(record.image, record.error)
            progress("Reading photos", done, len(sources))
            yield record

    def _scan(self, sources: Sequence[Source], max_objects: int) -> Iterator[Detection]:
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
        views = self._views(photos)
        records = [self._best(photo, views[n], 0.0) for n, photo in enumerate(photos)]
        last = dict(enumerate(records))
        for _ in range(2 * (max_objects - 1)):  # a search may find only what is left of an object
            boxes = {
                n: record.objects[0].box
                for n, record in last.items()
                if record.objects
                and record.probability >= self.min_further
                and len(records[n].objects) < max_objects
            }
            views = self._without(views, boxes)
            last = {n: self._best(photos[n], views[n], self.min_further) for n in boxes}
            for n, record in last.items():
                if record.objects and self._is_new(record.objects[0], records[n].objects):
                    found = sorted(
                        records[n].objects + record.objects, key=lambda o: -o.probability
                    )
                    records[n] = replace(records[n], objects=found)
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

    def _best(self, photo: Levels, views: Sequence[_View], least: float) -> Detection:
        """A photo's score, with its best parse if the probability reaches ``least``."""
        detector, terms = self.detector, torch.stack([view.by_aspect for view in views])
        score, objects = float(photo_scores(terms.reshape(1, -1))[0]), []
        number, aspect = divmod(int(terms.argmax()), terms.shape[1])
        parsed = bool(terms.max() > LOWEST_SCORE)
        probability = float(detector.calibration(np.array(score))) * parsed
        if parsed and probability >= least:
            look, _, run, row = views[number]
            scene = run.scenes[row : row + 1]
            place = detector.locate(look.photo, scene, aspect, run.parse(row), look.mirrored)
            kind, term = detector.categories[aspect], float(terms.max())
            objects = [DetectedObject(kind, aspect, term, probability, *place)]
        shares = (probability * self._category_shares(terms)).tolist()
        return Detection(photo.name, *photo.whole.size, score, probability, objects, None, shares)

    def _category_shares(self, terms: Tensor) -> Array:
        """Raw ratios are overconfident, so the categories compete on the calibrated scale."""
        categories = torch.tensor(self.detector.categories)
        scores = [
            photo_scores(terms[:, categories == kind].reshape(1, -1))
            for kind in range(int(categories.max()) + 1)
        ]
        return np.asarray(softmax(self.detector.calibration.log_odds(np.concatenate(scores))))

    def _views(self, photos: Sequence[Levels]) -> _Views:
        detector, views = self.detector, _Views(list)
        for level, cost in ("whole", 0.0), ("close", detector.zoom_cost or 0.0):
            listed = [(n, getattr(photo, level)) for n, photo in enumerate(photos)]
            looks = [_Look(n, own, False, cost) for n, own in listed if own is not None]
            seen = [look.photo for look in looks]
            if detector.mirror_cost is not None:
                for look in [*looks]:
                    if (flipped := mirrored(look.photo, self.extractor)) is not None:
                        looks.append(look._replace(mirrored=True, cost=cost + detector.mirror_cost))
                        seen.append(flipped)
            if looks:
                self._score(looks, detector.grammar.components.background.encode(seen), views)
        return views

    def _without(self, earlier: _Views, boxes: Mapping[int, Box]) -> _Views:
        """Some photos' views again, without the features whose centres lie in their boxes."""
        wanted, views = [view for n in boxes for view in earlier[n]], _Views(list)
        for run in dict.fromkeys(view.run for view in wanted):
            looks, rows, kept = [], [], []
            for look, _, _, row in (view for view in wanted if view.run is run):
                box, position = boxes[look.number], look.photo.position
                outside = np.flatnonzero(((position < box[:2]) | (position > box[2:])).any(1))
                looks.append(look._replace(photo=selected(look.photo, outside)))
                rows.append(row)
                kept.append(torch.from_numpy(outside))
            self._score(looks, run.scenes.selected(rows, kept), views)
        return views

    def _score(self, looks: Sequence[_Look], scenes: Scenes, views: _Views) -> None:
        """Run the program, and add each look to its photo's views."""
        detector, costs = self.detector, as_double([look.cost for look in looks])
        posterior = grammar_posterior(detector.grammar, detector.parameters, scenes, detector.dp)
        scores = aspect_scores(posterior, detector.parameters) - detector.offsets - costs[:, None]
        scores[:, torch.tensor(detector.categories) == NONE] = -torch.inf
        run = _Run(scenes, posterior, scores.argmax(1))
        for row, look in enumerate(looks):
            views[look.number].append(_View(look, scores[row], run, row))


def _overlap(first: Box, second: Box) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    smaller = min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(sides.clip(0).prod() / smaller) if smaller > 0 else 1.0
