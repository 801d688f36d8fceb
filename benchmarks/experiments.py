"""Each experiment on Caltech-101 as a function. Its result, models and photos are kept on disk."""

import csv
import functools
import json
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import altered
import cv2
import numpy as np
import peers
from ablation import STEPS
from caltech import BACKGROUND, CATEGORIES, campus, numbered, split
from sklearn.metrics import confusion_matrix

import pgmm
from pgmm._runtime.files import replacing
from pgmm.detection.evaluation import classification, intersection_over_union, placement

VARIANTS = {
    "sift": {},
    "dinov2": {"features": "dinov2"},
    "paper": {"preset": "paper"},
} | {f"step{number}": arguments for number, arguments in enumerate(STEPS.values(), 1)}
PAIRS = 20  # of photos that are pasted together, in each category


class NotRunError(Exception):
    """An experiment without a result, where none may be run."""


def kept(experiment):
    """Run it once, and from then on read its result."""

    @functools.wraps(experiment)
    def run(self, *arguments):
        name = _name(experiment.__name__, *arguments, self.seed)
        path = self.folder / "results" / f"{name}.json"
        if not path.exists():
            if not self.may_run:
                raise NotRunError(path.stem)
            start, result = time.perf_counter(), experiment(self, *arguments)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(result))
            print(f"{path.stem}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
        return json.loads(path.read_text())

    return run


@dataclass(frozen=True)
class Experiments:
    """On the test photos, or with ``validate`` on the training photos alone."""

    data: Path
    folder: Path
    validate: bool = False
    may_run: bool = True
    seed: int = 0

    def split(self, category):
        return split(self.data, category, self.validate)

    @functools.cached_property
    def boxes(self):
        with (self.data / "boxes.csv").open(newline="") as file:
            rows = [*csv.DictReader(file)]
        sides = "x0", "y0", "x1", "y1"
        return {(r["category"], r["image"]): tuple(float(r[side]) for side in sides) for r in rows}

    def box_of(self, photo):
        return self.boxes[Path(photo).parts[-2:]]

    @property
    def training_background(self):
        return numbered(self.data, BACKGROUND, 4, 1)

    def model(self, name, photos, **arguments):
        path = self.folder / "models" / f"{_name(*name, self.seed)}.pgmm"
        if not path.exists():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pgmm.PgmmWarning)
                pgmm.GrammarModel(seed=self.seed, **arguments).fit(photos).save(path)
        return pgmm.load(path)

    def plain(self, variant, category):
        return self.model((variant, category), self.split(category)[0], **VARIANTS[variant])

    def made(self, kind, photo, make):
        """An altered photo as a file, so that its features are cached."""
        path = self.folder / "photos" / kind / photo.parent.name / f"{photo.stem}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(cv2.imencode(".png", make(photo)[..., ::-1])[1].tobytes())
        return path

    @kept
    def category(self, variant, category):
        model, (_, positives, negatives) = self.plain(variant, category), self.split(category)
        return self._figures(model, positives, negatives, boxed=category in CATEGORIES)

    @kept
    def on_campus(self, variant, category):
        """Against the paper's kind of negatives."""
        model, positives = self.plain(variant, category), self.split(category)[1]
        return self._figures(model, positives, campus(self.data, self.validate))

    @kept
    def campus_control(self, variant, category):
        """The same, with the positives as grey and as small as those negatives."""
        positives, negatives = self.split(category)[1], campus(self.data, self.validate)

        def shrunk(photo):
            return altered.shrunk_like(photo, altered.random_for(photo).choice(negatives))

        found = _best(
            self.plain(variant, category), [self.made("small", p, shrunk) for p in positives]
        )
        scores = self.on_campus(variant, category)["scores"][len(positives) :]
        return classification(found, [pgmm.Detection("", score=score) for score in scores])

    @kept
    def peer(self, name, category):
        training, positives, negatives = self.split(category)
        tests = positives + negatives
        if name == "words":
            scores = peers.bag_of_words(training, self.training_background, tests, self.seed)
        else:
            scores = peers.nearest_neighbours(training, tests)
        records = [pgmm.Detection("", score=float(score)) for score in scores]
        return classification(records[: len(positives)], records[len(positives) :])

    @kept
    def shape_control(self, variant, category):
        """Accuracy with the backgrounds cropped to the positives' proportions."""
        _, positives, negatives = self.split(category)
        shapes = dict(zip(negatives, positives * len(negatives), strict=False))
        cropped = [
            self.made(f"like-{category}", photo, lambda p: altered.cropped_like(p, shapes[p]))
            for photo in negatives
        ]
        scores = self.category(variant, category)["scores"][: len(positives)]
        found = [pgmm.Detection("", score=score) for score in scores]
        return classification(found, _best(self.plain(variant, category), cropped))

    @kept
    def scattered(self, variant, category):
        photos, boxes = zip(*self._pasted(category, 1), strict=True)
        records = _best(self.plain(variant, category), photos)
        return placement([(record, box) for record, [box] in zip(records, boxes, strict=True)])

    @kept
    def instances(self, variant, category):
        """How often both of two pasted objects are found, and a lone one is given company."""
        model = self.plain(variant, category)
        photos, boxes = zip(*self._pasted(category, 2), strict=True)
        pairs = [*zip(model.detect(photos), boxes, strict=True)]

        def both(fits):
            return np.mean(
                [all(any(fits(o, box) for o in r.objects) for box in two) for r, two in pairs]
            )

        def centred(found, box):
            return box[0] <= found.pose.x <= box[2] and box[1] <= found.pose.y <= box[3]

        lone = model.detect(self.split(category)[1][: 2 * PAIRS])
        return {
            "centred": both(centred),
            "both": both(lambda found, box: intersection_over_union(found.box, box) >= 0.5),
            "doubled": np.mean([len(r.objects) > 1 for r in lone]),
        }

    @kept
    def mirrored(self, variant, category):
        positives = self.split(category)[1][: 2 * PAIRS]
        flipped = [self.made("mirrored", p, _flipped) for p in positives]
        return {"objects_found": np.mean(self.plain(variant, category).predict(flipped) >= 0)}

    @kept
    def both_ways(self, variant, category):
        """Every other photo is mirrored. Caltech-101 has flipped each category to face one way."""
        *own, negatives = self.split(category)
        for photos in own:
            photos[::2] = [self.made("mirrored", p, _flipped) for p in photos[::2]]
        model = self.model((variant, category, "both ways"), own[0], **VARIANTS[variant])
        return self._figures(model, own[1], negatives)

    @kept
    def constant_guess(self, category):
        """The centre pixel and the training photos' mean box, on plain and on scattered photos."""
        training, positives, _ = self.split(category)

        def size(photo):
            return np.tile(altered.read(photo).shape[1::-1], 2)

        def guessed(known, tests):
            mean, pairs = np.mean([box / size(photo) for photo, box in known], 0), []
            for photo, box in tests:
                width, height, *_ = extent = size(photo)
                centre, pose = pgmm.Part(0, width / 2, height / 2, 1), pgmm.Pose(0, 0, 1, 0)
                guess = pgmm.DetectedObject(0, 0, 0, 1, tuple(mean * extent), pose, [centre])
                pairs.append((pgmm.Detection("", objects=[guess]), box))
            return placement(pairs)

        known, tests = ([(p, self.box_of(p)) for p in s] for s in (training, positives))
        pasted = [(photo, box) for photo, [box] in self._pasted(category, 1)]
        return {**guessed(known, tests), "scattered": guessed(pasted, pasted)["corloc"]}

    @kept
    def turned(self, variant, scaled):
        kind = "turned-scaled" if scaled else "turned"
        training, *tests = (
            [self.made(kind, photo, lambda p: altered.turned(p, scaled)) for photo in photos]
            for photos in self.split("Faces")
        )
        model = self.model((variant, kind), training, pose="any", **VARIANTS[variant])
        return self._figures(model, *tests)

    @kept
    def noisy(self, variant, category, count):
        training, positives, negatives = self.split(category)
        added = self.training_background[:count]
        name = variant, category, "background", count
        model = self.model(name, training + added, **VARIANTS[variant])
        return self._figures(model, positives, [p for p in negatives if p not in added])

    @kept
    def few(self, variant, category, count):
        training, *tests = self.split(category)
        chosen = np.random.default_rng(self.seed).choice(training, count, replace=False).tolist()
        model = self.model((variant, category, "only", count), chosen, **VARIANTS[variant])
        return self._figures(model, *tests)

    @kept
    def hybrid(self, variant):
        """One model of the three categories."""
        training, positives, truth, negatives = self._mix()
        model = self.model((variant, "hybrid"), training, **VARIANTS[variant])
        figures = self._figures(model, positives, negatives)
        records = [pgmm.Detection("", score=score) for score in figures["scores"]]
        for name in CATEGORIES:
            own = [record for record, kind in zip(records, truth, strict=False) if kind == name]
            figures[name] = classification(own, records[len(truth) :])["equal_error_accuracy"]
        return figures | {"purity": _purity(truth, figures["kinds"][: len(truth)])}

    def _mix(self):
        parts = [self.split(category) for category in CATEGORIES]
        truth = [photo.parent.name for part in parts for photo in part[1]]
        training, positives = ([photo for part in parts for photo in part[n]] for n in (0, 1))
        return training, positives, truth, parts[0][2]

    def _pasted(self, category, count):
        """Scattered photos, each with the boxes of its ``count`` objects."""
        _, positives, negatives = self.split(category)
        groups = (
            [[p] for p in positives]
            if count == 1
            else zip(positives[:PAIRS], positives[::-1], strict=False)
        )
        for photos in groups:
            background = negatives[altered.random_for(photos[0]).integers(len(negatives))]
            boxes = [self.box_of(photo) for photo in photos]
            pixels, moved = altered.scattered(photos, boxes, background)
            yield self.made(f"scattered-{count}", photos[0], lambda _, own=pixels: own), moved

    def _figures(self, model, positives, negatives, boxed=False):
        found, others = _best(model, positives), _best(model, negatives)
        figures, records = classification(found, others), found + others
        if boxed:
            figures |= placement([(record, self.box_of(record.image)) for record in found])
        return figures | {
            "nodes": [aspect["nodes"] for aspect in model.summary()["aspects"]],
            "categories": model.n_categories_,
            "scores": [record.score for record in records],
            "probabilities": [record.probability for record in records],
            "kinds": [record.objects[0].category if record.objects else -1 for record in records],
        }


def _flipped(photo):
    return altered.read(photo)[:, ::-1]


def _best(model, photos):
    return model.detect(photos, min_probability=0, max_objects=1)


def _purity(truth, kinds):
    """A photo without a parse is an error."""
    kinds, classes = np.array(kinds), np.unique(truth, return_inverse=True)[1]
    return confusion_matrix(classes[kinds >= 0], kinds[kinds >= 0]).max(0).sum() / len(truth)


def _name(*parts):
    return "-".join(map(str, parts))
