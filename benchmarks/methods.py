"""Each inference method on real data: Cranfield's perplexity, and the objective on Faces."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from caltech import split
from measuring import print_means, timed
from tables import train_and_test

import pgmm
from pgmm.inference import EM, MAP
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.models import StudentTAppearance

METHODS = "em", "gradient-em", "map", "svi", "gibbs"


def on_cranfield(folder, seed):
    train, test = train_and_test(folder)
    new, random = partial(pgmm.AspectModel, 32, seed=seed), np.random.default_rng(seed)

    def figures(name, model, seconds):
        return [(f"{name} | perplexity", model.perplexity(test)), (f"{name} | seconds", seconds)]

    for name in METHODS:
        model, seconds = timed(new(inference=name).fit, train)
        yield from figures(name, model, seconds)
        if name == "em":
            raw = AspectInitialiser().begin(model.dyads_, (32,), model.settings_, random).parameters
    pairs = pd.DataFrame(dict(zip(("x", "y", "count"), train.pairs(), strict=False)))
    by_row = random.integers(10, size=train.shape[0])[train.x_labels.get_indexer(pairs["x"])]
    for name, batch in ("rows", by_row), ("pairs", random.integers(10, size=len(pairs))):
        model = new()
        seconds = sum(timed(model.partial_fit, own)[1] for _, own in pairs.groupby(batch))
        yield from figures(f"ten batches of {name}", model, seconds)
    for method in EM(start=raw), MAP(start=raw):
        name = f"{method.name}, from a raw start"
        yield from figures(name, *timed(new(inference=method).fit, train))


def on_faces(data, work, seed):
    training, positives, negatives = split(data, "Faces", validate=False)
    start = pgmm.load(work / "models" / f"sift-Faces-{seed}.pgmm")
    variants = {name: {"inference": name} for name in METHODS}
    variants["em, Student-t"] = {"appearance": StudentTAppearance()}
    for name, arguments in variants.items():
        model = pgmm.GrammarModel(start=start, seed=seed, **arguments)
        yield f"{name} | seconds", timed(model.fit, training)[1]
        yield f"{name} | log ratio of a test face", model.score(positives)
        accuracy = pgmm.evaluate(model, positives, negatives)["equal_error_accuracy"]
        yield f"{name} | accuracy", 100 * accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cranfield", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--faces", type=Path, nargs=2, metavar=("DATA", "WORK"), help="of paper.py")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    print("| Data | Method | Figure | Mean | By seed |")
    if given.cranfield:
        print_means((f for n in given.seeds for f in on_cranfield(given.cranfield, n)), "Cranfield")
    if given.faces:
        print_means((f for n in given.seeds for f in on_faces(*given.faces, n)), "Faces")
