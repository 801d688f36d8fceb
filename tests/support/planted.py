"""Tables with known classes, drawn with numpy alone."""

from types import SimpleNamespace

import numpy as np

import pgmm

KINDS = {
    "aspect": pgmm.AspectModel,
    "one-sided": pgmm.OneSidedClustering,
    "two-sided": pgmm.TwoSidedClustering,
    "hierarchical": pgmm.HierarchicalClustering,
}
QUICK = {"beta": 0.9, "smoothing": 0.1, "restarts": 1, "tolerance": 1e-4}  # nothing is tuned


def plant(kind="one-sided", classes=3, rows=60, columns=40, length=60, seed=0):
    """Two samples of the same rows, with the rows' classes and the true P(y|x)."""
    random = np.random.default_rng(seed)
    items = random.dirichlet(np.full(columns, 0.15), classes)
    truth = random.permutation(np.arange(rows) % classes)
    if kind == "aspect":
        weights = random.dirichlet(np.full(classes, 0.3), rows)
        truth, chances = weights.argmax(1), weights @ items
    elif kind == "two-sided":  # the columns have one class more
        association = 0.3 + 3 * np.eye(classes, classes + 1)
        chances = association[truth][:, np.arange(columns) % (classes + 1)]
        chances = chances * random.gamma(8, size=columns)
    elif kind == "hierarchical":
        shared = random.beta(6, 10, (rows, 1))
        chances = shared * random.dirichlet(np.ones(columns)) + (1 - shared) * items[truth]
    else:
        chances = items[truth]
    chances = chances / chances.sum(1, keepdims=True)
    train, test = (random.multinomial(length, chances) for _ in range(2))
    return SimpleNamespace(train=train, test=test, truth=truth, chances=chances, items=items)


def as_pairs(counts, x="d{:02}", y="w{:02}"):
    """The non-zeros as (x, y, count), with labels that sort as the positions do."""
    return [(x.format(i), y.format(j), int(n)) for (i, j), n in np.ndenumerate(counts) if n]


def fitted_conditional(kind):
    """P(y|x) from a quick fit to this kind's planted table."""
    return KINDS[kind](3, **QUICK).fit(plant(kind).train).conditional().to_numpy()
