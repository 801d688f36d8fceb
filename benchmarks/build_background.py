"""Rebuild pgmm/data from photos 1 to 6 of 43 Caltech-101 categories that no benchmark uses.

The odd-numbered ones fit the density. The even-numbered ones, which it has not seen, are kept as
quantised features to calibrate each new model. Both halves also get pictures of random panels and
text, because those photos have few of the straight edges that signs and screens are full of.
"""

import string

import cv2
import numpy as np
from caltech import argument_parser, numbered

from pgmm._runtime.arrays import Array
from pgmm.features import Dinov2, KadirBradySift
from pgmm.features.extraction import list_sources
from pgmm.features.extractors.views import opposite_of
from pgmm.features.pca import Basis
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.generic import GenericBackground, generic_path
from pgmm.models import GaussianAppearance
from pgmm.models.grammar.background import Background

CATEGORIES = """
    anchor ant barrel bass beaver binocular brontosaurus camera cannon ceiling_fan crab crocodile
    crocodile_head cup dolphin dragonfly emu ferry garfield gerenuk gramophone headphone hedgehog
    inline_skate joshua_tree mayfly metronome nautilus octopus okapi pagoda pigeon pizza platypus
    pyramid rhino saxophone sea_horse snoopy soccer_ball stegosaurus strawberry tick
"""
EXTRACTORS = {  # each with its appearance, and any PCA dimensions for its stored photos
    "sift-upright": (KadirBradySift(), GaussianAppearance(), None),
    "sift-oriented": (KadirBradySift(oriented=True), GaussianAppearance(), None),
    "dinov2": (Dinov2(), GaussianAppearance(dimensions=64, variance_floor=0.15), 96),
}
GRAPHICS = 20  # in each half


def graphic(rng: np.random.Generator) -> Array:
    """Panels, frames and lines of text."""
    width, height = rng.integers(240, 480, 2).tolist()
    picture = np.full((height, width), rng.integers(256), np.uint8)
    for _ in range(rng.integers(4, 25)):
        x, y = (
            np.sort(rng.integers(0, width, 2)).tolist(),
            np.sort(rng.integers(0, height, 2)).tolist(),
        )
        grey, kind = int(rng.integers(256)), rng.integers(3)
        if kind < 2:
            cv2.rectangle(
                picture, (x[0], y[0]), (x[1], y[1]), grey, int(rng.integers(1, 6)) if kind else -1
            )
            continue
        size = float(rng.uniform(0.3, 1.2))
        for line in range(y[0], y[1], round(32 * size))[:5]:
            text = "".join(rng.choice([*string.ascii_letters, *" " * 9], rng.integers(4, 30)))
            cv2.putText(
                picture, text, (x[0], line), cv2.FONT_HERSHEY_SIMPLEX, size, grey, 1, cv2.LINE_AA
            )
    return cv2.GaussianBlur(picture, (0, 0), 0.7)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--features", nargs="+", choices=EXTRACTORS, default=[*EXTRACTORS])
    options = parser.parse_args()
    paths = [path for name in CATEGORIES.split() for path in numbered(options.data, name)[:6]]
    rng = np.random.default_rng(0)
    images = [*paths, *(graphic(rng) for _ in range(2 * GRAPHICS))]
    for name in options.features:
        extractor, looks, stored = EXTRACTORS[name]
        fitted, held_out = (
            PhotoSet.of(list_sources(images[start::2]), extractor).read() for start in (0, 1)
        )
        density = Background.fit(
            fitted,
            looks.dimensions,
            sized=name != "dinov2",
            variance_floor=looks.variance_floor,
            opposite=opposite_of(extractor, fitted[0].descriptor.shape[1]),
        )
        basis = stored and Basis.fit(np.concatenate([photo.descriptor for photo in fitted]), stored)
        GenericBackground(density, held_out, extractor.settings).save(
            generic_path(extractor), basis
        )
        print(f"wrote {generic_path(extractor)}")


if __name__ == "__main__":
    main()
