"""Rebuild pgmm/data from photos 1 to 6 of 43 Caltech-101 categories that no benchmark uses.

The odd-numbered ones fit the density. The even-numbered ones, which it has not seen, are kept as
quantised features to calibrate each new model.
"""

import numpy as np
from caltech import argument_parser, numbered

from pgmm.features import KadirBradySift
from pgmm.features.extraction import usable_features
from pgmm.features.pca import Basis
from pgmm.grammar.generic import GenericBackground, generic_path
from pgmm.models import GaussianAppearance
from pgmm.models.grammar.background import Background

CATEGORIES = """
    anchor ant barrel bass beaver binocular brontosaurus camera cannon ceiling_fan crab crocodile
    crocodile_head cup dolphin dragonfly emu ferry garfield gerenuk gramophone headphone hedgehog
    inline_skate joshua_tree mayfly metronome nautilus octopus okapi pagoda pigeon pizza platypus
    pyramid rhino saxophone sea_horse snoopy soccer_ball stegosaurus strawberry tick
"""
STORED_DIMENSIONS = 48


def main() -> None:
    data = argument_parser(__doc__).parse_args().data
    paths = [path for category in CATEGORIES.split() for path in numbered(data, category)[:6]]
    for oriented in (False, True):
        extractor = KadirBradySift(oriented=oriented)
        fitted, held_out = (usable_features(paths[start::2], extractor) for start in (0, 1))
        density = Background.fit(fitted, GaussianAppearance.dimensions)
        basis = Basis.fit(np.concatenate([photo.descriptor for photo in fitted]), STORED_DIMENSIONS)
        GenericBackground(density, held_out).save(generic_path(oriented), extractor.settings, basis)
        print(f"wrote {generic_path(oriented)}")


if __name__ == "__main__":
    main()
