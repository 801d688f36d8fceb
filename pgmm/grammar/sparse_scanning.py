"""Detection on sparse features: at each resolution, and one object after another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Box, Features
from pgmm.features.extractors.views import Zooming, at_usual_density
from pgmm.grammar.detector import NONE, photo_scores, view_scores
from pgmm.grammar.scanning import Read, Scanner
from pgmm.inference.grammar.em import LOWEST_SCORE, grammar_posterior
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.models.grammar.scenes import Scenes

MOST_OVERLAP = 0.3  # of the smaller of two boxes
LEAST_SHARE = 0.3  # of an object's score above the threshold, for another that touches it


class _Look(NamedTuple):
    """The features of one of a batch's photos, and what their scores pay."""

    number: int
    photo: Features
    cost: float


class _View(NamedTuple):
    look: _Look
    by_branch: Tensor  # (views, aspects)
    run: "_Run"
    row: int


@dataclass(eq=False)
class _Run:
    """A search among the features that are ``left``. Parses are found only if one is wanted."""

    scenes: Scenes
    posterior: NodePosterior
    left: Tensor
    branches: Tensor
    matched: Tensor | None = None

    def parse(self, row: int) -> Tensor:
        if self.matched is None:
            self.matched = self.posterior.parse(self.branches)
        return self.matched[row]


_Views = defaultdict[int, list[_View]]
"""Those of each photo of a batch."""


@dataclass(frozen=True, eq=False)
class SparseScanner(Scanner):
    """``min_further`` is the probability that an object after a photo's first needs."""

    min_further: float

    def detect(self, photos: Sequence[Read]) -> list[Detection]:
        """A sure object is taken out, and the rest is searched again."""
        views, max_objects = self._views(photos), self.max_objects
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

    def _best(self, photo: Read, views: Sequence[_View], least: float) -> Detection:
        """A photo's score, with its best parse if the probability reaches ``least``."""
        detector, terms = self.detector, torch.stack([view.by_branch for view in views])
        score, objects = float(photo_scores(terms.reshape(1, -1))[0]), []
        number, mirrored, aspect = map(int, np.unravel_index(int(terms.argmax()), terms.shape))
        parsed = bool(terms.max() > LOWEST_SCORE)
        probability = float(detector.calibration(np.array(score))) * parsed
        if parsed and probability >= least:
            look, _, run, row = views[number]
            scene = run.scenes[row : row + 1]
            place = detector.locate(look.photo, scene, aspect, run.parse(row), bool(mirrored))
            found = DetectedObject(0, aspect, float(terms.max()), probability, *place, group=aspect)
            objects = detector.label_map.shown([found])
        shares = (probability * self._category_shares(terms)).tolist()
        return Detection(
            photo.name, *photo.features.size, score, probability, objects, None, shares
        )

    def _category_shares(self, terms: Tensor) -> Array:
        """Raw ratios are overconfident, so the categories compete on the calibrated scale."""
        categories = torch.tensor(self.detector.label_map.of_group)
        scores = [
            photo_scores(terms[..., categories == kind].reshape(1, -1))
            for kind in range(int(categories.max()) + 1)
        ]
        return np.asarray(softmax(self.detector.calibration.log_odds(np.concatenate(scores))))

    def _views(self, photos: Sequence[Read]) -> _Views:
        detector, views = self.detector, _Views(list)
        whole, close = [_Look(n, photo.features, 0.0) for n, photo in enumerate(photos)], []
        for number, photo in self.closer_looks(photos, range(len(photos))).items():
            assert isinstance(self.extractor, Zooming)
            photo = at_usual_density(photo, self.extractor)
            close.append(_Look(number, photo, detector.zoom_cost or 0.0))
        for looks in filter(None, (whole, close)):
            scenes = detector.grammar.components.background.encode([look.photo for look in looks])
            found = grammar_posterior(detector.searched, detector.parameters, scenes, detector.dp)
            self._score(dict(enumerate(looks)), scenes, found, scenes.real, views)
        return views

    def _without(self, earlier: _Views, boxes: Mapping[int, Box]) -> _Views:
        """Some photos' views again, without the features whose centres lie in their boxes."""
        wanted, views = [view for n in boxes for view in earlier[n]], _Views(list)
        for run in dict.fromkeys(view.run for view in wanted):
            looks = {view.row: view.look for view in wanted if view.run is run}
            left = torch.zeros_like(run.left)
            for row, look in looks.items():
                box, position = boxes[look.number], look.photo.position
                outside = ((position < box[:2]) | (position > box[2:])).any(1)
                left[row, : len(position)] = torch.from_numpy(outside)
            left &= run.left
            with torch.no_grad():
                self._score(looks, run.scenes, run.posterior.among(left), left, views)
        return views

    def _score(
        self,
        looks: Mapping[int, _Look],
        scenes: Scenes,
        posterior: NodePosterior,
        left: Tensor,
        views: _Views,
    ) -> None:
        """Add each look, which is given by its row of the scenes, to its photo's views."""
        detector = self.detector
        scores = view_scores(detector.searched, detector.parameters, posterior) - detector.offsets
        scores[..., torch.tensor(detector.label_map.of_group) == NONE] = -torch.inf
        run = _Run(scenes, posterior, left, scores.flatten(1).argmax(1))
        for row, look in looks.items():
            views[look.number].append(_View(look, scores[row] - look.cost, run, row))


def _overlap(first: Box, second: Box) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    smaller = min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(sides.clip(0).prod() / smaller) if smaller > 0 else 1.0
