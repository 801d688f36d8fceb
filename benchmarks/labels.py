"""What labels add on everyday photos. Classes are matched by name, and each seed draws new labels.

python benchmarks/labels.py DATA
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scene_sets as sets
from scene_figures import excess

import pgmm
from pgmm.detection.truth import box_figures


def learnt(photos, labels, seed):
    return pgmm.GrammarModel(features="dinov2", seed=seed).fit(photos, labels=labels)


def figures(model, folder, photos):
    records = model.detect(photos, min_probability=0, min_further=0)
    truth = [
        [pgmm.Label(p, t.label, t.box, difficult=t.difficult) for t in folder.truth[p]]
        for p in photos
    ]
    return box_figures(records, truth, model.category_names_)


def voc(count, data, seed):
    folder = sets.voc(data)
    labels = sets.drawn_boxes(folder, count, seed) if count else sets.photo_names(folder)
    found = figures(learnt(folder.learn, labels, seed), folder, folder.test)
    return found["map50"], found["ap75"], excess(found)


def cells(data, seed):
    """Scored on the photos that were not labelled."""
    folder = sets.cells(data)
    photos = [folder.learn[n] for n in np.random.default_rng(seed).permutation(len(folder.learn))]
    labels = [pgmm.Label(p, t.label, t.box) for p in photos[:3] for t in folder.truth[p]]
    return figures(learnt(folder.learn, labels, seed), folder, photos[3:])["ap50"]


def kinds(data, seed):
    folder, random = sets.kinds(data), np.random.default_rng(seed)
    named = {folder.truth[p][0].label: p for p in random.permutation(folder.learn)}
    model = learnt(folder.learn, [pgmm.Label(p, name) for name, p in named.items()], seed)
    records = model.detect(folder.test, min_probability=0, max_objects=1)
    found = ([each.name for each in record.objects] for record in records)
    return np.mean(
        [own == [folder.truth[p][0].label] for p, own in zip(folder.test, found, strict=True)]
    )


def one_photo(data, seed):
    """A model of one boxed raccoon and no other photo, scored on the rest."""
    folder = sets.raccoons(data)
    single = [photo for photo in folder.learn if len(folder.truth[photo]) == 1]
    photo = np.random.default_rng(seed).choice(single)
    model = learnt([photo], [pgmm.Label(photo, "raccoon", folder.truth[photo][0].box)], seed)
    return figures(model, folder, [each for each in folder.test if each != photo])["ap50"]


def cards(labelled, data, seed):
    """Playing cards, whose classes differ only in detail, with every box of some photos or none."""
    root = data / "niche/cards"
    model = learnt(root / "learn", labelled and root / f"{labelled}.csv", seed)
    return pgmm.evaluate(model, root / "test", truth=root / "test.csv")["ap50"]


ON_VOC = "mAP50, AP75 and probability less precision"
RUNS = {
    **{
        f"cards-{n or 'none'}": (f"Cards, AP50 from {n or 'no'} boxed photos", partial(cards, n))
        for n in (None, "three", "forty")
    },
    "cells": ("Blood cells, AP50 from three boxed photos", cells),
    "kinds": ("Many kinds, accuracy from one named photo each", kinds),
    "one": ("Raccoons, AP50 from one boxed photo alone", one_photo),
    **{f"voc{n}": (f"VOC, {ON_VOC} from {n} boxes a class", partial(voc, n)) for n in (5, 1, 20)},
    "names": (f"VOC, {ON_VOC} from photo-level names", partial(voc, 0)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds voc2007/, raccoon/, bccd/, caltech101/, niche/"
    )
    parser.add_argument("--only", nargs="+", choices=RUNS, default=[*RUNS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    warnings.simplefilter("ignore", pgmm.PgmmWarning)
    for title, run in map(RUNS.get, given.only):
        values = 100 * np.array([run(given.data, seed) for seed in given.seeds])
        print(f"| {title} | {values.mean(0).round(1)} | {values.round(1).tolist()} |", flush=True)


if __name__ == "__main__":
    main()
