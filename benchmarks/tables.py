"""The real tables of the dyadic benchmarks, and their figures."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm.features import Table, as_table


def train_and_test(folder):
    """The training table, and the test counts under the same labels."""
    train, test = (as_table(Path(folder, f"{name}.csv")) for name in ("train", "test"))
    entries = test.counts.tocoo()
    x = train.x_labels.get_indexer(test.x_labels)[entries.row]
    y = train.y_labels.get_indexer(test.y_labels)[entries.col]
    if min(x.min(), y.min()) < 0:
        raise SystemExit(f"{folder}: the test pairs have a label that training lacks")
    counts = sparse.coo_array((entries.data, (x, y)), train.shape)
    return train, Table(counts, train.x_labels, train.y_labels)


def labelled(folder):
    """A table, and the true class of each of its rows."""
    table = as_table(Path(folder, "counts.csv"))
    labels = pd.read_csv(Path(folder, "labels.csv"), dtype=str).set_index("x")["label"]
    return table, labels[table.x_labels].to_numpy()


def perplexity(probabilities, counts):
    """Of sparse counts, under a dense P(y|x)."""
    entries = counts.tocoo(copy=True)
    entries.eliminate_zeros()
    logs = np.log(np.asarray(probabilities)[entries.row, entries.col])
    return float(np.exp(-entries.data @ logs / entries.data.sum()))


def by_row(matrix):
    """Dense, with rows that sum to one."""
    matrix = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)
    return matrix / matrix.sum(1, keepdims=True)
