"""Newsgroups: how well twenty topics read beside NMF's and LDA's, on the same vocabulary."""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import spread, timed
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score

import pgmm

TOPICS, LISTED, SEEDS = 20, 10, range(3)


def npmi(tops, present):
    """By the documents that hold each word, without pgmm's own code."""
    documents = {word: {*present[:, [word]].nonzero()[0]} for word in np.unique(tops)}
    values, size = [], present.shape[0]
    for first, second in (pair for top in tops for pair in combinations(top, 2)):
        both = len(documents[first] & documents[second]) / size
        apart = len(documents[first]) * len(documents[second]) / size**2
        values.append(np.log(both / apart) / -np.log(both) if both else -1)
    return np.mean(values)


def half_of(path, validate):
    """Settings were chosen on the first post of every two, and figures are of the second."""
    return pd.read_csv(path).iloc[int(not validate) :: 2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posts", type=Path, help="a CSV file with the columns group and text")
    parser.add_argument("--validate", action="store_true", help="use the other half of the posts")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    posts = half_of(arguments.posts, arguments.validate)
    groups = posts["group"]
    table = (
        pgmm.AspectModel(1, text="text", weighting="counts", beta=1, smoothing=1)
        .fit(posts)
        .dyads_.table()
    )
    counts = table.counts.astype(np.float64)
    counts.indices, counts.indptr = counts.indices.astype(np.int32), counts.indptr.astype(np.int32)

    def ours(seed, size=TOPICS, **options):
        model = pgmm.AspectModel(size, text="text", seed=seed, **options).fit(posts)
        return table.y_labels.get_indexer(model.top(LISTED)["y"]).reshape(
            -1, LISTED
        ), model.predict()

    def peer(model, matrix):
        classes = model.fit_transform(matrix).argmax(1)
        return np.argsort(-model.components_)[:, :LISTED], classes

    methods = {
        "Aspect, bursts (the default)": ours,
        "NMF on tf-idf": lambda s: peer(
            NMF(TOPICS, random_state=s), TfidfTransformer().fit_transform(counts)
        ),
        "Aspect, `-k auto`": lambda seed: ours(seed, "auto"),
        "Aspect, tf-idf": lambda seed: ours(seed, weighting="tfidf"),
        "Aspect, presence": lambda seed: ours(seed, weighting="presence"),
        "Aspect, counts": lambda seed: ours(seed, weighting="counts"),
        "scikit-learn's LDA": lambda s: peer(
            LatentDirichletAllocation(TOPICS, random_state=s), counts
        ),
    }
    print("| Model | NPMI | Diversity | NMI | Topics | Seconds |")
    for name, method in methods.items():
        rows = []
        for seed in SEEDS:
            (tops, classes), seconds = timed(method, seed)
            nmi, diversity = (
                normalized_mutual_info_score(groups, classes),
                len({*tops.flat}) / tops.size,
            )
            rows.append((npmi(tops, counts.tocsc()), diversity, nmi, len(tops), seconds))
        coherence, diversity, nmi, sizes, seconds = zip(*rows, strict=True)
        cells = (
            name,
            spread(coherence),
            f"{np.mean(diversity):.2f}",
            f"{np.mean(nmi):.4f}",
            spread(nmi),
            sorted({*sizes}),
        )
        print(f"| {' | '.join(map(str, cells))} | {np.mean(seconds):.0f} |", flush=True)
    model, fitting = timed(pgmm.AspectModel(TOPICS, text="text").fit, arguments.posts)
    result, checking = timed(pgmm.diagnose, model)
    findings, judging = timed(pgmm.diagnostics.review, result)
    checking += judging
    low, high = result["posterior"]["share"].quantile([0.05, 0.95], ["chain", "draw"]).values
    print(
        f"Its intervals hold {model.top(1)['share'].between(low, high).sum()} of the fit's shares"
    )
    print(
        f"All posts: a fit takes {fitting:.0f} s, and diagnose {checking / fitting:.1f} times that"
    )
    print(*(f"{each.sound}: {each.text}" for each in findings), sep="\n")


if __name__ == "__main__":
    main()
