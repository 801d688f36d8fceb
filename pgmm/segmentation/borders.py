"""Where a picture shows no edge, so that a border between classes there is dear."""

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from pgmm._runtime.arrays import Array
from pgmm.features.tables.textures import Textures

DEPTH, LENGTH = 2, 5  # in sites, of the window on each side of a border
FAINTEST = 1e-3  # a mean contrast under this is rounding


def seamlessness(textures: Textures) -> sparse.csr_array:
    """``(sites, sites)``, for those side by side: 1 without contrast, and 1/e at the mean one."""
    counts, colours = textures.counts, textures.colours
    index = np.arange(counts[..., 0].size).reshape(counts.shape[:2])
    sides = [
        (sites[:-1], sites[1:], _between_windows(own), np.linalg.norm(np.diff(lab, axis=0), axis=2))
        for sites, own, lab in (
            (index, counts, colours),
            (index.T, counts.swapaxes(0, 1), colours.swapaxes(0, 1)),
        )
    ]
    site, other, *contrasts = (np.concatenate(each, None) for each in zip(*sides, strict=True))
    contrast = np.mean([c / max(c.sum() / max(len(c), 1), FAINTEST) for c in contrasts], 0)
    weights = sparse.csr_array((np.exp(-contrast), (site, other)), shape=(index.size,) * 2)
    return weights + weights.T


def _between_windows(counts: Array) -> Array:
    """Squared Hellinger distances of the histograms above and below each border between rows."""
    padded = np.pad(uniform_filter1d(counts, LENGTH, 1), ((DEPTH - 1,) * 2, (0, 0), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, DEPTH, 0).mean(-1)
    roots = np.sqrt(windows.clip(0))
    return ((roots[:-DEPTH] - roots[DEPTH:]) ** 2).sum(-1)  # type: ignore[no-any-return]
