"""The step of learning that takes a sample of the photos, and encodes their features."""

from dataclasses import replace
from typing import NamedTuple

from pgmm._runtime.progress import Progress
from pgmm.features.attributed import Features
from pgmm.features.extractors.views import mirror_of
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.grammar.backgrounds import ChosenBackground, choose_background
from pgmm.grammar.configuration import Configuration
from pgmm.models.grammar.scenes import Scenes


class TrainingSample(NamedTuple):
    """What structure and calibration are learnt from. Only the final fit reads more."""

    photos: list[Features]
    background: ChosenBackground
    scenes: Scenes
    null: Scenes


def encode_sample(photos: PhotoSet, config: Configuration, progress: Progress) -> TrainingSample:
    """Choose the background, and put the sample's features into its appearance space."""
    sample = photos.sample(HELD, config.seed).read()
    background = choose_background(config, sample, config.seed, progress)
    progress("Growing the model", 0, None)
    mirror = mirror_of(config.extractor, sample[0].descriptor.shape[1]) if config.mirror else None
    density = replace(background.density, mirror=mirror)
    scenes, null = map(density.encode, (sample, background.null))
    return TrainingSample(sample, background._replace(density=density), scenes, null)
