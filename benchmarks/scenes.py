"""The figures on everyday photos with DINOv2, and pictures of the worst failures.

python benchmarks/scenes.py DATA work/
"""

import argparse
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import scene_figures as figures
import scene_sets as sets
import torch
from caltech import BACKGROUND, numbered
from measuring import print_means, timed
from PIL import Image
from pycocotools.mask import decode

import pgmm
from pgmm._runtime.threads import runs_of
from pgmm.detection.drawing import draw_objects
from pgmm.detection.truth import best_overlap
from pgmm.features.extraction import extract_sources, list_sources
from pgmm.features.images.files import read_photo
from pgmm.grammar.detector import Read
from pgmm.models.scene.program import TABLES

WORST, TILE, ACROSS = 24, 300, 6
ANIMALS = {"bird", "cat", "cow", "dog", "horse", "sheep"}
STEPS = {  # the sources whose fitted weights are set to zero
    "guide alone": ("crop", "tokens", "look", "outline", "chain"),
    "with crops": ("tokens", "look", "outline", "chain"),
    "with tokens": ("chain",),
    "with the chain": (),
}
SMALL = 32 * 32  # pixels: an object that covers less is left out of the masks' figure


@dataclass
class Run:
    data: Path
    work: Path
    seed: int
    validate: bool

    def learn(self, name, folder, **arguments):
        with warnings.catch_warnings(record=True, action="always") as said:
            model = pgmm.GrammarModel(features="dinov2", seed=self.seed, **arguments)
            self.seconds = timed(model.fit, folder.learn)[1]
        self.warnings = [str(each.message) for each in said]
        model.save(self.work / f"{name}-{self.seed}.pgmm")
        return model

    def detect(self, name, model, photos, folder):
        """Each photo's objects and its truth."""
        records = model.detect(photos, min_probability=0, min_further=0, masks=name == "voc")
        truth = [folder.truth[photo] for photo in photos]
        if truth[0][0].box:
            draw_worst(self.work / f"{name}-worst.png", records, truth)
        return [record.objects for record in records], truth

    def voc(self):
        folder = sets.voc(self.data, self.validate)
        model = self.learn("voc", folder)
        yield "VOC, seconds to learn from cached features", self.seconds
        yield "VOC, categories", model.n_categories_
        pairs = self.detect("voc", model, folder.test, folder)
        yield from boxes("VOC", *pairs)
        yield "VOC, mAP50", figures.map50(*pairs)
        yield from layers("VOC", model, folder.test, pairs[1])
        if not self.validate:
            yield from masks(self.data / "voc2007/masks", folder.test, pairs[0])

    def kinds(self):
        folder = sets.kinds(self.data, self.validate)
        model = self.learn("kinds", folder)
        yield "Many kinds, categories", model.n_categories_
        pairs = self.detect("kinds", model, folder.test, folder)
        yield "Many kinds, accuracy", figures.accuracy(*pairs)

    def raccoons(self):
        folder, voc = sets.raccoons(self.data), sets.voc(self.data, self.validate)
        model = self.learn("raccoons", folder)
        yield "Raccoons, categories", model.n_categories_
        found, truth = self.detect("raccoons", model, folder.test, folder)
        yield from boxes("Raccoons", found, truth)
        yield from layers("Raccoons", model, folder.test, truth)
        labels = {photo: {each.label for each in voc.truth[photo]} for photo in voc.test}
        backgrounds = (4, 1) if self.validate else (2, 0)
        for name, photos in {
            "raccoons": folder.test,
            "cats and dogs": [p for p in voc.test if labels[p] & {"cat", "dog"}],
            "other animals": [p for p in voc.test if labels[p] & ANIMALS - {"cat", "dog"}],
            "backgrounds": numbered(self.data / "caltech101", BACKGROUND, *backgrounds),
        }.items():
            chances = 1 - model.predict_proba(photos)[:, -1]
            yield f"Raccoon model on {name}, flagged", 100 * np.mean(chances >= 0.5)
            yield f"Raccoon model on {name}, mean probability", 100 * chances.mean()

    def birds(self):
        folder = sets.birds(self.data)
        learn, test = (folder.learn[::2], folder.learn[1::2]) if self.validate else folder[:2]
        model = self.learn("birds", folder, categories=1)
        found, truth = self.detect("birds", model, learn + test, folder)
        rows = sets.rows_of(self.data / "cub/landmarks.csv")
        names, photos = sorted({row["landmark"] for row in rows}), [p.name for p in learn + test]
        landmarks = np.full((len(photos), len(names), 2), np.nan)
        for row in (row for row in rows if row["image"] in photos):
            place = photos.index(row["image"]), names.index(row["landmark"])
            landmarks[place] = float(row["x"]), float(row["y"])
        yield "Birds, landmark error", figures.landmark_error(found, truth, landmarks, len(learn))

    def cells(self):
        folder = sets.cells(self.data)
        model = self.learn("cells", folder)
        yield "Blood cells, AP50", figures.ap50(*self.detect("cells", model, folder.test, folder))
        yield "Blood cells, warnings", len(self.warnings)

    def chess(self):
        folder = sets.niche(self.data, "chess")
        model = self.learn("chess", folder)
        yield "Chess, AP50", figures.ap50(*self.detect("chess", model, folder.test, folder))
        yield "Chess, warnings", len(self.warnings)


