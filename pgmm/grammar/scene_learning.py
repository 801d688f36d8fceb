"""Learning from complete photos: the lower layers from their boxes, a guide, and the weights."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm._runtime.work import map_tasks
from pgmm.detection.label_map import LabelMap
from pgmm.detection.truth import class_figures
from pgmm.features.extraction import Source, extract_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.photo_set import PhotoSet
from pgmm.features.token_grid import TokenGrid
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import Detector, Request
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.scene_detector import SceneDetector, checked_figures
from pgmm.grammar.token_learning import MOST_PARTS, Lower, grammar_above, origin_of
from pgmm.inference.problem import isolated
from pgmm.inference.scene.guide import Guide
from pgmm.inference.scene.posterior import fit_weights, true_categories
from pgmm.inference.scene.training import Example, train
from pgmm.labels.label import Label
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.objects.candidates import MOST_CANDIDATES, Proposed, Seen
from pgmm.objects.crops import CropClassifier, crop_side, described, drawn_crops
from pgmm.objects.examples import LabelledPhoto, coarser_counts, drawn_windows, pixels_of
from pgmm.objects.ownership import GROUPS
from pgmm.objects.vocabulary import ownership_of_boxes

HELD_OUT, MOST_HELD_OUT, FEW = 0.25, 60, 8  # a share of the complete photos, and two numbers
WINDOWS = 8, 160, 1200  # for each photo; at least; at most
CROPS = 10, 240, 2400  # for each box; at least; at most
STEPS = 1.5, 300, 1500  # for each window; at least; at most
LAST_STEPS = 0.6  # as a share of those, once the held-out photos have joined
FAILING = 0.5  # a held-out precision or recall


def initialise_on_boxes(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Each name is a category. Some photos are held out until the weights are fitted on them."""
    names, labelled = _labelled(photos, config)
    random = np.random.default_rng(config.seed)
    kept, held = _split(labelled, random)
    origin = origin_of(config.extractor, labelled[0].features.descriptor.shape[1])

    progress("Learning parts", 0, None)
    grids = [TokenGrid.of(photo.features, origin, salient=False) for photo in kept]
    parts = min(config.pursuit.max_nodes, MOST_PARTS)
    ownership, regions = ownership_of_boxes(kept, grids, origin, parts, config.seed)
    label_map = LabelMap.of([name for name in names for _ in range(GROUPS)])
    lower = Lower(ownership, regions, "self", [], label_map, [])
    initial = grammar_above(lower, replace(config, start=None), progress)

    def finish(grammar: Grammar, parameters: Parameters) -> Detector:
        coarser = coarser_counts(labelled, config.extractor)
        teacher = _Teacher(config, origin, coarser, crop_side(labelled), progress)
        return teacher.taught(initial.finish(grammar, parameters), kept, held, random)

    return replace(initial, finish=finish)


def _labelled(photos: PhotoSet, config: Configuration) -> tuple[list[str], list[LabelledPhoto]]:
    """The names that have boxes, those of a start first, and the photos that say anything."""
    own = [config.labels[source.name] for source in photos.sources]
    boxed = {
        e.name for each in own for e in each if e.name and e.box and not (e.rejected or e.difficult)
    }
    if not (boxed and any(e.complete for each in own for e in each)):
        raise InputError("no complete photo with a box is usable; check them with pgmm labels")
    before = config.start.label_map.names if config.start and config.start.label_map else ()
    if lost := [name for name in before if name and name not in boxed]:
        raise InputError(
            f"the start has the categories {lost}, which the labels do not box, and complete "
            "photos teach only what is boxed; box some, or give --partial (complete=False)"
        )
    if unnamed := sum(name is None for name in before):
        _warn(f"the start's {unnamed} categories without a name are not kept; --partial keeps them")
    if unboxed := sorted({e.name for each in own for e in each if e.name and not e.box} - boxed):
        _warn(f"{unboxed} have no box, and are not learnt; box some, or give --partial")
    names, found = [*dict.fromkeys([*filter(None, before), *sorted(boxed)])], []

    def boxes(labels: Sequence[Label]) -> Array:
        return np.array([each.box for each in labels], float).reshape(-1, 4)

    for source, features, labels in zip(photos.sources, photos.read(), own, strict=True):
        rejected = [each for each in labels if each.rejected]
        ignored = [each for each in labels if each.box and each.difficult and not each.rejected]
        true = [each for each in labels if each.box and each not in (*rejected, *ignored)]
        categories = np.array([names.index(str(each.name)) for each in true], int)
        complete = any(each.complete for each in labels)
        if complete or true or rejected:
            given = config.sources[source.name], features, boxes(true), categories
            found.append(LabelledPhoto(*given, boxes(ignored), boxes(rejected), complete))
    return names, found


