"""Cranfield: perplexity beside LDA, and how well pairs that training never had are predicted."""

import argparse

import lda_peers
import numpy as np
import torch
from measuring import spread, timed
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.metrics import roc_auc_score
from tables import by_row, perplexity, train_and_test

import pgmm


def smoothed_counts(counts):
    """Each row's own counts plus μ times the unigram, with μ chosen on a tenth of them."""

    def estimate(counts, strength):
        unigram = counts.sum(0) + 0.5
        return by_row(counts.toarray() + strength * unigram / unigram.sum())

    held = counts.copy()
    held.data = np.random.default_rng(0).binomial(held.data.astype(int), 0.1).astype(float)
    best = minimize_scalar(
        lambda log: perplexity(estimate(counts - held, np.exp(log)), held), bounds=(0, 10)
    )
    return estimate(counts, np.exp(best.x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.csv and test.csv")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--seed", type=int, nargs="+", default=[0, 1, 2], help="pgmm's seeds")
    options = parser.parse_args()
    torch.set_num_threads(1)
    train, test = train_and_test(options.folder)
    absent = train.counts.toarray() == 0
    novel, repeated = (sparse.csr_array(test.counts * mask) for mask in (absent, ~absent))
    occurs = novel.toarray() > 0
    print(f"{novel.sum() / test.counts.sum():.1%} of the test observations are of new pairs")
    print("| Model | All | Seen pairs | New pairs | New, given new | AUC | Seconds |")

    def measured(function, *args):
        probabilities, seconds = timed(function, *args)
        figures = [perplexity(probabilities, part) for part in (test.counts, repeated, novel)]
        figures.append(perplexity(by_row(probabilities * absent), novel))
        auc = np.mean(
            [
                roc_auc_score(truth[among], scores[among])
                for truth, scores, among in zip(occurs, probabilities, absent, strict=True)
                if truth.any()
            ]
        )
        return *figures, auc, seconds

    def report(name, *runs):
        _, *figures, auc, seconds = np.mean(runs, 0)
        cells = spread([run[0] for run in runs], 0), *(f"{figure:.0f}" for figure in figures)
        print(f"| {name} | {' | '.join(cells)} | {auc:.3f} | {seconds:.1f} |", flush=True)

    def ours(kind, classes, ensemble=1):
        def conditional(seed):
            with pgmm.using(jobs=1):
                model = kind(classes, ensemble=ensemble, seed=seed)
                return model.fit(train).conditional().to_numpy()

        return [measured(conditional, seed) for seed in options.seed]

    for kind in pgmm.AspectModel, pgmm.HierarchicalClustering:  # loads the kernels
        kind(2, beta=1, smoothing=1, tolerance=1).fit(train).conditional()
    report("Unigram", measured(by_row, np.broadcast_to(train.counts.sum(0), train.shape)))
    report("Smoothed counts", measured(smoothed_counts, train.counts))
    for classes in 32, 128:
        report(f"Aspect, K = {classes}", *ours(pgmm.AspectModel, classes))
    report("Aspect, K = 128, ensemble of 8", *ours(pgmm.AspectModel, 128, 8))
    report("One-sided, K = 32", *ours(pgmm.OneSidedClustering, 32))
    report("Two-sided, K = 32", *ours(pgmm.TwoSidedClustering, 32))
    report("Hierarchical, K = 32", *ours(pgmm.HierarchicalClustering, 32))
    for peer in [] if options.no_peers else ["scikit_learn", "gensim", "tomotopy"]:
        for classes in 32, 128:
            name = f"{peer.replace('_', '-')} LDA, K = {classes}"
            report(name, measured(getattr(lda_peers, peer), train.counts, classes))


if __name__ == "__main__":
    main()
