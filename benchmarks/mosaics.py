"""Voronoi mosaics of scikit-image's brick, grass and gravel."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from skimage import data
from sklearn.metrics.cluster import contingency_matrix

SIDE, CELLS = 384, 6


def mosaic(seed, textures=3):
    """A grey picture whose textures all have one mean and variance, and its true labels."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, SIDE, (CELLS, 2))
    grid = np.stack(np.indices((SIDE, SIDE)), -1)
    nearest = ((grid[:, :, None] - centres) ** 2).sum(-1).argmin(-1)
    truth = random.permutation(np.arange(CELLS) % textures)[nearest]
    picture = np.zeros((SIDE, SIDE))
    sources = random.permutation([data.brick(), data.grass(), data.gravel()])
    for label, source in enumerate(sources[:textures]):
        top, left = random.integers(len(source) - SIDE, size=2)
        patch = source[top : top + SIDE, left : left + SIDE].astype(float)
        picture[truth == label] = ((patch - patch.mean()) / patch.std())[truth == label]
    return (128 + 36 * picture).round().clip(0, 255).astype(np.uint8), truth


def accuracy(truth, found):
    """The share that is right under the best one-to-one match of clusters to labels."""
    table = contingency_matrix(np.ravel(truth), np.ravel(found))
    return table[linear_sum_assignment(-table)].sum() / table.sum()
