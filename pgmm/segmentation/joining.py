"""Joining regions that are alike or have no edge between them, which shows how many to keep."""

import math

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d
from scipy.special import entr
from skimage.measure import label

from pgmm._runtime.arrays import Array
from pgmm.features.tables.textures import Textures

BORDER_COST = 36.0  # for a site's side without contrast, in roots of the regions' information
CLASS_COST = 0.08  # nats at every site
MOST_REGIONS = 200  # the smaller ones stay with the others of their class
DEPTH, LENGTH = 2, 5  # in sites, of the window on each side of a border
FAINTEST = 1e-3  # a mean contrast under this is rounding


def join_regions(textures: Textures, labels: Array) -> dict[int, tuple[float, Array]]:
    """Join the classes' connected regions greedily, into as many classes or any fewer.

    Returns:
        For each number, each site's class, after the cost of a site: minus its log likelihood,
        plus penalties for borders and for classes.
    """
    region, sites, most = _regions(labels), labels.size, len(np.unique(labels))
    members = sparse.csr_array((np.ones(sites), (region, np.arange(sites))))
    histograms = members @ textures.counts.reshape(sites, -1) / sites
    misfits = _misfit(histograms)
    # In a faint picture all differences are small, so borders are cheaper there.
    information = max(_misfit(histograms.sum(0)) - misfits.sum(), 0)
    borders = (members @ seamlessness(textures) @ members.T).toarray()
    borders *= BORDER_COST * math.sqrt(information) / sites
    np.fill_diagonal(borders, 0)
    changes = np.full(borders.shape, math.inf)

    def compare(one: int, others: Array) -> None:
        loss = _misfit(histograms[others] + histograms[one]) - misfits[others] - misfits[one]
        changes[one, others] = changes[others, one] = loss - borders[one, others]

    left, levels = np.arange(len(histograms)), {}
    for one in range(len(left)):
        compare(one, left[:one])
    cost = misfits.sum() + borders.sum() / 2
    while True:
        if len(left) <= most:
            levels[len(left)] = float(cost + CLASS_COST * len(left)), left.searchsorted(region)
        if len(left) == 1:
            return dict(sorted(levels.items()))
        kept, gone = divmod(int(changes.argmin()), len(changes))
        cost += changes[kept, gone]
        region[region == gone], left = kept, left[left != gone]
        histograms[kept] += histograms[gone]
        misfits[kept] = _misfit(histograms[kept])
        borders[kept] = borders[:, kept] = borders[kept] + borders[gone]
        changes[gone] = changes[:, gone] = math.inf
        compare(kept, left[left != kept])


def _regions(labels: Array) -> Array:
    """Each site's region, from 0."""
    connected = label(labels + 1, connectivity=1).ravel()
    largest = np.argsort(-np.bincount(connected), kind="stable")[:MOST_REGIONS]
    regions = np.where(np.isin(connected, largest), connected, -labels.ravel())
    return np.unique(regions, return_inverse=True)[1]


def _misfit(histograms: Array) -> Array:
    """Minus the log likelihood of each under its own frequencies."""
    return entr(histograms).sum(-1) - entr(histograms.sum(-1))  # type: ignore[no-any-return]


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
