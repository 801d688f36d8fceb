"""Segmentation of texture mosaics and of BSDS photos, beside k-means and Felzenszwalb."""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from measuring import spread, timed
from mosaics import accuracy, mosaic
from scipy.io import loadmat
from skimage.metrics import variation_of_information
from skimage.segmentation import felzenszwalb
from sklearn.cluster import KMeans
from sklearn.metrics.cluster import contingency_matrix

import pgmm
from pgmm.features.images.decoding import as_rgb, decode
from pgmm.features.tables.textures import Textures
from pgmm.segmentation.segment import WINDOW


def k_means(photo, classes):
    """On the same windows' histograms."""
    textures = Textures.of(as_rgb(photo))
    histograms = textures.table(WINDOW).counts.toarray()
    labels = KMeans(classes, n_init=3, random_state=0).fit_predict(histograms).astype(np.uint8)
    grid = labels.reshape(textures.counts.shape[:2])
    return cv2.resize(grid, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def agreement(truths, labels):
    """The probabilistic Rand index, and the variation of information in bits."""

    def rand(truth):
        joint = contingency_matrix(truth.ravel(), labels.ravel()) / labels.size
        return 1 - (joint.sum(0) ** 2).sum() - (joint.sum(1) ** 2).sum() + 2 * (joint**2).sum()

    return np.mean([(rand(t), variation_of_information(t, labels).sum()) for t in truths], 0)


def on_mosaics(seeds):
    ours, peer, counts, seconds = [], [], [], []
    for picture, truth in map(mosaic, seeds):
        found, taken = timed(pgmm.segment, picture, 3)
        ours.append(accuracy(truth, found.labels))
        peer.append(accuracy(truth, k_means(picture, 3)))
        counts.append(len(pgmm.segment(picture).shares))
        seconds.append(taken)
    for name, scores in ("pgmm", ours), ("k-means", peer):
        print(f"Mosaics, {name}: median {np.median(scores):.3f}, worst {min(scores):.3f}")
    print(f"auto finds 3 in {counts.count(3)} of {len(counts)}; {np.median(seconds):.1f} s each")


def on_photos(paths):
    figures = defaultdict(list)
    for path in paths:
        photo = decode(path.read_bytes())
        marked = loadmat(path.with_suffix(".mat"))["groundTruth"][0]
        truths = [each["Segmentation"][0, 0] for each in marked]
        ours = [pgmm.segment(photo, seed=seed).labels for seed in range(3)]
        peers = k_means(photo, int(ours[0].max()) + 1), felzenszwalb(photo, 400, 0.8, 100)
        for name, runs in ("pgmm", ours), ("k-means", peers[:1]), ("Felzenszwalb", peers[1:]):
            figures[name].append([agreement(truths, labels) for labels in runs])
    for name, values in figures.items():
        rand, variation = np.mean(values, 0).T
        print(f"BSDS, {name}: Rand index {spread(rand)}, variation {variation.mean():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bsds", type=Path, help="a folder of photos, each with its .mat file")
    parser.add_argument("--tuning", action="store_true", help="use what settings were chosen on")
    options = parser.parse_args()
    on_mosaics(range(10) if options.tuning else range(100, 120))
    photos = sorted(options.bsds.glob("*.jpg"))
    on_photos([path for n, path in enumerate(photos) if (n % 3 == 0) == options.tuning])


if __name__ == "__main__":
    main()
