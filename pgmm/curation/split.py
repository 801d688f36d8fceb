"""Holding photos out for validation, so that near-duplicates are never on both sides."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pgmm._runtime.arrays import Array

THUMBNAIL, SIDE = 48, 12  # pixels: of a photo, and of each view of it that is compared
# Each view's left, top and side: the middle, then shifted, smaller and larger ones.
VIEWS = [(4, 4, 40), *((x, y, 40) for x in (1, 4, 7) for y in (1, 4, 7) if (x, y) != (4, 4))]
VIEWS += [(7, 7, 34), (0, 0, 48)]
CORRELATIONS = 0.85, 0.92, 0.97, 0.995  # from which two photos are alike; the first that serves
BLOCK = 256


def small_grey(pixels: Array) -> Array:
    """What :func:`held_out` needs of a photo."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)


def held_out(pictures: Sequence[Array], categories: Sequence[set[int]], share: float) -> set[int]:
    """The numbers of about this share of the photos, and of those of each category.

    The choice depends on the pictures and not on their order. Every category stays in training.
    """
    if not share or len(pictures) < 2:
        return set()
    target = max(round(share * len(pictures)), 1)
    distinct, copy_of = np.unique(np.stack(pictures), axis=0, return_inverse=True)
    for least in CORRELATIONS:  # photos from a fixed camera are all alike, but must be divided
        group_of = near_duplicates(distinct, least)[copy_of.ravel()]
        if len(pictures) - np.bincount(group_of).max() >= target / 4:
            break
    members: dict[int, list[int]] = {}
    for number, group in enumerate(group_of.tolist()):
        members.setdefault(group, []).append(number)
    shuffled = np.random.default_rng(0).permutation(len(members)).tolist()
    return _chosen([members[group] for group in shuffled], categories, share, target)


def near_duplicates(pictures: Array, least: float) -> Array:
    """Each picture's group. Two are joined if a view of one correlates so well with the other."""
    views = [_view(pictures, *view) for view in VIEWS]
    views.append(_view(pictures[..., ::-1], *VIEWS[0]))
    groups = np.arange(len(pictures))
    for first in range(0, len(pictures), BLOCK):
        block = views[0][first : first + BLOCK]
        rows, columns = np.any([block @ view.T >= least for view in views], 0).nonzero()
        links = np.ones(len(rows), bool), (groups[first + rows], groups[columns])
        graph = sparse.coo_array(links, (len(pictures),) * 2)
        groups = connected_components(graph, directed=False)[1][groups]
    return groups


def _view(pictures: Array, left: int, top: int, side: int) -> Array:
    """Rows whose dot product is the correlation of two pictures."""
    windows = pictures[:, top : top + side, left : left + side].astype(np.float32)
    rows = np.stack([cv2.resize(w, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for w in windows])
    rows = (rows - rows.mean((1, 2), keepdims=True)).reshape(len(rows), -1)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-3))


def _chosen(
    groups: Sequence[list[int]], categories: Sequence[set[int]], share: float, target: int
) -> set[int]:
    """Whole groups: for each category from the rarest on, and then any, up to ``target`` photos."""
    counts = [Counter(kind for number in group for kind in categories[number]) for group in groups]
    total, held, taken = Counter(k for own in categories for k in own), Counter[int](), set[int]()

    def is_free(n: int) -> bool:
        keeps_all = all(held[kind] + count < total[kind] for kind, count in counts[n].items())
        return keeps_all and groups[n][0] not in taken

    for kind in [*sorted(total, key=lambda kind: (total[kind], kind)), None]:
        for n, group in enumerate(groups):
            wanted = kind is None or 0 < counts[n][kind] <= round(share * total[kind]) - held[kind]
            if wanted and len(taken) + len(group) <= target and is_free(n):
                taken.update(group)
                held.update(counts[n])
    spare = sorted((groups[n] for n in range(len(groups)) if is_free(n)), key=len)[:1]
    if spare and (not taken or len(spare[0]) < 2 * (target - len(taken))):
        taken.update(spare[0])
    return taken