def _split(
    photos: Sequence[LabelledPhoto], random: np.random.Generator
) -> tuple[list[LabelledPhoto], list[LabelledPhoto]]:
    """Those to learn from, and complete ones to hold out. Every category keeps a box."""
    complete = [photos[n] for n in random.permutation(len(photos)) if photos[n].complete]
    wanted = min(max(round(HELD_OUT * len(complete)), 1), MOST_HELD_OUT, len(complete) - 1)
    left, held = Counter(c for photo in photos for c in photo.categories), list[LabelledPhoto]()
    for photo in complete:
        if len(held) < wanted and len(rest := left - Counter(photo.categories)) == len(left):
            left, held = rest, [*held, photo]
    return [photo for photo in photos if photo not in held], held


@dataclass(frozen=True, eq=False)
class _Teacher:
    """Trains the guide and the crops' classifier, and fits the scene program's weights."""

    config: Configuration
    origin: Array
    coarser: tuple[int, ...]
    side: int
    progress: Progress

    def taught(
        self,
        lower: Detector,
        kept: Sequence[LabelledPhoto],
        held: Sequence[LabelledPhoto],
        random: np.random.Generator,
    ) -> SceneDetector:
        """The weights come from photos that the guide has not seen. Then it learns those too."""
        seed, count = self.config.seed, len(lower.label_map.names)
        with isolated(seed):
            guide = Guide(len(self.origin), count)
        own = {each.name: getattr(lower, each.name) for each in fields(lower)}
        windows, crops = self._examples(kept, len(kept), random)
        steps = _bounded(STEPS, len(windows))
        train(guide, windows, steps, seed, lambda n: self.progress("Training the guide", n, steps))
        detector = SceneDetector(
            **own,
            guide=guide,
            crops=_classifier(crops, kept, self.side),
            weights={},
            coarser=self.coarser,
            held_out=None,
        )
        detector = self._weighed(
            detector, held or [p for p in kept if p.complete][:FEW], checked=bool(held)
        )
        _say_how_it_did(detector)
        if any(len(photo.boxes) for photo in held):
            more = self._examples(held, len(kept), random, len(held) / len(kept))
            steps, report = round(LAST_STEPS * steps), partial(self.progress, "Training on all")
            train(guide, windows + more[0], steps, seed + 1, lambda n: report(n, steps))
            detector = replace(
                detector, crops=_classifier(crops + more[1], [*kept, *held], self.side)
            )
        return detector

    def _examples(
        self,
        photos: Sequence[LabelledPhoto],
        others: int,
        random: np.random.Generator,
        share: float = 1,
    ) -> tuple[list[Example], list[tuple[Array, int]]]:
        """Windows, and crops with their categories: a share of what so many ``others`` get."""
        extractor, boxes = self.config.extractor, sum(len(photo.boxes) for photo in photos)
        counts = [len(photos[0].features), *self.coarser]
        windows = drawn_windows(
            photos, counts, math.ceil(share * _bounded(WINDOWS, others)), random
        )
        crops = drawn_crops(photos, math.ceil(share * _bounded(CROPS, boxes / share)), random)
        examples, named = list[Example](), list[tuple[Array, int]]()
        for number, (photo, areas, own) in enumerate(zip(photos, windows, crops, strict=True)):
            self.progress("Cutting examples", number, len(photos))
            areas = [each._replace(flipped=each.flipped and self.config.mirror) for each in areas]
            pixels = pixels_of(photo.source, extractor) if areas or own else None
            examples += map_tasks(partial(photo.example, pixels, extractor, self.origin), areas)
            if pixels is not None and isinstance(extractor, Dinov2):
                found = map_tasks(
                    partial(described, extractor, self.side, pixels), [box for box, _ in own]
                )
                named += zip(found, (category for _, category in own), strict=True)
        return examples, named

    def _weighed(
        self, detector: SceneDetector, photos: Sequence[LabelledPhoto], checked: bool
    ) -> SceneDetector:
        """With the weights' mode on these photos, and if they are ``checked`` its figures there."""
        names, found, truth = detector.label_map.titles, list[Proposed](), []
        for number, photo in enumerate(photos):
            self.progress("Weighing the evidence", number, len(photos))
            for seen, boxes in self._views(
                detector, photo, flipped=self.config.mirror and len(photos) < FEW
            ):
                found += detector.propose([seen], self.config.extractor)
                truth.append((seen.levels[0], boxes, photo))
        known = [
            true_categories(
                own.boxes, torch.from_numpy(boxes), torch.from_numpy(photo.categories), len(names)
            )
            for own, (_, boxes, photo) in zip(found, truth, strict=True)
        ]
        detector = replace(detector, weights=fit_weights([own.evidence for own in found], known))
        if not checked:
            return detector
        request, objects, labels = Request(self.config.extractor, MOST_CANDIDATES, 0), [], []
        for own, (features, boxes, photo) in zip(found, truth, strict=True):
            if boxes is photo.boxes:
                objects.append(detector.record("", features, own, request).objects)
                labels.append(
                    [Label("", names[c], b) for c, b in zip(photo.categories, boxes, strict=True)]
                )
                labels[-1] += [
                    Label("", name, b, difficult=True) for b in photo.ignored for name in names
                ]
        figures = {"photos": len(photos), "classes": class_figures(objects, labels, names)}
        return replace(detector, held_out=checked_figures(figures))

    def _views(
        self, detector: SceneDetector, photo: LabelledPhoto, flipped: bool
    ) -> Iterator[tuple[Seen, Array]]:
        """A photo with its boxes, and where there are few photos its mirror image too."""
        extractor = self.config.extractor
        yield (seen := detector.seen(photo.source, photo.features, extractor)), photo.boxes
        if flipped and seen.pixels is not None:
            source = Source("", np.ascontiguousarray(seen.pixels[:, ::-1]))
            [item], width = extract_sources([source], extractor), photo.features.size[0]
            assert item.features is not None
            boxes = photo.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
            yield detector.seen(source, item.features, extractor), boxes


