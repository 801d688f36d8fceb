"""Clusters of photos by their visual words, in which the first aspects are sought."""

import warnings

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.work import locally
from pgmm.dyads.estimators import OneSidedClustering
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.words import Words

MOST_PHOTOS = 600  # that the clusters are fitted to


def photo_clusters(words: Words, settings: Pursuit, most: int, seed: int) -> list[Tensor]:
    """The members of each cluster, the largest first. A small folder is one cluster.

    Photos and words are dyads. Only features that are more like their word than like the
    background are counted.
    """
    photos = len(words.word)
    size = min(most, settings.clusters, photos // settings.aspect_photos)
    zeros = torch.zeros(photos, len(words.mean), dtype=torch.float64)
    counts = zeros.scatter_add(1, words.word, (words.evidence > 0).double()).numpy()
    sample = np.random.default_rng(seed).permutation(photos)[:MOST_PHOTOS]
    if size < 2 or np.count_nonzero(counts[sample].sum(1)) < size or len(words.mean) < size:
        return [torch.arange(photos)]
    with warnings.catch_warnings(), locally():
        warnings.simplefilter("ignore")  # clusters may well be alike, and are then joined
        model = OneSidedClustering(size, beta=0.3, smoothing=0.5, restarts=2, seed=seed)
        labels = torch.from_numpy(model.fit(counts[sample]).predict(counts))
    members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    return sorted(members, key=len, reverse=True)
