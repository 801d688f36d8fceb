"""MovieLens: recall and NDCG at 20, training items excluded, beside three peers."""

import argparse

import numpy as np
from measuring import timed
from tables import train_and_test

import pgmm

LISTED = 20


def ranking_figures(scores, train, test):
    """Mean recall and NDCG, over the rows that have a test item."""
    order = np.argsort(np.where(train > 0, np.inf, -scores), axis=1)[:, :LISTED]
    relevant = (test > 0).sum(1)
    hits, relevant = np.take_along_axis(test > 0, order, 1)[relevant > 0], relevant[relevant > 0]
    discount = 1 / np.log2(np.arange(LISTED) + 2)
    ideal = discount.cumsum()[np.minimum(relevant, LISTED) - 1]
    return (hits.sum(1) / relevant).mean(), (hits @ discount / ideal).mean()


def ease(train, penalty):
    inverse = np.linalg.inv(train.T @ train + penalty * np.eye(train.shape[1]))
    return train @ (np.eye(len(inverse)) - inverse / np.diag(inverse))


def pure_svd(train, rank):
    basis = np.linalg.svd(train, full_matrices=False)[2][:rank]
    return train @ basis.T @ basis


def tuned(method, train, values):
    """The method at the value that ranks a held-out tenth of the training pairs best."""
    held = train * (np.random.default_rng(0).random(train.shape) < 0.1)
    best = max(values, key=lambda v: ranking_figures(method(train - held, v), train - held, held))
    return method(train, best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.csv and test.csv")
    table, test = train_and_test(parser.parse_args().folder)
    train = table.counts.toarray()

    def aspects(classes, **options):
        return pgmm.AspectModel(classes, **options).fit(table).conditional().to_numpy()

    methods = {
        "Aspect, K = 128": lambda: aspects(128),
        "Aspect, K = 128, seed 1": lambda: aspects(128, seed=1),
        "Aspect, K = 128, seed 2": lambda: aspects(128, seed=2),
        "Aspect, K = 128, ensemble of 8": lambda: aspects(128, ensemble=8),
        "Aspect, K chosen": lambda: aspects("auto"),
        "EASE": lambda: tuned(ease, train, (50, 100, 200, 400)),
        "PureSVD": lambda: tuned(pure_svd, train, (10, 20, 30, 50)),
        "Popularity": lambda: np.broadcast_to(train.sum(0), train.shape),
    }
    for name, method in methods.items():
        scores, seconds = timed(method)
        recall, ndcg = ranking_figures(scores, train, test.counts.toarray())
        print(f"{name}: recall {recall:.3f}, NDCG {ndcg:.3f}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
