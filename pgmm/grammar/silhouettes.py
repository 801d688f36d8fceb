"""The boxes of a DINOv2 file of format 3, which holds a linear classifier of tokens."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Features

FARTHEST = 1.5  # in reaches of the outline
NEIGHBOURS = 1.2  # in sides of a patch: not across a corner
MARGIN = 0.8  # the same: a patch that lies across the object's edge is seldom marked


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
