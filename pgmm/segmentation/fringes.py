"""Dissolving the classes that are only the filters' response to a sharp border."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from pgmm._runtime.arrays import Array
from pgmm.features.tables.textures import Textures

REACH = 12  # pixels: how far from an edge the filters still respond
BORROWED = 0.7  # of a class's colours, found as often in some other class


def dissolve_fringes(textures: Textures, labels: Array, fewest: int) -> Array:
    """Give each thin class without colours of its own to its neighbours, thinnest first."""
    while len(classes := np.unique(labels)) > max(fewest, 1):
        colours = np.array([textures.palette[labels == k].mean(0) for k in classes])
        fringes = {}
        for row, k in enumerate(classes):
            own, others = colours[row], np.delete(colours, row, 0).max(0)
            depth = np.quantile(distance_transform_edt(labels == k)[labels == k], 0.9)
            if (
                depth * textures.cell <= REACH
                and np.minimum(own, others).sum() > BORROWED * own.sum()
            ):
                fringes[k] = depth
        if not fringes:
            break
        gone = labels == min(fringes, key=fringes.__getitem__)
        labels = labels[tuple(distance_transform_edt(gone, return_indices=True)[1])]
    return labels