def _bounded(rule: tuple[float, int, int], count: float) -> int:
    return round(min(max(rule[0] * count, rule[1]), rule[2]))


def _classifier(
    crops: Sequence[tuple[Array, int]], photos: Sequence[LabelledPhoto], side: int
) -> CropClassifier | None:
    described, categories = (np.array([each[side] for each in crops]) for side in (0, 1))
    boxes = np.bincount(np.concatenate([photo.categories for photo in photos]))
    return CropClassifier.fit(described, categories, boxes, side) if crops else None


def _say_how_it_did(detector: SceneDetector) -> None:
    if detector.held_out is None:
        _warn(
            "no photo could be held out, so the model is unchecked and its probabilities are too "
            "high; box every object in more photos, with each class in at least two"
        )
        return
    if unchecked := [n for n in detector.label_map.titles if n not in detector.held_out["classes"]]:
        _warn(
            f"no held-out photo shows {', '.join(map(repr, unchecked))}, so the model is unchecked "
            "on these; box every object in more photos that show them"
        )
    classes = detector.held_out["classes"].items()
    if failing := [name for name, own in classes if min(own["precision"], own["recall"]) < FAILING]:
        _warn(
            f"the model is failing on {', '.join(map(repr, failing))}: in the held-out photos it "
            "misses over half of them, or is wrong over half of the time; box every object in "
            "more photos that show these"
        )


def _warn(message: str) -> None:
    warnings.warn(message, PgmmWarning, stacklevel=5)
