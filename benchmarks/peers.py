"""Two peers without parts: bag of words with an SVM, and neighbours on DINOv2's class token."""

import hashlib
from dataclasses import replace

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC

from pgmm._runtime.cache import cache_folder
from pgmm.features import Dinov2, KadirBradySift, extract
from pgmm.features.cached import CachedFeatures
from pgmm.features.images.decoding import decode
from pgmm.features.images.duplicates import thumbnail
from pgmm.features.images.files import read_bytes

WORDS, NEIGHBOURS = 500, 3


def class_token(photo):
    """Of unit length. The patch tokens of the same pass go into pgmm's cache."""
    content = read_bytes(photo)
    path = cache_folder() / "class-tokens" / f"{hashlib.sha256(content).hexdigest()[:32]}.npy"
    if not path.exists():
        features, token = Dinov2().with_class_token(pixels := decode(content))
        CachedFeatures(content, Dinov2()).write(replace(features, thumbnail=thumbnail(pixels)))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, token / np.linalg.norm(token))
    return np.load(path)


def nearest_neighbours(training, tests):
    """The mean cosine to the nearest training photos. It uses no labels."""
    known, new = (np.stack([*map(class_token, photos)]) for photos in (training, tests))
    return np.sort(new @ known.T)[:, -NEIGHBOURS:].mean(1)


def word_counts(training, tests, seed):
    """Photos by visual words, with the words fitted to the training photos."""
    known, new = (
        [item.features.descriptor.astype(np.float32) for item in extract(photos, KadirBradySift())]
        for photos in (training, tests)
    )
    sample = np.random.default_rng(seed).permutation(np.concatenate(known))[:30_000]
    words = MiniBatchKMeans(WORDS, n_init=1, max_iter=5, random_state=seed).fit(sample)
    return (
        np.stack([np.bincount(words.predict(d) if len(d) else [], minlength=WORDS) for d in part])
        for part in (known, new)
    )


def bag_of_words(training, backgrounds, tests, seed):
    """A χ² SVM on pgmm's own SIFT features. It is told which training photos are background."""
    counts = word_counts([*training, *backgrounds], tests, seed)
    known, new = (c / c.sum(1, keepdims=True).clip(1) for c in counts)
    labels = np.arange(len(known)) < len(training)
    svm = SVC(kernel="precomputed", C=10, class_weight="balanced").fit(chi2_kernel(known), labels)
    return svm.decision_function(chi2_kernel(new, known))
