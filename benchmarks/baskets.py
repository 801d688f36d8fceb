"""Groceries: how often one hidden item of an unseen basket is among ten that are recommended."""

import argparse
import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from recommendation import ease_weights

import pgmm

LISTED, UNSEEN = 10, 0.2


def divided(baskets, random):
    """Training baskets; the others without one item each; and those items."""
    unseen = random.random(len(baskets)) < UNSEEN
    test = [
        random.permutation(own).tolist()
        for own, u in zip(baskets, unseen, strict=True)
        if u and len(own) > 1
    ]
    training = [own for own, u in zip(baskets, unseen, strict=True) if not u]
    return training, [own[1:] for own in test], [own[0] for own in test]


def peers(training, given, hidden, penalty):
    """The hit rates of EASE and of popularity."""
    items = pd.Index(sorted({item for own in training for item in own}))
    train, known = (
        np.array([items.isin(own) for own in each], float) for each in (training, given)
    )
    scores = known @ ease_weights(train, penalty), np.broadcast_to(train.sum(0), known.shape)
    tops = (np.argsort(np.where(known, np.inf, -own))[:, :LISTED] for own in scores)
    return [(top == items.get_indexer(hidden)[:, None]).any(1).mean() for top in tops]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with parser.parse_args().file.open(newline="") as file:
        baskets = [[*map(str.strip, row)] for row in csv.reader(file)]
    warnings.simplefilter("ignore")
    rows = []
    for seed in range(3):
        training, given, hidden = divided(baskets, random := np.random.default_rng(seed))
        rates = []
        for options in {"choose_by": "ranking", "ensemble": 12}, {}:
            model = pgmm.AspectModel(baskets=True, seed=seed, **options).fit(training)
            listed = model.recommend(LISTED, X=given)
            rates.append((listed["y"] == np.array(hidden)[listed["x"] - 1]).sum() / len(hidden))
        inner = divided(training, random)
        penalty = max((30, 100, 300, 1000, 3000, 10_000), key=lambda value: peers(*inner, value)[0])
        rows.append([*rates, *peers(training, given, hidden, penalty), model.n_components_])
    names = "Aspect, 12 fits by ranking", "Aspect (the default)", "EASE", "Popularity", "Classes"
    for name, values in zip(names, np.transpose(rows), strict=True):
        print(f"{name}: {values.mean():.3f} {values.round(3)}")


if __name__ == "__main__":
    main()
