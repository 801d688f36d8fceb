"""Detection on keypoints: at each resolution, and one object after another."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.detection.label_map import Groups
from pgmm.detection.records import DetectedObject, Detection
from pgmm.features.attributed import Box, Extractor, Features
from pgmm.features.extraction import extract_sources
from pgmm.features.extractors.views import Zooming, at_usual_density, has_detail
from pgmm.grammar.detector import MAX_OBJECTS, Detector, Placed, Read, Request
from pgmm.grammar.outlines import box_of, region_corners, relative_reach
from pgmm.grammar.sampling import sample_features
from pgmm.grammar.starts import Calibrated, Start
from pgmm.inference.grammar.em import LOWEST_SCORE, grammar_posterior
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

NONE = -1  # in a file of format 3, the category of an aspect that only learnt some background
MOST_OVERLAP = 0.3  # of the smaller of two boxes
LEAST_SHARE = 0.3  # of an object's score above the threshold, for another that touches it


def view_scores(grammar: Grammar, parameters: Parameters, posterior: NodePosterior) -> Tensor:
    """``(images, views, aspects)`` terms of the log ratio, given that the object is there.

    A mirror image adds its term, and takes nothing from that of the plain view.
    """
    present = parameters["aspect_probability"][:-1].sum().log()
    plain = math.log1p(grammar.mirrors * math.exp(-grammar.mirror_cost))
    weights = posterior.branch_log_weights()[:, :-1] - present + plain
    return torch.unflatten(weights, 1, (grammar.views, -1))


def photo_scores(by_aspect: Tensor) -> Array:
    """The finite log ratio of "the object is there" to "all is background"."""
    return by_aspect.logsumexp(1).clamp(min=LOWEST_SCORE).numpy()


class _Look(NamedTuple):
    """The features of one of a batch's photos, and the penalty on their scores."""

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
class KeypointDetector(Detector):
    """A grammar whose nodes match a photo's own features.

    Attributes:
        outlines: each aspect's, or ``None`` for boxes around the nodes.
        silhouettes: each aspect's, in a DINOv2 file of format 3.
    """

    outlines: Array | None
    silhouettes: Array | None = None

    @cached_property
    def groups(self) -> Groups:
        """The aspects."""
        shares = self.parameters["aspect_probability"][:-1].numpy()
        looks = self.parameters["appearance.mean"].split(self.grammar.chains.sizes)
        means = torch.stack([own.mean(0) for own in looks])
        return Groups(np.array(self.categories), means.numpy(), shares)

    @property
    def usual_max_objects(self) -> int:
        return 1 if self.outlines is None else MAX_OBJECTS  # before format 3, one was promised

    def group_of(self, aspect: int) -> int:
        return aspect

    def outline(self, aspect: int) -> Array | None:
        return None if self.outlines is None else self.outlines[aspect]

    def scenes(self, photos: Sequence[Features]) -> tuple[Sequence[Features], Scenes]:
        return photos, self.grammar.components.background.encode(photos)

    def sample(self, count: int, seed: int) -> list[Features]:
        return sample_features(self.grammar, self.parameters, count, seed)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {"outlines": None if self.outlines is None else self.outlines.tolist()}
        return header, {} if self.silhouettes is None else {"silhouettes": self.silhouettes}

    def as_start(self, extractor: Extractor, background: str) -> Start:
        start = Start(self.grammar, self.parameters, extractor, background, label_map=self.edited)
        if self.outlines is None or min(self.categories) < 0:  # as in some older files
            return start
        own = Calibrated(self.calibration, self.categories, self.offsets, self.outlines)
        return replace(start, calibrated=own)

    def detect(self, photos: Sequence[Read], request: Request) -> list[Detection]:
        """A sure object is taken out, and the rest is searched again."""
        views, (_, max_objects, min_further, _) = self._views(photos, request.extractor), request
        records = [self._best(photo, views[n], 0.0) for n, photo in enumerate(photos)]
        last = dict(enumerate(records))
        for _ in range(2 * (max_objects - 1)):  # a search may find only what is left of an object
            boxes = {
                n: record.objects[0].box
                for n, record in last.items()
                if record.objects
                and record.probability >= min_further
                and len(records[n].objects) < max_objects
            }
            views = self._without(views, boxes)
            last = {n: self._best(photos[n], views[n], min_further) for n in boxes}
            for n, record in last.items():
                if record.objects and self._is_new(record.objects[0], records[n].objects):
                    found = sorted(
                        records[n].objects + record.objects, key=lambda o: -o.probability
                    )
                    records[n] = replace(records[n], objects=found)
        return records

    def _is_new(self, found: DetectedObject, earlier: Sequence[DetectedObject]) -> bool:
        """What is left of an object beside its box can pass the threshold, but not by much."""
        threshold = self.calibration.threshold
        for other in earlier:
            shared = _overlap(found.box, other.box)
            weak = found.score - threshold < LEAST_SHARE * (other.score - threshold)
            if shared > MOST_OVERLAP or (shared > 0 and weak):
                return False
        return True

    def _best(self, photo: Read, views: Sequence[_View], least: float) -> Detection:
        """A photo's score, with its best parse if the probability reaches ``least``."""
        terms = torch.stack([view.by_branch for view in views])
        score, objects = float(photo_scores(terms.reshape(1, -1))[0]), []
        number, mirrored, aspect = map(int, np.unravel_index(int(terms.argmax()), terms.shape))
        parsed = bool(terms.max() > LOWEST_SCORE)
        probability = float(self.calibration(np.array(score))) * parsed
        if parsed and probability >= least:
            look, _, run, row = views[number]
            scene = run.scenes[row : row + 1]
            place = self.locate(look.photo, scene, aspect, run.parse(row), bool(mirrored))
            where = self._box(look.photo, scene, aspect, place), place.pose, place.parts
            found = DetectedObject(0, aspect, float(terms.max()), probability, *where, group=aspect)
            objects = self.label_map.shown([found])
        shares = (probability * self._category_shares(terms)).tolist()
        return Detection(
            photo.name, *photo.features.size, score, probability, objects, None, shares
        )

    def _box(self, photo: Features, scene: Scenes, aspect: int, place: Placed) -> Box:
        """The rectangle around the aspect's outline, as the parse has placed it."""
        position, radius = place.discs[:, :2], place.discs[:, 2:]
        if (outline := self.outline(aspect)) is None:
            corners = np.vstack([position - radius, position + radius])
        else:
            middle, turn = photo.unit * complex(place.offset), photo.unit * complex(place.stretch)
            flip = np.array([-1 if place.pose.mirrored else 1, 1])
            corners = np.sort(photo.centre + flip * box_of(outline, middle, turn).reshape(2, 2), 0)
            if self.silhouettes is not None and self.silhouettes[aspect].any():
                scene, real = scene.faced(torch.tensor([place.pose.mirrored])), slice(len(photo))
                places = ((scene.position[0, real] - place.offset) / place.stretch).numpy()
                seen = scene.appearance[0, real].numpy(), relative_reach(outline, places)
                region = region_corners(self.silhouettes[aspect], photo, *seen, place.features)
                corners = (corners + region) / 2
            if not self.grammar.categories:  # a file of format 3, whose boxes hold stray parts too
                corners = np.vstack([corners, photo.position[place.features]])
        x0, y0, x1, y1 = np.clip([corners.min(0), corners.max(0)], 0, photo.size).ravel().tolist()
        return x0, y0, x1, y1

    def _category_shares(self, terms: Tensor) -> Array:
        """Raw ratios are overconfident, so the categories compete on the calibrated scale."""
        categories = torch.tensor(self.label_map.of_group)
        scores = [
            photo_scores(terms[..., categories == kind].reshape(1, -1))
            for kind in range(int(categories.max()) + 1)
        ]
        return np.asarray(softmax(self.calibration.log_odds(np.concatenate(scores))))

    def _closer_looks(self, photos: Sequence[Read], extractor: Extractor) -> dict[int, Features]:
        """The features at a higher resolution, of the photos that have the pixels."""
        if self.zoom_cost is None or not isinstance(extractor, Zooming):
            return {}
        large = {
            number: photos[number].source
            for number in range(len(photos))
            if photos[number].source.has_pixels and has_detail(photos[number].features, extractor)
        }
        closer = zip(large, extract_sources([*large.values()], extractor.zoomed()), strict=True)
        return {number: item.features for number, item in closer if item.features}

    def _views(self, photos: Sequence[Read], extractor: Extractor) -> _Views:
        views = _Views(list)
        whole, close = [_Look(n, photo.features, 0.0) for n, photo in enumerate(photos)], []
        for number, photo in self._closer_looks(photos, extractor).items():
            assert isinstance(extractor, Zooming)
            photo = at_usual_density(photo, extractor)
            close.append(_Look(number, photo, self.zoom_cost or 0.0))
        for looks in filter(None, (whole, close)):
            scenes = self.grammar.components.background.encode([look.photo for look in looks])
            found = grammar_posterior(self.searched, self.parameters, scenes, self.dp)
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
        scores = view_scores(self.searched, self.parameters, posterior) - self.offsets
        scores[..., torch.tensor(self.label_map.of_group) == NONE] = -torch.inf
        run = _Run(scenes, posterior, left, scores.flatten(1).argmax(1))
        for row, look in looks.items():
            views[look.number].append(_View(look, scores[row] - look.cost, run, row))


def _overlap(first: Box, second: Box) -> float:
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    smaller = min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return float(sides.clip(0).prod() / smaller) if smaller > 0 else 1.0
