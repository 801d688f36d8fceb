"""The last step of learning on tokens: train the guide, fit the weights, and check the result."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.progress import Progress
from pgmm.features.extraction import Source, extract_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.held_out import held_out_figures, say_how_it_did
from pgmm.grammar.token_detector import TokenDetector
from pgmm.inference.problem import isolated
from pgmm.inference.scene.guide import Guide
from pgmm.inference.scene.training import RATE, Example, Pool, train
from pgmm.objects.candidates import Proposer
from pgmm.objects.composing import composed
from pgmm.objects.crops import CropClassifier, crop_side, drawn_crops
from pgmm.objects.cutting import Cuts, cut
from pgmm.objects.examples import (
    UNFOUND,
    LabelledPhoto,
    coarser_counts,
    drawn_windows,
    finer_counts,
    mirrored_boxes,
    pixels_of,
)
from pgmm.objects.known import fitted_scene

HELD_OUT, MOST_HELD_OUT, FEW = 0.25, 60, 8  # a share of the photos, and two numbers of them
FEWEST_OBJECTS = 20  # from fewer, the regions are better proposals than a guide's
WINDOWS = 8, 160, 1200  # for each labelled photo; at least; at most
PARTIAL_WINDOWS = 2, 60, 800  # the same, for each box of partly labelled photos
CROPS = 10, 240, 2400  # for each box
SCENES, HELD_SCENES = (0.6, 120, 600), (1.5, 40, 90)  # composed, for each photo
STEPS = 2.2, 300, 1800  # for each window and scene
LAST_STEPS = 0.6  # as a share of those, once the held-out photos have joined
AGAIN = 0.15  # of the scenes and the steps, for a start's guide; new labels add their own share
BESIDE_LABELS = 0.03  # the weight as background of unlabelled photos, if others have boxes


class Lessons(NamedTuple):
    """What the guide and the weights are learnt from.

    Attributes:
        members, strangers: the looks of objects of these categories, and of other things.
        before: for each cluster, the start's that it goes on from, or -1.
    """

    photos: Sequence[LabelledPhoto]
    held: Sequence[LabelledPhoto]
    members: Array
    strangers: Array
    before: Sequence[int] = ()


def held_out(photos: Sequence[LabelledPhoto], random: np.random.Generator) -> list[LabelledPhoto]:
    """Those with boxes to spare: every category keeps one. Complete photos are the best check.

    Labelled photos that show a class which is still unchecked come first.
    """
    order = [photos[number] for number in random.permutation(len(photos))]
    labelled = [p for p in order if p.complete] or [p for p in order if p.given]
    held = list[LabelledPhoto]()
    for pool, given in (labelled, True), ([p for p in order if p not in labelled], False):
        pool = pool if given else [p for p in pool if len(p.boxes) and not p.given]
        wanted = len(held) + min(max(round(HELD_OUT * len(pool)), 1), MOST_HELD_OUT, len(pool) - 1)
        counts = {p: Counter(p.categories[: p.given if given else None]) for p in photos}
        left = sum((own for photo, own in counts.items() if photo not in held), Counter[int]())
        while len(held) < wanted:
            spare = [
                p for p in pool if p not in held and all(left[k] > n for k, n in counts[p].items())
            ]
            if not spare:
                break
            shown = {category for photo in held for category in counts[photo]}
            held.append(max(spare, key=lambda photo: given and bool(counts[photo].keys() - shown)))
            left -= counts[held[-1]]
    return held


@dataclass(frozen=True, eq=False)
class Teacher:
    """Gives a detector whose lower layers are learnt its proposer and its weights."""

    lower: TokenDetector
    lessons: Lessons
    config: Configuration
    random: np.random.Generator
    progress: Progress

    def taught(self) -> TokenDetector:
        """The weights come from photos that the guide has not seen. Then it learns those too."""
        photos, held, members, strangers, _ = self.lessons
        kept, seed = [photo for photo in photos if photo not in held], self.config.seed
        labelled = [photo for photo in kept if photo.given or photo.complete]
        if not self._needs_guide():
            scene, _ = fitted_scene(
                self.lower.finder, [], members, strangers, self.config.extractor
            )
            return replace(self.lower, scene=scene)

        guide, share = self._first_guide()
        patches = self._patches()
        windows, crops = self._cut(labelled, patches, labelled)
        scenes = self._scenes(kept, round(share * _bounded(SCENES, len(kept))), "Composing scenes")
        pools = self._pools(kept, windows, scenes)
        steps = round(share * _bounded(STEPS, len(windows) + len(scenes) / share))
        report, rate = partial(self.progress, "Training the guide"), RATE * share**0.5
        train(guide, pools, steps, seed, lambda n: report(n, steps), rate)
        taught = {category for photo in kept for category in photo.categories.tolist()}
        unguided = tuple(k for k in self.lower.proposer.unguided if k not in taught)
        given = sum(photo.given for photo in photos)
        proposer = Proposer(guide, unguided, patches, self._classifier(crops, labelled), given)

        detector = self._weighed(replace(self.lower, proposer=proposer), kept, share)
        if given:
            say_how_it_did(detector)
        if checked := [photo for photo in held if photo.given]:
            more = self._cut(checked, patches, labelled)
            pools = self._pools(photos, windows + more[0], scenes)
            steps, report = round(LAST_STEPS * steps), partial(self.progress, "Training on all")
            train(guide, pools, steps, seed + 1, lambda n: report(n, steps), rate)
            proposer = replace(
                proposer, crops=self._classifier(crops + more[1], labelled + checked)
            )
        return replace(detector, proposer=proposer)

    def _needs_guide(self) -> bool:
        """A few objects need one only if the regions miss those that are labelled."""
        start, photos = self.config.start, self.lessons.photos
        objects, given = sum(len(p.boxes) for p in photos), sum(p.given for p in photos)
        enough = objects >= FEWEST_OBJECTS or (given > 2 and given > objects / 2)
        return bool(enough or self.config.complete or (start and start.has_guide and objects))

    def _patches(self) -> tuple[int, ...]:
        """The further resolutions. Complete photos have the finest as their own."""
        config, photos = self.config, self.lessons.photos
        if not (isinstance(extractor := config.extractor, Dinov2) and photos[0].source.has_pixels):
            return ()
        finer = [] if config.complete or config.patches else finer_counts(photos, extractor.count)
        return *finer, *coarser_counts(photos, extractor.count)

    def _first_guide(self) -> tuple[Guide, float]:
        """The start's with the new classes, or a new one, and its share of the usual work."""
        ownership, start = self.lower.ownership, self.config.start
        with isolated(self.config.seed):
            guide = Guide(len(ownership.origin), len(ownership.looks))
        if not (start and start.proposer and (old := start.proposer.guide) and self.lessons.before):
            return guide, 1
        weights, before = old.state_dict(), torch.tensor(self.lessons.before)
        for name in "classify.weight", "classify.bias":
            weights[name] = torch.cat([weights[name], 0 * weights[name][:1]])[before]
        guide.load_state_dict(weights)
        photos = self.lessons.photos
        new = max(sum(photo.given for photo in photos) - start.proposer.labels, 0)
        return guide, min(AGAIN + new / sum(len(photo.boxes) for photo in photos), 1)

    def _pools(
        self, photos: Sequence[LabelledPhoto], windows: list[Example], scenes: list[LabelledPhoto]
    ) -> list[Pool]:
        """Labelled windows are half of the examples, once there are enough of them."""
        unfound = BESIDE_LABELS if windows else UNFOUND
        own = [p.whole(unfound, self.random) for p in photos if len(p.boxes) > p.given]
        made = [scene.whole(unfound if windows else 2 * unfound, self.random) for scene in scenes]
        labelled = Pool(windows)  # these were mirrored as pixels, which teaches far better
        more = [labelled] * (len(windows) >= WINDOWS[1])
        return [Pool(own, self.config.mirror), labelled, Pool(made, self.config.mirror), *more]

    def _scenes(
        self, photos: Sequence[LabelledPhoto], count: int, stage: str, salient: bool = False
    ) -> list[LabelledPhoto]:
        config, scenes = self.config, []
        given = self.lower.ownership, config.extractor, config.mirror, self.random, salient
        for scene in composed(photos, count, *given):
            scenes.append(scene)
            self.progress(stage, len(scenes), count)
        return scenes

    def _cut(
        self,
        photos: Sequence[LabelledPhoto],
        patches: Sequence[int],
        usual: Sequence[LabelledPhoto],
    ) -> tuple[list[Example], list[tuple[Array, int]]]:
        """Windows, and crops with their categories: for each photo, what the ``usual`` ones get."""
        if not (boxes := sum(photo.given for photo in photos)):
            return [], []
        config, share = self.config, len(photos) / len(usual)
        extractor, origin = config.extractor, self.lower.ownership.origin
        total = (
            _bounded(WINDOWS, len(usual))
            if config.complete
            else _bounded(PARTIAL_WINDOWS, boxes / share)
        )
        counts = sorted([len(photos[0].grid), *patches], reverse=True)
        windows = drawn_windows(photos, counts, math.ceil(share * total), self.random)
        wanted = math.ceil(share * _bounded(CROPS, boxes / share))
        crops = drawn_crops(photos, wanted * config.complete, self.random)
        examples, named = list[Example](), list[tuple[Array, int]]()
        areas = ([w._replace(flipped=w.flipped and config.mirror) for w in own] for own in windows)
        orders = [*map(Cuts, photos, areas, crops)]
        for number, own in enumerate(cut(orders, extractor, origin, crop_side(usual))):
            self.progress("Cutting examples", number, len(photos))
            examples, named = examples + own[0], named + own[1]
        return examples, named

    def _classifier(
        self, crops: Sequence[tuple[Array, int]], photos: Sequence[LabelledPhoto]
    ) -> CropClassifier | None:
        if not crops:
            return None
        described, categories = (np.array([each[side] for each in crops]) for side in (0, 1))
        boxes = np.bincount(np.concatenate([photo.categories for photo in photos]))
        side = crop_side([photo for photo in photos if photo not in self.lessons.held])
        return CropClassifier.fit(described, categories, boxes, side)

    def _weighed(
        self, detector: TokenDetector, kept: Sequence[LabelledPhoto], share: float
    ) -> TokenDetector:
        """With the weights' mode on held-out labels and composed scenes, and its figures there."""
        _, held, members, strangers, _ = self.lessons
        checked = [photo for photo in held if photo.given or photo.complete]
        real = checked or [photo for photo in kept if photo.given or photo.complete][:FEW]
        flips = self.config.mirror and len(real) < FEW
        mirrored = [*filter(None, map(self._mirrored, real))] if flips else []
        own = [photo for photo in held if photo not in checked]
        count = round(share**0.5 * _bounded(HELD_SCENES, len(held)))
        scenes = self._scenes(held, count, "Weighing the evidence", salient=True)
        self.progress("Weighing the evidence", 0, None)
        shown = {category for photo in checked for category in photo.categories.tolist()}
        unchecked = self.config.complete * (1 - len(shown) / len(detector.ownership.looks))
        photos, looks = real + mirrored + own + scenes, (members, strangers)
        scene, found = fitted_scene(
            detector.finder, photos, *looks, self.config.extractor, unchecked
        )
        detector = replace(detector, scene=scene)
        return replace(
            detector, held_out=held_out_figures(detector, checked, found[: len(checked)])
        )

    def _mirrored(self, photo: LabelledPhoto) -> LabelledPhoto | None:
        if (pixels := pixels_of(photo.source, self.config.extractor)) is None:
            return None
        source = Source(photo.source.name, np.ascontiguousarray(pixels[:, ::-1]))
        [item], width = extract_sources([source], self.config.extractor), photo.grid.size[0]
        assert item.features is not None
        return replace(
            photo,
            source=source,
            grid=self.lower.ownership.grid(item.features),
            boxes=mirrored_boxes(photo.boxes, width),
            ignored=mirrored_boxes(photo.ignored, width),
            rejected=mirrored_boxes(photo.rejected, width),
            owners=None,
        )


def _bounded(rule: tuple[float, int, int], count: float) -> int:
    return round(min(max(rule[0] * count, rule[1]), rule[2]))
