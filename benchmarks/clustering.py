"""Classic3 and CSTR: accuracy of the clusters over ten seeds, beside two peers."""

import argparse

import numpy as np
from measuring import timed
from mosaics import accuracy
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans, SpectralCoclustering
from sklearn.feature_extraction.text import TfidfTransformer
from tables import labelled

import pgmm


def spectral(table, classes, seed):
    return (
        SpectralCoclustering(classes, random_state=seed).fit(csr_matrix(table.counts)).row_labels_
    )


def k_means(table, classes, seed):
    rows = TfidfTransformer().fit_transform(csr_matrix(table.counts.toarray()))
    return KMeans(classes, n_init=10, random_state=seed).fit_predict(rows)


def ours(kind):
    return lambda table, classes, seed: kind(classes, seed=seed).fit_predict(table)


METHODS = {
    "One-sided": ours(pgmm.OneSidedClustering),
    "Two-sided": ours(pgmm.TwoSidedClustering),
    "Spectral co-clustering": spectral,
    "k-means on tf-idf": k_means,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="each holds counts.csv and labels.csv")
    for folder in parser.parse_args().folders:
        table, truth = labelled(folder)
        print(folder)
        for name, method in METHODS.items():
            runs = [timed(method, table, len(set(truth)), seed) for seed in range(10)]
            scores = [accuracy(truth, found) for found, _ in runs]
            seconds = np.median([seconds for _, seconds in runs])
            print(
                f"{name}: median {np.median(scores):.3f}, worst {min(scores):.3f}, {seconds:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
