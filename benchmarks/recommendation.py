"""MovieLens: recall and NDCG at 20, training items excluded, beside three peers."""

import argparse

import numpy as np
from measuring import spread, timed
from tables import train_and_test

import pgmm

LISTED = 20
FITS = (
    (128, 12, "ranking"),
    ("auto", 12, "ranking"),
    (128, 12, "perplexity"),
    (128, 1, "perplexity"),
    ("auto", 1, "perplexity"),
)


def ranking_figures(scores, train, test):
    """Mean recall and NDCG, over the rows that have a test item."""
    order = np.argsort(np.where(train > 0, np.inf, -scores), axis=1)[:, :LISTED]
    relevant = (test > 0).sum(1)
    hits, relevant = np.take_along_axis(test > 0, order, 1)[relevant > 0], relevant[relevant > 0]
    discount = 1 / np.log2(np.arange(LISTED) + 2)
    ideal = discount.cumsum()[np.minimum(relevant, LISTED) - 1]
    return (hits.sum(1) / relevant).mean(), (hits @ discount / ideal).mean()


def ease_weights(train, penalty):
    inverse = np.linalg.inv(train.T @ train + penalty * np.eye(train.shape[1]))
    return np.eye(len(inverse)) - inverse / np.diag(inverse)


def ease(train, penalty):
    return train @ ease_weights(train, penalty)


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
    parser.add_argument("--validate", action="store_true", help="test on 15%% of train.csv")
    arguments = parser.parse_args()
    table, test = train_and_test(arguments.folder)
    train, test = table.counts.toarray(), test.counts.toarray()
    if arguments.validate:
        test = train * (np.random.default_rng(1).random(train.shape) < 0.15)
        table = pgmm.features.Table(train := train - test, table.x_labels, table.y_labels)

    def listed(model):
        top, scores = model.recommend(LISTED), np.zeros(table.shape)
        places = table.x_labels.get_indexer(top["x"]), table.y_labels.get_indexer(top["y"])
        scores[places] = top["probability"]
        return scores

    def report(name, *scores):
        recall, ndcg = np.transpose([ranking_figures(s, train, test) for s in scores])
        print(f"{name}: recall {spread(recall)}, NDCG {ndcg.mean():.3f}", flush=True)

    for classes, ensemble, criterion in FITS:
        options = {"ensemble": ensemble, "choose_by": criterion}
        fits = [pgmm.AspectModel(classes, seed=seed, **options).fit for seed in range(3)]
        models, seconds = zip(*(timed(fit, table) for fit in fits), strict=True)
        name = f"Aspect, K = {[model.n_components_ for model in models]}, {options}"
        report(f"{name}, {np.mean(seconds):.0f} s", *map(listed, models))
    report("EASE", tuned(ease, train, (50, 100, 200, 400)))
    report("PureSVD", tuned(pure_svd, train, (10, 20, 30, 50)))
    report("Popularity", np.broadcast_to(train.sum(0), train.shape))


if __name__ == "__main__":
    main()