def boxes(name, found, truth):
    yield f"{name}, CorLoc", figures.corloc(found, truth)
    yield f"{name}, AP50", figures.ap50(found, truth)
    yield f"{name}, AP75", figures.ap75(found, truth)


def layers(name, model, photos, truth):
    for step, records in ablations(model, photos):
        if step not in ("with crops", "with the chain"):
            found = [record.objects for record in records]
            yield from boxes(f"{name}, {step}", found, truth)
            yield f"{name}, {step}, mAP50", figures.map50(found, truth)


def ablations(model, photos):
    """The records of ``detect`` with the later sources of evidence left out, step by step."""
    detector, extractor = model._fitted.detector, model._fitted.extractor
    sources, found = list_sources(photos), []
    for some in runs_of(sources, detector.batch):
        items = zip(some, extract_sources(some, extractor), strict=True)
        found += detector.find([Read(s, s.name, item.features) for s, item in items], extractor)
    for step, left_out in STEPS.items():
        weights = dict(detector.scene.weights)
        for name in "presence", "naming", "box":
            weights[f"scene.{name}"] = weights[f"scene.{name}"] * torch.tensor(
                [source not in left_out for source in TABLES[name]]
            )
        changed = replace(detector, scene=replace(detector.scene, weights=weights))
        yield step, changed.records([source.name for source in sources], found)


def masks(folder, photos, found):
    """Each true object's best IoU with a mask that was found, and with a filled box."""
    overlaps = []
    for photo, objects in zip(photos, found, strict=True):
        if not (path := folder / f"{photo.stem}.png").exists():
            continue
        numbers = np.array(Image.open(path))
        shapes = np.zeros((2, len(objects), *numbers.shape), bool)
        for n, each in enumerate(objects):
            x0, y0, x1, y1 = np.rint(each.box).astype(int)
            shapes[0, n], shapes[1, n, y0:y1, x0:x1] = decode(each.mask), True
        shapes &= numbers != 255
        for own in (numbers == number for number in set(np.unique(numbers)) - {0, 255}):
            if own.sum() >= SMALL:
                overlap = (shapes & own).sum((2, 3)) / (shapes | own).sum((2, 3))
                overlaps.append(overlap.max(1, initial=0))
    names = "VOC masks, mean best IoU", "VOC filled boxes, mean best IoU"
    return zip(names, 100 * np.mean(overlaps, 0), strict=True)


def draw_worst(path, records, truth, least=None):
    """The surest of the best boxes that miss, with the true ones in red.

    With a ``least`` probability, the photos that have most wrong or missed objects instead.
    """

    def errors(record, own):
        listed = record.above(least).objects
        right = sum(
            any(o.name == t.name and best_overlap([o], [t]) >= 0.5 for o in listed) for t in own
        )
        return len(listed) + len(own) - 2 * right

    pairs = [*zip(records, truth, strict=True)]
    missed = [(r, own) for r, own in pairs if best_overlap(r.objects, own) < 0.5]
    missed.sort(key=lambda pair: -pair[0].score)
    missed = sorted(pairs, key=lambda pair: -errors(*pair)) if least else missed
    sheet = np.zeros((WORST // ACROSS, TILE, ACROSS, TILE, 3), np.uint8)
    for n, (record, own) in enumerate(missed[:WORST]):
        photo = read_photo(record.image).copy()
        for x0, y0, x1, y1 in np.rint([each.box for each in own]).astype(int).tolist():
            cv2.rectangle(photo, (x0, y0), (x1, y1), (255, 0, 0), max(photo.shape) // 200)
        picture = draw_objects(photo, record.above(least or 0, 0.5), parts=not least)
        scale = TILE / max(picture.shape)
        tile = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        sheet[n // ACROSS, : tile.shape[0], n % ACROSS, : tile.shape[1]] = tile
    cv2.imwrite(str(path), sheet.reshape(-1, ACROSS * TILE, 3)[..., ::-1])


def main():
    names = ["voc", "kinds", "raccoons", "birds", "cells", "chess"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds voc2007/, cub/, raccoon/, bccd/, niche/, caltech101/"
    )
    parser.add_argument("work", type=Path, help="for the models and the pictures")
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="score the learning photos alone")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print("| Figure | Mean | By seed |")
    for name in given.sets:
        measured = []
        for seed in given.seeds:
            measured += getattr(Run(given.data, given.work, seed, given.validate), name)()
        print_means(measured)


if __name__ == "__main__":
    main()
