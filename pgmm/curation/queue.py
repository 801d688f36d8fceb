"""Which photos to label next: those of most doubt, in kinds that have been labelled least."""

import numpy as np
from scipy.special import entr

from pgmm._runtime.arrays import Array

POOL = 10  # the photos among which each is chosen, as a multiple of how many are wanted


def queue(
    photos: Array, groups: Array, probabilities: Array, done: Array, waiting: Array, count: int
) -> list[int]:
    """The next of the ``waiting`` photos, from each finding's photo, group and probability.

    A set of photos is worth Σ √h, where h is the entropy of its findings in one group. So doubt
    counts less the more of its kind there is already, also in the photos that are ``done``.
    """
    doubt, groups = entr(probabilities) + entr(1 - probabilities), groups + 1
    kinds = int(groups.max(initial=0)) + 1
    held = np.bincount(groups, doubt * done[photos], kinds)
    alone = np.bincount(photos, np.sqrt(held[groups] + doubt) - np.sqrt(held[groups]), len(done))
    pool = np.flatnonzero(waiting)
    pool = pool[np.argsort(-alone[pool], kind="stable")[: POOL * count]]
    places = np.full(len(done), -1)
    places[pool] = np.arange(len(pool))
    rows = np.flatnonzero(places[photos] >= 0)
    pairs, pair = np.unique(places[photos[rows]] * kinds + groups[rows], return_inverse=True)
    (place, group), doubt = np.divmod(pairs, kinds), np.bincount(pair, doubt[rows], len(pairs))
    chosen: list[int] = []
    for _ in range(min(count, len(pool))):
        gains = np.bincount(place, np.sqrt(held[group] + doubt) - np.sqrt(held[group]), len(pool))
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        held = held + np.bincount(group, doubt * (place == best), kinds)
    return [*map(int, pool[chosen])]
