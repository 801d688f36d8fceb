"""One photo's posterior over aspects and correspondences, as numbers and as a picture."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from pgmm._runtime.arrays import Array
from pgmm._runtime.files import PathName
from pgmm.detection.drawing import draw_posterior
from pgmm.features.attributed import Extractor, Features
from pgmm.features.images.decoding import as_rgb
from pgmm.features.images.files import read_photo
from pgmm.grammar.detector import Detector, Read
from pgmm.inference.grammar.em import grammar_posterior
from pgmm.io.pictures import check_picture_name, write_picture

LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Explanation:
    """What the model believes about one photo, at its fitted parameters.

    Attributes:
        aspects: the probability of each aspect, and last of ``"none"``.
        matches: ``aspect``, ``node``, ``feature``, the feature's ``x``, ``y`` and ``radius``, and
            the ``probability`` of that aspect with that match. What an aspect's probability leaves
            over for a node is the chance that the node is missing.
    """

    image: str
    aspects: pd.Series
    matches: pd.DataFrame
    _photo: Features = field(repr=False)
    _source: PathName | Array | Features = field(repr=False)

    def draw(self, path: PathName | None = None) -> Array:
        """An RGB picture with each match as strong as it is probable, also written to ``path``."""
        if isinstance(source := self._source, Features):
            pixels = None
        else:
            pixels = as_rgb(source) if isinstance(source, np.ndarray) else read_photo(source)
        picture = draw_posterior(pixels, self._photo, self.aspects, self.matches)
        if path is not None:
            check_picture_name(Path(path))
            write_picture(Path(path), picture)
        return picture


def explain(
    detector: Detector, read: Read, extractor: Extractor, source: PathName | Array | Features
) -> Explanation:
    """Read the marginals of one run of the program.

    The probability of an object is that of ``detect``, and the grammar divides it.
    """
    photo, scenes, presence = detector.explained(read, extractor)
    posterior = grammar_posterior(detector.grammar, detector.parameters, scenes, detector.dp)
    marginals, chains = posterior.marginals(), detector.grammar.chains
    correspondence, shares = (marginals[site][0].numpy() for site in ("correspondence", "aspect"))
    if not (parsed := shares[:-1].sum()):  # too few parts are seen to tell the aspects apart
        owner = detector.categories if scenes.owner is None else np.asarray(scenes.owner)
        shares = np.append(np.equal(detector.categories, owner), 0.0)
    scale = presence / (parsed or shares.sum())
    correspondence, shares = scale * correspondence, np.append(scale * shares[:-1], 1 - presence)
    row, feature = (correspondence >= LEAST_PROBABILITY).nonzero()
    matches = pd.DataFrame(
        {
            "aspect": chains.aspect_of.numpy()[row],
            "node": chains.node_of.numpy()[row],
            "feature": feature,
            "x": photo.position[feature, 0],
            "y": photo.position[feature, 1],
            "radius": photo.radius[feature],
            "probability": correspondence[row, feature],
        }
    )
    matches = matches.sort_values(["aspect", "node", "probability"], ascending=[True, True, False])
    labels = pd.Index([*range(len(chains.sizes)), "none"], name="aspect")
    aspects = pd.Series(shares, labels, name="probability")
    return Explanation(read.name, aspects, matches.reset_index(drop=True), photo, source)
