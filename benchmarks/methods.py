"""Each inference method on real data: Cranfield's perplexity, and the objective on Faces."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from caltech import split
from measuring import timed
from tables import train_and_test

import pgmm
from pgmm.inference import EM, MAP
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.models import StudentTAppearance

METHODS = "em", "gradient-em", "map", "svi", "gibbs"


def on_cranfield(folder):
    train, test = train_and_test(folder)
    print("Cranfield, 32 aspects: perplexity, seconds")
    for name in METHODS:
        model, seconds = timed(pgmm.AspectModel(32, inference=name).fit, train)
        print(f"{name:<24}{model.perplexity(test):8.1f}{seconds:8.1f}", flush=True)
        if name == "em":
            random = np.random.default_rng(0)
            raw = AspectInitialiser().begin(model.dyads_, (32,), model.settings_, random).parameters
    pairs = pd.DataFrame(dict(zip(("x", "y", "count"), train.pairs(), strict=False)))
    random = np.random.default_rng(0)
    by_row = random.integers(10, size=train.shape[0])[train.x_labels.get_indexer(pairs["x"])]
    for name, batch in ("rows", by_row), ("pairs", random.integers(10, size=len(pairs))):
        model = pgmm.AspectModel(32)
        seconds = sum(timed(model.partial_fit, own)[1] for _, own in pairs.groupby(batch))
        name = f"ten batches of {name}"
        print(f"{name:<24}{model.perplexity(test):8.1f}{seconds:8.1f}", flush=True)
    for method in EM(start=raw), MAP(start=raw):
        model, seconds = timed(pgmm.AspectModel(32, inference=method).fit, train)
        name = f"{method.name}, from a raw start"
        print(f"{name:<24}{model.perplexity(test):8.1f}{seconds:8.1f}", flush=True)


def on_faces(data, path):
    training, positives, negatives = split(data, "Faces", validate=False)
    start = pgmm.load(path)
    variants = {name: {"inference": name} for name in METHODS}
    variants["em, Student-t"] = {"appearance": StudentTAppearance()}
    print("Faces, refitted: log ratio of a training photo and of a test photo, accuracy, seconds")
    for name, arguments in variants.items():
        model, seconds = timed(pgmm.GrammarModel(start=start, **arguments).fit, training)
        accuracy = 100 * pgmm.evaluate(model, positives, negatives)["equal_error_accuracy"]
        figures = model.score(training), model.score(positives), accuracy, seconds
        print(f"{name:<24}{''.join(f'{figure:8.1f}' for figure in figures)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cranfield", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--faces", type=Path, nargs=2, metavar=("DATA", "MODEL"))
    arguments = parser.parse_args()
    if arguments.cranfield:
        on_cranfield(arguments.cranfield)
    if arguments.faces:
        on_faces(*arguments.faces)
