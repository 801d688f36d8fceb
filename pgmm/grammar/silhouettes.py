"""Which of a photo's dense features lie on the object, to fit its box to that photo.

An outline is only the mean extent. A linear classifier is taught by it: the training photos' tokens
well inside it are the object, and those well outside it, or in photos without one, are not.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Features
from pgmm.grammar.outlines import FEWEST_PHOTOS, MOST_PHOTOS, relative_reach
from pgmm.inference.grammar.pursuit.alignment import Alignment
from pgmm.models.grammar.scenes import Scenes

INSIDE, OUTSIDE, FARTHEST = 0.8, 1.3, 1.5  # in reaches of the outline
NULL_FEATURES = 8000
NEIGHBOURS = 1.2  # in sides of a patch: not across a corner
MARGIN = 0.8  # the same: a patch that lies across the object's edge is seldom marked


def learn_silhouette(outline: Array, aligned: Alignment, scenes: Scenes, null: Scenes) -> Array:
    """Weights on the appearance, and then a constant. They are zeros if there is too little."""
    own = scenes[aligned.images[:MOST_PHOTOS]]
    reach = relative_reach(outline, aligned.position[:MOST_PHOTOS][own.real].numpy())
    looks, others = own.appearance[own.real].numpy(), null.appearance[null.real].numpy()
    inside = looks[reach < INSIDE]
    if len(own) < FEWEST_PHOTOS or not len(inside):
        return np.zeros(looks.shape[1] + 1)
    others = others[np.random.default_rng(0).permutation(len(others))[:NULL_FEATURES]]
    values = np.vstack([inside, looks[reach > OUTSIDE], others])
    model = LogisticRegression(C=0.01, class_weight="balanced", max_iter=500)
    model.fit(values, np.arange(len(values)) < len(inside))
    return np.append(model.coef_, model.intercept_)


def region_corners(
    silhouette: Array, photo: Features, looks: Array, reach: Array, parts: Array
) -> Array:
    """The rectangle with the mean and spread of the region that holds the parts."""
    kept = (looks @ silhouette[:-1] + silhouette[-1] > 0) & (reach < FARTHEST)
    kept[parts] = True
    position, side = photo.position[kept], photo.radius[0]
    region = connected_components(cdist(position, position) < NEIGHBOURS * side)[1]
    position = position[np.isin(region, region[kept.cumsum()[parts] - 1])]
    half = np.sqrt(3 * position.var(0) + side**2 / 4) + MARGIN * side
    return np.asarray(position.mean(0) + np.outer([-1, 1], half))
