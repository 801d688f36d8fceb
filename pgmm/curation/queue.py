"""Which photos to label next: those of most doubt, in kinds that have been labelled least."""

import numpy as np
from scipy.special import entr

from pgmm._runtime.arrays import Array

POOL = 10  # the photos among which each is chosen, as a multiple of how many are wanted


def queue(
    photos: Array, groups: Array, probabilities: Array, done: Array, waiting: Array, count: int
) -> list[int]:
    """The next of the ``waiting`` photos, from each finding's photo, group and probability.

    A set of photos is worth Σ √h over the groups. h adds up the entropy of each photo's most
    doubtful finding in the group, since those of one photo are much alike. So doubt counts less the
    more of its kind there is already, also in the photos that are ``done``.
    """
    kinds = int(groups.max(initial=0)) + 2  # a finding without a group has -1
    pairs, pair = np.unique(photos * kinds + groups + 1, return_inverse=True)
    (photo, group), doubt = np.divmod(pairs, kinds), np.zeros(len(pairs))
    np.maximum.at(doubt, pair, entr(probabilities) + entr(1 - probabilities))
    held = np.bincount(group, doubt * done[photo], kinds).astype(float)

    def gains() -> Array:
        return np.bincount(photo, np.sqrt(held[group] + doubt) - np.sqrt(held[group]), len(done))

    pool = np.flatnonzero(waiting)
    pool = pool[np.argsort(-gains()[pool], kind="stable")[: POOL * count]]
    photo, group, doubt = (each[np.isin(photo, pool)] for each in (photo, group, doubt))
    chosen: list[int] = []
    while len(chosen) < count and len(pool):
        chosen.append(best := int(pool[gains()[pool].argmax()]))
        held += np.bincount(group, doubt * (photo == best), kinds)
        pool = pool[pool != best]
    return chosen
