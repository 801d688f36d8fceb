"""What complete photos teach, what each source of evidence adds, and the worst failures.

python benchmarks/complete.py DATA work/
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scene_sets as sets
from measuring import print_means, timed
from scene_figures import excess
from scenes import ablations, draw_worst

import pgmm
from pgmm.detection.truth import box_figures


def trade(name, labelled, data, seed, validate):
    """The folder, the photos that are boxed, and those that are scored."""
    folder = sets.niche(data, name)
    boxed, forty = (sets.listed_in(data, name, each) for each in (labelled, "forty"))
    return folder, boxed, [p for p in folder.learn if p not in forty] if validate else folder.test


def drawn(load, count, data, seed, validate):
    """For the sets without a list. Small ones are scored on the photos that were not boxed."""
    folder = load(data)
    photos = [folder.learn[n] for n in np.random.default_rng(seed).permutation(len(folder.learn))]
    apart = folder.test != folder.learn and not validate
    return folder, photos[:count], folder.test if apart else photos[count:]


RUNS = {
    **{
        f"{name}-{count}": partial(trade, name, labelled)
        for name in ("chess", "cards", "aquarium")
        for count, labelled in ((3, "three"), (40, "forty"))
        if (name, count) != ("aquarium", 3)  # whose three photos lack two of the classes
    },
    "cells-3": partial(drawn, sets.cells, 3),
    "raccoons-40": partial(drawn, sets.raccoons, 40),
    "voc-100": partial(drawn, sets.voc, 100),
}


def labels_of(folder, photo):
    return [pgmm.Label(photo, t.label, t.box, difficult=t.difficult) for t in folder.truth[photo]]


def figures(folder, boxed, scored, seed, picture):
    """The records are those of ``detect``, with the candidates kept for the ablation."""
    model = pgmm.GrammarModel(features="dinov2", seed=seed)
    labels = [each for photo in boxed for each in labels_of(folder, photo)]
    yield "seconds to learn", timed(partial(model.fit, boxed, labels=labels, complete=True))[1]
    truth, steps = [labels_of(folder, photo) for photo in scored], dict(ablations(model, scored))
    whole = box_figures(every := steps.pop("with the chain"), truth, model.category_names_)
    yield from ((name, 100 * whole[name]) for name in ("map50", "ap50", "ap75"))
    yield "probability less precision", 100 * excess(whole)
    for step, records in steps.items():
        yield step, 100 * box_figures(records, truth, model.category_names_)["map50"]
    draw_worst(picture, every, truth, least=0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds niche/, bccd/, raccoon/ and voc2007/")
    parser.add_argument("work", type=Path, help="for the pictures")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=[*RUNS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="score other learning photos")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", pgmm.PgmmWarning)
    print("| Run | Figure | Mean | By seed |")
    for name in given.only:
        measured, picture = [], given.work / f"{name}-worst.png"
        for seed in given.seeds:
            with pgmm.using(device=given.device):
                measured += figures(*RUNS[name](given.data, seed, given.validate), seed, picture)
        print_means(measured, name)


if __name__ == "__main__":
    main()
